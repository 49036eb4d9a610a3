"""Dispatches that wait for a commit.

A dispatch waits for every transaction that was open when it was made. It is sent when the last of
them commits, and dropped if any does not.
"""

import logging
import os
import threading
from collections.abc import Callable, Hashable, Sequence
from contextvars import ContextVar
from typing import TYPE_CHECKING, Generic, TypeVar

from stoker.api.dispatchable import DispatchError

if TYPE_CHECKING:
    from stoker.outbox.entries import Entry

Send = Callable[[], object]

_log = logging.getLogger("stoker.transactions")


class HeldDispatch:
    """A dispatch that is held back, with its holders. Its creator, as None, is the first."""

    def __init__(self, owner: object, entries: "Sequence[Entry]", send: Send) -> None:
        self.owner = owner
        """The connection of the app that made it."""
        self.unsaved = entries
        """What exists only in memory."""
        self.send = send
        self.is_dropped = False
        self.follows_a_commit = False
        self._holders: list[Hashable] = [None]
        self._lock = threading.Lock()

    def take(self, holder: Hashable) -> None:
        """Add a holder."""
        with self._lock:
            self._holders.append(holder)

    def let_go(self, holder: Hashable = None) -> bool:
        """Remove a holder. Returns True for the last one, which must send the dispatch."""
        with self._lock:
            self._holders.remove(holder)
            return not self._holders

    def waits_only_for(self, holder: Hashable) -> bool:
        """Whether this holder's commit decides that the dispatch is sent."""
        with self._lock:
            return not self.is_dropped and set(self._holders) == {holder}

    def saved(self, send: Send) -> None:
        """Note that a transaction has stored the dispatch, and what is to follow its commit."""
        self.unsaved, self.send = (), send


class Transaction:
    """The dispatches of one transaction, and of each savepoint that is open in it."""

    def __init__(self, key: Hashable = None) -> None:
        """Objects that follow the same database transaction have the same `key`."""
        self._key = key or object()
        self._levels: list[list[HeldDispatch]] = [[]]
        self._lock = threading.Lock()
        self._pid = os.getpid()

    @property
    def is_open(self) -> bool:
        """Whether it can still hold dispatches."""
        # A forked child has a copy of its parent's transaction, which is never committed.
        return bool(self._levels) and self._pid == os.getpid()

    @property
    def in_savepoint(self) -> bool:
        """Whether a savepoint is open in it."""
        return len(self._levels) > 1

    def hold(self, held: HeldDispatch) -> None:
        """Hold a dispatch back until this transaction commits."""
        with self._lock:
            if self._levels:
                held.take(self._key)
                self._levels[-1].append(held)

    def begin_level(self) -> None:
        """Begin a savepoint."""
        with self._lock:
            self._levels.append([])

    def at_checkpoint(self) -> bool:
        """Prepare for a resumable job's checkpoint. False if that could outlive a rollback."""
        return False

    def deciding(self, owner: object) -> list[HeldDispatch]:
        """An app's unsaved dispatches that wait for nothing but the innermost level's commit."""
        with self._lock:
            held = [one for one in self._levels[-1] if one.owner is owner]
        return [one for one in held if one.unsaved and one.waits_only_for(self._key)]

    def commit(self, *, stored: bool = True) -> list[Send]:
        """Commit the innermost level, and return the dispatches that can now be sent.

        `stored` says that a database committed too, in which case dropping one of these dispatches
        later logs a warning.
        """
        with self._lock:
            level = self._levels.pop()
            if self._levels:
                self._levels[-1] += level
                return []
        for held in level:
            held.follows_a_commit |= stored
        return [held.send for held in level if held.let_go(self._key)]

    def roll_back(self, surprise: str | None = None) -> None:
        """Drop the innermost level. `surprise` is the reason, if the user did not ask for it."""
        with self._lock:
            dropped = [held for held in self._levels.pop() if not held.is_dropped]
        for held in dropped:
            held.is_dropped = True
        if surprise is None:
            dropped = [held for held in dropped if held.follows_a_commit]
            surprise = "one of its transactions committed, and another did not."
        if dropped:
            _log.warning("Dropped %d held dispatch(es): %s", len(dropped), surprise)


T = TypeVar("T", bound=Transaction)


class TransactionStack(Generic[T]):
    """The transactions that the running code is in. A task starts with those of its parent."""

    def __init__(self) -> None:
        self._entered: ContextVar[tuple[T, ...]] = ContextVar("stoker.transactions", default=())

    def open(self) -> list[T]:
        """Those that are still open, outermost first."""
        return [transaction for transaction in self._entered.get() if transaction.is_open]

    def enter(self, transaction: T) -> None:
        """Note that the running code is in this transaction."""
        if transaction not in self._entered.get():
            self._entered.set((*self.open(), transaction))

    def leave_all(self) -> None:
        """Note that the running code is in no transaction."""
        self._entered.set(())


class AfterCommit:
    """The context manager of `App.after_commit`.

    It is deliberately not a decorator, which would hold nothing back in an `async def`.
    """

    def __init__(self, blocks: TransactionStack[Transaction]) -> None:
        self._blocks = blocks
        self._entered: list[Transaction] = []

    def __enter__(self) -> None:
        self._entered.append(Transaction())
        self._blocks.enter(self._entered[-1])

    def __exit__(self, kind: object, *_: object) -> None:
        send_each(self._end(clean=kind is None))

    async def __aenter__(self) -> None:
        self.__enter__()

    async def __aexit__(self, kind: object, *_: object) -> None:
        import asyncio

        # Shielded, because the block has committed even if its request is cancelled now.
        await asyncio.shield(asyncio.to_thread(send_each, self._end(clean=kind is None)))

    def _end(self, *, clean: bool) -> list[Send]:
        block = self._entered.pop()
        if clean:
            return block.commit(stored=False)
        block.roll_back()
        return []


def send_each(sends: Sequence[Send]) -> None:
    """Send every dispatch of a committed transaction, even if some of them fail."""
    errors: list[Exception] = []
    for send in sends:
        try:
            send()
        except Exception as error:
            errors.append(error)
    if errors:
        unsent = [call for error in errors for call in getattr(error, "unsent", ())]
        summary = f"{len(errors)} of {len(sends)} dispatches failed after the commit. {errors[0]}"
        raise DispatchError(summary, unsent) from errors[0]
