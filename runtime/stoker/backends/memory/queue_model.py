"""One queue: its order and visibility. The memory back end and the local stack share it."""

from bisect import bisect_left, bisect_right, insort
from collections import OrderedDict, deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import islice, takewhile
from operator import itemgetter

from stoker.backends.base import Delivery, Depth, Outgoing
from stoker.model.names import is_fifo
from stoker.model.times import MINUTE

DEDUPLICATION_WINDOW = 5 * MINUTE

_Key = tuple[float, int, str]
"""When a message is visible, its number, and its id."""


@dataclass
class QueuedMessage:
    """A message in a queue. Change `visible` only through `MemoryQueue.show_at`."""

    number: int
    entry: Outgoing
    sent: float
    visible: float
    receives: int = 0
    received: float = 0
    source: str | None = None
    """For a dead letter, the queue that it came from."""

    @property
    def id(self) -> str:
        """The message's id."""
        return f"message-{self.number}"

    @property
    def receipt(self) -> str:
        """The receipt handle of the latest receive."""
        return f"{self.id}/{self.receives}"

    def delivery(self, queue: str) -> Delivery:
        """Return the message as a worker sees it."""
        return Delivery(
            queue=queue,
            message_id=self.id,
            body=self.entry.body,
            sent=self.sent,
            receives=self.receives,
            group=self.entry.group,
            attributes=self.entry.attributes,
            receipt=self.receipt,
            dead_letter_of=self.source,
        )


class MemoryQueue:
    """Messages sorted by when they are visible, so that no operation reads through the backlog.

    With `batches_groups`, one receive can return several messages of a FIFO group, as SQS does.
    """

    def __init__(self, name: str, *, batches_groups: bool = False) -> None:
        self.fifo = is_fifo(name)
        self.messages: dict[str, QueuedMessage] = {}
        self._batches_groups = self.fifo and batches_groups
        self._groups: dict[str | None, deque[QueuedMessage]] = {}
        self._deduplicated: OrderedDict[str, float] = OrderedDict()
        self._heads: list[_Key] = []
        """Every message that is not behind another of its FIFO group."""
        self._received: list[_Key] = []
        self._unreceived: list[_Key] = []
        self._indexed: dict[str, tuple[_Key, list[list[_Key]]]] = {}

    def send(self, message: QueuedMessage) -> None:
        """Add a new message, unless its deduplication id was sent recently."""
        if key := message.entry.deduplication:
            expiries = self._deduplicated
            while expiries and next(iter(expiries.values())) <= message.sent:
                expiries.popitem(last=False)
            if key in expiries:
                return
            expiries[key] = message.sent + DEDUPLICATION_WINDOW
        self.add(message)

    def add(self, message: QueuedMessage) -> None:
        """Add a message without deduplication."""
        self.messages[message.id] = message
        if self.fifo:
            self._groups.setdefault(message.entry.group, deque()).append(message)
        self.show_at(message, message.visible)

    def receive(
        self, now: float, *, most: int, hide: float, discard: Callable[[QueuedMessage], bool]
    ) -> list[QueuedMessage]:
        """Receive visible messages. `discard` may remove one instead, and then returns True."""
        ready = list(islice(self._ready(now), most))
        while sum(map(discard, ready)):
            ready = list(islice(self._ready(now), most))
        for message in ready:
            self.mark_received(message, now, hide)
        return ready

    def mark_received(self, message: QueuedMessage, now: float, hide: float) -> None:
        """Count a receive of a message, and hide it."""
        message.receives, message.received = message.receives + 1, now
        self.show_at(message, now + hide)

    def show_at(self, message: QueuedMessage, visible: float) -> None:
        """Set when a message is next visible."""
        self._unindex(message)
        message.visible = visible
        key = visible, message.number, message.id
        indexes = [self._received if message.receives else self._unreceived]
        if not self.fifo or self._groups[message.entry.group][0] is message:
            indexes.append(self._heads)
        for index in indexes:
            insort(index, key)
        self._indexed[message.id] = key, indexes

    def remove(self, message: QueuedMessage) -> None:
        """Delete a message, which unblocks the next of its FIFO group."""
        del self.messages[message.id]
        self._unindex(message)
        if self.fifo:
            group = self._groups[message.entry.group]
            group.remove(message)
            if group:
                self.show_at(group[0], group[0].visible)
            else:
                del self._groups[message.entry.group]

    def first(self) -> QueuedMessage | None:
        """Return the next message to be received, which may not be visible yet."""
        return self.messages[self._heads[0][2]] if self._heads else None

    def depth(self, now: float) -> Depth:
        """Count the messages that are waiting, in flight and delayed."""
        in_flight, delayed = (
            len(index) - bisect_right(index, now, key=itemgetter(0))
            for index in (self._received, self._unreceived)
        )
        return Depth(len(self.messages) - in_flight - delayed, in_flight, delayed)

    def _ready(self, now: float) -> Iterator[QueuedMessage]:
        for _, _, message_id in takewhile(lambda key: key[0] <= now, self._heads):
            head = self.messages[message_id]
            group = self._groups[head.entry.group] if self._batches_groups else [head]
            yield from takewhile(lambda message: message.visible <= now, group)

    def _unindex(self, message: QueuedMessage) -> None:
        if message.id in self._indexed:
            key, indexes = self._indexed.pop(message.id)
            for index in indexes:
                del index[bisect_left(index, key)]
