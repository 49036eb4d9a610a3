"""The chores of a tick, done in small steps so that they can stop for second zero."""

from collections import Counter
from collections.abc import Iterator
from math import inf

from msgspec import Struct

from stoker.engine.bus import Bus
from stoker.engine.dead_letters import DeadLetters
from stoker.engine.parking import Parking
from stoker.engine.sweeper import Sweeper
from stoker.engine.waitlists import Waitlists
from stoker.ports import Clock


class Chores:
    """One tick's chores. `work` can be called again, and goes on where it stopped."""

    def __init__(self, chores: dict[str, Iterator[int]], clock: Clock, bus: Bus) -> None:
        self.done: Counter[str] = Counter()
        self._chores = chores
        self._clock = clock
        self._bus = bus
        self._longest_step = 0.0

    def work(self, until: float = inf) -> None:
        # In turns, so that a flood of one kind cannot starve the others.
        while self._chores:
            for name in list(self._chores):
                began = self._clock.now()
                if began + self._longest_step >= until:
                    return
                self._step(name)
                self._longest_step = max(self._longest_step, self._clock.now() - began)

    def _step(self, name: str) -> None:
        count = None
        with self._bus.tolerating(f"the tick's chore {name!r}"):
            count = next(self._chores[name], None)
        if count is None:
            del self._chores[name]
        else:
            self.done[name] += count


class Housekeeping(Struct):
    clock: Clock
    parking: Parking
    dead_letters: DeadLetters
    sweeper: Sweeper
    waitlists: Waitlists
    bus: Bus

    def chores(self) -> Chores:
        chores = {
            "parked jobs": self.parking.release_due(self.waitlists.postpone),
            "waitlists": self.waitlists.maintain(),
            "dead letters": self.dead_letters.collect(),
            "payloads": self.sweeper.sweep(),
        }
        return Chores(chores, self.clock, self.bus)
