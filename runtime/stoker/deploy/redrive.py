"""The settings that move a message to the dead-letter queue neither too soon nor too late."""

from stoker.backends.aws.limits import RETENTION
from stoker.model.names import is_fifo
from stoker.model.times import MINUTE


def receives_of(queue: str) -> int:
    """Return a `maxReceiveCount` that is above what a waiting job can use."""
    return 1000 if is_fifo(queue) else 100


def longest_visibility(queue: str) -> int:
    """Return the longest visibility timeout that dead-letters a message before it expires."""
    return int((RETENTION - 1) // receives_of(queue) // MINUTE * MINUTE)
