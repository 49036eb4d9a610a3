"""A queue's settings on AWS Lambda."""

from collections.abc import Iterable
from math import ceil

from stoker.model.errors import ConfigError
from stoker.model.names import check_queue_name
from stoker.model.times import MINUTE, Duration, seconds

LONGEST_TIMEOUT = 900
MOST_MESSAGES = 10
"""The largest batch that Lambda takes from a FIFO queue, or from any without a batching window."""


class Queue:
    """A queue with settings, for `App(queues=[...])`. `stoker template` applies them.

    A queue that sets `timeout`, `memory` or a `batch_size` over 1 gets a Lambda function of its
    own. The others share that of the queue `default`. The settings have no effect on `stoker work`.

    Args:
        name: The queue's name. One that ends in `.fifo` is a FIFO queue.
        concurrency: The most jobs that run at once, from 2 to 1,000. The default is 20.
        timeout: The function's time limit, up to 900 seconds. The default is 120.
        memory: The function's memory, from 128 to 10,240 MB. The default is 512.
        batch_size: The most jobs that one invocation runs in turn, from 1 to 10. The default is
            1. Each further job adds 60 seconds to the default `timeout`.
    """

    def __init__(
        self,
        name: str,
        *,
        concurrency: int | None = None,
        timeout: Duration | None = None,
        memory: int | None = None,
        batch_size: int | None = None,
    ) -> None:
        check_queue_name(name)
        limit = None if timeout is None else ceil(seconds(timeout, f"The queue {name!r}: timeout"))
        self.name = name
        self.batch_size = self._within("batch_size", batch_size, 1, MOST_MESSAGES)
        if limit is None and batch_size and batch_size > 1:
            limit = int(MINUTE) * (batch_size + 1)
        self.concurrency = self._within("concurrency", concurrency, 2, 1_000)
        self.timeout = self._within("timeout", limit, 3, LONGEST_TIMEOUT)
        self.memory = self._within("memory", memory, 128, 10_240)

    def __repr__(self) -> str:
        settings = "".join(f", {name}={value}" for name, value in self.stated.items())
        return f"Queue({self.name!r}{settings})"

    @property
    def stated(self) -> dict[str, int]:
        """The settings that were given, and the timeout that a batch size implies."""
        settings = ("concurrency", "timeout", "memory", "batch_size")
        return {name: value for name in settings if (value := getattr(self, name)) is not None}

    def _within(self, setting: str, value: int | None, least: int, most: int) -> int | None:
        if value is None or (isinstance(value, int) and least <= value <= most):
            return value
        raise ConfigError(
            f"The queue {self.name!r}: {setting} must be a whole number from {least} to {most:,}, "
            f"which is Lambda's range, not {value!r}."
        )


def declare(queues: Iterable[str | Queue]) -> dict[str, Queue]:
    """Return an app's queues by name. A name may be repeated, unless its settings differ."""
    declared: dict[str, Queue] = {}
    for given in () if isinstance(queues, str | Queue) else queues:
        queue = given if isinstance(given, Queue) else Queue(given)
        if declared.setdefault(queue.name, queue).stated != queue.stated:
            raise ConfigError(f"The queue {queue.name!r} is listed twice, with different settings.")
    if not declared:
        raise ConfigError(f"queues must be a list, such as ['default'], not {queues!r}.")
    return declared
