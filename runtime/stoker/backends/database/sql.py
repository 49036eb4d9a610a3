"""The statements that are the same on PostgreSQL and SQLite.

In both, a message's `visible` is the time at which it can next be received. It is negative while
the message waits behind another of its FIFO group, which keeps it out of every fetch.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from importlib.resources import files
from typing import Any

import msgspec

from stoker.backends.base import (
    BackendClock,
    Delivery,
    Depth,
    Outgoing,
    Query,
    Record,
    Statement,
)
from stoker.backends.database.driver import METRICS_RETENTION, PURGE_SIZE, Sample
from stoker.model.row import Position

MESSAGE_PREFIX = "message-"
"""A message's id is also the id of a job that was sent without one."""
RECORD_COLUMNS = "key, version, data, listed_in, listed_at, expires, marks"

MessageRow = tuple[int, str, str, str | None, str | None, float, int]
"""A message's id, queue, body, group, attributes, time of sending and number of receives."""

_READ = "key, version, data, expires, marks"
_ATTRIBUTES = msgspec.json.Decoder(dict[str, str])


class SqlDriver(ABC):
    """A `Driver` on SQL tables. In a statement, `{prefix}` stands before each table's name."""

    prefix: str
    clock: BackendClock

    @abstractmethod
    def query(self, sql: str, *values: object) -> list[Any]:
        """Run one statement, with `%s` for each value, as a transaction. Returns its rows."""

    def scan(self, sql: str, *values: object) -> list[Any]:
        """As `query`, for one that may take long because it reads a whole queue."""
        return self.query(sql, *values)

    @property
    def blobs(self) -> "SqlBlobs":
        """The table of payloads."""
        return SqlBlobs(self)

    def get(self, key: str) -> Record | None:
        """Read one record."""
        return next(iter(self.get_many([key])), None)

    def get_many(self, keys: Sequence[str]) -> list[Record]:
        """Read the records that exist."""
        sql = f"select {_READ} from {{prefix}}records where key in ({slots(keys)})"
        return [_record(*row) for row in self.query(sql, *keys)]

    def delete(self, key: str, version: str) -> bool:
        """Delete a record if it has that version."""
        sql = "delete from {prefix}records where key = %s and version = %s returning key"
        return bool(self.query(sql, key, version)) or self.get(key) is None

    def mark(self, key: str, mark: str) -> Record | None:
        """Append a mark. Marks are read as a set, so a repeat is harmless."""
        sql = f"update {{prefix}}records set marks = marks || %s where key = %s returning {_READ}"
        return next((_record(*row) for row in self.query(sql, f"{mark}\n", key)), None)

    def create(self, record: Record) -> Statement:
        """As `CallerSql.create`."""
        values = columns_of(record)
        sql = f"insert into {self.prefix}records ({RECORD_COLUMNS}) values ({slots(values)})"
        return f"{sql} on conflict do nothing", values

    def positions(self, partition: str, query: Query, most: int) -> list[Position]:
        """Read a range of the index."""
        bounds = [(sign, at) for sign, at in ((">", query.after), ("<", query.before)) if at]
        within = "".join(f" and (listed_at, key) {sign} (%s, %s)" for sign, _ in bounds)
        order = "desc" if query.newest_first else "asc"
        sql = (
            f"select listed_at, key from {{prefix}}records where listed_in = %s{within} "
            f"order by listed_at {order}, key {order} limit %s"
        )
        values = [value for _, position in bounds for value in position]
        return [Position(*row) for row in self.query(sql, partition, *values, most)]

    def first_partition(self, after: str, before: str) -> str | None:
        """Read one entry of the index."""
        sql = "select min(listed_in) from {prefix}records where listed_in > %s and listed_in < %s"
        first: str | None = self.query(sql, after, before)[0][0]
        return first

    def purge(self, now: float) -> int:
        """Delete a batch of expired records, and old metrics."""
        self.query("delete from {prefix}metrics where minute < %s", int(now) - METRICS_RETENTION)
        # The outer condition spares a record that is rewritten while this runs.
        sql = """
            delete from {prefix}records where expires <= %s and key in (
                select key from {prefix}records where expires <= %s order by expires limit %s
            ) returning 1
        """
        return len(self.query(sql, int(now), int(now), PURGE_SIZE))

    def depth(self, queue: str, most: int, now: float) -> Depth:
        """Count up to `most` messages of each kind."""
        kinds = "visible <= %s", "visible > %s and receives > 0", "visible > %s and receives = 0"
        counts = (
            f"(select count(*) from (select 1 from {{prefix}}messages "
            f"where queue = %s and {kind} limit %s) found)"
            for kind in kinds
        )
        return Depth(*self.scan(f"select {', '.join(counts)}", *[queue, now, most] * 3)[0])

    def free_groups(self, queue: str, most: int, now: float) -> int:
        """As `Driver.free_groups`."""
        due = "select 1 from {prefix}messages where queue = %s and visible between 0 and %s"
        return int(self.query(f"select count(*) from ({due} limit %s) due", queue, now, most)[0][0])

    def queue_names(self) -> list[str]:
        """The queues that have messages."""
        return [queue for (queue,) in self.scan("select distinct queue from {prefix}messages")]

    def add_samples(self, samples: Sequence[Sample]) -> None:
        """Merge samples into the table of metrics."""
        rows = ", ".join(f"({slots(sample)})" for sample in samples)
        sql = f"""
            insert into {{prefix}}metrics as old (minute, queue, metric, total, size, highest)
            values {rows} on conflict (minute, queue, metric) do update set
                total = old.total + excluded.total,
                size = old.size + excluded.size,
                highest = case when excluded.highest > old.highest
                    then excluded.highest else old.highest end
        """
        self.query(sql, *(value for sample in samples for value in sample))

    def samples(self, queues: Sequence[str], start: int, stop: int) -> Iterator[Sample]:
        """Read from the table of metrics."""
        sql = (
            "select minute, queue, metric, total, size, highest from {prefix}metrics "
            f"where minute >= %s and minute < %s and queue in ({slots(queues)})"
        )
        return map(Sample._make, self.query(sql, start, stop, *queues))


class SqlBlobs:
    """`Blobs` in a table."""

    def __init__(self, driver: SqlDriver) -> None:
        self._driver, self._query = driver, driver.query

    def put(self, key: str, data: bytes) -> None:
        """Store an object."""
        sql = """
            insert into {prefix}blobs values (%s, %s, %s)
            on conflict (key) do update set written = excluded.written, data = excluded.data
        """
        self._query(sql, key, self._driver.clock.now(), data)

    def get(self, key: str, *, most: int) -> bytes | None:
        """Read the start of an object."""
        rows = self._query(
            "select substr(data, 1, %s) from {prefix}blobs where key = %s", most, key
        )
        return bytes(rows[0][0] or b"") if rows else None

    def copy(self, source: str, target: str) -> bool:
        """Copy an object on the server."""
        sql = """
            insert into {prefix}blobs select %s, %s, data from {prefix}blobs where key = %s
            on conflict (key) do update set written = excluded.written returning 1
        """
        return bool(self._query(sql, target, self._driver.clock.now(), source))

    def delete(self, key: str) -> None:
        """Delete an object."""
        self._query("delete from {prefix}blobs where key = %s", key)

    def listing(self, *, after: str, most: int) -> list[tuple[str, float]]:
        """List keys in order, with the times at which they were written."""
        sql = "select key, written from {prefix}blobs where key > %s order by key limit %s"
        return self._query(sql, after, most)


def migrations(package: str, prefix: str) -> list[str]:
    """The scripts in a package's `migrations` folder. Script n upgrades to version n + 1."""
    scripts = sorted((files(package) / "migrations").iterdir(), key=lambda file: file.name)
    return [script.read_text().replace("{prefix}", prefix) for script in scripts]


def slots(values: Sequence[object]) -> str:
    """A placeholder for each value."""
    return ", ".join(["%s"] * len(values))


def columns_of(record: Record) -> tuple[object, ...]:
    """A record's values for `RECORD_COLUMNS`."""
    listing = record.listing
    partition, at = (listing.partition, round(listing.at, 6)) if listing else (None, None)
    marks = "".join([f"{mark}\n" for mark in record.marks])
    return record.key, record.version, record.data, partition, at, record.expires, marks


def entries_json(entries: Sequence[Outgoing]) -> str:
    """Messages as one JSON value: each an array of its body, group, attributes and delay."""
    rows = [(entry.body, entry.group, entry.attributes or None, entry.delay) for entry in entries]
    return msgspec.json.encode(rows).decode()


def number_of(delivery: Delivery) -> int:
    """The id of a message's row."""
    return int(delivery.message_id.removeprefix(MESSAGE_PREFIX))


def deliveries_of(rows: Sequence[MessageRow], receipt: str) -> list[Delivery]:
    """The deliveries of rows that have just been fetched."""
    return [
        Delivery(
            queue=queue,
            message_id=f"{MESSAGE_PREFIX}{number}",
            body=body,
            sent=sent,
            receives=receives,
            group=group,
            attributes=_ATTRIBUTES.decode(attributes) if attributes else {},
            receipt=receipt,
        )
        for number, queue, body, group, attributes, sent, receives in rows
    ]


def _record(key: str, version: str, data: str, expires: int | None, marks: str) -> Record:
    found = frozenset(marks.split("\n")[:-1])
    return Record(key=key, version=version, data=data, expires=expires, marks=found)
