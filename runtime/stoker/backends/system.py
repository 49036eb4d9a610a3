"""The real clock, and real threads."""

import threading
import time
from collections.abc import Callable, Sequence
from typing import TypeVar

T = TypeVar("T")
R = TypeVar("R")

THREADS = 16


class SystemClock:
    """This machine's clock."""

    def now(self) -> float:
        """The time, in seconds since the epoch."""
        return time.time()

    def sleep(self, seconds: float) -> None:
        """Block this thread."""
        time.sleep(seconds)


class LocalClock(SystemClock):
    """The clock of a back end that is on this machine."""

    def synchronize(self) -> None:
        """There is no other clock to compare with."""

    def bounds(self) -> tuple[float, float]:
        """The time, which is known exactly."""
        return self.now(), self.now()


def in_turn(action: Callable[[T], R], items: Sequence[T], /) -> list[R]:
    """Act on one item after another."""
    return [action(item) for item in items]


def in_threads(action: Callable[[T], R], items: Sequence[T], /) -> list[R]:
    """Act on several items at once, and return the results in order."""
    # A pool for each call, so that no thread is alive across a fork or a frozen container.
    if len(items) < 2 or not threading.main_thread().is_alive():  # No pool starts during exit.
        return in_turn(action, items)
    from concurrent.futures import ThreadPoolExecutor

    pool = ThreadPoolExecutor(min(THREADS, len(items)), thread_name_prefix="stoker")
    try:
        return list(pool.map(action, items))
    finally:
        pool.shutdown(cancel_futures=True)
