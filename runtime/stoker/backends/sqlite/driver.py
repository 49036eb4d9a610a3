"""The requests of the SQLite back end. Writers take turns, so a transaction needs no other lock."""

import time
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import lru_cache, partial
from math import inf
from pathlib import Path
from sqlite3 import Connection
from typing import Any

import msgspec

from stoker.backends.base import (
    Address,
    BackendClock,
    Delivery,
    Finished,
    Outgoing,
    Record,
    Renewal,
    Statement,
    Write,
)
from stoker.backends.database.driver import Block, Fetch, Result
from stoker.backends.database.sql import (
    RECORD_COLUMNS,
    SqlDriver,
    columns_of,
    deliveries_of,
    entries_json,
    number_of,
)
from stoker.backends.sqlite.file import DatabaseFile

POLL = 0.025
"""How often an idle worker looks for a message. A look takes no write lock."""

_SEND = """
    insert into {prefix}messages (queue, body, group_id, attributes, sent, visible)
    select %s, value ->> 0, value ->> 1, value ->> 2, %s, %s + (value ->> 3) from json_each(%s)
"""
_CREATE = f"""
    insert into {{prefix}}records ({RECORD_COLUMNS}) values (?, ?, ?, ?, ?, ?, ?)
    on conflict do nothing
"""
_REPLACE = """
    update {prefix}records
    set version = ?2, data = ?3, listed_in = ?4, listed_at = ?5, expires = ?6, marks = ?7
    where key = ?1 and version = ?8
"""
_HAS_VERSION = "select 1 from {prefix}records where key = ? and version = ?"
_DELETE = "delete from {prefix}messages where id in (select value from json_each(?))"
_HIDE = "update {prefix}messages set visible = ? where id = ? and receipt = ?"
_DUE = """
    select id, queue, cast(body as text), cast(group_id as text), attributes, sent, receives + 1
    from {prefix}messages where queue = ? and visible between 0 and ? order by visible, id limit ?
"""
_TAKE = """
    update {prefix}messages set visible = ?, receipt = ?, receives = receives + 1
    where id in (select value from json_each(?))
"""
_RELEASE = """
    update {prefix}messages set visible = sent, receives = receives - 1, receipt = null
    where id = ? and receipt = ?
"""
_PROBE = """
    select file, exists (select 1 from sqlite_master where name = %s)
    from pragma_database_list where name = 'main'
"""
_FIRST_VISIBLE = "select min(visible) from {prefix}messages where queue = ? and visible >= 0"


class SqliteDriver(SqlDriver):
    """The `Driver`, the `Schema` and the `CallerSql` of a SQLite file."""

    vendor = "sqlite"
    pauses = (1,)

    def __init__(self, file: DatabaseFile, clock: BackendClock) -> None:
        self._file, self.clock, self.prefix = file, clock, file.prefix
        self.migrate, self.script = file.migrate, file.script
        self.probe: Statement = _PROBE, (f"{file.prefix}messages",)
        self._sql = lru_cache(lambda sql: sql.replace("{prefix}", file.prefix).replace("%s", "?"))

    @property
    def schema(self) -> "SqliteDriver":
        """The file's tables."""
        return self

    def query(self, sql: str, *values: object) -> list[Any]:
        """Run one statement."""
        return self._file.durable.run(self._run, sql, *values)

    def send(self, queue: str, entries: Sequence[Outgoing], now: float) -> None:
        """Insert messages."""
        self.query(_SEND, queue, now, now, entries_json(entries))

    def put(self, record: Record, replacing: str | None) -> bool:
        """Write a record if the stored version allows it."""
        return self._file.durable.run(self._put, Write(record, replacing))

    def exchange(
        self, finished: Sequence[Finished], claim: Renewal | None, fetch: Fetch | None, now: float
    ) -> Result:
        """Make one transaction, unless a read shows that there is nothing to write."""
        if fetch and not (finished or claim) and (first := self._first_visible(fetch.queues)) > now:
            return Result((), False, False, [], first)
        return self._file.quick.run(self._exchange, finished, claim, fetch, now)

    def release(self, deliveries: Sequence[Delivery]) -> None:
        """Undo the receives of these messages."""

        def release(connection: Connection) -> None:
            connection.execute("begin immediate")
            handles = [(number_of(delivery), delivery.receipt) for delivery in deliveries]
            connection.executemany(self._sql(_RELEASE), handles)
            connection.execute("commit")

        self._file.quick.run(release)

    def listening(self, queues: Sequence[str]) -> AbstractContextManager[Block]:
        """Poll, since SQLite cannot notify another process."""
        return nullcontext(partial(self._poll, queues))

    def is_same_database(self, rows: Sequence[Sequence[Any]], address: Address | None) -> bool:
        """Whether the caller has the same file open, and it has been migrated."""
        path, is_migrated = rows[0]
        return bool(path and is_migrated) and Path(path).resolve() == self._file.path

    def insert(self, queue: str, entries: Sequence[Outgoing]) -> Statement:
        """As `CallerSql.insert`."""
        now = self.clock.now()
        return _SEND.replace("{prefix}", self.prefix), (queue, now, now, entries_json(entries))

    def notifications(self, queue: str) -> list[Statement]:
        """There are none, because workers poll."""
        return []

    def notify(self, queue: str) -> None:
        """Do nothing, because workers poll."""

    def _run(self, connection: Connection, sql: str, *values: object) -> list[Any]:
        return connection.execute(self._sql(sql), values).fetchall()

    def _exchange(
        self,
        connection: Connection,
        finished: Sequence[Finished],
        claim: Renewal | None,
        fetch: Fetch | None,
        now: float,
    ) -> Result:
        connection.execute("begin immediate")  # After an error, closing the connection undoes it.
        recorded = [job.write is None or self._put(connection, job.write) for job in finished]
        if done := [number_of(f.delivery) for f, ok in zip(finished, recorded, strict=True) if ok]:
            self._run(connection, _DELETE, msgspec.json.encode(done).decode())
        is_stale = claimed = False
        if claim:
            handle = now + claim.seconds, number_of(claim.delivery), claim.delivery.receipt
            is_stale = not connection.execute(self._sql(_HIDE), handle).rowcount
            claimed = not is_stale and (claim.write is None or self._put(connection, claim.write))
        fetched = self._fetch(connection, fetch, now) if fetch else []
        connection.execute("commit")
        return Result(recorded, is_stale, claimed, fetched)

    def _put(self, connection: Connection, write: Write) -> bool:
        sql, values = _CREATE, columns_of(write.record)
        if write.replacing:
            sql, values = _REPLACE, (*values, write.replacing)
        is_written = connection.execute(self._sql(sql), values).rowcount
        return bool(is_written or self._run(connection, _HAS_VERSION, *values[:2]))

    def _fetch(self, connection: Connection, fetch: Fetch, now: float) -> list[Delivery]:
        for queue in fetch.queues:
            if rows := self._run(connection, _DUE, queue, now, fetch.most):
                numbers = msgspec.json.encode([row[0] for row in rows]).decode()
                self._run(connection, _TAKE, fetch.hidden_until, fetch.receipt, numbers)
                return deliveries_of(rows, fetch.receipt)
        return []

    def _first_visible(self, queues: Sequence[str]) -> float:
        firsts = (self._file.quick.run(self._run, _FIRST_VISIBLE, queue)[0][0] for queue in queues)
        return float(min((first for first in firsts if first is not None), default=inf))

    def _poll(self, queues: Sequence[str], seconds: float) -> None:
        deadline = time.monotonic() + seconds
        while (left := deadline - time.monotonic()) > 0:
            time.sleep(min(left, POLL))
            if self._first_visible(queues) <= self.clock.now():
                return
