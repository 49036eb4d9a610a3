"""The names that SQS allows for an app's queues, and the names of the dead-letter queues."""

import re

from stoker.model.errors import ConfigError
from stoker.model.names import is_fifo

DEAD_QUEUES = ("dead", "dead.fifo")
_QUEUE_NAME = re.compile(r"[A-Za-z0-9_-]{1,70}(\.fifo)?")


def check_queue_name(name: str) -> None:
    """Raise `ConfigError` unless an app can have a queue of this name."""
    if name in DEAD_QUEUES:
        raise ConfigError(f"The queue name {name!r} is reserved for a dead-letter queue.")
    if not isinstance(name, str) or not _QUEUE_NAME.fullmatch(name):
        raise ConfigError(
            f"{name!r} is not a valid queue name. Use up to 70 letters, digits, hyphens and "
            "underscores, and end a FIFO queue's name with .fifo."
        )


def dead_queue_of(queue: str) -> str:
    """The name of a queue's dead-letter queue."""
    return "dead.fifo" if is_fifo(queue) else "dead"
