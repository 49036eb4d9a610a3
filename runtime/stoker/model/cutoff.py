"""Stopping long work between two of its steps, before its time runs out."""

from math import inf


class Cutoff:
    """A time by which work must have stopped. Ask `is_near` between its steps."""

    def __init__(self, at: float = inf, *, step: float = 0, reserve: int = 1) -> None:
        """`reserve` steps must still fit, each as long as the longest so far, or else `step`."""
        self._at = at
        self._longest_step = step
        self._reserve = reserve
        self._asked = inf

    def move(self, at: float) -> None:
        """Resume after a break, with a new time at which to stop."""
        self._at, self._asked = at, inf

    def is_near(self, now: float) -> bool:
        """Whether it is too late to begin another step."""
        self._longest_step = max(self._longest_step, now - self._asked)
        self._asked = now
        return now + self._reserve * self._longest_step >= self._at
