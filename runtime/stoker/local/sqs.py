"""Serves moto's SQS from `MemoryQueue`.

moto still parses and validates requests. Its own queue slows as it grows, names no source for a
dead letter, can reorder a FIFO group, counts the 12 hours of visibility from the send, and would
hold the server's lock throughout a long poll.
"""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from copy import copy
from dataclasses import dataclass
from itertools import count
from typing import Any, cast
from unittest.mock import patch

from moto.core.utils import unix_time
from moto.sqs import models
from moto.sqs.exceptions import ReceiptHandleIsInvalid
from moto.sqs.models import Message, SQSBackend
from moto.sqs.responses import SQSResponse

from stoker.backends.base import Outgoing
from stoker.backends.memory.queue_model import MemoryQueue, QueuedMessage
from stoker.local.server import MOTO_LOCK

_POLL_INTERVAL = 0.05
"""How often a long poll looks for messages that have become visible."""
_NUMBERS = count(time.time_ns())
"""Not from zero, or a receipt handle from an earlier `stoker dev` could match a new message."""


@dataclass(kw_only=True)
class LocalMessage(QueuedMessage):
    """A queued message, with moto's record of what was sent."""

    original: Message


class LocalQueue(models.Queue):
    """A moto queue that keeps its messages in `model`."""

    @property
    def _messages(self) -> list[Message]:
        return [cast(LocalMessage, message).original for message in self.model.messages.values()]

    @_messages.setter
    def _messages(self, _: list[Message]) -> None:
        """moto assigns an empty list to create a queue, and to purge one."""
        self.model = MemoryQueue(self.name, batches_groups=True)

    approximate_number_of_messages = property(lambda self: self.model.depth(unix_time()).waiting)
    approximate_number_of_messages_delayed = property(
        lambda self: self.model.depth(unix_time()).delayed
    )
    approximate_number_of_messages_not_visible = property(
        lambda self: self.model.depth(unix_time()).in_flight
    )

    def add_message(self, message: Message) -> LocalMessage:  # type: ignore[override]
        """Enqueue a message that moto has validated, or that one of its other services sends."""
        attributes = message.message_attributes
        entry = Outgoing(
            body=message.body,
            group=message.group_id,
            deduplication=message.deduplication_id if self.fifo_queue else None,
            attributes={name: value.get("StringValue", "") for name, value in attributes.items()},
        )
        sent = (message.sent_timestamp or 0) / 1000
        visible = max(sent, message.delayed_until / 1000)
        queued = LocalMessage(next(_NUMBERS), entry, sent, visible, original=message)
        self.model.send(queued)
        return queued

    def delete_message(self, receipt_handle: str) -> None:
        """Delete a received message. Deleting it again is not an error."""
        if (message_id := receipt_handle.partition("/")[0]) not in self.deleted_messages:
            self.model.remove(self.find(receipt_handle))
            self.deleted_messages.add(message_id)

    def find(self, receipt_handle: str) -> QueuedMessage:
        """Return the message that was received with this handle, even by an earlier receive."""
        if message := self.model.messages.get(receipt_handle.partition("/")[0]):
            return message
        raise ReceiptHandleIsInvalid

    def redrive(self, message: QueuedMessage) -> bool:
        """Move a message to the dead-letter queue if it was received too often, and say so."""
        target, policy = self.dead_letter_queue, self.redrive_policy
        if not (target and policy) or message.receives < policy["maxReceiveCount"]:
            return False
        self.model.remove(message)
        message.source = self.queue_arn
        cast(LocalQueue, target).model.add(message)
        return True


def queue_named(sqs: SQSBackend, name: str) -> LocalQueue:
    """Return a queue that was created while moto was `patched`."""
    return cast(LocalQueue, sqs.get_queue(name))


def _receive(
    sqs: SQSBackend, name: str, most: int, wait: float, hide: int, attributes: list[str]
) -> list[Message]:
    queue, deadline = queue_named(sqs, name), time.monotonic() + wait
    while True:
        received = queue.model.receive(unix_time(), most=most, hide=hide, discard=queue.redrive)
        if received or time.monotonic() >= deadline:
            return [_as_received(cast(LocalMessage, it), attributes) for it in received]
        MOTO_LOCK.wait(_POLL_INTERVAL)


def _as_received(queued: LocalMessage, attributes: list[str]) -> Message:
    if not queued.original.approximate_first_receive_timestamp:
        queued.original.approximate_first_receive_timestamp = int(queued.received * 1000)
    message = copy(queued.original)
    message.receipt_handle, message.approximate_receive_count = queued.receipt, queued.receives
    models._filter_message_attributes(message, attributes)
    return message


def _hide(sqs: SQSBackend, queue_name: str, receipt_handle: str, visibility_timeout: int) -> None:
    queue = queue_named(sqs, queue_name)
    queue.model.show_at(queue.find(receipt_handle), unix_time() + visibility_timeout)


def _receive_with_sources(response: SQSResponse, receive: Any = SQSResponse.receive_message) -> Any:
    answer = receive(response)
    queue = queue_named(response.sqs_backend, response._get_queue_name())
    for entry in answer.result.get("Messages", ()):
        if source := queue.find(entry["ReceiptHandle"]).source:
            entry.get("Attributes", {})["DeadLetterQueueSourceArn"] = source
    return answer


@contextmanager
def patched() -> Iterator[None]:
    """Replace moto's queues with `LocalQueue`."""
    with (
        patch.object(models, "Queue", LocalQueue),
        patch.multiple(SQSBackend, receive_message=_receive, change_message_visibility=_hide),
        patch.object(SQSResponse, "receive_message", _receive_with_sources),
    ):
        yield
