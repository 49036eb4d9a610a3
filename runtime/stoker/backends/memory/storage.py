"""A table and a bucket in memory."""

from bisect import bisect_left, bisect_right, insort
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from msgspec.structs import replace

from stoker.backends.base import Clock, Record
from stoker.model.errors import StackError

ITEM_BYTES = 400 * 1024


class MemoryStore:
    def __init__(self) -> None:
        self.records: dict[str, Record] = {}
        self.index: defaultdict[str, list[str]] = defaultdict(list)

    def get(self, key: str) -> Record | None:
        return self.records.get(key)

    def get_many(self, keys: Sequence[str]) -> list[Record]:
        if len(keys) > 100 or len(set(keys)) < len(keys):
            raise StackError("A read takes at most 100 keys, each once.")
        return [self.records[key] for key in reversed(keys) if key in self.records]

    def put(self, record: Record, replacing: str | None) -> bool:
        old = self.records.get(record.key)
        if (old and old.version) not in (replacing, record.version):
            return False
        self._write(old, record)
        return True

    def delete(self, key: str, version: str) -> bool:
        if (old := self.records.get(key)) and old.version == version:
            self._unlist(self.records.pop(key))
        return key not in self.records

    def mark(self, key: str, mark: str) -> Record | None:
        if old := self.records.get(key):
            self._write(old, replace(old, marks=old.marks | {mark}))
        return self.records.get(key)

    def places(
        self, shelf: str, *, after: str, before: str, newest_first: bool, most: int
    ) -> list[str]:
        places = self.index.get(shelf, [])
        first, end = bisect_right(places, after), bisect_left(places, before)
        if newest_first:
            return places[max(first, end - most) : end][::-1]
        return places[first : min(end, first + most)]

    def shelves(self, *, after: str | None, most: int) -> list[str]:
        used = (shelf for shelf, places in self.index.items() if places)
        return sorted(shelf for shelf in used if shelf > (after or ""))[:most]

    def as_transaction_item(self, record: Record) -> dict[str, Any]:
        return {"Put": record}

    def _write(self, old: Record | None, new: Record) -> None:
        if len(new.data.encode()) + sum(map(len, new.marks)) > ITEM_BYTES:
            raise StackError("An item is at most 400 KB.")
        self.records[new.key] = new
        if old is None or (old.shelf, old.place) != (new.shelf, new.place):
            self._unlist(old)
            if new.shelf and new.place:
                insort(self.index[new.shelf], new.place)

    def _unlist(self, record: Record | None) -> None:
        if record and record.shelf and record.place:
            places = self.index[record.shelf]
            del places[bisect_left(places, record.place)]


class MemoryBlobs:
    def __init__(self, clock: Clock) -> None:
        self.objects: dict[str, tuple[bytes, float]] = {}
        self._clock = clock

    def put(self, key: str, data: bytes) -> None:
        self.objects[key] = data, self._clock.now()

    def get(self, key: str, *, most: int) -> bytes | None:
        return self.objects[key][0][:most] if key in self.objects else None

    def copy(self, source: str, target: str) -> bool:
        if found := self.objects.get(source):
            self.objects[target] = found[0], self._clock.now()
        return found is not None

    def delete(self, key: str) -> None:
        self.objects.pop(key, None)

    def listing(self, *, after: str, most: int) -> list[tuple[str, float]]:
        return sorted((key, at) for key, (_, at) in self.objects.items() if key > after)[:most]
