"""Typed rows over the store, changed by compare-and-swap."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from math import ceil, inf
from typing import Generic, TypeVar

import msgspec
from msgspec import Struct

from stoker.backends.base import Backend, Record
from stoker.model.errors import Contended, StackError
from stoker.model.row import Row
from stoker.storage.payloads import Payloads

R = TypeVar("R", bound=Row)

RACES = 20
"""How many times in a row a write may lose to other writers before it is an error."""

_ENCODER = msgspec.json.Encoder()

Put = Callable[[Record, str | None], bool]


class Versioned(Struct, Generic[R], frozen=True):
    """A row as it was read. An expired row has no value, but still a version to replace."""

    key: str
    row: R | None = None
    version: str | None = None
    marks: frozenset[str] = frozenset()
    error: StackError | None = None
    """Why a row that exists could not be read. It has no version here, so no write replaces it."""


class Rows:
    """Reads and writes rows, and deletes the payloads that they stop needing."""

    def __init__(self, backend: Backend, payloads: Payloads) -> None:
        self._backend = backend
        self._payloads = payloads
        self._retention = backend.limits.retention
        self._message_lifetime = backend.limits.message_lifetime

    def get(self, kind: type[R], name: str) -> Versioned[R]:
        """Read a row. Raises `StackError` if it is in an unknown format."""
        key = kind.key(name)
        record = self._backend.store.get(key)
        return self._decode(kind, record) if record else Versioned(key)

    def get_many(self, kind: type[R], keys: Sequence[str]) -> list[Versioned[R]]:
        """Read rows in the order of their keys. One that is unreadable gets an `error`."""

        def decode(record: Record) -> Versioned[R]:
            try:
                return self._decode(kind, record)
            except StackError as error:
                return Versioned(record.key, error=error)

        unique = list(dict.fromkeys(keys))
        size = self._backend.limits.keys_per_read
        reads = [unique[first : first + size] for first in range(0, len(unique), size)]
        pages = self._backend.parallel(self._backend.store.get_many, reads)
        found = {record.key: decode(record) for page in pages for record in page}
        return [found.get(key) or Versioned(key) for key in keys]

    def swap(
        self, seen: Versioned[R], row: R, *, retry_until: float = 0, put: Put | None = None
    ) -> Versioned[R] | None:
        """Write a row unless it has changed since it was seen. `put` replaces `Store.put`."""
        record = self.record(seen.key, row, seen.marks)
        # The same record each time, so that a write whose answer was lost is accepted again.
        write = partial(put or self._backend.store.put, record, seen.version)
        if not persist(self._backend, retry_until, write):
            return None
        if seen.row and seen.row.blobs:
            self._discard_payloads(seen, keeping=row.blobs)
        return Versioned(seen.key, row, record.version, seen.marks)

    def new_token(self) -> str:
        """A random value for a row's version or a lease."""
        return self._backend.random.randbytes(16)[:8].hex()

    def create(self, name: str, row: R) -> Versioned[R] | None:
        """Write a new row. None if its key has a record, even an expired one."""
        return self.swap(Versioned(row.key(name)), row)

    def put(self, name: str, row: R, *, overwrite: bool) -> Versioned[R]:
        """Write a row that is probably new, and return the one that is stored afterwards.

        An expired record counts as absent, although it may not have been purged yet.
        """
        return self.create(name, row) or self.update(
            type(row), name, lambda found: row if overwrite or found is None else None
        )

    def drop(self, seen: Versioned[R]) -> bool:
        """Delete a row. False if it has changed since it was seen."""
        if seen.version and not self._backend.store.delete(seen.key, seen.version):
            return False
        self._discard_payloads(seen, keeping=set())
        return True

    def update(
        self,
        kind: type[R],
        name: str,
        change: Callable[[R | None], R | None],
        *,
        touch: bool = False,
        guess: Versioned[R] | None = None,
    ) -> Versioned[R]:
        """Apply a change to the latest row until the write succeeds.

        Nothing is written if the change returns None or, without `touch`, an equal row.
        A `guess` at the row replaces the first read.
        """
        for race in range(RACES):
            seen = guess if guess and race == 0 else self.get(kind, name)
            row = change(seen.row)
            if row is None or (row == seen.row and not touch):
                return seen
            if written := self.swap(seen, row):
                return written
            if race >= 2:
                self._backend.clock.sleep(self._backend.random.uniform(0, 0.005 * race))
        raise Contended(f"Other writers changed a {kind.kind} row {RACES} times in a row.")

    def mark(self, kind: type[R], name: str, mark: str) -> Versioned[R]:
        """Add a mark to a row that exists, without competing with other writers."""
        record = self._backend.store.mark(kind.key(name), mark)
        return self._decode(kind, record) if record else Versioned(kind.key(name))

    def record(self, key: str, row: Row, marks: frozenset[str] = frozenset()) -> Record:
        """Serialize a row, under a new version."""
        expires = row.expires
        if (since := row.retained_from) is not None:
            if self._message_lifetime == inf:
                # A cancelled job's first message can come at any time, with a copy just behind it.
                since = max(since, self._backend.clock.now())
            expires = since + (self._message_lifetime if row.awaits_message else self._retention)
        return Record(
            key=key,
            version=self.new_token(),
            data=_ENCODER.encode(row).decode(),
            listing=row.listing,
            expires=None if expires is None or expires == inf else ceil(expires),
            marks=marks,
        )

    def _decode(self, kind: type[R], record: Record) -> Versioned[R]:
        if record.expires is not None and record.expires <= self._backend.clock.now():
            return Versioned(record.key, None, record.version)
        try:
            row = msgspec.json.decode(record.data, type=kind)
        except msgspec.DecodeError:
            version = kind.__struct_config__.tag
            raise StackError(
                f"A {kind.kind} row is not in format {version}. Was it written by a newer Stoker?"
            ) from None
        return Versioned(record.key, row, record.version, record.marks)

    def _discard_payloads(self, seen: Versioned[R], keeping: set[str]) -> None:
        for token in sorted(seen.row.blobs - keeping) if seen.row else ():
            with suppress(StackError):  # The sweep finds what this misses.
                self._payloads.discard(seen.key, token)


T = TypeVar("T")

BRIEFLY = 3
"""How long a write is repeated before an attempt, when waiting uses up the job's own time."""

_FIRST_PAUSE, _LONGEST_PAUSE = 0.1, 2.0


def persist(
    backend: Backend,
    until: float,
    request: Callable[[], T],
    errors: tuple[type[Exception], ...] = (StackError, Contended),
) -> T:
    """Make a request that is safe to repeat until it succeeds, the last time at `until`."""
    pause = _FIRST_PAUSE
    while True:
        try:
            return request()
        except errors:
            if (left := until - backend.clock.now()) <= 0:
                raise
        backend.clock.sleep(min(backend.random.uniform(pause / 2, pause), left))
        pause = min(2 * pause, _LONGEST_PAUSE)
