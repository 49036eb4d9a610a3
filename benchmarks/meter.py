"""A stack in memory that counts what AWS would bill, and can answer as slowly."""

import threading
import time
from collections import Counter
from collections.abc import Callable
from math import ceil
from types import SimpleNamespace
from typing import Any

from msgspec.structs import replace

from stoker import App
from stoker.backends.aws.log import CloudWatchLog
from stoker.backends.aws.sharding import ShardedStore, StoredItem
from stoker.backends.aws.store import attributes_of
from stoker.backends.memory import MemoryStack, MemoryTelemetry, VirtualClock
from stoker.backends.memory.queues import MemoryQueues
from stoker.backends.system import in_threads
from stoker.engine import Engine
from stoker.execution.job import Reply
from stoker.model.events import Event
from tests.support.table import MemoryTable

SECOND_ZERO = 1_893_456_060
START = SECOND_ZERO - 30


class FlowingClock(VirtualClock):
    """Runs with real time, but leaps over sleeps."""

    def __init__(self, now: float) -> None:
        super().__init__(now - time.monotonic())

    def now(self) -> float:
        return self.time + time.monotonic()


class Unlogged(MemoryTelemetry):
    def record(self, event: Event) -> None:
        pass


class BilledStore(MemoryTable):
    """Counts write units, by the partition key that takes them in the table or in its index."""

    def __init__(self) -> None:
        super().__init__()
        self.write_units = Counter[str]()

    def put(self, record: StoredItem, replacing: str | None) -> bool:
        old = self.records.get(record.key)
        landed = super().put(record, replacing)
        self.write_units[record.key] += ceil(max(_size(record), _size(old or record)) / 1024)
        if landed:
            self.write_units.update(shelf for shelf, _ in _entries(old) ^ _entries(record))
        return landed

    def delete(self, key: str, version: str) -> bool:
        old = self.records.get(key)
        is_gone = super().delete(key, version)
        self.write_units[key] += ceil(_size(old) / 1024) if old else 1
        if is_gone:
            self.write_units.update(shelf for shelf, _ in _entries(old))
        return is_gone


def _entries(record: StoredItem | None) -> set[tuple[str, str | None]]:
    return {(record.shelf, record.place)} if record and record.shelf else set()


def _size(record: StoredItem) -> int:
    attributes = attributes_of(record).items()
    return sum(
        len(f"{name}{value}".encode()) for name, typed in attributes for value in typed.values()
    )


class Metered:
    """With a latency, time is real, and the engine has the threads and the log of a function."""

    def __init__(self, app: App, latency: float = 0) -> None:
        self.clock = FlowingClock(START) if latency else VirtualClock(START)
        self.queues, self.store = (
            MemoryQueues(self.clock, app._registry.queues),
            BilledStore(),
        )
        self.calls = Counter[str]()
        self.after_call: Callable[[str], None] = lambda name: None
        self._latency = latency
        self._lock = threading.Lock()
        memory = MemoryStack((), START).backend
        parallel = in_threads if latency else memory.parallel
        self.backend = replace(
            memory,
            queues=self._meter("queues", self.queues),
            store=ShardedStore(self._meter("store", self.store), parallel),
            blobs=self._meter("blobs", memory.blobs),
            clock=self.clock,
            telemetry=CloudWatchLog("shop") if latency else Unlogged(self.clock),
            parallel=parallel,
        )

    def drain(self, engine: Engine) -> None:
        """Play Lambda, whose receives and deletes are no calls of Stoker's."""
        while batch := self.queues.receive("default", most=1, wait=0, hide=720):
            if engine.executor.execute(batch[0]) is Reply.ACKNOWLEDGE:
                self.queues.delete(batch[0])

    def _meter(self, port: str, adapter: object) -> Any:
        def metered(name: str) -> Callable[..., object]:
            def call(*args: object, **kwargs: object) -> object:
                if self._latency:
                    time.sleep(self._latency)
                with self._lock:
                    answer = getattr(adapter, name)(*args, **kwargs)
                    self.calls[f"{port}.{name}"] += 1
                    self.after_call(f"{port}.{name}")
                return answer

            return call

        return SimpleNamespace(**{name: metered(name) for name in dir(adapter)})
