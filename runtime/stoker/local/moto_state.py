"""What no AWS API offers, done to moto directly: choosing a message's id, and seeing ahead."""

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


def send(queue: str, body: str) -> None:
    """Unlike a send by the API, this takes any text, so that a worker is the one to refuse it."""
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
    """When a queue can next be received from: a moment now past, if it can already."""
    with MOTO_LOCK:
        first = _queue(queue).model.first()
    return first.visible if first else None


def messages(queue: str) -> list[Delivery]:
    with MOTO_LOCK:
        queued = cast(Iterable[sqs.LocalMessage], _queue(queue).model.messages.values())
        return [replace(it.delivery(queue), message_id=it.original.id) for it in queued]


def next_parked() -> float | None:
    with MOTO_LOCK:
        partitions = dynamodb.table().items.partitions()
        places = [entries[0][0] for name, entries in partitions.items() if name.startswith(PARKED)]
    return float(min(places).partition("#")[0]) if places else None


def job_keys() -> list[str]:
    with MOTO_LOCK:
        keys = [key.value for key in dynamodb.table().items]
    return [key for key in keys if key.startswith(f"{JobRow.kind}:")]


def _add(queue: str, message: Message, group: object) -> sqs.LocalMessage:
    message.group_id = str(group) if group else DEFAULT_GROUP if is_fifo(queue) else None
    message.mark_sent()
    return _queue(queue).add_message(message)


def _queue(name: str) -> sqs.LocalQueue:
    return sqs.queue_named(sqs_backends[ACCOUNT][LOCAL_REGION], f"{LOCAL}-{name}")
