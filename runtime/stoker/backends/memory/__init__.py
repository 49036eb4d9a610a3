"""The memory back end, for tests. By default it enforces the same limits as AWS."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from random import Random
from typing import Any

from stoker.backends.aws.consumer import SqsConsumer
from stoker.backends.aws.limits import LIMITS
from stoker.backends.base import Backend, Clock, Measure, Points
from stoker.backends.limits import Limits
from stoker.backends.memory.queues import MemoryQueues
from stoker.backends.memory.storage import MemoryBlobs, MemoryStore
from stoker.backends.system import LocalClock, in_turn
from stoker.model.events import Event
from stoker.telemetry.isolation import Isolation
from stoker.telemetry.log import line_for

_STATISTICS: dict[str, Callable[[list[float]], float]] = {"sum": sum, "count": len, "max": max}


class VirtualClock(LocalClock):
    """A clock that moves only when it is told to."""

    def __init__(self, now: float) -> None:
        self.time = now

    def now(self) -> float:
        """The current time."""
        return self.time

    def sleep(self, seconds: float) -> None:
        """Move the clock forward."""
        self.time += seconds


class MemoryTelemetry:
    """Keeps every event, and computes metrics from them."""

    def __init__(self, clock: Clock) -> None:
        self.events: list[Event] = []
        self._timeline: list[tuple[int, Event]] = []
        self._clock = clock
        self._isolation = Isolation()

    def record(self, event: Event) -> None:
        """Keep an event."""
        self.events.append(event)
        self._timeline.append((int(self._clock.now()), event))

    def scope(self, keys: Mapping[str, Any]) -> AbstractContextManager[None]:
        """Isolate one attempt's log keys from the next one's."""
        return self._isolation.scope(keys)

    def read(self, queues: Sequence[str], measures: Sequence[Measure], starts: range) -> Points:
        """Compute the statistics of the metrics that the events' log lines have."""
        samples: defaultdict[tuple[str, Measure, int], list[float]] = defaultdict(list)
        for at, event in self._timeline:
            start, line = at - (at - starts.start) % starts.step, line_for(event)
            if start in starts and line and (queue := line.fields.get("queue", "")) in queues:
                for measure in (measure for measure in measures if measure[0] in line.metrics):
                    samples[queue, measure, start].append(line.metrics[measure[0]][0])
        return {key: _STATISTICS[key[1][1]](values) for key, values in samples.items()}


class MemoryStack:
    """A whole back end in memory, with its parts exposed for a test to inspect."""

    def __init__(
        self, queues: Iterable[str], now: float, seed: int | None = None, limits: Limits = LIMITS
    ) -> None:
        self.clock = VirtualClock(now)
        self.queues = MemoryQueues(self.clock, queues, limits)
        self.store = MemoryStore(limits)
        self.blobs = MemoryBlobs(self.clock)
        self.telemetry = MemoryTelemetry(self.clock)
        self.backend = Backend(
            limits=limits,
            queues=self.queues,
            store=self.store,
            blobs=self.blobs,
            clock=self.clock,
            telemetry=self.telemetry,
            metrics=self.telemetry,
            random=Random(seed),
            parallel=in_turn,
            consumer=SqsConsumer,
        )
