"""Renewable leases: short ones, which a supervisor extends for as long as its worker lives.

The worker reports what it holds through `Supervision`. The supervisor decides when to renew and
when to kill with a `LeaseWatch`, and makes its requests through `Leases`.
"""

from collections.abc import Callable, Sequence
from contextlib import closing, suppress
from functools import partial
from math import inf
from typing import Protocol

from msgspec import Struct
from msgspec.structs import replace

from stoker.backends.base import FETCH_HIDE, Clock, Delivery, Finished
from stoker.component import Component
from stoker.model.errors import StaleReceipt
from stoker.model.job import JobRow, Lease
from stoker.model.times import MINUTE
from stoker.process.timeouts import SKEW, Deadline
from stoker.storage.rows import persist

TERM: float = FETCH_HIDE
"""How many seconds a lease lasts from its last renewal. A fetch hides a message for as long."""
RENEW_EVERY: float = 10
RETRY_AFTER: float = 1
"""How soon a renewal that failed is tried again."""
KILL_MARGIN: float = SKEW + 2
"""The app's code is killed this long before its lease ends: for clock skew, and for the kill."""
PATIENCE = 5 * MINUTE
"""How long a worker keeps trying to record an outcome, which stands until the job is taken over."""


class HeldLease(Struct, frozen=True, array_like=True):
    """A worker's lease on a job, and the permits that go with it."""

    job_id: str
    token: str
    permits: tuple[str, ...]
    """The names of their limits' rows."""
    expires: float
    """When the first of them ends, as far as the worker knows, by the supervisor's clock."""


class Supervision(Protocol):
    """What a worker tells its supervisor. Each call must be cheap, and must not block."""

    def kill_after(self, seconds: float | None) -> None:
        """The app's code begins, and may run for this long. None says that it has ended."""

    def fetched(self, deliveries: Sequence[Delivery]) -> None:
        """The worker has these messages, in place of those that it had, and has taken none."""

    def took(self, position: int) -> None:
        """One of those is about to be run, so it must not be handed back."""

    def finished(self, position: int) -> None:
        """One of those has been run, and has yet to be acknowledged."""

    def began(self, delivery: Delivery, job_id: str, job: str) -> None:
        """The worker is executing this delivery, whose message must stay hidden."""

    def holds(self, job_id: str, token: str, permits: tuple[str, ...], seconds: float) -> None:
        """The worker has this lease and these permits, for so many more seconds."""

    def let_go(self) -> None:
        """The worker has no lease."""

    def ended(self) -> None:
        """The worker is done with its delivery, and has no lease."""


class Renewable(Deadline, frozen=True, kw_only=True):
    """The deadline of a supervised worker, whose leases do not depend on a job's timeout."""

    clock: Clock
    supervision: Supervision

    def lease(self, token: str, timeout: float, now: float) -> Lease:
        """A lease of one term."""
        return Lease(token, now + TERM)

    def last_claim(self, lease: Lease, briefly: float) -> float:
        """The lease's end. The claim may have been written, and would then count as a crash."""
        return lease.until

    def last_write(self, lease: Lease) -> float:
        """Some minutes from now, however long ago the lease was taken."""
        return self.clock.now() + PATIENCE

    def allowance(self, timeout: float, lease: Lease | None, now: float) -> float:
        """The whole timeout, or nothing if a renewal could not be expected in time."""
        return 0 if lease and lease.until - now < KILL_MARGIN + 2 * RETRY_AFTER else timeout

    def hold(self, job_id: str, lease: Lease | None, permits: tuple[str, ...]) -> None:
        """Pass it on to the supervisor."""
        if lease:
            self.supervision.holds(job_id, lease.token, permits, lease.until - self.clock.now())
        else:
            self.supervision.let_go()


class LeaseWatch(Struct, frozen=True):
    """What a supervisor knows about its renewals for one worker. It does no I/O."""

    token: str = ""
    permits: tuple[str, ...] = ()
    renewed_until: float = -inf
    """Of that lease together with those permits."""
    is_lost: bool = False
    next_try: float = -inf

    def is_renewal_due(self, held: HeldLease, now: float) -> bool:
        """Whether to begin a renewal."""
        watch = self._about(held)
        due = max(held.expires, watch.renewed_until) - TERM + RENEW_EVERY
        return not watch.is_lost and now >= max(due, watch.next_try)

    def must_kill(self, held: HeldLease, now: float) -> bool:
        """Whether the app's code, if it is running, could otherwise overlap another attempt."""
        watch = self._about(held)
        return watch.is_lost or now >= max(held.expires, watch.renewed_until) - KILL_MARGIN

    def renewing(self, held: HeldLease, now: float) -> "LeaseWatch":
        """A renewal has begun. If its request hangs, another begins beside it."""
        return replace(self._about(held), next_try=now + RENEW_EVERY / 2)

    def after(
        self, held: HeldLease, began: float, renewed: bool | None, now: float
    ) -> "LeaseWatch":
        """A renewal has ended with the result of `Leases.renew`, or with None for an error."""
        if self._about(held) is not self:
            return self
        if renewed is None:
            return replace(self, next_try=now + RETRY_AFTER)
        if renewed:
            return replace(self, renewed_until=max(self.renewed_until, began + TERM))
        return replace(self, is_lost=True)

    def _about(self, held: HeldLease) -> "LeaseWatch":
        """A renewal says nothing of another lease, or of a permit that was taken after it."""
        is_same = (held.token, held.permits) == (self.token, self.permits)
        return self if is_same else LeaseWatch(held.token, held.permits)


class Leases(Component):
    """The requests that a supervisor makes for a worker. They need none of the app's jobs."""

    renew_permit: Callable[[str, Lease], bool]

    def renew(self, held: HeldLease) -> bool:
        """Extend a lease and its permits to one term from now. False if any of them is gone."""
        self.clock.synchronize()
        lease = Lease(held.token, self.clock.now() + TERM)

        def extend(row: JobRow | None) -> JobRow | None:
            if row and row.lease and row.lease.token == lease.token:
                return replace(row, lease=lease) if row.lease.until < lease.until else None
            return None

        row = self.rows.update(JobRow, held.job_id, extend).row
        if not (row and row.lease and row.lease.token == lease.token):
            return False
        return all(self.renew_permit(name, lease) for name in held.permits)

    def keep_hidden(self, delivery: Delivery) -> None:
        """Hide a message for one term from now, unless it has gone to someone else."""
        with suppress(StaleReceipt):
            self.backend.queues.hide(delivery, self.limits.hiding_time(TERM))

    def hand_back(self, unstarted: Sequence[Delivery], finished: Sequence[Delivery]) -> None:
        """Settle the messages of a worker that is busy or dead, before they come back late."""
        until = self.clock.now() + TERM
        with closing(self.backend.consumer(self.backend, bool, False)) as consumer:
            if finished:
                done = [Finished(delivery) for delivery in finished]
                persist(self.backend, until, partial(consumer.exchange, done, None, ()))
            if unstarted:
                persist(self.backend, until, partial(consumer.release, unstarted))
