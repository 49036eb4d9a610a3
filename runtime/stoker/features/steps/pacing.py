"""Deciding when a run has too little time left for the next stretch of work."""

MARGIN = 1.5
"""How much longer than the longest so far the next stretch is assumed to be."""


class Pace:
    """Times the stretches of work between one run's checkpoints."""

    def __init__(self, now: float, ends_at: float) -> None:
        self._ends_at = ends_at
        self._began = self._last = now
        self._longest = 0.0

    def replayed(self, now: float) -> None:
        """Note that all the time so far was spent on a replay, which the next run would repeat."""
        self._began = self._last = now

    def is_short(self, now: float) -> bool:
        """At a checkpoint: whether the next stretch might not fit.

        Steps differ, so the earlier ones say little about the next. It is given half of the run.
        """
        self._longest, self._last = max(self._longest, now - self._last), now
        needed = max((self._ends_at - self._began) / 2, MARGIN * self._longest)
        return self._ends_at - now < needed
