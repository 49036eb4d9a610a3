"""DynamoDB in memory, to put under the AWS back end's store where its requests matter."""

from bisect import bisect_left, bisect_right, insort
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from msgspec.structs import replace

from stoker.backends.aws.sharding import ShardedStore, StoredItem
from stoker.backends.base import Record
from stoker.backends.memory import MemoryStack
from stoker.model.errors import StackError
from stoker.model.row import Listing

ITEM_BYTES = 400 * 1024


class MemoryTable:
    """It is also the store that the released engine expects."""

    def __init__(self) -> None:
        self.records: dict[str, StoredItem] = {}
        self.index: defaultdict[str, list[str]] = defaultdict(list)

    def get(self, key: str) -> StoredItem | None:
        return self.records.get(key)

    def get_many(self, keys: Sequence[str]) -> list[StoredItem]:
        if len(keys) > 100 or len(set(keys)) < len(keys):
            raise StackError("A read takes at most 100 keys, each once.")
        return [self.records[key] for key in reversed(keys) if key in self.records]

    def put(self, record: StoredItem, replacing: str | None) -> bool:
        old = self.records.get(record.key)
        if (old and old.version) not in (replacing, record.version):
            return False
        self._write(old, record)
        return True

    def delete(self, key: str, version: str) -> bool:
        if (old := self.records.get(key)) and old.version == version:
            self._unlist(self.records.pop(key))
        return key not in self.records

    def mark(self, key: str, mark: str) -> StoredItem | None:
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

    def as_transaction_item(self, record: StoredItem) -> dict[str, Any]:
        return {"Put": record}

    def _write(self, old: StoredItem | None, new: StoredItem) -> None:
        if len(new.data.encode()) + sum(map(len, new.marks)) > ITEM_BYTES:
            raise StackError("An item is at most 400 KB.")
        self.records[new.key] = new
        if old is None or (old.shelf, old.place) != (new.shelf, new.place):
            self._unlist(old)
            if new.shelf and new.place:
                insort(self.index[new.shelf], new.place)

    def _unlist(self, record: StoredItem | None) -> None:
        if record and record.shelf and record.place:
            places = self.index[record.shelf]
            del places[bisect_left(places, record.place)]


def from_item(*, shelf: str | None = None, place: str | None = None, **fields: Any) -> Record:
    """The record that a table item with these attributes stands for."""
    if shelf and place:
        fields["listing"] = Listing(shelf.partition("#")[0], float(place.partition("#")[0]))
    return Record(**fields)


def put_on_a_table(stack: MemoryStack) -> MemoryStack:
    """Give a memory stack the AWS back end's store. `stack.store` becomes the table under it."""
    table = MemoryTable()
    vars(stack)["store"] = table
    stack.backend = replace(stack.backend, store=ShardedStore(table, stack.backend.parallel))
    return stack
