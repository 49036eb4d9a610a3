"""A tick's maintenance, done in small steps so that it can pause when the minute begins."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from math import inf

from stoker.backends.base import Clock
from stoker.component import Component
from stoker.dispatch.parking import Parking
from stoker.execution.feature import Features
from stoker.model.cutoff import Cutoff
from stoker.model.job import JobRow
from stoker.scheduling.dead_letters import DeadLetters
from stoker.scheduling.sweeper import Sweeper
from stoker.storage.rows import Versioned
from stoker.telemetry.bus import EventBus


class MaintenanceRun:
    """One tick's maintenance tasks. `work` can be called again, and resumes where it stopped."""

    def __init__(self, tasks: dict[str, Iterator[int]], clock: Clock, bus: EventBus) -> None:
        self.done: Counter[str] = Counter()
        self._tasks = tasks
        self._clock = clock
        self._bus = bus
        self._cutoff = Cutoff()

    def work(self, until: float = inf) -> None:
        """Take steps until none is left, or the next might end too late."""
        self._cutoff.move(until)
        # In turns, so that a flood of one kind cannot starve the others.
        while self._tasks:
            for name in list(self._tasks):
                if self._cutoff.is_near(self._clock.now()):
                    return
                self._step(name)

    def _step(self, name: str) -> None:
        count = None
        with self._bus.tolerating(f"the maintenance task {name!r}"):
            count = next(self._tasks[name], None)
        if count is None:
            del self._tasks[name]
        else:
            self.done[name] += count


class Maintenance(Component):
    """The periodic work that is not a schedule: parked jobs, dead letters and cleanup."""

    parking: Parking
    dead_letters: DeadLetters
    sweeper: Sweeper
    features: Features
    app_tasks: Mapping[str, Callable[[], Iterator[int]]]

    def tasks(self) -> MaintenanceRun:
        """Prepare one tick's tasks. Nothing happens until `work` is called."""
        tasks = {
            "parked jobs": self.parking.release_due(self._postpone),
            **{name: feature.maintain() for name, feature in self.features.all().items()},
            "dead letters": self.dead_letters.collect(),
            "payloads": self.sweeper.sweep(),
            "expired rows": self.sweeper.purge(),
            **{name: task() for name, task in self.app_tasks.items()},
        }
        return MaintenanceRun(tasks, self.clock, self.bus)

    def _postpone(self, due: list[Versioned[JobRow]]) -> list[Versioned[JobRow]]:
        for feature in self.features.all().values():
            due = feature.postpone(due)
        return due
