"""The contract that every back end passes. To add one, write its fixture and list it in BACKENDS.

A fixture gives a `World`. Tests of a limit skip themselves on a back end that lacks it.
"""

from collections.abc import Callable
from dataclasses import dataclass

import pytest

from stoker import App
from stoker.backends.aws.limits import LIMITS
from stoker.backends.aws.log import NAMESPACE
from stoker.backends.base import Backend
from stoker.backends.limits import Limits
from stoker.backends.memory import MemoryStack
from stoker.model.times import DAY
from stoker.telemetry.log import line_for
from stoker.testing.driver import START
from tests.support.local import local_stack

BACKENDS = ["memory", "memory_without_limits", "aws"]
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
    commit: Callable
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


def _in_memory(limits):
    def commit(items):
        for item in items:
            stack.store.put(item["Put"], None)

    stack = MemoryStack(QUEUES, START.timestamp(), limits=limits)
    return World(stack.backend, stack.clock.sleep, list, commit, stack.telemetry.record)
