"""Listing rows through the index. Each listed row is read again, since the index can lag.

A record that this version cannot read is reported and skipped.
"""

import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from math import inf
from typing import TypeVar

from stoker.backends.base import Backend, Page, Query
from stoker.model.errors import Refused
from stoker.model.events import Trouble
from stoker.model.row import Position, Row
from stoker.model.times import MINUTE
from stoker.storage.rows import R, Rows, Versioned

T = TypeVar("T")

_STRIDE = 500
_CURSOR = re.compile(r"[0-9]{1,12}\.[0-9]{6}#.*", re.DOTALL)


class ScanRow(Row, frozen=True):
    """How far a scan had got when it was stopped."""

    kind = "scan"

    after: str = ""
    """A cursor, or empty if the last scan reached the end."""


def just_after(at: float) -> str:
    """The cursor that follows every row listed at this time."""
    return Position(at, "\x7f").sort_key


def chunks(items: Iterable[T], size: int) -> Iterator[list[T]]:
    """The items in lists of this size, except for the last."""
    iterator = iter(items)
    while chunk := list(islice(iterator, size)):
        yield chunk


class Index:
    """Typed rows, listed by partition in order of time. `before` is always a cursor."""

    def __init__(self, backend: Backend, rows: Rows) -> None:
        self._backend = backend
        self._rows = rows
        self._reported: dict[str, float] = {}

    def page(
        self, kind: type[R], partitions: Sequence[str], *, before: str | None, size: int
    ) -> Page[R]:
        """The newest rows, in a number of requests that does not depend on how many there are."""
        query = Query(partitions, before=_position(before), newest_first=True)
        return self._page(kind, query, size)

    def page_after(
        self, kind: type[R], partitions: Sequence[str], *, after: str | None, size: int
    ) -> Page[R]:
        """As `page`, but for the oldest rows that follow a cursor."""
        return self._page(kind, Query(partitions, after=_position(after)), size)

    def scan(
        self, kind: type[R], partitions: Sequence[str], *, before: str | None = None
    ) -> Iterator[list[Versioned[R]]]:
        """Every row, oldest first, a few hundred at a time."""
        batches = self._batches(Query(partitions, before=_position(before)))
        return (self._read(kind, partitions, batch) for batch in batches)

    def scan_resumably(
        self, name: str, kind: type[R], partitions: Sequence[str], *, before: str | None = None
    ) -> Iterator[list[Versioned[R]]]:
        """The oldest few hundred rows, and then those after where the last such scan stopped.

        So rows that stay listed, such as unreadable ones, cannot use up the time of every scan.
        The scan after one that reaches the end covers everything again.
        """
        batches = self._batches(Query(partitions, before=_position(before)))
        first = next(batches, [])
        yield self._read(kind, partitions, first)
        if len(first) < _STRIDE:
            return
        seen = self._rows.get(ScanRow, name)
        if seen.row and (after := _position(seen.row.after)) and after > first[-1]:
            batches = self._batches(Query(partitions, after, _position(before)))
        for batch in batches:
            yield self._read(kind, partitions, batch)
            reached = ScanRow(batch[-1].sort_key)
            seen = self._rows.swap(seen, reached) or self._rows.get(ScanRow, name)
        if seen.row and seen.row != ScanRow():
            self._rows.swap(seen, ScanRow())

    def each(
        self,
        kind: type[R],
        partitions: Sequence[str],
        *,
        before: str | None = None,
        newest_first: bool = False,
    ) -> Iterator[R]:
        """Every row, one at a time."""
        for batch in self._batches(Query(partitions, None, _position(before), newest_first)):
            yield from (seen.row for seen in self._read(kind, partitions, batch) if seen.row)

    def is_empty(self, partitions: Sequence[str]) -> bool:
        """Whether these partitions list no record, readable or not."""
        return not self._backend.store.count(Query(partitions), most=1)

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

    def _page(self, kind: type[R], query: Query, size: int) -> Page[R]:
        listed = list(islice(self._backend.store.list(query, page_size=size + 1), size + 1))
        rows = [seen.row for seen in self._read(kind, query.partitions, listed[:size]) if seen.row]
        return Page(rows, listed[size - 1].sort_key if len(listed) > size else None)

    def _batches(self, query: Query) -> Iterator[list[Position]]:
        return chunks(self._backend.store.list(query, page_size=_STRIDE), _STRIDE)

    def _read(
        self, kind: type[R], partitions: Sequence[str], listed: list[Position]
    ) -> list[Versioned[R]]:
        """The rows that are still where the index listed them."""
        found = self.read(kind, [position.key for position in listed])
        return [
            seen
            for position, seen in zip(listed, found, strict=True)
            if seen.row
            and (listing := seen.row.listing)
            and listing.partition in partitions
            and listing.position(seen.key) == position
        ]


def _position(cursor: str | None) -> Position | None:
    if not cursor:
        return None
    if not _CURSOR.fullmatch(cursor):
        raise Refused("That is not a valid page cursor. Start again from the first page.")
    return Position.parse(cursor)
