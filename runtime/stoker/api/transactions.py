"""Dispatches that wait for a commit.

A dispatch waits for every transaction that was open when it was made. It is sent when the last of
them commits, and dropped if any does not.
"""

import logging
import os
import threading
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from typing import Generic, TypeVar

from stoker.api.dispatchable import DispatchError

Send = Callable[[], object]

_log = logging.getLogger("stoker.transactions")


class Held:
    """One dispatch, and a count of those who have yet to let it go. Its maker is the first."""

    def __init__(self, send: Send) -> None:
        self.send = send
        self.is_dropped = False
        self.follows_a_commit = False
        self._holders = 1
        self._lock = threading.Lock()

    def take(self) -> None:
        with self._lock:
            self._holders += 1

    def let_go(self) -> bool:
        """True for the last holder, who must send it."""
        with self._lock:
            self._holders -= 1
            return self._holders == 0


class Transaction:
    """The dispatches of one transaction, and of each savepoint that is open in it."""

    def __init__(self) -> None:
        self._levels: list[list[Held]] = [[]]
        self._lock = threading.Lock()
        self._pid = os.getpid()

    @property
    def is_open(self) -> bool:
        # A forked child has a copy of its parent's transaction, which nobody will commit.
        return bool(self._levels) and self._pid == os.getpid()

    @property
    def in_savepoint(self) -> bool:
        return len(self._levels) > 1

    def hold(self, held: Held) -> None:
        with self._lock:
            if self._levels:
                held.take()
                self._levels[-1].append(held)

    def begin_level(self) -> None:
        with self._lock:
            self._levels.append([])

    def commit(self, *, stored: bool = True) -> list[Send]:
        """End the innermost level, and return what is now to be sent.

        `stored` says that a database keeps some of it, which makes a later drop worth a warning.
        """
        with self._lock:
            level = self._levels.pop()
            if self._levels:
                self._levels[-1] += level
                return []
        for held in level:
            held.follows_a_commit |= stored
        return [held.send for held in level if held.let_go()]

    def roll_back(self, surprise: str | None = None) -> None:
        """End the innermost level. `surprise` is the reason, if the user's code did not ask."""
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
        return [transaction for transaction in self._entered.get() if transaction.is_open]

    def enter(self, transaction: T) -> None:
        if transaction not in self._entered.get():
            self._entered.set((*self.open(), transaction))

    def leave_all(self) -> None:
        self._entered.set(())


class AfterCommit:
    """For `with` and `async with`. As a decorator, it could hold nothing in an `async def`."""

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

        # Shielded: a request that is cancelled now has still committed.
        await asyncio.shield(asyncio.to_thread(send_each, self._end(clean=kind is None)))

    def _end(self, *, clean: bool) -> list[Send]:
        block = self._entered.pop()
        if clean:
            return block.commit(stored=False)
        block.roll_back()
        return []


def send_each(sends: Sequence[Send]) -> None:
    """The commit has happened, so one send that fails must not cost the others."""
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
