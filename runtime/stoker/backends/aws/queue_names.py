"""The names of a stack's dead-letter queues."""

from stoker.model.names import RESERVED_QUEUES, is_fifo

DEAD_QUEUES = RESERVED_QUEUES


def dead_queue_of(queue: str) -> str:
    """The name of a queue's dead-letter queue."""
    return "dead.fifo" if is_fifo(queue) else "dead"
