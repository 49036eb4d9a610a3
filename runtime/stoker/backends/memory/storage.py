"""Records and objects in memory."""

from bisect import bisect_left, bisect_right, insort
from collections import defaultdict
from collections.abc import Iterator, Sequence
from heapq import heappop, heappush, merge
from itertools import islice
from typing import Any

from msgspec.structs import replace

from stoker.backends.base import Clock, Page, Query, Record
from stoker.backends.limits import Limits
from stoker.model.errors import StackError
from stoker.model.row import Position


class MemoryStore:
    """A `Store` that refuses whatever is beyond its limits. Its index does not lag."""

    def __init__(self, limits: Limits) -> None:
        self.records: dict[str, Record] = {}
        self.index: defaultdict[str, list[Position]] = defaultdict(list)
        self._expiries: list[tuple[int, str]] = []
        self._limits = limits

    def get(self, key: str) -> Record | None:
        """Read one record."""
        return self.records.get(key)

    def get_many(self, keys: Sequence[str]) -> list[Record]:
        """Read in reverse order, so that no caller can come to rely on the order of its keys."""
        if len(keys) > self._limits.keys_per_read or len(set(keys)) < len(keys):
            raise StackError("A read has too many keys, or repeats one.")
        return [self.records[key] for key in reversed(keys) if key in self.records]

    def put(self, record: Record, replacing: str | None) -> bool:
        """Write a record if the stored version allows it."""
        old = self.records.get(record.key)
        if (old and old.version) not in (replacing, record.version):
            return False
        self._write(old, record)
        return True

    def create_in(self, transaction: Any, record: Record) -> None:
        """Append to a list, whose items the test harness can commit."""
        transaction.append({"Put": record})

    def delete(self, key: str, version: str) -> bool:
        """Delete a record if it has that version."""
        if (old := self.records.get(key)) and old.version == version:
            self._unlist(self.records.pop(key))
        return key not in self.records

    def mark(self, key: str, mark: str) -> Record | None:
        """Add a mark to a record that exists."""
        if old := self.records.get(key):
            self._write(old, replace(old, marks=old.marks | {mark}))
        return self.records.get(key)

    def list(self, query: Query, *, page_size: int) -> Iterator[Position]:
        """List a page at a time, so that the caller can write between pages."""
        while page := self._page(query, page_size):
            yield from page
            query = replace(query, **{"before" if query.newest_first else "after": page[-1]})

    def count(self, query: Query, *, most: int) -> int:
        """Count the matches, up to `most`."""
        return len(self._page(query, most))

    def partitions(self, prefix: str, cursor: str | None) -> Page[str]:
        """One on each page, so that no caller can come to rely on getting them all at once."""
        used = (name for name, listed in self.index.items() if listed and name.startswith(prefix))
        first = min((name for name in used if name > (cursor or "")), default=None)
        return Page([first] if first else [], first)

    def purge(self, now: float) -> int:
        """Delete every expired record."""
        purged = 0
        while self._expiries and self._expiries[0][0] <= now:
            expires, key = heappop(self._expiries)
            if (record := self.records.get(key)) and record.expires == expires:
                self._unlist(self.records.pop(key))
                purged += 1
        return purged

    def _page(self, query: Query, size: int) -> Sequence[Position]:
        def part(listed: Sequence[Position]) -> Sequence[Position]:
            first = bisect_right(listed, query.after) if query.after else 0
            end = bisect_left(listed, query.before) if query.before else len(listed)
            if query.newest_first:
                return listed[max(first, end - size) : end][::-1]
            return listed[first : min(end, first + size)]

        parts = (part(self.index.get(partition, ())) for partition in query.partitions)
        return list(islice(merge(*parts, reverse=query.newest_first), size))

    def _write(self, old: Record | None, new: Record) -> None:
        if len(new.data.encode()) + sum(map(len, new.marks)) > self._limits.record_bytes:
            raise StackError(f"A record can have at most {self._limits.record_bytes:,} bytes.")
        self.records[new.key] = new
        if new.expires is not None:
            heappush(self._expiries, (new.expires, new.key))
        if old is None or old.listing != new.listing:
            self._unlist(old)
            if new.listing:
                insort(self.index[new.listing.partition], new.listing.position(new.key))

    def _unlist(self, record: Record | None) -> None:
        if record and record.listing:
            listed = self.index[record.listing.partition]
            del listed[bisect_left(listed, record.listing.position(record.key))]


class MemoryBlobs:
    """`Blobs` in a dictionary."""

    def __init__(self, clock: Clock) -> None:
        self.objects: dict[str, tuple[bytes, float]] = {}
        self._clock = clock

    def put(self, key: str, data: bytes) -> None:
        """Store an object."""
        self.objects[key] = data, self._clock.now()

    def get(self, key: str, *, most: int) -> bytes | None:
        """Read the start of an object."""
        return self.objects[key][0][:most] if key in self.objects else None

    def copy(self, source: str, target: str) -> bool:
        """Copy an object, if it exists."""
        if found := self.objects.get(source):
            self.objects[target] = found[0], self._clock.now()
        return found is not None

    def delete(self, key: str) -> None:
        """Delete an object, if it exists."""
        self.objects.pop(key, None)

    def listing(self, *, after: str, most: int) -> list[tuple[str, float]]:
        """List keys in order, with the times at which they were written."""
        return sorted((key, at) for key, (_, at) in self.objects.items() if key > after)[:most]
