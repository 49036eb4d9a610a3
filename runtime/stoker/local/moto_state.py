"""What no AWS API offers, done to moto directly: choosing a message's id, and seeing ahead."""

from collections.abc import Mapping
from typing import Any
from uuid import uuid4

from moto.sqs.models import Message, sqs_backends

from stoker.backends.aws.stack import LOCAL, LOCAL_REGION
from stoker.backends.base import Delivery
from stoker.dispatch.publisher import DEFAULT_GROUP
from stoker.local import dynamodb, sqs
from stoker.local.functions import ACCOUNT, queue_arn
from stoker.local.server import TURN
from stoker.local.sqs_queue import IndexedQueue
from stoker.model.job import PARKED, JobRow
from stoker.model.names import is_fifo


def send(queue: str, body: str) -> None:
    """Unlike a send by the API, this takes any text, so that a worker is the one to refuse it."""
    with TURN:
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
    with TURN:
        _add(queue, message, attributes.get("MessageGroupId"))
        _queue(queue).hand_out(message, hide)
    group = {"MessageGroupId": message.group_id} if message.group_id else {}
    return {
        **record,
        "attributes": attributes | group,
        "receiptHandle": message.receipt_handle,
        "eventSourceARN": queue_arn(queue),
    }


def next_message(queue: str) -> float | None:
    """When a queue can next be received from: a moment now past, if it can already."""
    with TURN:
        ready = _queue(queue).next_ready
    return None if ready is None else ready / 1000


def messages(queue: str) -> list[Delivery]:
    with TURN:
        return [
            Delivery(
                queue=queue,
                message_id=message.id,
                body=message.body,
                sent=_sent(message),
                attributes={
                    name: attribute.get("StringValue", "")
                    for name, attribute in message.message_attributes.items()
                },
            )
            for message in _queue(queue)._messages
        ]


def next_parked() -> float | None:
    with TURN:
        partitions = dynamodb.table().items.partitions()
        places = [entries[0][0] for name, entries in partitions.items() if name.startswith(PARKED)]
    return float(min(places).partition("#")[0]) if places else None


def job_keys() -> list[str]:
    with TURN:
        keys = [key.value for key in dynamodb.table().items]
    return [key for key in keys if key.startswith(f"{JobRow.kind}:")]


def _add(queue: str, message: Message, group: object) -> None:
    message.group_id = str(group) if group else DEFAULT_GROUP if is_fifo(queue) else None
    message.mark_sent()
    _queue(queue).append(message)


def _sent(message: Message) -> float:
    return (message.sent_timestamp or 0) / 1000


def _queue(name: str) -> IndexedQueue:
    return sqs.queue_named(sqs_backends[ACCOUNT][LOCAL_REGION], f"{LOCAL}-{name}")
