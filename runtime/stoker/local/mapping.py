"""Lambda's event source mapping: from a queue to a handler, and from its answer to deletions."""

from base64 import b64encode
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from stoker.backends.aws.stack import LOCAL_REGION
from stoker.local.container import Container, NoAnswer
from stoker.local.functions import Function, queue_arn
from stoker.local.services import Services

Record = dict[str, Any]

_PATIENCE = 30


def visibility(function: Function) -> int:
    """How long a message is hidden from its receive, which is how long a crash holds it up."""
    return function.timeout + 30


def receive(services: Services, queue: str, function: Function, wait: int = 0) -> list[Record]:
    answer = services.stack.client("sqs", _PATIENCE).receive_message(
        QueueUrl=_url(services, queue_arn(queue)),
        MaxNumberOfMessages=1,
        WaitTimeSeconds=wait,
        VisibilityTimeout=visibility(function),
        MessageSystemAttributeNames=["All"],
        MessageAttributeNames=["All"],
    )
    return [_record(queue, message) for message in answer.get("Messages", ())]


def deliver(container: Container, records: list[Record]) -> None:
    """Invoke, and delete the records that are not reported back. With no answer, all stay."""
    services = container.site.services
    with suppress(NoAnswer):
        for record in acknowledged(records, container.invoke({"Records": records})):
            services.stack.client("sqs", _PATIENCE).delete_message(**_handle(services, record))


def hand_back(services: Services, records: list[Record]) -> None:
    sqs = services.stack.client("sqs", _PATIENCE)
    for record in records:
        sqs.change_message_visibility(**_handle(services, record), VisibilityTimeout=0)


def acknowledged(records: list[Record], answer: Any) -> list[Record]:
    """As on Lambda, an answer that is malformed or names an unknown message fails them all."""
    try:
        failures = (answer or {}).get("batchItemFailures") or ()
        failed = {failure["itemIdentifier"] for failure in failures}
    except (AttributeError, KeyError, TypeError):
        return []
    is_sound = failed <= {record["messageId"] for record in records}
    return [record for record in records if is_sound and record["messageId"] not in failed]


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
