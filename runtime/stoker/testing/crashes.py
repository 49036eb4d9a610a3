"""Killing the harness's worker as it saves a checkpoint, by intercepting the back end's writes."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress

import msgspec

from stoker.backends.base import Record
from stoker.backends.memory import MemoryStack
from stoker.features.steps.rows import Checkpoint, JournalRow


class _Death(KeyboardInterrupt):
    """The engine lets a `KeyboardInterrupt` pass without recording anything, as a death would."""


class Crashes:
    """The crashes that a test has asked for."""

    def __init__(self, stack: MemoryStack) -> None:
        self._planned: list[tuple[str, bool]] = []
        self._is_dead = False
        self._store, self._put = stack.store, stack.store.put

    def plan(self, name: str, *, saved: bool) -> None:
        """Crash once, at the next write of this checkpoint."""
        self._planned.append((name, saved))
        self._store.put = self._put_or_die  # type: ignore[method-assign]

    @contextmanager
    def survived(self) -> Iterator[None]:
        """Wraps a delivery, so that its worker's death does not end the test."""
        try:
            with suppress(_Death):
                yield
        finally:
            self._is_dead = False

    def require_happened(self) -> None:
        """Fail a test whose crash never came, since it has not tested what it meant to."""
        if self._planned:
            name, _ = self._planned[0]
            raise AssertionError(f"crash_at({name!r}) had no effect: no job saved that checkpoint.")

    def _put_or_die(self, record: Record, replacing: str | None) -> bool:
        if self._is_dead:  # The job has caught its own death.
            raise _Death
        if crash := next((one for one in self._planned if self._changes(record, one[0])), None):
            self._planned.remove(crash)
            self._is_dead, (_, saved) = True, crash
            if saved:
                self._put(record, replacing)
            raise _Death
        return self._put(record, replacing)

    def _changes(self, record: Record, name: str) -> bool:
        if not record.key.startswith(f"{JournalRow.kind}:") or record.listing is None:
            return False
        return _checkpoint(record, name) != _checkpoint(self._store.get(record.key), name)


def _checkpoint(record: Record | None, name: str) -> Checkpoint | None:
    if record is None:
        return None
    return msgspec.json.decode(record.data, type=JournalRow).checkpoints.get(name)
