"""The queues of the AWS back end, on SQS."""

from collections.abc import Mapping, Sequence
from time import monotonic
from typing import Any

from stoker.backends.aws.stack import READ_TIMEOUT, Stack
from stoker.backends.base import Delivery, Depth, Outgoing
from stoker.backends.limits import ANY_NUMBER
from stoker.model.errors import StackError

BUCKET_TAG = "stoker:bucket"
LONGEST_POLL = 20


class SqsQueues:
    """`Queues` on SQS. Each is named after the stack and the app's queue."""

    def __init__(self, stack: Stack) -> None:
        self._stack = stack
        self._urls: dict[str, str] = {}

    def send(self, queue: str, entries: Sequence[Outgoing]) -> Mapping[int, str]:
        """Send one batch."""
        batch = [_entry(position, entry) for position, entry in enumerate(entries)]
        with self._stack.calling(f"the queue {queue!r}"):
            answer = self._sqs.send_message_batch(QueueUrl=self.url(queue), Entries=batch)
        return {int(f["Id"]): f"SQS rejected it: {f['Code']}" for f in answer.get("Failed", ())}

    def receive(self, queue: str, *, most: int, wait: int, hide: int) -> list[Delivery]:
        """Poll a queue once."""
        with self._stack.calling(f"the queue {queue!r}"):
            client = self._stack.client("sqs", LONGEST_POLL + READ_TIMEOUT) if wait else self._sqs
            answer = client.receive_message(
                QueueUrl=self.url(queue),
                MaxNumberOfMessages=most,
                WaitTimeSeconds=min(wait, LONGEST_POLL),
                VisibilityTimeout=hide,
                MessageSystemAttributeNames=["All"],
                MessageAttributeNames=["All"],
            )
        return [self._delivery(queue, message) for message in answer.get("Messages", ())]

    def hide(self, delivery: Delivery, seconds: int) -> None:
        """Change a message's visibility timeout."""
        with self._stack.calling(f"the queue {delivery.queue!r}"):
            self._sqs.change_message_visibility(**self._handle(delivery), VisibilityTimeout=seconds)

    def delete(self, delivery: Delivery) -> None:
        """Delete a message."""
        with self._stack.calling(f"the queue {delivery.queue!r}"):
            self._sqs.delete_message(**self._handle(delivery))

    def depth(self, queue: str, *, most: int = ANY_NUMBER) -> Depth:
        """Read a queue's approximate counts."""
        names = [f"ApproximateNumberOfMessages{kind}" for kind in ("", "NotVisible", "Delayed")]
        with self._stack.calling(f"the queue {queue!r}"):
            answer = self._sqs.get_queue_attributes(QueueUrl=self.url(queue), AttributeNames=names)
        return Depth(*(int(answer["Attributes"][name]) for name in names))

    def time(self) -> tuple[float, float]:
        """Bounds on AWS's time, from a response's Date header, which is in whole seconds."""
        from email.utils import parsedate_to_datetime

        with self._stack.calling("the queue 'dead'"):
            client, began = self._sqs, monotonic()
            answer = client.get_queue_url(QueueName=self._stack.queue_name("dead"))
        date = parsedate_to_datetime(answer["ResponseMetadata"]["HTTPHeaders"]["date"]).timestamp()
        return date, date + 1 + monotonic() - began

    def url(self, queue: str) -> str:
        """A queue's URL, which is looked up once."""
        if queue not in self._urls:
            with self._stack.calling(f"the queue {queue!r}"):
                answer = self._sqs.get_queue_url(QueueName=self._stack.queue_name(queue))
            self._urls[queue] = answer["QueueUrl"]
        return self._urls[queue]

    def find_bucket(self) -> str:
        """Read the bucket's generated name from a tag on the dead-letter queue."""
        with self._stack.calling("the queue 'dead'"):
            tags = self._sqs.list_queue_tags(QueueUrl=self.url("dead")).get("Tags", {})
        if BUCKET_TAG not in tags:
            queue = self._stack.queue_name("dead")
            raise StackError(f"The queue {queue} has no tag {BUCKET_TAG} to name the bucket.")
        return str(tags[BUCKET_TAG])

    @property
    def _sqs(self) -> Any:
        return self._stack.client("sqs")

    def _handle(self, delivery: Delivery) -> dict[str, Any]:
        # Lambda names the queue by ARN, from which its URL follows without a call.
        match delivery.address.split(":"):
            case ["arn", _, "sqs", _, account, name]:
                url = f"{self._sqs.meta.endpoint_url.rstrip('/')}/{account}/{name}"
            case _:
                url = self.url(delivery.queue)
        return {"QueueUrl": url, "ReceiptHandle": delivery.receipt}

    def _delivery(self, queue: str, message: Mapping[str, Any]) -> Delivery:
        system = message["Attributes"]
        source = system.get("DeadLetterQueueSourceArn") if queue.startswith("dead") else None
        return Delivery(
            queue=queue,
            message_id=message["MessageId"],
            body=message["Body"],
            sent=int(system["SentTimestamp"]) / 1000,
            receives=int(system["ApproximateReceiveCount"]),
            group=system.get("MessageGroupId"),
            attributes={
                name: attribute["StringValue"]
                for name, attribute in message.get("MessageAttributes", {}).items()
                if "StringValue" in attribute
            }
            | {name: value for name, value in system.items() if name == "AWSTraceHeader"},
            receipt=message["ReceiptHandle"],
            dead_letter_of=source and self._stack.queue_of(source),
        )


def _entry(position: int, entry: Outgoing) -> dict[str, Any]:
    optional = {
        "DelaySeconds": entry.delay,
        "MessageGroupId": entry.group,
        "MessageDeduplicationId": entry.deduplication,
        "MessageAttributes": {
            name: {"DataType": "String", "StringValue": value}
            for name, value in entry.attributes.items()
        },
    }
    given = {name: value for name, value in optional.items() if value}
    return {"Id": str(position), "MessageBody": entry.body, **given}
