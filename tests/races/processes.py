"""Real processes on the local stack, or on a database."""

import multiprocessing
import time
from contextlib import contextmanager
from tempfile import TemporaryFile
from types import SimpleNamespace

from msgspec.structs import replace

from stoker.backends import aws
from stoker.execution.job import Reply
from stoker.local.clock import SkippingClock
from tests.support.engines import engine_of
from tests.support.servers import connect_with

# Each is forked from one that has done the imports, and so starts in a moment.
processes = multiprocessing.get_context("forkserver")
processes.set_forkserver_preload(
    ["stoker", "boto3", "pynamodb.models", "aws_lambda_powertools", "psycopg", "redis", "pytest"]
)


def address_of(services):
    """What a process needs to join the stack. The clock must not skip while that process lives."""
    return services.endpoint, services.clock.now() - time.time()


@contextmanager
def joined(app, address):
    endpoint, ahead = address
    with TemporaryFile() as file:
        clock = SkippingClock.starting_in(file)
        clock.skip(ahead)
        if endpoint.startswith("http"):
            backend = replace(aws.connect(aws.Stack("local", endpoint)), clock=clock)
        else:
            backend = connect_with(clock, endpoint)
        with app._connection.connected(backend) as engine:
            yield engine


@contextmanager
def database_stack(app, url):
    """As `local_stack`, on a database."""
    with joined(app, (url, 0)) as engine:
        yield SimpleNamespace(endpoint=url, clock=engine.clock)


def receive(engine, wait=0):
    return engine._backend.queues.receive("default", most=1, wait=wait, hide=60)


def deliver(engine, delivery):
    if (reply := engine.executor.execute(delivery)) is Reply.ACKNOWLEDGE:
        engine._backend.queues.delete(delivery)
    return reply


def finish(app, services):
    """Run whatever is left in this process, skipping the waits."""
    engine = engine_of(app)
    for _ in range(100):
        engine.scheduler.maintain()
        while deliveries := receive(engine):
            deliver(engine, deliveries[0])
        depth = engine._backend.queues.depth("default")
        if not (depth.waiting or depth.in_flight or depth.delayed):
            return
        services.clock.skip(61)
    raise AssertionError("The queue never emptied.")
