"""Queues in memory, which enforce the limits that they are given: by default, those of SQS."""

import re
from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from itertools import count

from stoker.backends.aws.limits import LIMITS
from stoker.backends.aws.queue_names import DEAD_QUEUES
from stoker.backends.base import Clock, Delivery, Depth, Outgoing
from stoker.backends.limits import ANY_NUMBER, Limits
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

    def __init__(self, clock: Clock, names: Iterable[str], limits: Limits = LIMITS) -> None:
        names = tuple(names)
        self._dead = limits.dead_letter_queues((*DEAD_QUEUES, *names))
        self.queues = {name: MemoryQueue(name) for name in (*names, *self._dead)}
        self._clock, self._limits = clock, limits
        self._numbers = count(1)

    def send(self, queue: str, entries: Sequence[Outgoing]) -> Mapping[int, str]:
        """Enqueue a batch, and return an error code for each rejected entry, by position."""
        self._queue(queue)
        most, size = self._limits.batch_entries, self._limits.message_bytes
        if not 0 < len(entries) <= most or sum(map(_size, entries)) > size:
            raise StackError(f"A batch must have 1 to {most} entries, and at most {size:,} bytes.")
        faults = (_fault(queue, entry, self._limits) for entry in entries)
        rejected = {position: code for position, code in enumerate(faults) if code}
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
        assert self._limits.dead_letters
        self._queue(queue).remove(message)
        now = self._clock.now()
        sent = now if is_fifo(queue) else message.sent
        moved = QueuedMessage(message.number, message.entry, sent, now, source=queue)
        self._queue(self._limits.dead_letters.queue_of(queue)).add(moved)

    def hide(self, delivery: Delivery, seconds: int) -> None:
        """Make a received message visible again after this many seconds."""
        message = self._held(delivery)
        if message is None:
            raise StaleReceipt("This delivery's receipt handle is no longer valid.")
        visible = self._clock.now() + seconds
        longest = self._limits.hide + HOUR  # A back end declares an hour less than it enforces.
        if seconds < 0 or visible >= message.received + longest:
            raise StackError(f"A message must be visible within {longest} s of its receive.")
        self._queue(delivery.queue).show_at(message, visible)

    def delete(self, delivery: Delivery) -> None:
        """Delete a received message."""
        if message := self._held(delivery):  # With a stale handle, SQS says yes and does nothing.
            self._queue(delivery.queue).remove(message)

    def depth(self, queue: str, *, most: int = ANY_NUMBER) -> Depth:
        """Count a queue's messages."""
        return self._queue(queue).depth(self._clock.now())

    def _discard(self, queue: str, message: QueuedMessage) -> bool:
        """Remove a message that has expired or was received too often, and say so."""
        if self._clock.now() > message.sent + self._limits.message_retention:
            self._queue(queue).remove(message)
        elif self._dead and queue not in self._dead and message.receives >= receive_limit(queue):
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


def _fault(queue: str, entry: Outgoing, limits: Limits) -> str | None:
    if not entry.body or any(map(_ILLEGAL.search, (entry.body, *entry.attributes.values()))):
        return "InvalidMessageContents"
    if is_fifo(queue) and not (entry.group and (entry.deduplication or not limits.deduplicates)):
        return "MissingParameter"
    ids = [text for text in (entry.group, entry.deduplication) if text is not None]
    longest_delay = 0 if is_fifo(queue) else limits.delay
    if not all(map(_GROUP.fullmatch, ids)) or not 0 <= entry.delay <= longest_delay:
        return "InvalidParameterValue"
    return None
