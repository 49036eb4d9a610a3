"""Lambda's event source mapping: receive messages, invoke a handler, and delete what it ran."""

from base64 import b64encode
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from stoker.backends.aws.stack import LOCAL_REGION
from stoker.local.container import Container, InvocationFailed
from stoker.local.functions import Function, queue_arn
from stoker.local.services import Services

Record = dict[str, Any]

_REQUEST_TIMEOUT = 30


def visibility(function: Function) -> int:
    """Return a function's visibility timeout, which is how long a crash delays a message."""
    return function.timeout + 30


def receive(services: Services, queue: str, function: Function, wait: int = 0) -> list[Record]:
    """Receive at most one message, as a record of an SQS event."""
    answer = services.stack.client("sqs", _REQUEST_TIMEOUT).receive_message(
        QueueUrl=_url(services, queue_arn(queue)),
        MaxNumberOfMessages=1,
        WaitTimeSeconds=wait,
        VisibilityTimeout=visibility(function),
        MessageSystemAttributeNames=["All"],
        MessageAttributeNames=["All"],
    )
    return [_record(queue, message) for message in answer.get("Messages", ())]


def deliver(container: Container, records: list[Record]) -> None:
    """Invoke the handler, and delete the records that it acknowledges. A crash deletes none."""
    services = container.config.services
    sqs = services.stack.client("sqs", _REQUEST_TIMEOUT)
    with suppress(InvocationFailed):
        for record in acknowledged(records, container.invoke({"Records": records})):
            sqs.delete_message(**_handle(services, record))


def release(services: Services, records: list[Record]) -> None:
    """Make received messages visible again at once."""
    sqs = services.stack.client("sqs", _REQUEST_TIMEOUT)
    for record in records:
        sqs.change_message_visibility(**_handle(services, record), VisibilityTimeout=0)


def acknowledged(records: list[Record], answer: Any) -> list[Record]:
    """Return the records to delete: as on Lambda, none if the handler's answer is invalid."""
    try:
        failures = (answer or {}).get("batchItemFailures") or ()
        failed = {failure["itemIdentifier"] for failure in failures}
    except (AttributeError, KeyError, TypeError):
        return []
    is_valid = failed <= {record["messageId"] for record in records}
    return [record for record in records if is_valid and record["messageId"] not in failed]


def _url(services: Services, arn: str) -> str:
    return "/".join([services.endpoint, *arn.split(":")[-2:]])


def _handle(services: Services, record: Record) -> dict[str, str]:
    url = _url(services, record["eventSourceARN"])
    return {"QueueUrl": url, "ReceiptHandle": record["receiptHandle"]}


def _record(queue: str, message: Mapping[str, Any]) -> Record:
    attributes = message.get("MessageAttributes", {})
    return {
        "messageId": message["MessageId"],
        "receiptHandle": message["ReceiptHandle"],
        "body": message["Body"],
        "attributes": message["Attributes"],
        "messageAttributes": {name: _attribute(given) for name, given in attributes.items()},
        "md5OfBody": message["MD5OfBody"],
        "eventSource": "aws:sqs",
        "eventSourceARN": queue_arn(queue),
        "awsRegion": LOCAL_REGION,
    }


def _attribute(given: Mapping[str, Any]) -> dict[str, str]:
    if "BinaryValue" in given:
        value = {"binaryValue": b64encode(given["BinaryValue"]).decode()}
    else:
        value = {"stringValue": given["StringValue"]}
    return {**value, "dataType": given["DataType"]}
