"""One suite for both sets of adapters, so that what holds in memory holds on boto3 and PynamoDB."""

from types import SimpleNamespace

import pytest

from stoker import App
from stoker.testing import harness
from tests.support.local import local_stack


@pytest.fixture(params=["memory", "moto"])
def world(request):
    app = App(queues=["default", "orders.fifo"])
    if request.param == "memory":
        with harness(app) as jobs:
            yield SimpleNamespace(
                app=app, backend=app._connection.engine._backend, skip=jobs.stack.clock.sleep
            )
    else:
        with local_stack(app) as services:
            yield SimpleNamespace(
                app=app, backend=app._connection.engine._backend, skip=services.clock.skip
            )
