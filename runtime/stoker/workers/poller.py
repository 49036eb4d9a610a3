"""Taking one message at a time from several queues, in order of priority.

Only one poll is ever open, and none is abandoned: SQS can hand a message to a poll whose caller
has gone, and it would stay hidden. So polls are short enough for a signal to wait for.
"""

from collections.abc import Callable, Sequence
from math import ceil

from stoker.backends.base import Backend, Delivery

LONGEST_POLL = 3
TRUST = 10
"""How long a queue that was seen to be empty gets only polls that do not wait."""
HIDE = 60
"""Enough to open a delivery. The engine then hides it for its job's whole lease."""


class Poller:
    def __init__(self, backend: Backend, sleep: float, *, thorough: bool) -> None:
        """When `thorough`, finding nothing means that every queue is empty."""
        self._backend = backend
        self._sleep = sleep
        self._thorough = thorough
        self._trusted_until: dict[str, float] = {}
        self._idle_until: float | None = None

    def take(self, queues: Sequence[str], give_up: Callable[[], object]) -> Delivery | None:
        delivery = self._take(queues, give_up)
        if delivery:
            self._idle_until = None
        return delivery

    def _take(self, queues: Sequence[str], give_up: Callable[[], object]) -> Delivery | None:
        now, rest = self._backend.clock.now, queues
        if self._idle_until is not None:
            wait = min(max(ceil(self._idle_until - now()), 1), LONGEST_POLL)
            if (delivery := self._poll(queues[0], wait)) or now() < self._idle_until:
                return delivery
            rest = queues[1:]
        # A poll that does not wait asks only some of SQS's servers, so it can miss a message. One
        # that waits cannot, but on an empty queue it costs a second, too much to pay for each job.
        trusted = [queue for queue in rest if now() < self._trusted_until.get(queue, 0)]
        polls = [(queue, 0 if queue in trusted else 1) for queue in rest]
        polls += [(queue, 1) for queue in trusted if self._thorough]
        for queue, wait in polls:
            if give_up():
                return None
            if delivery := self._poll(queue, wait):
                return delivery
        self._idle_until = now() + self._sleep
        return None

    def _poll(self, queue: str, wait: int) -> Delivery | None:
        clock = self._backend.clock
        began = clock.now()
        deliveries = self._backend.queues.receive(queue, most=1, wait=wait, hide=HIDE)
        if wait and (not deliveries or clock.now() - began > 0.5):
            self._trusted_until[queue] = clock.now() + TRUST
        return deliveries[0] if deliveries else None
