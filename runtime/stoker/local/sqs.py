"""Where moto's SQS differs from the real one in ways that a worker would notice.

It slows as a queue grows, names no source for a dead letter, can reorder a FIFO group, counts the
12 hours of visibility from the send, and would hold the server's one lock all through a long poll.
"""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from copy import copy
from typing import Any, cast
from unittest.mock import patch

from moto.core.responses import ActionResult
from moto.sqs import models
from moto.sqs.models import Message, SQSBackend
from moto.sqs.responses import SQSResponse

from stoker.local.server import TURN
from stoker.local.sqs_queue import SOURCE, IndexedQueue

_GLANCE = 0.05
"""How often a long poll looks for messages whose wait has ended."""


def queue_named(sqs: SQSBackend, name: str) -> IndexedQueue:
    """One of the queues that were created under `corrected`."""
    return cast(IndexedQueue, sqs.get_queue(name))


def _receive(
    sqs: SQSBackend,
    queue_name: str,
    count: int,
    wait_seconds_timeout: float,
    visibility_timeout: int,
    message_attribute_names: list[str] | None = None,
) -> list[Message]:
    queue, deadline = queue_named(sqs, queue_name), time.monotonic() + wait_seconds_timeout
    while not (taken := queue.take(count, visibility_timeout)):
        if time.monotonic() >= deadline:
            break
        TURN.wait(_GLANCE)
    copies = [copy(message) for message in taken]
    for message in copies:
        models._filter_message_attributes(message, message_attribute_names or [])
    return copies


def _change_visibility(
    sqs: SQSBackend, queue_name: str, receipt_handle: str, visibility_timeout: int
) -> None:
    queue_named(sqs, queue_name).hide(receipt_handle, visibility_timeout)


def _receive_with_sources(response: SQSResponse, receive: Any = SQSResponse.receive_message) -> Any:
    answer: ActionResult = receive(response)
    queue = queue_named(response.sqs_backend, response._get_queue_name())
    for entry in answer.result.get("Messages", ()):  # type: ignore[attr-defined]
        if source := queue.message_for(entry["ReceiptHandle"]).system_attributes.get(SOURCE):
            entry.get("Attributes", {})[SOURCE] = source
    return answer


@contextmanager
def corrected() -> Iterator[None]:
    """Patch moto's SQS."""
    with (
        patch.object(models, "Queue", IndexedQueue),
        patch.object(SQSBackend, "receive_message", _receive),
        patch.object(SQSBackend, "change_message_visibility", _change_visibility),
        patch.object(SQSResponse, "receive_message", _receive_with_sources),
    ):
        yield
