"""Typed rows over the store, changed by compare-and-swap."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from math import ceil
from typing import Generic, TypeVar

import msgspec
from msgspec import Struct

from stoker.core.errors import Contended, StackError
from stoker.core.row import FORMAT, Row
from stoker.engine.index import place_of, shard_of
from stoker.engine.payloads import Payloads
from stoker.engine.persisting import persist
from stoker.ports import Ports, Record

R = TypeVar("R", bound=Row)

RACES = 20


class Seen(Struct, Generic[R], frozen=True):
    """A row as it was read. An expired row has no value, but still a version to replace."""

    key: str
    row: R | None = None
    version: str | None = None
    marks: frozenset[str] = frozenset()
    error: StackError | None = None
    """Why a row that exists could not be read. It has no version here, so no write replaces it."""


class Rows:
    def __init__(self, ports: Ports, payloads: Payloads) -> None:
        self._ports = ports
        self._payloads = payloads

    def get(self, kind: type[R], name: str) -> Seen[R]:
        key = kind.key(name)
        record = self._ports.store.get(key)
        return self._seen(kind, record) if record else Seen(key)

    def get_many(self, kind: type[R], keys: Sequence[str]) -> list[Seen[R]]:
        """In the order of the keys. One that cannot be read has an `error`, and spoils no other."""

        def decode(record: Record) -> Seen[R]:
            try:
                return self._seen(kind, record)
            except StackError as error:
                return Seen(record.key, error=error)

        unique = list(dict.fromkeys(keys))
        hundreds = [unique[first : first + 100] for first in range(0, len(unique), 100)]
        pages = self._ports.parallel(self._ports.store.get_many, hundreds)
        found = {record.key: decode(record) for page in pages for record in page}
        return [found.get(key) or Seen(key) for key in keys]

    def swap(self, seen: Seen[R], row: R, *, retry_until: float = 0) -> Seen[R] | None:
        """Write over exactly what was seen, or return None."""
        record = self.record(seen.key, row, seen.marks)
        # The same record each time, so that one which landed without an answer is accepted.
        put = partial(self._ports.store.put, record, seen.version)
        if not persist(self._ports, retry_until, put):
            return None
        self._let_go(seen, keeping=row.blobs)
        return Seen(seen.key, row, record.version, seen.marks)

    def create(self, name: str, row: R) -> Seen[R] | None:
        return self.swap(Seen(row.key(name)), row)

    def drop(self, seen: Seen[R]) -> bool:
        if seen.version and not self._ports.store.delete(seen.key, seen.version):
            return False
        self._let_go(seen, keeping=set())
        return True

    def update(
        self,
        kind: type[R],
        name: str,
        change: Callable[[R | None], R | None],
        *,
        touch: bool = False,
        guess: Seen[R] | None = None,
    ) -> Seen[R]:
        """Apply a change to the latest row until it lands.

        A change that returns None writes nothing; nor, without `touch`, one that changes nothing.
        A `guess` at the row stands in for the first read.
        """
        for race in range(RACES):
            seen = guess if guess and race == 0 else self.get(kind, name)
            row = change(seen.row)
            if row is None or (row == seen.row and not touch):
                return seen
            if written := self.swap(seen, row):
                return written
            if race >= 2:
                self._ports.clock.sleep(self._ports.random.uniform(0, 0.005 * race))
        raise Contended(f"Other writers won a {kind.kind} row {RACES} times running.")

    def mark(self, kind: type[R], name: str, mark: str) -> Seen[R]:
        record = self._ports.store.mark(kind.key(name), mark)
        return self._seen(kind, record) if record else Seen(kind.key(name))

    def record(self, key: str, row: Row, marks: frozenset[str] = frozenset()) -> Record:
        listing, expires = row.listing, row.expires
        shelf = None
        if listing:
            shelf = shard_of(listing.shelf, key) if listing.is_sharded else listing.shelf
        return Record(
            key=key,
            version=self._ports.token()[:16],
            data=msgspec.json.encode(row).decode(),
            shelf=shelf,
            place=place_of(listing.at, key) if listing else None,
            expires=None if expires is None else ceil(expires),
            marks=marks,
        )

    def _seen(self, kind: type[R], record: Record) -> Seen[R]:
        if record.expires is not None and record.expires <= self._ports.clock.now():
            return Seen(record.key, None, record.version)
        try:
            row = msgspec.json.decode(record.data, type=kind)
        except msgspec.DecodeError:
            raise StackError(
                f"A {kind.kind} row is not in format {FORMAT}. Was it written by a newer Stoker?"
            ) from None
        return Seen(record.key, row, record.version, record.marks)

    def _let_go(self, seen: Seen[R], keeping: set[str]) -> None:
        for token in sorted(seen.row.blobs - keeping) if seen.row else ():
            with suppress(StackError):  # The sweep finds what this misses.
                self._payloads.discard(seen.key, token)
