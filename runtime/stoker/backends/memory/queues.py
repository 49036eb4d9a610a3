"""Queues in memory, with SQS's limits, retention and dead-letter queues."""

import re
from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from itertools import count

from stoker.backends.aws.limits import BATCH_ENTRIES, MAX_DELAY, MESSAGE_BYTES, RETENTION
from stoker.backends.aws.queue_names import DEAD_QUEUES, dead_queue_of
from stoker.backends.base import Clock, Delivery, Depth, Outgoing
from stoker.backends.memory.queue_model import MemoryQueue, QueuedMessage
from stoker.model.errors import StackError, StaleReceipt
from stoker.model.names import is_fifo
from stoker.model.times import HOUR
from stoker.serialization import wire

MAX_RECEIVE_COUNT = 100
MAX_FIFO_RECEIVE_COUNT = 1_000

_ILLEGAL = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")
_GROUP = re.compile(r"[!-~]{1,128}")


class MemoryQueues:
    """The `Queues` interface over one `MemoryQueue` for each name."""

    def __init__(self, clock: Clock, names: Iterable[str]) -> None:
        self.queues = {name: MemoryQueue(name) for name in (*names, *DEAD_QUEUES)}
        self._clock = clock
        self._numbers = count(1)

    def send(self, queue: str, entries: Sequence[Outgoing]) -> Mapping[int, str]:
        """Enqueue a batch, and return an error code for each rejected entry, by position."""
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
        message = QueuedMessage(next(self._numbers), entry, now, now + entry.delay)
        self._queue(queue).send(message)
        return message.id

    def receive(self, queue: str, *, most: int, wait: int, hide: int) -> list[Delivery]:
        """Receive messages. A long poll sleeps on the clock until one is visible."""
        messages = self._queue(queue)
        if wait:
            first = messages.first()
            gap = first.visible - self._clock.now() if first else wait
            self._clock.sleep(min(max(gap, 0), wait))
        discard = partial(self._discard, queue)
        received = messages.receive(self._clock.now(), most=most, hide=hide, discard=discard)
        return [message.delivery(queue) for message in received]

    def dead_letter(self, queue: str, message: QueuedMessage) -> None:
        """Move a message to its queue's dead-letter queue."""
        self._queue(queue).remove(message)
        now = self._clock.now()
        sent = now if is_fifo(queue) else message.sent
        moved = QueuedMessage(message.number, message.entry, sent, now, source=queue)
        self._queue(dead_queue_of(queue)).add(moved)

    def hide(self, delivery: Delivery, seconds: int) -> None:
        """Make a received message visible again after this many seconds."""
        message = self._held(delivery)
        if message is None:
            raise StaleReceipt("SQS does not know this delivery's receipt handle.")
        visible = self._clock.now() + seconds
        if seconds < 0 or visible >= message.received + 12 * HOUR:
            raise StackError("A message can be hidden for less than 12 hours from its receive.")
        self._queue(delivery.queue).show_at(message, visible)

    def delete(self, delivery: Delivery) -> None:
        """Delete a received message."""
        if message := self._held(delivery):  # With a stale handle, SQS says yes and does nothing.
            self._queue(delivery.queue).remove(message)

    def depth(self, queue: str) -> Depth:
        """Count a queue's messages."""
        return self._queue(queue).depth(self._clock.now())

    def time(self) -> tuple[float, float]:
        """Return the clock's time, as both the earliest and the latest that it can be."""
        return self._clock.now(), self._clock.now()

    def _discard(self, queue: str, message: QueuedMessage) -> bool:
        """Remove a message that has expired or was received too often, and say so."""
        if self._clock.now() > message.sent + RETENTION:
            self._queue(queue).remove(message)
        elif queue not in DEAD_QUEUES and message.receives >= receive_limit(queue):
            self.dead_letter(queue, message)
        else:
            return False
        return True

    def _held(self, delivery: Delivery) -> QueuedMessage | None:
        message = self._queue(delivery.queue).messages.get(delivery.message_id)
        return message if message and message.receipt == delivery.receipt else None

    def _queue(self, name: str) -> MemoryQueue:
        if name not in self.queues:
            raise StackError(f"There is no queue {name!r}.")
        return self.queues[name]


def receive_limit(queue: str) -> int:
    """Return the number of receives after which a message becomes a dead letter."""
    return MAX_FIFO_RECEIVE_COUNT if is_fifo(queue) else MAX_RECEIVE_COUNT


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
