"""moto's SQS queue, indexed so that no request reads through the backlog."""

from bisect import bisect_left, bisect_right, insort
from collections import OrderedDict, deque
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import count, islice, takewhile
from typing import NamedTuple

from moto.core.utils import unix_time_millis
from moto.sqs.exceptions import ReceiptHandleIsInvalid
from moto.sqs.models import DEDUPLICATION_TIME_IN_SECONDS, Message, Queue

SOURCE = "DeadLetterQueueSourceArn"


class _Entry(NamedTuple):
    ready: float
    number: int
    message: Message


def ready_at(message: Message) -> float:
    """When a message can next be received, in milliseconds."""
    return max(message.sent_timestamp or 0, message.visible_at, message.delayed_until)


class IndexedQueue(Queue):
    """Keeps its messages sorted by when they can be received. Times are in milliseconds."""

    @property
    def _messages(self) -> list[Message]:
        return list(self._numbers)

    @_messages.setter
    def _messages(self, messages: list[Message]) -> None:
        """moto assigns this to create a queue, and to purge one."""
        self._counter = count()
        self._numbers: dict[Message, int] = {}
        self._receipts: dict[str | None, Message] = {}
        self._groups: dict[str | None, deque[Message]] = {}
        self._deduplicated: OrderedDict[str, float] = OrderedDict()
        self._heads: list[_Entry] = []
        """Every message that is not behind another of its FIFO group."""
        self._unreceived: list[float] = []
        self._received: list[float] = []
        for message in messages:
            self.append(message)

    @property
    def approximate_number_of_messages_delayed(self) -> int:
        return len(self._unreceived) - bisect_right(self._unreceived, unix_time_millis())

    @property
    def approximate_number_of_messages_not_visible(self) -> int:
        return len(self._received) - bisect_right(self._received, unix_time_millis())

    @property
    def approximate_number_of_messages(self) -> int:
        now = unix_time_millis()
        return bisect_right(self._unreceived, now) + bisect_right(self._received, now)

    @property
    def next_ready(self) -> float | None:
        """When the first message can be received, or None if the queue is empty."""
        return self._heads[0].ready if self._heads else None

    def add_message(self, message: Message) -> None:
        """Enqueue a message, unless a FIFO queue has seen its deduplication id recently."""
        if self.fifo_queue and message.deduplication_id:
            now, seen = unix_time_millis(), self._deduplicated
            while seen and next(iter(seen.values())) <= now:
                seen.popitem(last=False)
            if message.deduplication_id in seen:
                return
            seen[message.deduplication_id] = now + DEDUPLICATION_TIME_IN_SECONDS * 1000
        self.append(message)

    def append(self, message: Message) -> None:
        """Enqueue a message without any check."""
        self._numbers[message] = next(self._counter)
        if self.fifo_queue:
            self._groups.setdefault(message.group_id, deque()).append(message)
        self._index(message)

    def take(self, most: int, hide: int) -> list[Message]:
        """Receive messages. Any that was received too often moves to the dead-letter queue."""
        while True:
            ready = list(islice(self._ready(unix_time_millis()), most))
            if not (spent := [message for message in ready if self._is_spent(message)]):
                break
            for message in spent:
                self._dead_letter(message)
        for message in ready:
            self.hand_out(message, hide)
        return ready

    def hand_out(self, message: Message, hide: int) -> None:
        """Count a receive of one message, give it a new receipt handle, and hide it."""
        with self._reindexing(message):
            message.mark_received(hide)
        self._receipts[message.receipt_handle] = message

    def hide(self, receipt_handle: str, seconds: int) -> None:
        """Change the visibility timeout of a received message."""
        with self._reindexing(message := self.message_for(receipt_handle)):
            message.change_visibility(seconds)

    def delete_message(self, receipt_handle: str) -> None:
        """Delete a received message. Deleting it again is not an error."""
        if receipt_handle not in self.deleted_messages:
            self._remove(message := self.message_for(receipt_handle))
            self.deleted_messages.update(filter(None, message.all_receipt_handles))

    def message_for(self, receipt_handle: str) -> Message:
        """The message that was received with this handle."""
        if receipt_handle not in self._receipts:
            raise ReceiptHandleIsInvalid
        return self._receipts[receipt_handle]

    def _ready(self, now: float) -> Iterator[Message]:
        for head in takewhile(lambda entry: entry.ready <= now, self._heads):
            group = self._groups[head.message.group_id] if self.fifo_queue else [head.message]
            yield from takewhile(lambda message: ready_at(message) <= now, group)

    def _is_spent(self, message: Message) -> bool:
        limit = self.redrive_policy["maxReceiveCount"] if self.dead_letter_queue else None  # type: ignore[index]
        return limit is not None and message.approximate_receive_count >= limit

    def _dead_letter(self, message: Message) -> None:
        assert isinstance(self.dead_letter_queue, IndexedQueue)
        self._remove(message)
        message.system_attributes[SOURCE] = self.queue_arn
        self.dead_letter_queue.append(message)

    def _remove(self, message: Message) -> None:
        was_head = self._is_head(message)
        self._unindex(message)
        del self._numbers[message]
        for handle in message.all_receipt_handles:
            self._receipts.pop(handle, None)
        if self.fifo_queue:
            group = self._groups[message.group_id]
            group.remove(message)
            if not group:
                del self._groups[message.group_id]
            elif was_head:
                insort(self._heads, self._entry(group[0]))

    @contextmanager
    def _reindexing(self, message: Message) -> Iterator[None]:
        self._unindex(message)
        try:
            yield
        finally:
            self._index(message)

    def _index(self, message: Message) -> None:
        insort(self._times(message), ready_at(message))
        if self._is_head(message):
            insort(self._heads, self._entry(message))

    def _unindex(self, message: Message) -> None:
        times = self._times(message)
        del times[bisect_left(times, ready_at(message))]
        if self._is_head(message):
            del self._heads[bisect_left(self._heads, self._entry(message))]

    def _times(self, message: Message) -> list[float]:
        return self._received if message.approximate_receive_count else self._unreceived

    def _is_head(self, message: Message) -> bool:
        return not self.fifo_queue or self._groups[message.group_id][0] is message

    def _entry(self, message: Message) -> _Entry:
        return _Entry(ready_at(message), self._numbers[message], message)
