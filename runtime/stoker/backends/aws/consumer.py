"""A resident worker's operations, composed from single requests to SQS and DynamoDB.

Only one poll is ever open, and none is abandoned: SQS can hand a message to a poll whose caller
has gone, and it would stay hidden. So polls are short enough for a signal to wait for.
"""

from collections.abc import Callable, Sequence
from contextlib import suppress
from math import ceil

from stoker.backends.base import (
    FETCH_HIDE,
    LONGEST_WAIT,
    Backend,
    Delivery,
    Exchanged,
    Finished,
    Renewal,
    Write,
)
from stoker.model.errors import StackError, StaleReceipt

TRUST = 10
"""How long a queue that was seen to be empty gets only polls that do not wait."""


class SqsConsumer:
    """Takes one message at a time from several queues."""

    fetches_ahead = False
    """It would save no request, and every receive brings a message closer to being dead."""

    def __init__(self, backend: Backend, give_up: Callable[[], object], thorough: bool) -> None:
        self._backend = backend
        self._give_up = give_up
        self._thorough = thorough
        self._trusted_until: dict[str, float] = {}
        self._idle_since = 0.0

    def exchange(
        self,
        finished: Sequence[Finished],
        claim: Renewal | None,
        queues: Sequence[str],
        most: int = 1,
    ) -> Exchanged:
        """Make each write, deletion and poll in turn."""
        recorded, errors, claimed = [], [], False
        for job in finished:
            recorded.append(self._put(job.write))
            try:
                if recorded[-1]:
                    self._backend.queues.delete(job.delivery)
            except StackError as error:
                errors.append(error)
        with suppress(StaleReceipt):
            claimed = claim is not None and self.renew(claim)
        return Exchanged(recorded, claimed, self._poll_each(queues), errors)

    def wait(self, queues: Sequence[str], seconds: float) -> Sequence[Delivery]:
        """Poll the first queue until `seconds` have passed since the others were last polled."""
        now, until = self._backend.clock.now, self._idle_since + seconds
        deliveries = self._poll(queues[0], min(max(ceil(until - now()), 1), LONGEST_WAIT))
        return deliveries if deliveries or now() < until else self._poll_each(queues[1:])

    def renew(self, renewal: Renewal) -> bool:
        """Change the message's visibility, and then write."""
        self._backend.queues.hide(renewal.delivery, renewal.seconds)
        return self._put(renewal.write)

    def release(self, deliveries: Sequence[Delivery]) -> None:
        """Make each message visible. SQS still counts its receive."""
        for delivery in deliveries:
            with suppress(StaleReceipt):
                self._backend.queues.hide(delivery, 0)

    def close(self) -> None:
        """There is nothing to store, because metrics travel in log lines."""

    def _put(self, write: Write | None) -> bool:
        return write is None or self._backend.store.put(write.record, write.replacing)

    def _poll_each(self, queues: Sequence[str]) -> Sequence[Delivery]:
        # A poll that does not wait asks only some of SQS's servers, so it can miss a message. One
        # that waits cannot, but on an empty queue it costs a second, too much to pay for each job.
        now = self._backend.clock.now
        trusted = [queue for queue in queues if now() < self._trusted_until.get(queue, 0)]
        polls = [(queue, 0 if queue in trusted else 1) for queue in queues]
        polls += [(queue, 1) for queue in trusted if self._thorough]
        for queue, wait in polls:
            if self._give_up():
                return []
            if deliveries := self._poll(queue, wait):
                return deliveries
        self._idle_since = now()
        return []

    def _poll(self, queue: str, wait: int) -> Sequence[Delivery]:
        clock = self._backend.clock
        began = clock.now()
        deliveries = self._backend.queues.receive(queue, most=1, wait=wait, hide=FETCH_HIDE)
        if wait and (not deliveries or clock.now() - began > 0.5):
            self._trusted_until[queue] = clock.now() + TRUST
        return deliveries
