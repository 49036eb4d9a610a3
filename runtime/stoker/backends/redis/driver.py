"""The requests of the Redis back end. `operations.lua` describes its keys."""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from math import ceil

import msgspec

from stoker.backends.base import (
    Clock,
    Delivery,
    Depth,
    Finished,
    Outgoing,
    Query,
    Record,
    Renewal,
    Write,
)
from stoker.backends.database.driver import (
    METRICS_RETENTION,
    PURGE_SIZE,
    Block,
    Fetch,
    Result,
    Sample,
)
from stoker.backends.redis.server import Server
from stoker.model.row import Position
from stoker.model.times import HOUR

POLL = 0.5
"""How often an idle worker looks for a message that was handed back, or sent with a delay."""

_RECORD = msgspec.msgpack.Decoder(tuple[str, str, str, str, int, frozenset[str]])
_STATISTICS = msgspec.msgpack.Decoder(tuple[float, int, float])
_ATTRIBUTES = msgspec.json.Decoder(dict[str, str])


class RedisDriver:
    """The `Driver` of a Redis server."""

    pauses = (POLL,)

    def __init__(self, server: Server, clock: Clock) -> None:
        self.schema, self.blobs = server, RedisBlobs(server, clock)
        self._prefix, self._command, self._run = server.prefix, server.command, server.run

    def send(self, queue: str, entries: Sequence[Outgoing], now: float) -> None:
        """Add messages to a queue's inbox, which wakes its idle workers."""
        messages = [
            (e.body, e.group or "", (e.attributes and _json(e.attributes)) or "", e.delay)
            for e in entries
        ]
        self._run("send", queue, messages, now, grows=True)

    def exchange(
        self, finished: Sequence[Finished], claim: Renewal | None, fetch: Fetch | None, now: float
    ) -> Result:
        """Run the operation `exchange`."""
        jobs = [(f.delivery.queue, f.delivery.message_id, _array(f.write)) for f in finished]
        renewal = claim and (
            *(claim.delivery.queue, claim.delivery.message_id, _array(claim.write)),
            *(claim.delivery.receipt, now + claim.seconds),
        )
        wanted = fetch and msgspec.structs.astuple(fetch)
        answer = self._run("exchange", jobs, renewal, wanted, now)
        recorded, is_stale, claimed, source, messages, upcoming, has_more = answer
        queue = source.decode()
        fetched = [
            Delivery(
                queue=queue,
                message_id=message_id.decode(),
                # Another program's invalid text then fails its own job, and not every fetch.
                body=body.decode(errors="surrogateescape"),
                sent=float(sent),
                receives=receives,
                group=group.decode(errors="replace") or None,
                attributes=_ATTRIBUTES.decode(attributes) if attributes else {},
                receipt=fetch.receipt if fetch else None,
            )
            for message_id, body, group, attributes, sent, receives in messages
        ]
        written = [flag == 1 for flag in recorded]
        return Result(written, is_stale == 1, claimed == 1, fetched, float(upcoming), has_more == 1)

    def release(self, deliveries: Sequence[Delivery]) -> None:
        """Undo the receives of these messages."""
        self._run("release", [(one.queue, one.message_id, one.receipt) for one in deliveries])

    def listening(self, queues: Sequence[str]) -> AbstractContextManager[Block]:
        """Block on the inboxes, without taking anything from them."""
        return nullcontext(partial(self._block, [f"{self._prefix}inbox:{name}" for name in queues]))

    def depth(self, queue: str, most: int, now: float) -> Depth:
        """Count a queue's messages."""
        return Depth(*self._run("depth", queue, now))

    def free_groups(self, queue: str, most: int, now: float) -> int:
        """As `Driver.free_groups`."""
        return int(self._run("free_groups", queue, most, now))

    def get(self, key: str) -> Record | None:
        """Read one record."""
        return next(iter(self.get_many([key])), None)

    def get_many(self, keys: Sequence[str]) -> list[Record]:
        """Read the records that exist."""
        found = self._command("MGET", *(f"{self._prefix}record:{key}" for key in keys))
        return [_record(key, stored) for key, stored in zip(keys, found, strict=True) if stored]

    def put(self, record: Record, replacing: str | None) -> bool:
        """Write a record if the stored version allows it."""
        return bool(self._run("put", record.key, _fields(record), replacing or ""))

    def delete(self, key: str, version: str) -> bool:
        """Delete a record if it has that version."""
        return bool(self._run("delete", key, version))

    def mark(self, key: str, mark: str) -> Record | None:
        """Add a mark to a record that exists."""
        return _record(key, stored) if (stored := self._run("mark", key, mark)) else None

    def positions(self, partition: str, query: Query, most: int) -> list[Position]:
        """Read a range of a partition's sorted set."""
        low = f"({query.after.sort_key}" if query.after else "-"
        high = f"({query.before.sort_key}" if query.before else "+"
        span = (high, low, "BYLEX", "REV") if query.newest_first else (low, high, "BYLEX")
        places = self._command(
            "ZRANGE", f"{self._prefix}index:{partition}", *span, "LIMIT", 0, most
        )
        return [Position.parse(place.decode()) for place in places]

    def first_partition(self, after: str, before: str) -> str | None:
        """Find the next partition that is not empty."""
        name = self._run("first_partition", after, before)
        return name.decode() if name else None

    def purge(self, now: float) -> int:
        """Delete a batch of expired records. Metrics expire by themselves."""
        return int(self._run("purge", now, PURGE_SIZE))

    def add_samples(self, samples: Sequence[Sample]) -> None:
        """Merge samples into the hashes of their hours."""
        self._run("add_samples", samples, METRICS_RETENTION)

    def samples(self, queues: Sequence[str], start: int, stop: int) -> Iterator[Sample]:
        """Read the hash of each hour."""
        for hour in range(start // HOUR, ceil(stop / HOUR)):
            flat = self._command("HGETALL", f"{self._prefix}metrics:{hour}")
            for field, stored in zip(flat[::2], flat[1::2], strict=True):
                minute, metric, queue = field.decode().split(" ", 2)
                if queue in queues and start <= int(minute) < stop:
                    yield Sample(int(minute), queue, metric, *_STATISTICS.decode(stored))

    def _block(self, inboxes: Sequence[str], seconds: float) -> None:
        # An inbox holds only what no fetch has seen, so any entry is new. A wait of 0 is endless.
        wait, starts = max(ceil(seconds * 1000), 1), [0] * len(inboxes)
        self._command("XREAD", "COUNT", 1, "BLOCK", wait, "STREAMS", *inboxes, *starts)


class RedisBlobs:
    """`Blobs` as strings."""

    def __init__(self, server: Server, clock: Clock) -> None:
        self._server, self._clock = server, clock

    def put(self, key: str, data: bytes) -> None:
        """Store an object."""
        self._server.run("put_blob", key, self._clock.now(), data=data, grows=True)

    def get(self, key: str, *, most: int) -> bytes | None:
        """Read the start of an object. No payload is empty, so an empty answer means none."""
        return (
            self._server.command("GETRANGE", f"{self._server.prefix}blob:{key}", 0, most - 1)
            or None
        )

    def copy(self, source: str, target: str) -> bool:
        """Copy an object on the server."""
        return bool(self._server.run("copy_blob", source, target, self._clock.now()))

    def delete(self, key: str) -> None:
        """Delete an object."""
        self._server.run("delete_blob", key)

    def listing(self, *, after: str, most: int) -> list[tuple[str, float]]:
        """List keys in order, with the times at which they were written."""
        return [
            (key.decode(), float(at)) for key, at in self._server.run("list_blobs", after, most)
        ]


def _json(value: object) -> str:
    return msgspec.json.encode(value).decode()


def _fields(record: Record) -> tuple[object, ...]:
    partition = place = ""
    if listing := record.listing:
        partition, place = listing.partition, Position(listing.at, record.key).sort_key
    return record.version, record.data, partition, place, record.expires or 0, record.marks


def _array(write: Write | None) -> tuple[object, ...] | None:
    return (write.record.key, _fields(write.record), write.replacing or "") if write else None


def _record(key: str, stored: bytes) -> Record:
    version, data, _, _, expires, marks = _RECORD.decode(stored)
    return Record(key=key, version=version, data=data, expires=expires or None, marks=marks)
