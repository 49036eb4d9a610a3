"""Direct access to moto, for what no AWS API offers: choosing a message's id, and peeking."""

from collections.abc import Iterable, Mapping
from typing import Any, cast
from uuid import uuid4

from moto.core.utils import unix_time
from moto.sqs.models import Message, sqs_backends
from msgspec.structs import replace

from stoker.backends.aws.stack import LOCAL, LOCAL_REGION
from stoker.backends.base import Delivery
from stoker.dispatch.publisher import DEFAULT_GROUP
from stoker.local import dynamodb, sqs
from stoker.local.functions import ACCOUNT, queue_arn
from stoker.local.server import MOTO_LOCK
from stoker.model.job import PARKED, JobRow
from stoker.model.names import is_fifo
from stoker.model.row import Position


def send(queue: str, body: str) -> None:
    """Enqueue any text. Unlike SendMessage it validates nothing, so a worker reports bad bodies."""
    with MOTO_LOCK:
        _add(queue, Message(str(uuid4()), body), None)


def send_and_receive(queue: str, record: Mapping[str, Any], hide: int) -> dict[str, Any]:
    """Put a saved record's message in flight, so that it can be hidden, deleted and retried."""
    message = Message(record["messageId"], record["body"])
    message.message_attributes = {
        name: {"DataType": "String", "StringValue": attribute["stringValue"]}
        for name, attribute in (record.get("messageAttributes") or {}).items()
        if attribute.get("stringValue")
    }
    attributes = record.get("attributes") or {}
    with MOTO_LOCK:
        queued = _add(queue, message, attributes.get("MessageGroupId"))
        _queue(queue).model.mark_received(queued, unix_time(), hide)
    group = {"MessageGroupId": message.group_id} if message.group_id else {}
    return {
        **record,
        "attributes": attributes | group,
        "receiptHandle": queued.receipt,
        "eventSourceARN": queue_arn(queue),
    }


def next_message(queue: str) -> float | None:
    """Return when a queue's next message is visible, or None if the queue is empty."""
    with MOTO_LOCK:
        first = _queue(queue).model.first()
    return first.visible if first else None


def messages(queue: str) -> list[Delivery]:
    """Return all of a queue's messages, without receiving them."""
    with MOTO_LOCK:
        queued = cast(Iterable[sqs.LocalMessage], _queue(queue).model.messages.values())
        return [replace(it.delivery(queue), message_id=it.original.id) for it in queued]


def next_parked() -> float | None:
    """Return when the first parked job is due, or None if there is none."""
    with MOTO_LOCK:
        partitions = dynamodb.table().items.partitions()
        sort_keys = [
            entries[0][0] for name, entries in partitions.items() if name.startswith(PARKED)
        ]
    return Position.parse(min(sort_keys)).at if sort_keys else None


def job_keys() -> list[str]:
    """Return the key of every job's row."""
    with MOTO_LOCK:
        keys = [key.value for key in dynamodb.table().items]
    return [key for key in keys if key.startswith(f"{JobRow.kind}:")]


def _add(queue: str, message: Message, group: object) -> sqs.LocalMessage:
    message.group_id = str(group) if group else DEFAULT_GROUP if is_fifo(queue) else None
    message.mark_sent()
    return _queue(queue).add_message(message)


def _queue(name: str) -> sqs.LocalQueue:
    return sqs.queue_named(sqs_backends[ACCOUNT][LOCAL_REGION], f"{LOCAL}-{name}")
