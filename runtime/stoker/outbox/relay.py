"""Moving dispatches from an outbox table to the back end.

A row is deleted only after all of it has been sent. A crash in between causes a duplicate, which
has the same id, and never a loss.
"""

from collections.abc import Callable, Iterator, Sequence

from msgspec import Struct
from msgspec.structs import replace

from stoker.dispatch.bulk import Blocked
from stoker.dispatch.dispatcher import OutgoingCall
from stoker.engine import Engine
from stoker.model.errors import Contended, InvalidMessage, StackError, StokerError
from stoker.model.names import quote
from stoker.model.times import MINUTE
from stoker.outbox.entries import Entry, OutboxRow, decode, divide, encode
from stoker.outbox.table import Table
from stoker.scheduling.stored.rows import ScheduleEdit

LEASE = 45
"""Under a minute, so that the next tick takes over from a sweep that died."""
SWEEP_SECONDS = 30
PAGE = 25
REFUSED_WAIT = 15 * MINUTE
"""How long a row waits after a failure that is not an outage."""
OLD = 10 * MINUTE

Packed = Sequence[tuple[OutboxRow, Sequence[Entry]]]
WithTable = Callable[[Callable[[Table], None]], None]
"""Connects to the table, and does some work on it."""


class Relay(Struct, frozen=True):
    """Sends the rows that are meant for one back end."""

    engine: Engine
    target: str
    database: str
    """The name of the table's database, for reports."""
    reroutes: bool = False
    """Whether to move calls off queues that a deploy has removed. A producer may not know all."""

    def deliver(self, packed: Packed, with_table: WithTable) -> list[StokerError]:
        """Send rows that have just been committed. Returns the errors that are not outages."""
        blocked: Blocked = {}
        done: list[tuple[OutboxRow, list[Entry]]] = []
        refusals: list[StokerError] = []
        for row, entries in packed:
            unsent, errors = self._send(row, entries, blocked, is_late=False)
            refusals += [error for error in errors if not _is_outage(error)]
            if len(unsent) < len(entries):
                done.append((row, unsent))
            elif all(map(_is_outage, errors)):
                break  # Nothing gets through, so do not keep the caller waiting.

        def remove(table: Table) -> None:
            for row, unsent in done:
                _shrink(table, row, unsent, wait=0)

        if done:
            with self.engine.executor.tolerating(f"clearing the outbox of {self.database}"):
                with_table(remove)
        return refusals

    def sweep(self, table: Table) -> Iterator[int]:
        """Send the rows that their producers left, one in each step, and report any old ones."""
        clock, new_id = self.engine.clock, self.engine.dispatcher.new_id
        until = clock.now() + SWEEP_SECONDS
        while clock.now() < until:
            rows = table.lease(self.target, new_id(), seconds=LEASE, most=PAGE)
            if rows is None:
                break
            for row in rows:
                if clock.now() < until:
                    yield self._sweep_row(table, row)
        for backlog in table.backlogs(older_than=OLD):
            error = StackError(
                f"The outbox of {self.database} has {backlog.rows:,} unsent row(s) for "
                f"{quote(backlog.target)}. The oldest has waited {backlog.age // MINUTE:,.0f} "
                "minutes. Check that an app on that back end can reach this database."
            )
            self.engine.executor.trouble("sweeping an outbox", error)

    def _sweep_row(self, table: Table, row: OutboxRow) -> int:
        try:
            entries = [self._routed(one) for one in decode(row.body)]
            unsent, errors = self._send(row, entries, {}, is_late=True)
        except Exception as error:
            self._report(row, error)
            table.keep(row, seconds=REFUSED_WAIT if isinstance(error, InvalidMessage) else LEASE)
            return 0
        _shrink(table, row, unsent, wait=LEASE if any(map(_is_outage, errors)) else REFUSED_WAIT)
        return len(entries) - len(unsent)

    def _routed(self, one: Entry) -> Entry:
        if not (self.reroutes and isinstance(one, OutgoingCall)):
            return one
        queue = self.engine.registry.home(one.call.queue, one.call.job)
        return replace(one, call=replace(one.call, queue=queue))

    def _send(
        self, row: OutboxRow, entries: Sequence[Entry], blocked: Blocked, *, is_late: bool
    ) -> tuple[list[Entry], list[StokerError]]:
        edits, dispatches = divide(entries)
        failures: list[tuple[Entry, StokerError]] = [
            *self._apply(edits, is_late=is_late),
            *self.engine.dispatcher.send_in_order(dispatches, blocked),
        ]
        if failures:
            self._report(row, failures[0][1])
        return [entry for entry, _ in failures], [error for _, error in failures]

    def _apply(
        self, edits: Sequence[ScheduleEdit], *, is_late: bool
    ) -> Iterator[tuple[ScheduleEdit, StokerError]]:
        """Make edits, and yield those that failed. None is tried after an outage."""
        for position, edit in enumerate(edits):
            try:
                self.engine.admin.stored_schedules.apply(edit, dated=True, is_late=is_late)
            except StokerError as error:
                if _is_outage(error):
                    yield from [(left, error) for left in edits[position:]]
                    return
                yield edit, error

    def _report(self, row: OutboxRow, error: Exception) -> None:
        doing = f"sending the row {quote(row.id)}, which stays in the outbox of {self.database}"
        self.engine.executor.trouble(doing, error)


def _shrink(table: Table, row: OutboxRow, unsent: Sequence[Entry], *, wait: int) -> None:
    """Drop what was sent, which must not be repeated after the back end has forgotten its id."""
    if unsent:
        table.keep(OutboxRow(row.id, encode(unsent)), seconds=wait)
    else:
        table.delete(row)


def _is_outage(error: StokerError) -> bool:
    return isinstance(error, StackError | Contended)
