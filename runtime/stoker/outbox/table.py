"""The outbox table, as one connection sees it."""

from collections.abc import Sequence
from typing import Literal

from msgspec import Struct

from stoker.outbox.dialects import Dialect
from stoker.outbox.entries import VERSION, OutboxRow
from stoker.outbox.sql import Sql

GRACE = 30
"""For how many seconds a new row is left to its producer."""

State = Literal["ready", "missing", "denied", "read-only"]


class Backlog(Struct, frozen=True):
    """The old rows of one target."""

    target: str
    rows: int
    age: float
    """Of the oldest, in seconds."""


class Table:
    """Reads and writes outbox rows. Errors are the driver's own."""

    def __init__(self, sql: Sql, dialect: Dialect) -> None:
        self._sql, self._dialect = sql, dialect
        self._name, self._now = dialect.table, dialect.now

    def state(self) -> State:
        """Whether the table can be used."""
        state: State = self._sql.value(self._dialect.state)
        return state

    def create(self) -> None:
        """Create the table if it is missing. Any number of connections may do so at once."""
        errors = []
        for statement in self._dialect.create:
            try:
                self._sql.run(statement)
            except Exception as error:
                # PostgreSQL refuses IF NOT EXISTS to the loser of a race, and to a role that may
                # not create what is already there.
                errors.append(error)
        if errors and self.state() != "ready":
            raise errors[0]

    def insert(self, target: str, row: OutboxRow) -> None:
        """Add a row, which becomes due for a sweep after `GRACE`."""
        self._sql.run(
            f"INSERT INTO {self._name} (id, target, version, created, due, body) "
            f"VALUES (%s, %s, {VERSION}, {self._now}, {self._now} + {GRACE}, %s)",
            (row.id, target, row.body),
        )

    def lease(self, target: str, token: str, *, seconds: int, most: int) -> list[OutboxRow] | None:
        """Take due rows, longest due first, without those that a rival won. None if none is due."""
        is_due = f"target = %s AND version <= {VERSION} AND due <= {self._now}"
        due = self._sql.run(
            f"SELECT id FROM {self._name} WHERE {is_due} ORDER BY due, id LIMIT {most}", (target,)
        )
        if not (ids := [name for (name,) in due]):
            return None
        self._sql.run(
            f"UPDATE {self._name} SET lease = %s, due = {self._now} + {seconds} "
            f"WHERE {is_due} AND {_among(ids)}",
            (token, target, *ids),
        )
        won = f"SELECT id, body FROM {self._name} WHERE lease = %s AND {_among(ids)}"
        bodies = dict(self._sql.run(won, (token, *ids)))
        return [OutboxRow(name, bodies[name]) for name in ids if name in bodies]

    def keep(self, row: OutboxRow, *, seconds: int) -> None:
        """Replace a row's body with what is left to send, and have it swept after this long."""
        self._sql.run(
            f"UPDATE {self._name} SET body = %s, due = {self._now} + {seconds} WHERE id = %s",
            (row.body, row.id),
        )

    def delete(self, row: OutboxRow) -> None:
        """Remove a row whose dispatches have all been sent."""
        self._sql.run(f"DELETE FROM {self._name} WHERE id = %s", (row.id,))

    def backlogs(self, *, older_than: int) -> list[Backlog]:
        """Count the old rows of every target."""
        found = self._sql.run(
            f"SELECT target, count(*), {self._now} - min(created) FROM {self._name} "
            f"WHERE created < {self._now} - {older_than} GROUP BY target ORDER BY target"
        )
        return [Backlog(*row) for row in found]


def _among(ids: Sequence[str]) -> str:
    return f"id IN ({', '.join(['%s'] * len(ids))})"
