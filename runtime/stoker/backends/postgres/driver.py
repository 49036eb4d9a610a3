"""The requests of the PostgreSQL back end. Most are calls to the functions in `migrations/`."""

import time
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from math import inf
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
from stoker.backends.database.clock import ServerClock
from stoker.backends.database.driver import Block, Fetch, Result
from stoker.backends.database.sql import (
    MessageRow,
    SqlDriver,
    columns_of,
    deliveries_of,
    entries_json,
    number_of,
)
from stoker.backends.postgres import connection as connections
from stoker.backends.postgres.server import Server
from stoker.model.errors import StackError
from stoker.model.names import is_fifo

NOTIFY_INTERVAL = 0.008
"""A process notifies a queue at most this often, since notifying transactions commit in turn."""
POLL = 1
"""How often an idle worker looks for a message that it was not notified of."""
POOLED_POLL = 0.1
"""The same behind a pooler, where notifications do not arrive."""
RESCAN = 1
"""How often a busy worker fetches from the very start of a queue.

Otherwise it begins where it left off, because the index keeps the entries of deleted messages for
as long as any transaction in the database is old enough to see them.
"""

_IDENTITY = "current_database() || ' ' || extract(epoch from pg_postmaster_start_time())"
_ANSWER = msgspec.json.Decoder(
    tuple[list[bool], bool, bool, list[MessageRow] | None, float | None, float | None, bool]
)


class PostgresDriver(SqlDriver):
    """The `Driver`, the `Schema` and the `CallerSql` of a PostgreSQL database."""

    vendor = "postgresql"

    def __init__(self, server: Server, clock: BackendClock) -> None:
        self._server, self.clock, self.prefix = server, clock, f"{server.namespace}."
        self.migrate, self.script = server.migrate, server.script
        may_send = """
            select has_table_privilege(oid, 'insert')
                and has_schema_privilege(relnamespace, 'usage')
            from pg_class where relname = 'messages'
                and relnamespace = (select oid from pg_namespace where nspname = %s::text)
        """
        now = "extract(epoch from clock_timestamp())::float8"
        self.probe: Statement = f"select {_IDENTITY}, ({may_send}), {now}", (server.namespace,)
        self._is_same: dict[str, bool] = {}
        self._notified: dict[str, float] = {}
        self._reached: dict[str, float] = {}
        self._rescanned = -inf

    @property
    def schema(self) -> "PostgresDriver":
        """The database's tables and functions."""
        return self

    @property
    def pauses(self) -> Sequence[float]:
        """The first pause finds a message whose notification was skipped for being too soon."""
        return (POOLED_POLL,) * 5 if self._server.is_pooled else (NOTIFY_INTERVAL, POLL)

    def query(self, sql: str, *values: object) -> list[Any]:
        """Run one statement."""
        return self._server.query(sql.replace("{prefix}", self.prefix), *values)

    def scan(self, sql: str, *values: object) -> list[Any]:
        """Run a query with no time limit."""
        return self._server.scan(sql.replace("{prefix}", self.prefix), *values)

    def send(self, queue: str, entries: Sequence[Outgoing], now: float) -> None:
        """Insert messages, and then notify in a transaction of its own."""
        self.query("select {prefix}send(%s, %s, %s)", queue, entries_json(entries), now)
        self.notify(queue)

    def put(self, record: Record, replacing: str | None) -> bool:
        """Write a record if the stored version allows it."""
        write = msgspec.json.encode(_array(Write(record, replacing))).decode()
        return bool(self._server.call("put", write, limited=True))

    def exchange(
        self, finished: Sequence[Finished], claim: Renewal | None, fetch: Fetch | None, now: float
    ) -> Result:
        """Call the function `exchange`."""
        done = ",".join([str(number_of(job.delivery)) for job in finished if job.write is None])
        request: dict[str, object] = {
            "now": now,
            "done": f"{{{done}}}",
            "writes": [(number_of(j.delivery), _array(j.write)) for j in finished if j.write],
            "has_groups": any(is_fifo(job.delivery.queue) for job in finished),
        }
        if claim:
            delivery, write = claim.delivery, claim.write and _array(claim.write)
            request["claim"] = number_of(delivery), delivery.receipt, now + claim.seconds, write
        if fetch:
            since = self._starting_points(fetch, now, is_busy=bool(finished))
            request["fetch"] = msgspec.structs.asdict(fetch) | {"since": since}
        # No caller is waiting, and an outcome that is recorded late spares its job another run.
        answer = self._server.call("exchange", msgspec.json.encode(request).decode(), limited=False)
        written, is_stale, claimed, rows, reached, upcoming, has_more = _ANSWER.decode(answer)
        fetched = deliveries_of(sorted(rows), fetch.receipt) if rows and fetch else []
        if reached is not None:
            self._reached[fetched[0].queue] = reached
        results = iter(written)
        recorded = [job.write is None or next(results) for job in finished]
        return Result(recorded, is_stale, claimed, fetched, upcoming or inf, has_more)

    def free_groups(self, queue: str, most: int, now: float) -> int:
        """Also count the new groups among messages that no fetch has seen."""
        sql = """
            with unseen as (
                select group_id from {prefix}messages where queue = %s and visible = -2
                order by visible, id limit %s
            )
            select (select count(*) from unseen), count(*)
            from (select distinct group_id from unseen) named where (
                select id from {prefix}messages
                where queue = %s and group_id = named.group_id and visible <> -2 limit 1
            ) is null
        """
        read, new = self.query(sql, queue, most, queue)[0]
        return super().free_groups(queue, most, now) + int(new) + int(read == most)

    def release(self, deliveries: Sequence[Delivery]) -> None:
        """Undo the receives of these messages."""
        sql = """
            update {prefix}messages set visible = sent, receives = receives - 1, receipt = null
            from unnest(%s::bigint[], %s::text[]) fetched (number, handle)
            where id = number and receipt = handle
        """
        self.query(sql, [*map(number_of, deliveries)], [one.receipt for one in deliveries])
        self._reached = {}
        for queue in {delivery.queue for delivery in deliveries}:
            self.notify(queue)

    @contextmanager
    def listening(self, queues: Sequence[str]) -> Iterator[Block]:
        """Listen only while idle: notifications that nobody reads would stall the session."""

        def block(seconds: float) -> None:
            with closing(connection.notifies(timeout=seconds)) as notifications:
                any(notification.payload in queues for notification in notifications)

        with self._server.pool.borrowed() as connection:
            if not (is_pooled := self._server.is_pooled):
                connection.execute(f"listen {self._server.namespace}")
                yield block
                with suppress(Exception):  # A message has been fetched, and must not be dropped.
                    connection.execute("unlisten *")
        if is_pooled:
            yield time.sleep

    def is_same_database(self, rows: Sequence[Sequence[Any]], address: Address | None) -> bool:
        """Whether the caller has the same database on the same run of the server, and may send."""
        identity, may_send, now = rows[0]
        if address and self._server.is_at(address):
            # Make no request: a pooler's connections may all be held by callers such as this one.
            if isinstance(self.clock, ServerClock):
                self.clock.observe(now)
            return bool(may_send)
        if may_send and identity not in self._is_same:
            with suppress(StackError):
                self.clock.synchronize()
                self._is_same[identity] = self.query(f"select {_IDENTITY}")[0][0] == identity
        return bool(may_send and self._is_same.get(identity))

    def insert(self, queue: str, entries: Sequence[Outgoing]) -> Statement:
        """As `CallerSql.insert`."""
        sql = f"select {self.prefix}caller_send(%s::text, %s::text, %s::float8, %s::text)"
        return sql, (queue, entries_json(entries), self.clock.now(), _lock_timeout())

    def create(self, record: Record) -> Statement:
        """As `CallerSql.create`."""
        columns = msgspec.json.encode(columns_of(record)).decode()
        return f"select {self.prefix}caller_create(%s::text, %s::text)", (columns, _lock_timeout())

    def notifications(self, queue: str) -> list[Statement]:
        """The statement that wakes a queue's workers, unless they have only just been woken."""
        if (now := time.monotonic()) < self._notified.get(queue, -inf) + NOTIFY_INTERVAL:
            return []
        self._notified[queue] = now
        return [("select pg_notify(%s::text, %s::text)", (self._server.namespace, queue))]

    def notify(self, queue: str) -> None:
        """Wake a queue's idle workers. If that fails, they find the message at their next poll."""
        for sql, values in self.notifications(queue):
            with suppress(StackError):
                self.query(sql, *values)

    def _starting_points(self, fetch: Fetch, now: float, *, is_busy: bool) -> list[float]:
        if not is_busy or abs(now - self._rescanned) >= RESCAN:
            self._reached, self._rescanned = {}, now
        # The next message of a FIFO group takes its place at the time when it was sent.
        return [0 if is_fifo(queue) else self._reached.get(queue, 0) for queue in fetch.queues]


def _lock_timeout() -> str:
    return f"{connections.LONGEST_WAIT * 1000:.0f}ms"


def _array(write: Write) -> tuple[object, ...]:
    return *columns_of(write.record), write.replacing
