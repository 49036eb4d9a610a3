"""Deciding which resources an app's queues need, and what they are called.

CloudFormation replaces a resource whose logical id changes, so whatever a template already has
keeps its id. A setting that the app does not state keeps the template's value too.
"""

import re
from collections.abc import Callable, Collection, Iterable, Mapping
from itertools import count

from msgspec import Struct

from stoker.deploy.redrive import longest_visibility, receives_of
from stoker.model.errors import ConfigError
from stoker.model.names import is_fifo
from stoker.model.queue import Queue

WORKER = "Worker"
TIMEOUT = 120
CONCURRENCY = 20
MOST_QUEUES = 40  # A managed policy has at most 6,144 characters, and lists each queue.
MOST_WORKERS = 10  # An alarm reads at most ten metrics.

_RESERVED = (WORKER, "WorkerRole", "WorkerPolicy", "DeadQueue", "DeadFifoQueue")
_READ_AS_OTHER_TYPES = re.compile(r"|\d.*|y|n|yes|no|on|off|true|false|null", re.IGNORECASE)


class Place(Struct, frozen=True, kw_only=True):
    """Where a queue is in a template, by logical ids."""

    id: str
    alarms: str | None = None
    worker: str | None = None
    event: str | None = None
    concurrency: int | None = None
    is_mapped_by_hand: bool = False
    """It is consumed through a resource of the user's own, and so needs no event."""


class Existing(Struct, frozen=True, kw_only=True):
    """What a template already has."""

    ids: frozenset[str] = frozenset()
    places: Mapping[str, Place] = {}
    timeouts: Mapping[str, int | None] = {}
    """By function."""


class PlacedQueue(Struct, frozen=True, kw_only=True):
    """A queue with its logical ids and its settings."""

    declared: Queue
    id: str
    alarms: str
    worker: str | None
    event: str
    concurrency: int
    visibility: int
    receives: int
    is_fifo: bool


class Worker(Struct, frozen=True, kw_only=True):
    """A function, and the queues that it consumes."""

    id: str
    metric: str
    """Its name in alarms' formulas."""
    timeout: int
    stated: Mapping[str, int]
    """The timeout and the memory, as far as the app states them."""
    queues: tuple[PlacedQueue, ...]

    @property
    def prefix(self) -> str:
        """What the names of its other metrics start with."""
        return "" if self.id == WORKER else f"{self.metric}_"


class Layout(Struct, frozen=True, kw_only=True):
    """Everything in a template that depends on the app's queues."""

    queues: tuple[PlacedQueue, ...]
    workers: tuple[Worker, ...]
    has_dead_fifo: bool


def lay_out(
    queues: Iterable[Queue],
    resident: Collection[str],
    existing: Existing,
    stated_before: Mapping[str, Collection[str]],
) -> Layout:
    """Place each queue. A setting in `stated_before` that is gone returns to its default."""
    planner = _Planner(existing, stated_before)
    queues = list(queues)
    places = {it: planner.place(it, is_resident=it.name in resident) for it in queues}
    names = dict.fromkeys([WORKER, *(it.worker for it in places.values() if it.worker)])
    if len(queues) > MOST_QUEUES or len(names) > MOST_WORKERS:
        raise ConfigError(
            f"A stack has at most {MOST_QUEUES} queues and {MOST_WORKERS} worker functions, but "
            f"the app needs {len(queues)} and {len(names)}. Let queues share a function by leaving "
            "out their timeout, memory and batch_size, or split the app."
        )
    served = {name: [it for it in queues if places[it].worker == name] for name in names}
    timeouts = {name: planner.timeout(name, served[name]) for name in names}
    placed = {it: _placed(it, place, timeouts) for it, place in places.items()}
    return Layout(
        queues=tuple(placed.values()),
        workers=tuple(
            Worker(
                id=name,
                metric=planner.metric(name),
                timeout=timeouts[name],
                stated=_function_settings(served[name]),
                queues=tuple(placed[it] for it in served[name]),
            )
            for name in names
        ),
        # Once it exists it stays, as it may hold dead letters.
        has_dead_fifo="DeadFifoQueue" in existing.ids or any(is_fifo(it.name) for it in queues),
    )


class _Planner:
    def __init__(self, existing: Existing, stated_before: Mapping[str, Collection[str]]) -> None:
        self._existing, self._stated_before = existing, stated_before
        self._taken = {*existing.ids, *_RESERVED}
        self._taken |= {f"{it.worker}{it.event}" for it in existing.places.values()}
        self._metrics = {"invocations"}

    def place(self, queue: Queue, *, is_resident: bool) -> Place:
        stem = _stem(queue.name)
        old = self._existing.places.get(queue.name) or Place(id=self._new(stem, "Queue"))
        alarms = old.alarms or self._new(old.id, "Alarms")
        if is_resident or old.is_mapped_by_hand:
            return Place(id=old.id, alarms=alarms)
        worker = self._worker(queue, old.worker)
        # SAM names a mapping after its function and its event.
        event = old.event if worker == old.worker else self._new(worker + stem).removeprefix(worker)
        kept = None if self._was_stated(queue.name, "concurrency") else old.concurrency
        concurrency = queue.concurrency or kept
        return Place(id=old.id, alarms=alarms, worker=worker, event=event, concurrency=concurrency)

    def timeout(self, worker: str, queues: list[Queue]) -> int:
        was_stated = any(self._was_stated(it, "timeout") for it in self._served_by(worker))
        kept = None if was_stated else self._existing.timeouts.get(worker)
        return _function_settings(queues).get("timeout") or kept or TIMEOUT

    def metric(self, worker: str) -> str:
        stem = _stem(worker.removesuffix(WORKER) or WORKER).lower()
        return _claim(lambda suffix: stem + suffix, self._metrics)

    def _worker(self, queue: Queue, old: str | None) -> str:
        if queue.name == "default":
            return old or WORKER
        if not (queue.timeout or queue.memory):
            return WORKER if self._was_stated(queue.name, "timeout", "memory") else old or WORKER
        stem = _stem(queue.name)
        if old and old != WORKER:
            is_own = self._was_stated(queue.name, "timeout", "memory") or old == stem + WORKER
            if is_own or self._served_by(old) == [queue.name]:
                return old
        return self._new(stem, WORKER)

    def _served_by(self, worker: str) -> list[str]:
        return [name for name, it in self._existing.places.items() if it.worker == worker]

    def _was_stated(self, queue: str, *settings: str) -> bool:
        return any(it in self._stated_before.get(queue, ()) for it in settings)

    def _new(self, stem: str, kind: str = "") -> str:
        return _claim(lambda suffix: stem + suffix + kind, self._taken)


def _placed(queue: Queue, place: Place, timeouts: Mapping[str, int]) -> PlacedQueue:
    timeout = timeouts[place.worker] if place.worker else TIMEOUT
    return PlacedQueue(
        declared=queue,
        id=place.id,
        alarms=place.alarms or "",
        worker=place.worker,
        event=place.event or "",
        concurrency=place.concurrency or CONCURRENCY,
        visibility=min(6 * timeout, longest_visibility(queue.name)),
        receives=receives_of(queue.name),
        is_fifo=is_fifo(queue.name),
    )


def _function_settings(queues: list[Queue]) -> dict[str, int]:
    stated = (setting for queue in queues for setting in queue.stated.items())
    return {name: value for name, value in stated if name in ("timeout", "memory")}


def _stem(name: str) -> str:
    """`bulk-mail.fifo` becomes `BulkMail`."""
    words = re.findall(r"[A-Za-z0-9]+", name.removesuffix(".fifo"))
    stem = "".join(word[0].upper() + word[1:] for word in words)
    return f"Jobs{stem}" if _READ_AS_OTHER_TYPES.fullmatch(stem) else stem


def _claim(spell: Callable[[str], str], taken: set[str]) -> str:
    """Take the first free name, numbering it if need be."""
    name = next(it for n in count(1) if (it := spell(f"{n}" if n > 1 else "")) not in taken)
    taken.add(name)
    return name
