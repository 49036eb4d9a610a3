"""The queues, the table and the bucket of the stack `local`."""

import json
import threading
from collections.abc import Iterable
from contextlib import ExitStack
from datetime import UTC, datetime
from tempfile import TemporaryFile
from typing import Self
from unittest.mock import patch

from moto.core.base_backend import BackendDict
from moto.core.model_instances import reset_model_data
from msgspec.structs import replace

from stoker.backends import aws
from stoker.backends.aws.limits import RETENTION
from stoker.backends.aws.queue_names import DEAD_QUEUES, dead_queue_of
from stoker.backends.aws.queues import BUCKET_TAG
from stoker.backends.aws.stack import LOCAL
from stoker.backends.aws.store import DynamoTable
from stoker.backends.base import Backend
from stoker.backends.memory.queues import receive_limit
from stoker.local import dynamodb, sqs
from stoker.local.clock import SkippingClock
from stoker.local.environment import isolated
from stoker.local.functions import queue_arn
from stoker.local.server import MOTO_LOCK, MotoApp, serving
from stoker.model.errors import ConfigError
from stoker.model.names import is_fifo

LOOPBACK = "127.0.0.1"
BUCKET = "local-payloads"
VISIBILITY = 900

_RUNNING = threading.Lock()


class Services:
    """moto on loopback, served by threads of this process. It starts empty and saves nothing.

    moto's state is global, so a process can run only one at a time.
    """

    endpoint: str
    port: int
    stack: aws.Stack
    clock: SkippingClock
    """The time by which the queues hide and delay messages."""

    def __init__(self, queues: Iterable[str] = (), port: int = 0) -> None:
        self.queues: list[str] = []
        self.port = port
        self._first_queues = queues
        self._wsgi = MotoApp()

    def __enter__(self) -> Self:
        if not _RUNNING.acquire(blocking=False):
            raise ConfigError("This process already runs a local stack, and can run only one.")
        with ExitStack() as self._cleanup:
            self._cleanup.callback(_RUNNING.release)
            self._cleanup.callback(_reset_moto)
            _reset_moto()
            self.clock = SkippingClock.starting_in(self._cleanup.enter_context(TemporaryFile()))
            self._cleanup.enter_context(sqs.patched())
            self._cleanup.enter_context(patch("moto.core.utils.utcnow", self._naive_now))
            self.port = self._cleanup.enter_context(serving(self._wsgi, LOOPBACK, self.port))
            self.endpoint = f"http://{LOOPBACK}:{self.port}"
            self.stack = aws.Stack(LOCAL, self.endpoint)
            self._create()
            self._cleanup = self._cleanup.pop_all()
        return self

    def __exit__(self, *exception: object) -> None:
        self._cleanup.close()

    def environment(self) -> dict[str, str]:
        """Return the whole environment for a producer or a worker of this stack."""
        return isolated(self.endpoint)

    def backend(self) -> Backend:
        """Return a back end that uses this stack and its clock."""
        return replace(aws.connect(self.stack), clock=self.clock)

    def add_queues(self, queues: Iterable[str]) -> None:
        """Create the queues that do not exist yet, each with its redrive policy."""
        for queue in queues:
            if queue not in self.queues:
                dead, receives = dead_queue_of(queue), receive_limit(queue)
                redrive = {"deadLetterTargetArn": queue_arn(dead), "maxReceiveCount": receives}
                self._create_queue(queue, RedrivePolicy=json.dumps(redrive))
                self.queues.append(queue)

    def listen_also(self, address: str) -> str:
        """Serve on one more address of this machine, and return its endpoint."""
        self._cleanup.enter_context(serving(self._wsgi, address, self.port))
        self._wsgi.hosts.add(address)
        return f"http://{address}:{self.port}"

    def _create(self) -> None:
        DynamoTable(self.stack).model.create_table(wait=True)
        self._cleanup.enter_context(dynamodb.indexed())
        self.stack.client("s3", 30).create_bucket(Bucket=BUCKET)
        for dead in DEAD_QUEUES:
            self._create_queue(dead)
        self.add_queues(self._first_queues)

    def _create_queue(self, queue: str, **attributes: str) -> None:
        attributes |= {
            "MessageRetentionPeriod": f"{RETENTION}",
            "VisibilityTimeout": f"{VISIBILITY}",
        }
        self.stack.client("sqs", 30).create_queue(
            QueueName=self.stack.queue_name(queue),
            Attributes=attributes | ({"FifoQueue": "true"} if is_fifo(queue) else {}),
            tags={BUCKET_TAG: BUCKET} if queue == "dead" else {},
        )

    def _naive_now(self) -> datetime:
        return datetime.fromtimestamp(self.clock.now(), UTC).replace(tzinfo=None)


def _reset_moto() -> None:
    with MOTO_LOCK:
        BackendDict.reset()
        reset_model_data()
