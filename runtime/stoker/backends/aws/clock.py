"""AWS's time, for a machine whose own clock may be wrong."""

import os
import time
from collections.abc import Callable
from contextlib import suppress
from math import inf

from stoker.backends.system import SystemClock
from stoker.model.errors import StackError

RECHECK = 60
TOLERANCE = 1
"""A clock that is out by less than this many seconds is left as it is."""


class AwsClock(SystemClock):
    """The system's clock, corrected once `synchronize` has found it to be wrong."""

    def __init__(self, aws_time: Callable[[], tuple[float, float]]) -> None:
        self.bounds = aws_time
        self._offset = 0.0
        self._checked = -inf

    def now(self) -> float:
        """The time. A correction is checked each minute, as the system's clock may be put right."""
        if self._offset:
            self.synchronize()
        return super().now() + self._offset

    def synchronize(self) -> None:
        """Compare with AWS, at most once a minute. On Lambda the clock is AWS's already."""
        if "AWS_LAMBDA_FUNCTION_NAME" in os.environ or abs(time.time() - self._checked) < RECHECK:
            return
        with suppress(StackError):  # The call that needs the time will report the outage.
            earliest, latest = self.bounds()
            local = time.time()
            is_right = earliest - TOLERANCE <= local <= latest + TOLERANCE
            self._offset = 0 if is_right else (earliest + latest) / 2 - local
        self._checked = time.time()
