"""SQS in memory, with its limits, its retention and its dead letters."""

import re
from collections import deque
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from heapq import heappop, heappush
from itertools import count

from stoker.backends.base import Clock, Delivery, Depth, Outgoing
from stoker.model.errors import StackError, StaleReceipt
from stoker.model.names import is_fifo
from stoker.model.quotas import BATCH_ENTRIES, MAX_DELAY, MESSAGE_BYTES, RETENTION
from stoker.model.times import HOUR, MINUTE
from stoker.registry import DEAD_QUEUES, dead_queue_of
from stoker.serialization import wire

MAX_RECEIVE_COUNT = 100
MAX_FIFO_RECEIVE_COUNT = 1_000

_ILLEGAL = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")
_GROUP = re.compile(r"[!-~]{1,128}")


@dataclass
class Stored:
    number: int
    entry: Outgoing
    sent: float
    visible: float
    receives: int = 0
    received: float = 0
    source: str | None = None

    @property
    def id(self) -> str:
        return f"message-{self.number}"


class MemoryQueue:
    """Messages by when they are visible. Of a FIFO group, only the head is ever in line."""

    def __init__(self, name: str) -> None:
        self.fifo = is_fifo(name)
        self.messages: dict[str, Stored] = {}
        self._line: list[tuple[float, int, str]] = []
        self._groups: dict[str | None, deque[Stored]] = {}

    def add(self, message: Stored) -> None:
        self.messages[message.id] = message
        if self.fifo:
            self._groups.setdefault(message.entry.group, deque()).append(message)
        self.show_at(message, message.visible)

    def show_at(self, message: Stored, visible: float) -> None:
        message.visible = visible
        if not self.fifo or self._groups[message.entry.group][0] is message:
            heappush(self._line, (visible, message.number, message.id))

    def remove(self, message: Stored) -> None:
        del self.messages[message.id]
        if self.fifo:
            group = self._groups[message.entry.group]
            group.remove(message)
            if group:
                self.show_at(group[0], group[0].visible)
            else:
                del self._groups[message.entry.group]

    def first(self) -> Stored | None:
        while self._line:
            visible, _, message_id = self._line[0]
            if (message := self.messages.get(message_id)) and message.visible == visible:
                return message
            heappop(self._line)
        return None


class MemoryQueues:
    def __init__(self, clock: Clock, names: Iterable[str]) -> None:
        self.queues = {name: MemoryQueue(name) for name in (*names, *DEAD_QUEUES)}
        self._clock = clock
        self._numbers = count(1)
        self._deduplicated: dict[tuple[str, str], float] = {}

    def send(self, queue: str, entries: Sequence[Outgoing]) -> Mapping[int, str]:
        self._queue(queue)
        if not 0 < len(entries) <= BATCH_ENTRIES or sum(map(_size, entries)) > MESSAGE_BYTES:
            raise StackError("A batch is 1 to 10 entries, and at most 1 MiB.")
        rejected = {i: code for i, entry in enumerate(entries) if (code := _fault(queue, entry))}
        for position, entry in enumerate(entries):
            if position not in rejected:
                self.add(queue, entry)
        return rejected

    def add(self, queue: str, entry: Outgoing) -> str:
        """Enqueue without checks, and return the message's id."""
        now = self._clock.now()
        message = Stored(next(self._numbers), entry, now, now + entry.delay)
        if entry.deduplication:
            if now < self._deduplicated.get((queue, entry.deduplication), 0):
                return message.id
            self._deduplicated[queue, entry.deduplication] = now + 5 * MINUTE
        self._queue(queue).add(message)
        return message.id

    def receive(self, queue: str, *, most: int, wait: int, hide: int) -> list[Delivery]:
        line = self._queue(queue)
        if wait:
            first = line.first()
            gap = first.visible - self._clock.now() if first else wait
            self._clock.sleep(min(max(gap, 0), wait))
        now, taken = self._clock.now(), dict[str, Delivery]()
        while len(taken) < most and (message := line.first()) and message.visible <= now:
            if message.id in taken:
                break
            if now > message.sent + RETENTION:
                line.remove(message)
            elif queue not in DEAD_QUEUES and message.receives >= _receive_limit(queue):
                self.dead_letter(queue, message)
            else:
                message.receives, message.received = message.receives + 1, now
                line.show_at(message, now + hide)
                taken[message.id] = _delivery(queue, message)
        return list(taken.values())

    def dead_letter(self, queue: str, message: Stored) -> None:
        self._queue(queue).remove(message)
        now = self._clock.now()
        sent = now if is_fifo(queue) else message.sent
        moved = Stored(message.number, message.entry, sent, now, source=queue)
        self._queue(dead_queue_of(queue)).add(moved)

    def hide(self, delivery: Delivery, seconds: int) -> None:
        message = self._held(delivery)
        if message is None:
            raise StaleReceipt("SQS does not know this delivery's receipt handle.")
        visible = self._clock.now() + seconds
        if seconds < 0 or visible >= message.received + 12 * HOUR:
            raise StackError("A message can be hidden for less than 12 hours from its receive.")
        self._queue(delivery.queue).show_at(message, visible)

    def delete(self, delivery: Delivery) -> None:
        if message := self._held(delivery):  # With a stale handle, SQS says yes and does nothing.
            self._queue(delivery.queue).remove(message)

    def depth(self, queue: str) -> Depth:
        messages, now = self._queue(queue).messages.values(), self._clock.now()
        hidden = [message for message in messages if message.visible > now]
        in_flight = sum(message.receives > 0 for message in hidden)
        return Depth(len(messages) - len(hidden), in_flight, len(hidden) - in_flight)

    def time(self) -> tuple[float, float]:
        return self._clock.now(), self._clock.now()

    def _held(self, delivery: Delivery) -> Stored | None:
        message = self._queue(delivery.queue).messages.get(delivery.message_id)
        return message if message and _receipt(message) == delivery.receipt else None

    def _queue(self, name: str) -> MemoryQueue:
        if name not in self.queues:
            raise StackError(f"There is no queue {name!r}.")
        return self.queues[name]


def _receive_limit(queue: str) -> int:
    return MAX_FIFO_RECEIVE_COUNT if is_fifo(queue) else MAX_RECEIVE_COUNT


def _receipt(message: Stored) -> str:
    return f"{message.id}/{message.receives}"


def _size(entry: Outgoing) -> int:
    attributes = sum(len(f"{k}String") + wire.size(v) for k, v in entry.attributes.items())
    return wire.size(entry.body) + attributes


def _fault(queue: str, entry: Outgoing) -> str | None:
    if not entry.body or any(map(_ILLEGAL.search, (entry.body, *entry.attributes.values()))):
        return "InvalidMessageContents"
    if is_fifo(queue) and not (entry.group and entry.deduplication):
        return "MissingParameter"
    ids = [text for text in (entry.group, entry.deduplication) if text is not None]
    longest_delay = 0 if is_fifo(queue) else MAX_DELAY
    if not all(map(_GROUP.fullmatch, ids)) or not 0 <= entry.delay <= longest_delay:
        return "InvalidParameterValue"
    return None


def _delivery(queue: str, message: Stored) -> Delivery:
    return Delivery(
        queue=queue,
        message_id=message.id,
        body=message.entry.body,
        sent=message.sent,
        receives=message.receives,
        group=message.entry.group,
        attributes=message.entry.attributes,
        receipt=_receipt(message),
        dead_letter_of=message.source,
    )
