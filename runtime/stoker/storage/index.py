"""Listing rows through the index. Each listed row is read again, since the index can lag.

A record that this version cannot read is reported and skipped.
"""

from collections.abc import Iterable, Iterator, Sequence
from heapq import merge
from itertools import islice
from math import inf
from typing import Generic, TypeVar

from msgspec import Struct

from stoker.backends.base import Backend
from stoker.model.events import Trouble
from stoker.model.row import Row
from stoker.model.times import MINUTE
from stoker.storage.index_keys import FIRST, LAST, key_at, shards, sort_key_of
from stoker.storage.rows import R, Rows, Versioned

T = TypeVar("T")

_STRIDE = 500


class Page(Struct, Generic[T], frozen=True):
    items: list[T]
    cursor: str | None
    """Pass it back for the next page. None on the last."""


class ScanRow(Row, frozen=True):
    """How far a scan had got when it was stopped."""

    kind = "scan"

    after: str = FIRST


def chunks(items: Iterable[T], size: int) -> Iterator[list[T]]:
    iterator = iter(items)
    while chunk := list(islice(iterator, size)):
        yield chunk


class Index:
    def __init__(self, backend: Backend, rows: Rows) -> None:
        self._backend = backend
        self._rows = rows
        self._reported: dict[str, float] = {}

    def page(
        self, kind: type[R], partitions: Sequence[str], *, before: str | None, size: int
    ) -> Page[R]:
        """The newest rows, in one query a shard and one read for each hundred."""
        places = self._places(partitions, before or LAST, newest_first=True, stride=size + 1)
        listed = list(islice(places, size + 1))
        rows = [seen.row for seen in self._read(kind, partitions, listed[:size]) if seen.row]
        return Page(rows, listed[size - 1] if len(listed) > size else None)

    def scan(
        self,
        kind: type[R],
        partitions: Sequence[str],
        *,
        before: str = LAST,
        newest_first: bool = False,
    ) -> Iterator[list[Versioned[R]]]:
        """Every row, some hundreds at a time."""
        places = self._places(partitions, before, newest_first=newest_first, stride=_STRIDE)
        return (self._read(kind, partitions, chunk) for chunk in chunks(places, _STRIDE))

    def scan_resumably(
        self, name: str, kind: type[R], partitions: Sequence[str], *, before: str = LAST
    ) -> Iterator[list[Versioned[R]]]:
        """The oldest few hundred rows, and then those after where the last such scan stopped.

        So rows that stay on the shelves, such as unreadable ones, cannot use up the time of every
        scan. The scan after one that reaches the end covers everything again.
        """
        batches = chunks(
            self._places(partitions, before, newest_first=False, stride=_STRIDE), _STRIDE
        )
        first = next(batches, [])
        yield self._read(kind, partitions, first)
        if len(first) < _STRIDE:
            return
        seen = self._rows.get(ScanRow, name)
        if seen.row and (after := seen.row.after) > first[-1]:
            rest = self._places(partitions, before, newest_first=False, stride=_STRIDE, after=after)
            batches = chunks(rest, _STRIDE)
        for batch in batches:
            yield self._read(kind, partitions, batch)
            seen = self._rows.swap(seen, ScanRow(batch[-1])) or self._rows.get(ScanRow, name)
        if seen.row and seen.row != ScanRow():
            self._rows.swap(seen, ScanRow())

    def is_empty(self, partitions: Sequence[str]) -> bool:
        """Whether the index lists nothing on these shelves, readable or not."""
        return not any(self._places(partitions, LAST, newest_first=False, stride=1))

    def read(self, kind: type[R], keys: Sequence[str]) -> list[Versioned[R]]:
        """The rows with these keys. Unreadable ones are reported, once a minute for each kind."""
        found, now = self._rows.get_many(kind, keys), self._backend.clock.now()
        errors = [(seen.key, seen.error) for seen in found if seen.error]
        if errors and now >= self._reported.get(kind.kind, -inf) + MINUTE:
            self._reported[kind.kind] = now
            key, error = errors[0]
            others = f" and at least {len(errors) - 1:,} more" if len(errors) > 1 else ""
            doing = f"reading the record {key}{others} (skipped)"
            self._backend.telemetry.record(Trouble(doing=doing, exception=error))
        return found

    def recently_unreadable(self) -> bool:
        """Whether a record had to be skipped within the last minute."""
        return self._backend.clock.now() < max(self._reported.values(), default=-inf) + MINUTE

    def each(
        self,
        kind: type[R],
        partitions: Sequence[str],
        *,
        before: str = LAST,
        newest_first: bool = False,
    ) -> Iterator[R]:
        for chunk in self.scan(kind, partitions, before=before, newest_first=newest_first):
            yield from (seen.row for seen in chunk if seen.row)

    def _places(
        self,
        partitions: Sequence[str],
        before: str,
        *,
        newest_first: bool,
        stride: int,
        after: str = FIRST,
    ) -> Iterator[str]:
        def query(shard: str, after: str = after, before: str = before) -> list[str]:
            return self._backend.store.places(
                shard, after=after, before=before, newest_first=newest_first, most=stride
            )

        def onward(shard: str, places: list[str]) -> Iterator[str]:
            yield from places
            while len(places) == stride:
                last = places[-1]
                places = query(shard, before=last) if newest_first else query(shard, after=last)
                yield from places

        names = [shard for partition in partitions for shard in shards(partition)]
        firsts = self._backend.parallel(query, names)
        return merge(*map(onward, names, firsts), reverse=newest_first)

    def _read(
        self, kind: type[R], partitions: Sequence[str], places: list[str]
    ) -> list[Versioned[R]]:
        def is_still_at(place: str, seen: Versioned[R]) -> bool:
            listing = seen.row.listing if seen.row else None
            if listing is None:
                return False
            return listing.partition in partitions and sort_key_of(listing.at, seen.key) == place

        found = self.read(kind, [key_at(place) for place in places])
        return [seen for place, seen in zip(places, found, strict=True) if is_still_at(place, seen)]
