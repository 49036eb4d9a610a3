"""Queues in a database, and a worker that takes from them in one round trip for each job."""

import os
from collections.abc import Mapping, Sequence

from stoker.backends.base import (
    FETCH_HIDE,
    BackendClock,
    Delivery,
    Depth,
    Exchanged,
    Finished,
    Outgoing,
    Renewal,
)
from stoker.backends.database.driver import Driver, Fetch, Result
from stoker.backends.database.metrics import MetricsLog
from stoker.backends.limits import ANY_NUMBER
from stoker.model.errors import StaleReceipt

GROUP_SAMPLE = 256
"""Enough to find work for the largest pool of workers."""


class DatabaseQueues:
    """`Queues` over a driver. A queue exists as soon as it has a message."""

    def __init__(self, driver: Driver, clock: BackendClock) -> None:
        self._driver, self._clock = driver, clock

    def send(self, queue: str, entries: Sequence[Outgoing]) -> Mapping[int, str]:
        """Send all of a batch, or raise."""
        self._driver.send(queue, entries, self._now())
        return {}

    def receive(self, queue: str, *, most: int, wait: int, hide: int) -> list[Delivery]:
        """Take messages. One request is enough to prove that there are none, so it never waits."""
        return self.exchange((), None, [queue], most, hide).fetched

    def hide(self, delivery: Delivery, seconds: int) -> None:
        """Set when a message is next visible."""
        self.renew(Renewal(delivery, seconds))

    def delete(self, delivery: Delivery) -> None:
        """Delete a message."""
        self.exchange([Finished(delivery)], None)

    def depth(self, queue: str, *, most: int = ANY_NUMBER) -> Depth:
        """Count a queue's messages."""
        return self._driver.depth(queue, most, self._now())

    def free_groups(self, queue: str) -> int:
        """As `Backend.free_groups`."""
        return self._driver.free_groups(queue, GROUP_SAMPLE, self._now())

    def renew(self, renewal: Renewal) -> bool:
        """As `Consumer.renew`."""
        result = self.exchange((), renewal)
        if result.is_stale:
            raise StaleReceipt("This delivery's message has been deleted or delivered again.")
        return result.claimed

    def exchange(
        self,
        finished: Sequence[Finished],
        claim: Renewal | None,
        queues: Sequence[str] = (),
        most: int = 1,
        hide: int = FETCH_HIDE,
    ) -> Result:
        """Make one exchange with the server."""
        now = self._now()
        fetch = Fetch(queues, most, now + hide, os.urandom(6).hex()) if queues and most else None
        result = self._driver.exchange(finished, claim, fetch, now)
        while result.has_more and not result.fetched and not (finished or claim):
            result = self._driver.exchange((), None, fetch, now)
        return result

    def wait(self, queues: Sequence[str]) -> list[Delivery]:
        """Fetch a message as soon as there is one, or give up after about a second."""
        with self._driver.listening(queues) as block:
            for pause in self._driver.pauses:
                if (result := self.exchange((), None, queues)).fetched:
                    return result.fetched
                block(max(min(pause, result.next_visible - self._clock.now()), 0))
            return self.exchange((), None, queues).fetched

    def _now(self) -> float:
        self._clock.synchronize()
        return self._clock.now()


class DatabaseConsumer:
    """A `Consumer` whose exchange is one transaction."""

    fetches_ahead = True

    def __init__(self, driver: Driver, queues: DatabaseQueues, log: MetricsLog) -> None:
        self._driver, self._queues, self._log = driver, queues, log

    def exchange(
        self,
        finished: Sequence[Finished],
        claim: Renewal | None,
        queues: Sequence[str],
        most: int = 1,
    ) -> Exchanged:
        """Record, acknowledge, claim and fetch."""
        result = self._queues.exchange(finished, claim, queues, most)
        return Exchanged(result.recorded, result.claimed, result.fetched)

    def wait(self, queues: Sequence[str], seconds: float) -> Sequence[Delivery]:
        """Wait on every queue at once."""
        self._log.flush_if_due()
        return self._queues.wait(queues)

    def renew(self, renewal: Renewal) -> bool:
        """Hide a message and write its job's lease."""
        return self._queues.renew(renewal)

    def release(self, deliveries: Sequence[Delivery]) -> None:
        """Put messages back at the head of their queues, as if they had not been received."""
        if deliveries:
            self._driver.release(deliveries)

    def close(self) -> None:
        """Store the metrics that are still in memory."""
        self._log.flush()
