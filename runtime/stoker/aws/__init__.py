"""boto3, PynamoDB and Powertools behind the ports. botocore is imported on first use."""

from random import SystemRandom

from stoker.aws.blobs import S3Blobs
from stoker.aws.clock import AwsClock
from stoker.aws.queues import SqsQueues
from stoker.aws.stack import Stack
from stoker.aws.store import DynamoStore
from stoker.aws.system import in_threads
from stoker.aws.telemetry import PowertoolsTelemetry
from stoker.ports import Ports

__all__ = ["Stack", "connect"]


def connect(stack: Stack) -> Ports:
    queues = SqsQueues(stack)
    clock = AwsClock(queues.time)
    return Ports(
        queues=queues,
        store=DynamoStore(stack),
        blobs=S3Blobs(stack, queues.find_bucket),
        clock=clock,
        telemetry=PowertoolsTelemetry(stack.name),
        random=SystemRandom(),  # A seeded generator would be cloned by a fork or a snapshot.
        parallel=in_threads,
        backstop=True,
        synchronize_clock=clock.synchronize,
    )
