"""Repeating a request through a short outage, for longer than the SDK's own retries."""

from collections.abc import Callable
from typing import TypeVar

from stoker.core.errors import Contended, StackError
from stoker.ports import Ports

T = TypeVar("T")

BRIEFLY = 3
"""How long a write is repeated before an attempt, when waiting uses up the job's own time."""

_FIRST_PAUSE, _LONGEST_PAUSE = 0.1, 2.0


def persist(
    ports: Ports,
    until: float,
    request: Callable[[], T],
    errors: tuple[type[Exception], ...] = (StackError, Contended),
) -> T:
    """Make a request that is safe to repeat until it succeeds, the last time at `until`."""
    pause = _FIRST_PAUSE
    while True:
        try:
            return request()
        except errors:
            if (left := until - ports.clock.now()) <= 0:
                raise
        ports.clock.sleep(min(ports.random.uniform(pause / 2, pause), left))
        pause = min(2 * pause, _LONGEST_PAUSE)
