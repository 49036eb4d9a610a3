"""Stopping code that runs too long."""

import faulthandler
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import FrameType
from typing import TypeVar

from stoker.core.errors import JobTimeout

T = TypeVar("T")

BACKSTOP = 5
_REPEAT = 1
_STDERR = 2


class Alarm:
    def __init__(self, *, backstop: bool) -> None:
        self._backstop = backstop
        self._guarding = False
        self.left_threads = False
        """Threads outlived a timeout, and may still be doing their job's work."""
        self.replacement: str | None = None
        """Why this process must be replaced before it runs another job."""

    def request_replacement(self, reason: str) -> None:
        """Have the process end once the current outcome is recorded. The harness never does."""
        if self._backstop:
            self.replacement = self.replacement or reason

    def limit(self, seconds: float, action: Callable[[], T]) -> T:
        """Run an action, raising `JobTimeout` if it overran, even if it swallowed the interruption.

        Only the main thread gets signals. On any other, the backstop alone applies.
        """
        if threading.current_thread() is not threading.main_thread():
            return action()
        armed = False
        fired: list[JobTimeout] = []

        def interrupt(number: int, frame: FrameType | None) -> None:
            if armed:
                fired.append(JobTimeout(f"stopped after {seconds:.3g} s"))
                raise fired[-1]

        previous = signal.signal(signal.SIGALRM, interrupt)
        outer = signal.getitimer(signal.ITIMER_REAL)
        try:
            # Disarmed inline: the signal could strike between a body and a context manager's exit.
            try:
                armed = True
                signal.setitimer(signal.ITIMER_REAL, max(seconds, 1e-4), _REPEAT)
                result = action()
            finally:
                armed = False
        except BaseException:
            if not fired:
                raise
        finally:
            armed = False
            signal.setitimer(signal.ITIMER_REAL, *outer)
            signal.signal(signal.SIGALRM, previous)
        if fired:
            if self._backstop and _has_foreign_threads():
                self.left_threads = True
                self.request_replacement("A job timed out and left threads running.")
            raise fired[0]
        return result

    @contextmanager
    def backstop(self, seconds: float) -> Iterator[None]:
        """End the process, with a traceback, if the code inside is still running soon after."""
        if not self._backstop or self._guarding:
            yield
            return
        self._guarding = True
        faulthandler.dump_traceback_later(max(seconds, 0) + BACKSTOP, exit=True, file=_STDERR)
        try:
            yield
        finally:
            faulthandler.cancel_dump_traceback_later()
            self._guarding = False

    def guard(self, seconds: float, action: Callable[[], T]) -> T:
        with self.backstop(seconds):
            return self.limit(seconds, action)


def _has_foreign_threads() -> bool:
    others = (t for t in threading.enumerate() if t is not threading.main_thread())
    return any(not thread.name.startswith("stoker") for thread in others)
