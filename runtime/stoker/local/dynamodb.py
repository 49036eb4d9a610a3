"""A real index for the local table, since moto answers each query by sorting every item."""

from bisect import bisect_left, bisect_right, insort
from collections.abc import Iterator
from contextlib import contextmanager
from copy import copy, deepcopy
from operator import itemgetter
from typing import Any
from unittest.mock import patch

from moto.dynamodb.models import dynamodb_backends
from moto.dynamodb.models.dynamo_type import DynamoType, Item
from moto.dynamodb.models.table import Table

from stoker.backends.aws.stack import LOCAL, LOCAL_REGION
from stoker.local.functions import ACCOUNT

_INDEX, _PARTITION_KEY, _SORT_KEY = "shelves", "shelf", "place"


class IndexedItems(dict[DynamoType, Item]):
    """A table's items by key, with the sorted entries of each partition of its index.

    moto changes an item in place after looking it up, so each key that was touched is indexed
    again before the next query.
    """

    def __init__(self) -> None:
        self._touched: set[DynamoType] = set()
        self._unshared: set[DynamoType] = set()
        self._indexed: dict[DynamoType, tuple[str, str]] = {}
        self._partitions: dict[str, list[tuple[str, str]]] = {}

    def __getitem__(self, key: DynamoType) -> Item:
        if key not in self._unshared:
            self[key] = deepcopy(super().__getitem__(key))
        self._touched.add(key)
        return super().__getitem__(key)

    def __setitem__(self, key: DynamoType, item: Item) -> None:
        self._touched.add(key)
        self._unshared.add(key)
        super().__setitem__(key, item)

    def __deepcopy__(self, memo: dict[int, Any]) -> "IndexedItems":
        """moto copies a table before each transaction. Items are shared until looked up."""
        duplicate = IndexedItems()
        duplicate.update(self)
        duplicate._touched.update(dict(self))  # A plain dict saves hashing each key again.
        self._unshared = set()
        return duplicate

    def pop(self, key: DynamoType, *default: Any) -> Any:
        """Remove an item, as `dict.pop` does."""
        self._touched.add(key)
        return super().pop(key, *default)

    def partitions(self) -> dict[str, list[tuple[str, str]]]:
        """The sort key and the item's key of each entry, in order, for each partition."""
        while self._touched:
            key = self._touched.pop()
            if key in self._indexed:
                partition, sort_key = self._indexed.pop(key)
                entries = self._partitions[partition]
                del entries[bisect_left(entries, (sort_key, key.value))]
                if not entries:
                    del self._partitions[partition]
            attributes = item.attrs if (item := self.get(key)) else {}
            if _PARTITION_KEY in attributes and _SORT_KEY in attributes:
                partition, sort_key = attributes[_PARTITION_KEY].value, attributes[_SORT_KEY].value
                self._indexed[key] = partition, sort_key
                insort(self._partitions.setdefault(partition, []), (sort_key, key.value))
        return self._partitions


def table() -> Any:
    """Return moto's model of the local stack's table."""
    return dynamodb_backends[ACCOUNT][LOCAL_REGION].get_table(LOCAL)


@contextmanager
def indexed() -> Iterator[None]:
    """Index the local stack's table, which must exist and be empty."""
    table().items = IndexedItems()
    with patch.object(Table, "query", _query):
        yield


def _query(self: Any, *arguments: Any, query: Any = Table.query, **options: Any) -> Any:
    """Let moto answer as usual, but from only the items that can be on the page."""
    partition, comparison, bounds, limit, start, forward, _, index, *_ = arguments
    if index != _INDEX or not isinstance(self.items, IndexedItems):
        return query(self, *arguments, **options)
    entries = self.items.partitions().get(partition.value, [])
    first, end = 0, len(entries)
    if comparison == "BETWEEN":
        first = bisect_left(entries, bounds[0].value, key=itemgetter(0))
        end = bisect_right(entries, bounds[1].value, key=itemgetter(0))
    if limit and comparison in ("BETWEEN", None):
        after = start and (start[_SORT_KEY]["S"], start[self.hash_key_attr]["S"])
        # One item beyond the limit tells moto that there is another page.
        if forward is False:
            end = min(end, bisect_left(entries, after)) if after else end
            first = max(first, end - limit - 1)
        else:
            first = max(first, bisect_right(entries, after)) if after else first
            end = min(end, first + limit + 1)
    page, keys = copy(self), (DynamoType({"S": key}) for _, key in entries[first:end])
    page.items = {key: self.items.get(key) for key in keys}
    return query(page, *arguments, **options)
