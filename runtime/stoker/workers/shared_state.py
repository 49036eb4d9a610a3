"""The memory in which a worker shows its supervisor what it is doing.

Only the worker writes, and it makes no system call to do so. The supervisor can read at any time:
while a job holds the worker's GIL, and after the worker has died.
"""

import mmap
import os
import struct
import tempfile
from collections.abc import Sequence
from math import inf
from time import CLOCK_MONOTONIC, clock_gettime
from typing import Any, Generic, TypeVar
from zlib import crc32

import msgspec
from msgspec import Struct

from stoker.backends.base import Delivery
from stoker.backends.location import Location
from stoker.execution.leases import HeldLease
from stoker.execution.prefetch import MOST

T = TypeVar("T")

_HEADER = struct.Struct("II")
_NOTHING = _HEADER.pack(0, 0)
_PART = 4 * 1024 * 1024
"""The room for each value. Pages that are never written take no memory."""
_SIZE = 6 * _PART
_WAITING, _TAKEN, _FINISHED = range(3)


def monotonic() -> float:
    """The time that the processes of one machine share, and that no test library freezes."""
    return clock_gettime(CLOCK_MONOTONIC)


class Started(Struct, frozen=True):
    """What a worker has learned by importing the app, which its supervisor never does."""

    location: Location
    queues: tuple[str, ...]
    environment: dict[bytes, bytes]
    """The app may have loaded its credentials or its region into it."""


class Handle(Struct, frozen=True, array_like=True):
    """As much of a delivery as it takes to hide, release or acknowledge it."""

    queue: str
    message_id: str
    receipt: str | None
    address: str

    def delivery(self) -> Delivery:
        """The delivery, without its body."""
        return Delivery(**msgspec.structs.asdict(self), body="", sent=0)


class Activity(Struct, frozen=True, array_like=True):
    """The delivery that a worker is executing."""

    number: int
    """How many this process has begun."""
    began: float
    job_id: str
    job: str
    message: Handle


class Fetch(Struct, frozen=True, array_like=True):
    """The messages that a worker fetched last."""

    at: float
    messages: list[Handle]


class Leftovers(Struct, frozen=True):
    """The messages of a fetch that the worker still has to settle."""

    fetched_at: float
    unstarted: list[Delivery]
    finished: list[Delivery]


class Cell(Generic[T]):
    """One value, with a checksum so that a reader can tell when it is half written."""

    def __init__(self, memory: mmap.mmap, part: int, kind: type[T]) -> None:
        self._memory, self._start = memory, part * _PART
        self._encode = msgspec.msgpack.Encoder().encode
        self._decode = msgspec.msgpack.Decoder(kind).decode

    def write(self, value: T | tuple[Any, ...]) -> None:
        """Replace the value. A tuple of its fields is quicker to make than an array-like struct."""
        data, start = self._encode(value), self._start
        self._memory[start : start + 8 + len(data)] = _HEADER.pack(len(data), crc32(data)) + data

    def clear(self) -> None:
        """Remove the value."""
        self._memory[self._start : self._start + 8] = _NOTHING

    def read(self) -> T | None:
        """The value. None if there is none, or if its writer has stopped in mid-write."""
        for _ in range(100):
            size, checksum = _HEADER.unpack_from(self._memory, self._start)
            data = self._memory[self._start + 8 : self._start + 8 + min(size, _PART)]
            if crc32(data) == checksum:
                return self._decode(data) if data else None
        return None


class SharedState:
    """One worker's memory. The worker uses it as its `Supervision`."""

    def __init__(self, descriptor: int) -> None:
        memory = mmap.mmap(descriptor, _SIZE)
        self._numbers = memoryview(memory)[:16].cast("d")
        self._progress = memoryview(memory)[16 : 16 + MOST]
        self.started = Cell(memory, 1, Started)
        self.activity = Cell(memory, 2, Activity)
        self.held = Cell(memory, 3, HeldLease)
        self.stopped = Cell(memory, 4, str)
        """Why the worker has stopped."""
        self._fetch = Cell(memory, 5, Fetch)
        self._deliveries = 0

    @staticmethod
    def allocate() -> int:
        """A descriptor of new memory, for both processes to open."""
        if hasattr(os, "memfd_create"):  # It needs no file system that can be written to.
            descriptor = os.memfd_create("stoker-worker")
        else:
            with tempfile.TemporaryFile() as file:
                descriptor = os.dup(file.fileno())
        os.ftruncate(descriptor, _SIZE)
        return descriptor

    # The worker's side, which `Supervision` describes

    def kill_after(self, seconds: float | None) -> None:
        """Set or clear the hard kill."""
        self._numbers[0] = 0.0 if seconds is None else clock_gettime(CLOCK_MONOTONIC) + seconds

    def fetched(self, deliveries: Sequence[Delivery]) -> None:
        """List the messages of a fetch."""
        self._fetch.clear()
        if deliveries:
            self._progress[:] = bytes(MOST)
            handles = [(it.queue, it.message_id, it.receipt, it.address) for it in deliveries]
            self._fetch.write((monotonic(), handles))

    def took(self, position: int) -> None:
        """Mark a message as taken."""
        self._progress[position] = _TAKEN

    def finished(self, position: int) -> None:
        """Mark a message as run."""
        self._progress[position] = _FINISHED

    def began(self, delivery: Delivery, job_id: str, job: str) -> None:
        """Show the current delivery."""
        self._deliveries = number = self._deliveries + 1
        handle = delivery.queue, delivery.message_id, delivery.receipt, delivery.address
        self.activity.write((number, clock_gettime(CLOCK_MONOTONIC), job_id, job[:200], handle))

    def holds(self, job_id: str, token: str, permits: tuple[str, ...], seconds: float) -> None:
        """Show the lease."""
        self.held.write((job_id, token, permits, clock_gettime(CLOCK_MONOTONIC) + seconds))

    def let_go(self) -> None:
        """Show no lease."""
        self.held.clear()

    def ended(self) -> None:
        """Show no delivery and no lease."""
        self.held.clear()
        self.activity.clear()

    def is_aborting(self) -> bool:
        """Whether the supervisor has had a second Ctrl-C."""
        return bool(self._numbers[1])

    # The supervisor's side

    def abort(self) -> None:
        """Have the worker's next SIGINT interrupt its job. This is the one write by a reader."""
        self._numbers[1] = 1.0

    @property
    def kill_at(self) -> float:
        """When to kill the app's code. Infinity if none is running."""
        return self._numbers[0] or inf

    def leftovers(self, fetched_before: float) -> Leftovers | None:
        """What is left of the last fetch, if it was made before this time."""
        if not (fetch := self._fetch.read()) or fetch.at >= fetched_before:
            return None
        marked = list(zip(fetch.messages, bytes(self._progress), strict=False))
        if self._fetch.read() != fetch:  # The marks may be those of the next one.
            return None
        unstarted = [handle.delivery() for handle, mark in marked if mark == _WAITING]
        finished = [handle.delivery() for handle, mark in marked if mark == _FINISHED]
        return Leftovers(fetch.at, unstarted, finished)
