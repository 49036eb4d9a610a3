"""Threads for whatever could block, so that a supervisor is always free to kill on time."""

import threading
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from queue import Empty, SimpleQueue
from typing import TypeVar

from stoker.workers.shared_state import monotonic

T = TypeVar("T")


class Background:
    """Runs each request on a thread, and gives its result to the thread that calls `wait`."""

    def __init__(self, on_error: Callable[[str, Exception], object]) -> None:
        self._on_error = on_error
        self._results: SimpleQueue[Callable[[], object]] = SimpleQueue()
        self._unfinished = 0

    def run(
        self, doing: str, request: Callable[[], T], then: Callable[[T | None], object] = bool
    ) -> None:
        """Begin a request. If it raises, the error is reported and `then` gets None."""

        def finish(result: T | None) -> None:
            self._unfinished -= 1
            then(result)

        def work() -> None:
            result = None
            try:
                result = request()
            except Exception as error:
                self._on_error(doing, error)
            finally:
                self._results.put(partial(finish, result))

        self._unfinished += 1
        try:
            threading.Thread(target=work, name="stoker-supervisor", daemon=True).start()
        except RuntimeError:  # No thread can start. Whatever matters is tried again.
            self._results.put(partial(finish, None))

    def wake(self, *_: object) -> None:
        """End the current `wait`. A signal handler may call this."""
        self._results.put(bool)

    def wait(self, seconds: float) -> None:
        """Wait up to this long for a result, and pass on all that have come."""
        with suppress(Empty):
            self._results.get(timeout=seconds)()
            while True:
                self._results.get_nowait()()

    def drain(self, seconds: float) -> None:
        """Wait up to this long for every request to end."""
        end = monotonic() + seconds
        while self._unfinished and (left := end - monotonic()) > 0:
            self.wait(left)
