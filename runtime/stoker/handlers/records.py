"""Converting Lambda's SQS event to deliveries."""

from collections.abc import Mapping
from typing import Any

from stoker.backends.aws.limits import LIMITS
from stoker.backends.base import Delivery
from stoker.model.errors import ConfigError


def deliveries(event: Any, queues: tuple[str, ...], stack: str, now: float) -> list[Delivery]:
    """Read an event's records. In a saved event, `null` or `[]` can stand for any missing part."""
    records = event.get("Records") if isinstance(event, dict) else None
    if not isinstance(records, list) or not all(map(_is_sqs_record, records)):
        raise ConfigError(
            "The queue handler takes an SQS event, whose Records each have a messageId and a body. "
            "A message goes inside the body, as text."
        )
    return [_delivery(record, queues, stack, now) for record in records]


def _is_sqs_record(record: object) -> bool:
    fields = ("messageId", "body")
    return isinstance(record, dict) and all(isinstance(record.get(f), str) for f in fields)


def _delivery(
    record: Mapping[str, Any], queues: tuple[str, ...], stack: str, now: float
) -> Delivery:
    system, arn = record.get("attributes") or {}, record.get("eventSourceARN") or ""
    return Delivery(
        queue=arn.rpartition(":")[2].removeprefix(f"{stack}-") or queues[0],
        message_id=record["messageId"],
        body=record["body"],
        sent=_sent(system.get("SentTimestamp"), now),
        receives=int(system.get("ApproximateReceiveCount") or 1),
        group=str(group) if (group := system.get("MessageGroupId")) else None,
        attributes={
            name: attribute["stringValue"]
            for name, attribute in (record.get("messageAttributes") or {}).items()
            if attribute and isinstance(attribute.get("stringValue"), str)
        }
        | {name: value for name, value in system.items() if name == "AWSTraceHeader" and value},
        receipt=record.get("receiptHandle"),
        address=arn,
    )


def _sent(stamp: str | None, now: float) -> float:
    """When a message was sent. A time older than SQS's retention is a saved event's: use now."""
    sent = int(stamp) / 1000 if stamp else now
    return sent if now - LIMITS.message_lifetime < sent else now
