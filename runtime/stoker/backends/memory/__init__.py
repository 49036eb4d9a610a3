"""The ports in memory, as strict as the services that they stand for."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from random import Random
from typing import Any, TypeVar

from stoker.backends.base import Backend
from stoker.backends.memory.queues import MemoryQueues
from stoker.backends.memory.storage import MemoryBlobs, MemoryStore
from stoker.model.events import Event
from stoker.telemetry.isolation import Isolation

T = TypeVar("T")
R = TypeVar("R")


class VirtualClock:
    def __init__(self, now: float) -> None:
        self.time = now

    def now(self) -> float:
        return self.time

    def sleep(self, seconds: float) -> None:
        self.time += seconds


class MemoryTelemetry:
    def __init__(self) -> None:
        self.events: list[Event] = []
        self._isolation = Isolation()

    def record(self, event: Event) -> None:
        self.events.append(event)

    def scope(self, keys: Mapping[str, Any]) -> AbstractContextManager[None]:
        return self._isolation.scope(keys)


def in_turn(action: Callable[[T], R], items: Sequence[T], /) -> list[R]:
    return [action(item) for item in items]


class MemoryStack:
    def __init__(self, queues: Iterable[str], now: float, seed: int | None = None) -> None:
        self.clock = VirtualClock(now)
        self.queues = MemoryQueues(self.clock, queues)
        self.store = MemoryStore()
        self.blobs = MemoryBlobs(self.clock)
        self.telemetry = MemoryTelemetry()
        self.backend = Backend(
            queues=self.queues,
            store=self.store,
            blobs=self.blobs,
            clock=self.clock,
            telemetry=self.telemetry,
            random=Random(seed),
            parallel=in_turn,
            hard_kill=False,  # pytest shares that timer, and a test must not end its process.
        )
