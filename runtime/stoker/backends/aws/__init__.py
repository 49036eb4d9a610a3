"""The AWS back end: SQS, DynamoDB, S3 and CloudWatch. botocore is imported on first use."""

from collections.abc import Callable
from random import SystemRandom

from msgspec.structs import replace

from stoker.backends.aws.blobs import S3Blobs
from stoker.backends.aws.clock import AwsClock
from stoker.backends.aws.limits import LIMITS
from stoker.backends.aws.log import CloudWatchLog
from stoker.backends.aws.metrics import CloudWatchMetrics
from stoker.backends.aws.queues import SqsQueues
from stoker.backends.aws.sharding import ShardedStore
from stoker.backends.aws.stack import Stack
from stoker.backends.aws.store import DynamoTable
from stoker.backends.base import Backend, Consumer
from stoker.backends.system import in_threads

__all__ = ["Stack", "connect"]


def connect(stack: Stack, retention: float | None = None) -> Backend:
    """The back end of a stack. No request is made until it is used."""
    queues, table = SqsQueues(stack), DynamoTable(stack)
    # Never shorter, or SQS could deliver a duplicate of a job that has been forgotten.
    limits = replace(LIMITS, retention=max(retention or 0, LIMITS.retention))
    return Backend(
        limits=limits,
        queues=queues,
        store=ShardedStore(table, in_threads),
        blobs=S3Blobs(stack, queues.find_bucket),
        clock=AwsClock(queues.time),
        telemetry=CloudWatchLog(stack.name),
        metrics=CloudWatchMetrics(stack),
        random=SystemRandom(),  # A seeded generator would be cloned by a fork or a snapshot.
        parallel=in_threads,
        consumer=_consumer,
        identity=f"aws::{stack.name}",
        prepare=table.prepare,
    )


def _consumer(backend: Backend, give_up: Callable[[], object], thorough: bool) -> Consumer:
    from stoker.backends.aws.consumer import SqsConsumer  # Lambda never needs it.

    return SqsConsumer(backend, give_up, thorough)
