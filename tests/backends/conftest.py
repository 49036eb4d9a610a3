"""The contract that every back end passes. To add one, write its fixture and list it in BACKENDS.

A fixture gives a `World`. Tests of a limit skip themselves on a back end that lacks it.
"""

import sqlite3
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass
from functools import partial

import pytest

from stoker import App
from stoker.backends.aws.limits import LIMITS
from stoker.backends.aws.log import NAMESPACE
from stoker.backends.base import Backend
from stoker.backends.limits import Limits
from stoker.backends.location import Location
from stoker.backends.memory import MemoryStack, VirtualClock
from stoker.model.times import DAY
from stoker.telemetry.log import line_for
from stoker.testing.driver import START
from tests.support.local import local_stack
from tests.support.postgres import Database
from tests.support.servers import connect_with

BACKENDS = ["memory", "memory_without_limits", "aws", "sqlite", "postgresql", "pgbouncer", "redis"]
QUEUES = ("default", "high", "orders.fifo")
NO_LIMITS = Limits(retention=DAY)


@dataclass
class World:
    backend: Backend
    """Empty, with the queues in QUEUES."""
    skip: Callable
    """Moves the back end's time forward by some seconds."""
    begin: Callable
    """Opens a transaction as a caller would."""
    commit: Callable | None
    """None if the back end cannot join a caller's transaction."""
    log: Callable
    """Records an event, so that its metrics can be read at once."""


@pytest.fixture(params=BACKENDS)
def world(request):
    return request.getfixturevalue(request.param)


@pytest.fixture
def memory():
    return _in_memory(LIMITS)


@pytest.fixture
def memory_without_limits():
    return _in_memory(NO_LIMITS)


@pytest.fixture
def aws():
    def commit(items):
        services.stack.client("dynamodb").transact_write_items(TransactItems=items)

    def log(event):
        """CloudWatch Logs would publish these from the event's log line."""
        about = {"stack": services.stack.name, "queue": event.queue}
        common = {
            "Dimensions": [{"Name": name, "Value": value} for name, value in about.items()],
            "Timestamp": backend.clock.now(),
        }
        metrics = line_for(event).metrics.items()
        data = [{"MetricName": name, "Value": value, **common} for name, (value, _) in metrics]
        services.stack.client("cloudwatch").put_metric_data(Namespace=NAMESPACE, MetricData=data)

    with local_stack(App(queues=QUEUES)) as services:
        backend = services.backend()
        yield World(backend, services.clock.skip, list, commit, log)


@pytest.fixture
def sqlite(sqlite_url):
    def commit(statements):
        with closing(sqlite3.connect(sqlite_url.removeprefix("sqlite:///"))) as caller, caller:
            for sql, values in statements:
                caller.execute(sql.replace("%s", "?"), values)

    return _in_database(sqlite_url, commit)


@pytest.fixture
def postgresql(postgres, postgres_url):
    return _in_database(postgres_url, partial(_commit_to, postgres))


@pytest.fixture
def pgbouncer(postgres, pooler):
    pooled = Database(pooler, postgres.name)
    Location.choose(pooled.url()).connect().schema.migrate()
    return _in_database(pooled.url(), partial(_commit_to, pooled))


@pytest.fixture
def redis(redis_url):
    return _in_database(redis_url, None)


def _commit_to(database, statements):
    for sql, values in statements:
        database.query(sql, *values)


def _in_database(url, commit):
    def log(event):
        backend.telemetry.record(event)
        backend.telemetry.flush()

    clock = VirtualClock(START.timestamp())
    backend = connect_with(clock, url)
    return World(backend, clock.sleep, list, commit, log)


def _in_memory(limits):
    def commit(items):
        for item in items:
            stack.store.put(item["Put"], None)

    stack = MemoryStack(QUEUES, START.timestamp(), limits=limits)
    return World(stack.backend, stack.clock.sleep, list, commit, stack.telemetry.record)
