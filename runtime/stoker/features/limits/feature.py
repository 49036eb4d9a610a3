"""How limits take part in a job's life."""

from collections.abc import Iterator
from functools import partial
from math import inf

from stoker.backends.base import Delivery
from stoker.execution.feature import Feature, Wait
from stoker.execution.job import ClaimedJob, Reply, Timer
from stoker.features.limits.limiter import Limiter, Permits
from stoker.features.limits.rules import Result
from stoker.features.limits.waitlists import Blocked, Waitlists
from stoker.model.job import JobRow
from stoker.model.outcome import Outcome
from stoker.storage.rows import Versioned


class LimitsFeature(Feature):
    """Lets a job start if all of its limits have capacity, or else puts it on a waitlist."""

    gates_start = True

    def __init__(self, limiter: Limiter, waitlists: Waitlists) -> None:
        self._limiter = limiter
        self._waitlists = waitlists

    def admit(self, claimed: ClaimedJob) -> Wait | None:
        """Take a permit from each of the job's limits."""
        match self._limiter.acquire(claimed):
            case Blocked() as blocked:
                reason = f"The {blocked.limit.kind} limit {blocked.limit.key!r} is reached."
                until = blocked.opening if blocked.opening < inf else None
                return Wait(reason, until, partial(self._waitlists.join, claimed, blocked))
            case permits:
                claimed.permits.append(_Held(self._limiter, claimed, permits))
                return None

    def on_timer(self, timer: Timer, delivery: Delivery) -> Reply:
        """Check a waitlist whose limit is about to open."""
        return self._waitlists.on_timer(timer, delivery)

    def maintain(self) -> Iterator[int]:
        """Check the waitlists whose permit holder may have died."""
        return self._waitlists.maintain()

    def postpone(self, due: list[Versioned[JobRow]]) -> list[Versioned[JobRow]]:
        """Keep the jobs that are still on a waitlist parked."""
        return self._waitlists.postpone(due)


class _Held:
    def __init__(self, limiter: Limiter, claimed: ClaimedJob, permits: Permits) -> None:
        self._limiter, self._claimed, self._permits = limiter, claimed, permits

    def release(self, outcome: Outcome | None, *, is_still_working: bool) -> None:
        if is_still_working:  # Its threads keep their permit until the lease ends.
            self._permits = self._permits.except_concurrency()
        self._limiter.release(self._claimed, self._permits, _result(outcome))

    def hand_over(self) -> None:
        self._limiter.wake_next(self._permits)


def _result(outcome: Outcome | None) -> Result:
    if outcome is None:
        return "unused"
    if outcome.fault is None:
        return "succeeded"
    return "raised" if outcome.fault.cause in ("exception", "timeout") else "other"
