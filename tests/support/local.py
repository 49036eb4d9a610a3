"""The local stack, for tests that need real SDK calls or real processes."""

import time
from contextlib import contextmanager

from stoker.local.services import Services


@contextmanager
def local_stack(app):
    """Fresh, empty services, with the app connected to them in this process.

    `services.clock.skip(seconds)` moves the time of the queues and of this app together.
    """
    with (
        Services(app._registry.queues) as services,
        app._connection.connected(services.backend()),
    ):
        yield services


def eventually(condition, seconds=60):
    """The first true value of `condition()`, for what another process does in its own time."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"Still not so after {seconds} s."
        time.sleep(0.05)
    return value
