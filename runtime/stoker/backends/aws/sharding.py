"""The store's index, laid out for DynamoDB.

One DynamoDB partition takes only 1,000 writes a second, so each index partition is spread over
shards, and a listing merges them. The attribute `shelf` is the shard, and `place` the sort key.
"""

from collections.abc import Iterator, Sequence
from heapq import merge
from itertools import islice
from typing import Any, Protocol
from zlib import crc32

from stoker.backends.base import Page, Parallel, Query, Record, Records
from stoker.model.row import Position

SHARDS = 32
UNSHARDED = "waitlist:"
"""The partitions with this prefix have one shard, so that reading their head costs one query."""

_FIRST, _LAST = "/", ":"  # The characters on either side of the digits.
_SCAN_SIZE = 200


class StoredItem(Record, frozen=True, kw_only=True):
    """A record as the table holds it, with its index keys in place of `listing`."""

    shelf: str | None = None
    place: str | None = None


class Table(Records, Protocol):
    """DynamoDB's operations. Each is one request."""

    def put(self, item: StoredItem, replacing: str | None, /) -> bool:
        """As `Store.put`."""

    def as_transaction_item(self, item: StoredItem, /) -> dict[str, Any]:
        """The creation of an item, as an entry for `TransactWriteItems`."""

    def places(
        self, shelf: str, *, after: str, before: str, newest_first: bool, most: int
    ) -> list[str]:
        """The sort keys of one shard that lie strictly between two bounds."""

    def shelves(self, *, after: str | None, most: int) -> list[str]:
        """The shards of the next `most` index entries. Only an empty list marks the end."""


class ShardedStore:
    """The `Store` of the AWS back end."""

    def __init__(self, table: Table, parallel: Parallel) -> None:
        self.table = table
        self._parallel = parallel

    def get(self, key: str) -> Record | None:
        """Read one item."""
        return self.table.get(key)

    def get_many(self, keys: Sequence[str]) -> Sequence[Record]:
        """Read a batch of items."""
        return self.table.get_many(keys)

    def delete(self, key: str, version: str) -> bool:
        """Delete an item if it has that version."""
        return self.table.delete(key, version)

    def mark(self, key: str, mark: str) -> Record | None:
        """Add to an item's marks."""
        return self.table.mark(key, mark)

    def put(self, record: Record, replacing: str | None) -> bool:
        """Write a record with its index keys."""
        return self.table.put(to_item(record), replacing)

    def create_in(self, transaction: Any, record: Record) -> None:
        """Append to the caller's list of `TransactItems`."""
        transaction.append(self.table.as_transaction_item(to_item(record)))

    def list(self, query: Query, *, page_size: int) -> Iterator[Position]:
        """Query every shard at once, and then each one again when its page runs out."""
        after = query.after.sort_key if query.after else _FIRST
        before = query.before.sort_key if query.before else _LAST
        newest_first = query.newest_first

        def read(shard: str, after: str = after, before: str = before) -> Sequence[str]:
            return self.table.places(
                shard, after=after, before=before, newest_first=newest_first, most=page_size
            )

        def follow(shard: str, page: Sequence[str]) -> Iterator[str]:
            yield from page
            while len(page) == page_size:
                page = read(shard, before=page[-1]) if newest_first else read(shard, after=page[-1])
                yield from page

        shards = [shard for partition in query.partitions for shard in _shards(partition)]
        merged = merge(*map(follow, shards, self._parallel(read, shards)), reverse=newest_first)
        return map(Position.parse, merged)

    def count(self, query: Query, *, most: int) -> int:
        """Count by listing, which DynamoDB bills the same."""
        return sum(1 for _ in islice(self.list(query, page_size=most), most))

    def partitions(self, prefix: str, cursor: str | None) -> Page[str]:
        """Scan a part of the index, whose shards come in no useful order."""
        shards = self.table.shelves(after=cursor, most=_SCAN_SIZE)
        names = (s if s.startswith(UNSHARDED) else s.rpartition("#")[0] for s in shards)
        return Page([n for n in names if n.startswith(prefix)], shards[-1] if shards else None)

    def purge(self, now: float) -> int:
        """There is nothing to do, because the table's time to live deletes expired items."""
        return 0


def to_item(record: Record) -> StoredItem:
    """A record with the shard and the sort key of its listing."""
    key, shard, sort_key = record.key, None, None
    if listing := record.listing:
        shard, sort_key = listing.partition, Position(listing.at, key).sort_key
        if not shard.startswith(UNSHARDED):
            shard = f"{shard}#{crc32(key.encode()) % SHARDS}"
    return StoredItem(
        key=key,
        version=record.version,
        data=record.data,
        shelf=shard,
        place=sort_key,
        expires=record.expires,
        marks=record.marks,
    )


def _shards(partition: str) -> list[str]:
    if partition.startswith(UNSHARDED):
        return [partition]
    return [f"{partition}#{number}" for number in range(SHARDS)]
