"""The metrics behind the dashboard's charts."""

import threading
from collections.abc import Iterable, Sequence
from itertools import product

from msgspec import Struct

from stoker.backends.base import Clock, Measure, Metrics, Points, Statistic
from stoker.model.errors import StackError
from stoker.model.times import DAY, HOUR, MINUTE

FRESH = MINUTE

_STATISTICS: tuple[Statistic, ...] = ("sum", "count", "max")
MEASURES: list[Measure] = [
    *product(("Succeeded", "Retried", "Failed"), _STATISTICS[:1]),
    *product(("QueueWait", "RunTime"), _STATISTICS),
]


class Window(Struct, frozen=True):
    """The span of time that a chart covers, and the length of each of its periods."""

    label: str
    length: int
    period: int

    def starts(self, now: float) -> range:
        """Its periods, the last of which is under way."""
        end = (int(now) // self.period + 1) * self.period
        return range(end - self.length, end, self.period)


WINDOWS = {
    "15m": Window("15 minutes", 15 * MINUTE, MINUTE),
    "1h": Window("hour", HOUR, MINUTE),
    "6h": Window("6 hours", 6 * HOUR, 5 * MINUTE),
    "24h": Window("24 hours", DAY, 20 * MINUTE),
    "7d": Window("7 days", 7 * DAY, 2 * HOUR),
}


class Timing(Struct, frozen=True):
    """In seconds. None where no attempt was made."""

    mean: float | None
    longest: float | None


class Activity(Struct, frozen=True):
    """What some queues did in a span of time."""

    succeeded: float
    retried: float
    failed: float
    wait: Timing
    run: Timing


class Readings(Struct, frozen=True):
    """The metrics of one window, or the reason why they could not be read."""

    starts: range
    points: Points = {}
    trouble: str | None = None

    def total(self, queues: Sequence[str]) -> Activity:
        """The activity of these queues over the whole window."""
        return self._activity(queues, self.starts)

    def series(self, queues: Sequence[str]) -> list[Activity]:
        """The activity of these queues in each period."""
        return [self._activity(queues, [start]) for start in self.starts]

    def _activity(self, queues: Sequence[str], starts: Iterable[int]) -> Activity:
        def values(metric: str, statistic: Statistic = "sum") -> list[float]:
            keys = product(queues, [(metric, statistic)], starts)
            return [self.points[key] for key in keys if key in self.points]

        def timing(metric: str) -> Timing:
            if not (samples := sum(values(metric, "count"))):
                return Timing(None, None)
            longest = max(values(metric, "max"), default=0)
            return Timing(sum(values(metric)) / samples / 1000, longest / 1000)

        succeeded, retried, failed = (sum(values(m)) for m in ("Succeeded", "Retried", "Failed"))
        return Activity(succeeded, retried, failed, timing("QueueWait"), timing("RunTime"))


class MetricsCache:
    """A cache of the back end's metrics, which can be slow or costly to read."""

    def __init__(self, metrics: Metrics, queues: Sequence[str], clock: Clock) -> None:
        self._metrics = metrics
        self._clock = clock
        self._queues = queues
        self._kept: dict[Window, tuple[float, Readings]] = {}
        self._lock = threading.Lock()

    def read(self, window: Window) -> Readings:
        """Read at most once a minute, however many tabs ask. A failure is cached for as long."""
        with self._lock:
            now, kept = self._clock.now(), self._kept.get(window)
            if kept is None or not 0 <= now - kept[0] < FRESH:
                kept = self._kept[window] = now, self._fetch(window.starts(now))
            return kept[1]

    def _fetch(self, starts: range) -> Readings:
        try:
            return Readings(starts, self._metrics.read(self._queues, MEASURES, starts))
        except StackError as error:
            return Readings(starts, trouble=str(error))
