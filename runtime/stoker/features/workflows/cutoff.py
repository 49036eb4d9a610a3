"""Stopping long work in time for another delivery to resume it."""

from math import inf

ROUND = 2
"""The seconds that a round of requests is assumed to take, until a slower one has been seen."""
RESERVE = 3
"""The rounds that must still fit: the next one, and two for saving the position."""


class Cutoff:
    """A moment by which work must have stopped. Ask `is_near` between rounds of requests."""

    def __init__(self, at: float = inf) -> None:
        self._at = at
        self._asked = inf
        self._longest_round: float = ROUND

    def is_near(self, now: float) -> bool:
        """Whether it is too late to begin another round."""
        self._longest_round = max(self._longest_round, now - self._asked)
        self._asked = now
        return now + RESERVE * self._longest_round >= self._at
