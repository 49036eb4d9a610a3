"""The messages that a worker has fetched ahead, and how many to fetch next.

They are the worker's own only briefly. After that its supervisor may hand them back without asking,
since the worker may be in a long job that holds the GIL. The worker reports that it takes a message
before it looks at the time, so the two never both act on one.
"""

from collections.abc import Sequence

from stoker.backends.base import Clock, Delivery, Finished
from stoker.execution.leases import Supervision

MOST = 100
WORTH = 0.02
"""A worker fetches as many jobs as it expects to run in this many seconds."""
GROWTH = 4
OWN_FOR = 0.5
"""For how many seconds after a fetch the worker may take its messages."""
HAND_BACK_AFTER = 1
"""How many seconds after a fetch the supervisor hands back those that are left."""


def fetch_size(ran: int, seconds: float) -> int:
    """How many messages to fetch, if the jobs of the last fetch took this long."""
    most = min(max(GROWTH * ran, 1), MOST)
    return most if seconds * most <= WORTH * ran else max(int(WORTH * ran / seconds), 1)


class Prefetch:
    """The messages of the last fetch: first those that were taken, then those that wait."""

    def __init__(self, clock: Clock, supervision: Supervision | None) -> None:
        self._clock, self._supervision = clock, supervision
        self._deliveries: Sequence[Delivery] = ()
        self._taken = 0
        self._fetched_at = 0.0
        self.waiting = 0
        self.finished: list[Finished] = []
        """Deliveries whose acknowledgement goes with the next request."""

    def fill(self, deliveries: Sequence[Delivery]) -> None:
        """Begin again with these messages. None of the last ones may be left."""
        self._deliveries, self._taken, self.waiting = deliveries, 0, len(deliveries)
        self._fetched_at = self._clock.now()
        if self._supervision:
            self._supervision.fetched(deliveries)

    def first(self) -> Delivery:
        """The next message that waits, without taking it."""
        return self._deliveries[self._taken]

    def take(self) -> Delivery | None:
        """Take the next message that waits. None if it is too late for that."""
        if self._supervision:
            self._supervision.took(self._taken)
        if not 0 <= self._clock.now() - self._fetched_at < OWN_FOR:
            return None
        self._taken += 1
        self.waiting -= 1
        return self._deliveries[self._taken - 1]

    def finish(self, delivery: Delivery) -> bool:
        """Put off the acknowledgement of the message last taken, if that is safe and saves one."""
        position = self._taken - 1
        is_last_taken = position >= 0 and self._deliveries[position] is delivery
        if not (self._supervision and self.waiting and is_last_taken):
            return False
        self._supervision.finished(position)
        self.finished.append(Finished(delivery))
        return True

    def rest(self) -> Sequence[Delivery]:
        """Give up the messages that wait, and return them."""
        rest = self._deliveries[self._taken :]
        self._deliveries, self.waiting = self._deliveries[: self._taken], 0
        return rest

    def next_size(self) -> int:
        """How many messages to fetch next."""
        return fetch_size(self._taken, self._clock.now() - self._fetched_at)
