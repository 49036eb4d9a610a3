"""The limits that a back end declares. The engine works within them, and assumes no others."""

import sys
from collections.abc import Callable
from math import ceil, inf

from msgspec import Struct

from stoker.model.times import DAY

ANY_NUMBER = sys.maxsize


class DeadLettering(Struct, frozen=True):
    """Where a back end moves the messages that are received too often."""

    queue_of: Callable[[str], str]
    """The dead-letter queue of each of the app's queues."""
    error: str
    """The error to record for such a message's job: what happened, and where to look."""


class Limits(Struct, frozen=True, kw_only=True):
    """A back end's limits, with times in seconds. It lacks each one that it leaves out."""

    retention: float
    """How long a finished job's row is kept, and so how long its duplicates are recognized."""
    message_retention: float = inf
    """How long after it was sent a message is discarded, even if nobody has handled it."""
    delay: float = inf
    """The longest delay of a message, at least 15 minutes. A job that is due later is parked."""
    hide: float = inf
    """The longest time for which a delivery can be hidden."""
    receives: int = ANY_NUMBER
    """After this many deliveries, a job that must wait is parked and gets a new message."""
    fifo_receives: int = ANY_NUMBER
    """After this many deliveries, a FIFO job that must wait fails. It cannot be parked."""
    batch_entries: int = ANY_NUMBER
    """How many messages one request can send or receive."""
    message_bytes: int = ANY_NUMBER
    """The size of one message, and of one batch. A larger call is stored as a payload."""
    row_bytes: int = ANY_NUMBER
    """The most text to keep inside a row. Longer text is stored as a payload."""
    record_bytes: int = ANY_NUMBER
    """The size above which the store refuses a record."""
    keys_per_read: int = ANY_NUMBER
    """How many records one `get_many` can read."""
    deduplicates: bool = False
    """Whether each FIFO message needs a deduplication id, and is dropped if it repeats one."""
    dead_letters: DeadLettering | None = None

    @property
    def longest_wait(self) -> float:
        """The age up to which a job may wait in its message, well before that is discarded."""
        return self.message_retention - DAY

    @property
    def message_lifetime(self) -> float:
        """The age at which every copy of a message is certain to be gone."""
        return self.message_retention + DAY

    def hiding_time(self, wait: float) -> int:
        """The seconds for which to hide a message that should wait this long."""
        # It must return before its row can be purged, or it would run a job that was cancelled.
        return max(ceil(min(wait, self.hide, self.retention / 2)), 0)

    def dead_letter_queues(self, queues: tuple[str, ...]) -> list[str]:
        """The queues that receive the dead letters of these ones."""
        moved = self.dead_letters
        return list(dict.fromkeys(map(moved.queue_of, queues))) if moved else []
