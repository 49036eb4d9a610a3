"""Log lines whose metrics are added up in memory, and stored every few seconds."""

import atexit
import os
import threading
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from datetime import datetime
from math import inf
from typing import Any
from weakref import WeakSet

from stoker.backends.base import Clock, Measure, Points
from stoker.backends.database.driver import Driver, Sample
from stoker.model.errors import StackError
from stoker.model.events import Event, JobStarted
from stoker.model.times import MINUTE
from stoker.telemetry.log import JsonLog, Line

FLUSH_INTERVAL = 2

_Values = defaultdict[tuple[int, str, str], list[float]]
"""By minute, queue and metric."""

_logs: "WeakSet[MetricsLog]" = WeakSet()


class MetricsLog(JsonLog):
    """The `Telemetry` and the `Metrics` of a database back end."""

    def __init__(self, driver: Driver, clock: Clock) -> None:
        super().__init__()
        self._driver, self._clock = driver, clock
        self._pending: _Values = defaultdict(list)
        self._flushed = -inf
        self._lock = threading.Lock()
        _logs.add(self)

    def record(self, event: Event) -> None:
        """Write the event's log line, and count its metrics."""
        if type(event) is not JobStarted:  # It has no line, and a job's start must not be delayed.
            super().record(event)
            self.flush_if_due()

    def format(self, line: Line, now: datetime) -> dict[str, Any]:
        """Return the JSON fields of a line, with its metrics among them."""
        fields = super().format(line, now)
        queue, minute = fields.get("queue"), int(self._clock.now()) // MINUTE * MINUTE
        for metric, (value, _) in line.metrics.items():
            fields[metric] = value
            if queue is not None:
                self._pending[minute, queue, metric].append(value)
        return fields

    def flush_if_due(self) -> None:
        """Store the metrics, unless that was done a moment ago."""
        if self._pending and abs(self._clock.now() - self._flushed) >= FLUSH_INTERVAL:
            self.flush()

    def flush(self) -> None:
        """Store the metrics. During an outage they are dropped, since no job depends on them."""
        with self._lock:
            values, self._pending = self._pending, defaultdict(list)
        # Sorted, so that two workers lock the rows in the same order.
        samples = [Sample(*key, sum(v), len(v), max(v)) for key, v in sorted(values.items()) if v]
        if samples:
            with suppress(StackError):
                self._driver.add_samples(samples)
        self._flushed = self._clock.now()

    def read(self, queues: Sequence[str], measures: Sequence[Measure], starts: range) -> Points:
        """Combine the stored minutes into periods."""
        points: dict[tuple[str, Measure, int], float] = {}
        for sample in self._driver.samples(queues, starts.start, starts.stop):
            start = sample.minute - (sample.minute - starts.start) % starts.step
            for measure in (measure for measure in measures if measure[0] == sample.metric):
                key = sample.queue, measure, start
                if measure[1] == "max":
                    points[key] = max(points.get(key, -inf), sample.max)
                else:
                    value = sample.sum if measure[1] == "sum" else sample.size
                    points[key] = points.get(key, 0) + value
        return points

    def _forget(self) -> None:
        self._pending, self._lock = defaultdict(list), threading.Lock()


@atexit.register
def _flush_all() -> None:
    for log in list(_logs):
        log.flush()


def _forget_all() -> None:
    for log in list(_logs):
        log._forget()


os.register_at_fork(after_in_child=_forget_all)
