"""boto3, PynamoDB and Powertools behind the ports. botocore is imported on first use."""

from random import SystemRandom

from stoker.backends.aws.blobs import S3Blobs
from stoker.backends.aws.clock import AwsClock
from stoker.backends.aws.log import CloudWatchLog
from stoker.backends.aws.queues import SqsQueues
from stoker.backends.aws.stack import Stack
from stoker.backends.aws.store import DynamoStore
from stoker.backends.base import Backend
from stoker.backends.system import in_threads

__all__ = ["Stack", "connect"]


def connect(stack: Stack) -> Backend:
    queues = SqsQueues(stack)
    clock = AwsClock(queues.time)
    return Backend(
        queues=queues,
        store=DynamoStore(stack),
        blobs=S3Blobs(stack, queues.find_bucket),
        clock=clock,
        telemetry=CloudWatchLog(stack.name),
        random=SystemRandom(),  # A seeded generator would be cloned by a fork or a snapshot.
        parallel=in_threads,
        hard_kill=True,
        synchronize_clock=clock.synchronize,
    )
