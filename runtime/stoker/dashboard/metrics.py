"""Stoker's CloudWatch metrics, read sparingly: each metric asked for is billed."""

import threading
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import product
from typing import Any

from msgspec import Struct

from stoker.backends.aws import Stack
from stoker.backends.aws.log import NAMESPACE
from stoker.backends.base import Clock
from stoker.model.errors import StackError
from stoker.model.times import DAY, HOUR, MINUTE, to_datetime
from stoker.storage.index import chunks

FRESH = MINUTE
QUERIES_A_CALL = 500

Measure = tuple[str, str]
"""A metric and a statistic."""

MEASURES: list[Measure] = [
    *product(("Succeeded", "Retried", "Failed"), ("Sum",)),
    *product(("QueueWait", "RunTime"), ("Sum", "SampleCount", "Maximum")),
]


class Window(Struct, frozen=True):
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
    succeeded: float
    retried: float
    failed: float
    wait: Timing
    run: Timing


class Readings(Struct, frozen=True):
    starts: range
    points: Mapping[tuple[str, Measure, int], float] = {}
    """By queue, measure and the start of the period."""
    trouble: str | None = None

    def total(self, queues: Sequence[str]) -> Activity:
        return self._activity(queues, self.starts)

    def series(self, queues: Sequence[str]) -> list[Activity]:
        return [self._activity(queues, [start]) for start in self.starts]

    def _activity(self, queues: Sequence[str], starts: Iterable[int]) -> Activity:
        def values(metric: str, statistic: str = "Sum") -> list[float]:
            keys = product(queues, [(metric, statistic)], starts)
            return [self.points[key] for key in keys if key in self.points]

        def timing(metric: str) -> Timing:
            if not (samples := sum(values(metric, "SampleCount"))):
                return Timing(None, None)
            longest = max(values(metric, "Maximum"), default=0)
            return Timing(sum(values(metric)) / samples / 1000, longest / 1000)

        succeeded, retried, failed = (sum(values(m)) for m in ("Succeeded", "Retried", "Failed"))
        return Activity(succeeded, retried, failed, timing("QueueWait"), timing("RunTime"))


class Metrics:
    def __init__(self, stack: Stack, queues: Sequence[str], clock: Clock) -> None:
        self._stack = stack
        self._clock = clock
        self._asked = {f"m{n}": pair for n, pair in enumerate(product(queues, MEASURES))}
        self._kept: dict[Window, tuple[float, Readings]] = {}
        self._lock = threading.Lock()

    def read(self, window: Window) -> Readings:
        """At most once a minute, however many tabs ask. A failure is kept for as long."""
        with self._lock:
            now, kept = self._clock.now(), self._kept.get(window)
            if kept is None or not 0 <= now - kept[0] < FRESH:
                kept = self._kept[window] = now, self._fetch(window.starts(now))
            return kept[1]

    def _fetch(self, starts: range) -> Readings:
        try:
            with self._stack.calling("the metrics"):
                points = {
                    (*self._asked[result["Id"]], int(at.timestamp())): value
                    for result in self._results(starts)
                    for at, value in zip(result["Timestamps"], result["Values"], strict=True)
                }
        except StackError as error:
            return Readings(starts, trouble=str(error))
        return Readings(starts, points)

    def _results(self, starts: range) -> Iterator[Any]:
        paginator = self._stack.client("cloudwatch").get_paginator("get_metric_data")
        for names in chunks(self._asked, QUERIES_A_CALL):
            for page in paginator.paginate(
                MetricDataQueries=[self._query(name, starts.step) for name in names],
                StartTime=to_datetime(starts.start),
                EndTime=to_datetime(starts.stop),
            ):
                yield from page["MetricDataResults"]

    def _query(self, name: str, period: int) -> dict[str, Any]:
        queue, (metric, statistic) = self._asked[name]
        dimensions = [
            {"Name": "stack", "Value": self._stack.name},
            {"Name": "queue", "Value": queue},
        ]
        source = {"Namespace": NAMESPACE, "MetricName": metric, "Dimensions": dimensions}
        return {"Id": name, "MetricStat": {"Metric": source, "Period": period, "Stat": statistic}}
