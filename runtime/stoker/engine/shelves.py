"""Listing rows through the index. Each listed row is read again, since the index can lag."""

from collections.abc import Iterable, Iterator, Sequence
from heapq import merge
from itertools import islice
from typing import Generic, TypeVar

from msgspec import Struct

from stoker.engine.index import FIRST, LAST, key_at, place_of, shards
from stoker.engine.rows import R, Rows, Seen
from stoker.ports import Ports

T = TypeVar("T")

_STRIDE = 500


class Page(Struct, Generic[T], frozen=True):
    items: list[T]
    cursor: str | None
    """Pass it back for the next page. None on the last."""


def chunks(items: Iterable[T], size: int) -> Iterator[list[T]]:
    iterator = iter(items)
    while chunk := list(islice(iterator, size)):
        yield chunk


class Shelves:
    def __init__(self, ports: Ports, rows: Rows) -> None:
        self._ports = ports
        self._rows = rows

    def page(
        self, kind: type[R], shelves: Sequence[str], *, before: str | None, size: int
    ) -> Page[R]:
        """The newest rows, in one query a shard and one read for each hundred."""
        places = self._places(shelves, before or LAST, newest_first=True, stride=size + 1)
        listed = list(islice(places, size + 1))
        rows = [seen.row for seen in self._read(kind, shelves, listed[:size]) if seen.row]
        return Page(rows, listed[size - 1] if len(listed) > size else None)

    def scan(
        self,
        kind: type[R],
        shelves: Sequence[str],
        *,
        before: str = LAST,
        newest_first: bool = False,
    ) -> Iterator[list[Seen[R]]]:
        """Every row, some hundreds at a time."""
        places = self._places(shelves, before, newest_first=newest_first, stride=_STRIDE)
        return (self._read(kind, shelves, chunk) for chunk in chunks(places, _STRIDE))

    def each(
        self,
        kind: type[R],
        shelves: Sequence[str],
        *,
        before: str = LAST,
        newest_first: bool = False,
    ) -> Iterator[R]:
        for chunk in self.scan(kind, shelves, before=before, newest_first=newest_first):
            yield from (seen.row for seen in chunk if seen.row)

    def _places(
        self, shelves: Sequence[str], before: str, *, newest_first: bool, stride: int
    ) -> Iterator[str]:
        def query(shard: str, after: str = FIRST, before: str = before) -> list[str]:
            return self._ports.store.places(
                shard, after=after, before=before, newest_first=newest_first, most=stride
            )

        def onward(shard: str, places: list[str]) -> Iterator[str]:
            yield from places
            while len(places) == stride:
                last = places[-1]
                places = query(shard, before=last) if newest_first else query(shard, after=last)
                yield from places

        names = [shard for shelf in shelves for shard in shards(shelf)]
        firsts = self._ports.parallel(query, names)
        return merge(*map(onward, names, firsts), reverse=newest_first)

    def _read(self, kind: type[R], shelves: Sequence[str], places: list[str]) -> list[Seen[R]]:
        def is_still_at(place: str, seen: Seen[R]) -> bool:
            listing = seen.row.listing if seen.row else None
            if listing is None:
                return False
            return listing.shelf in shelves and place_of(listing.at, seen.key) == place

        found = self._rows.get_many(kind, [key_at(place) for place in places])
        return [seen for place, seen in zip(places, found, strict=True) if is_still_at(place, seen)]
