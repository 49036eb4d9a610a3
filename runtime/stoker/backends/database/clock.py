"""A database server's time, which every machine that uses the server agrees on."""

import time
from collections.abc import Callable
from math import inf

from stoker.backends.system import SystemClock
from stoker.model.errors import StackError

RECHECK = 60
DRIFT = 0.5
"""A single reading that differs by more may have been held up on its way."""


class ServerClock(SystemClock):
    """The system's clock, plus its difference from the server's."""

    def __init__(self, server_time: Callable[[], float]) -> None:
        self._server_time = server_time
        self._offset = 0.0
        self._checked = -inf

    def now(self) -> float:
        """The server's time. This makes no request."""
        return time.time() + self._offset

    def synchronize(self) -> None:
        """Measure the difference again, at most once a minute."""
        if abs(time.time() - self._checked) >= RECHECK:
            try:
                self.bounds()
            except StackError:  # The request that needs the time will report the outage.
                return

    def observe(self, server_time: float) -> None:
        """Take the time from an answer that has just come, which spares `synchronize` a request."""
        now, is_first = time.time(), self._checked == -inf
        is_due, agrees = abs(now - self._checked) >= RECHECK, abs(server_time - self.now()) < DRIFT
        if is_first or (is_due and agrees):
            self._offset, self._checked = server_time - now, now

    def bounds(self) -> tuple[float, float]:
        """Measure the difference now. The round trip is the margin of error."""
        # The quicker of two, since the first may have had to connect.
        round_trip, self._offset = min(self._measure(), self._measure())
        self._checked = time.time()
        return self.now() - round_trip, self.now() + round_trip

    def _measure(self) -> tuple[float, float]:
        began = time.time()
        answer = self._server_time()
        ended = time.time()
        return ended - began, answer - (began + ended) / 2
