"""How much time the process has, and how it is shared between a job and its record."""

from math import inf

from msgspec import Struct

from stoker.core.job_row import Lease
from stoker.engine.alarm import BACKSTOP

RECORDING = 2
"""Kept from the function's time, to record an outcome."""
SKEW = 5
"""Allowed between the clocks of two workers."""
SLACK = 30
"""What a lease adds to a timeout, for limits, listeners, the backstop and the record."""
LEAST = 0.1


class Budget(Struct, frozen=True):
    deadline: float = inf
    function: str = ""

    def left(self, now: float) -> float:
        """The time that user code can have."""
        return self.deadline - RECORDING - now

    def lease(self, token: str, timeout: float, now: float) -> Lease:
        return Lease(token, now + min(timeout + SLACK, self.left(now) + BACKSTOP + SKEW))

    def last_write(self, lease: Lease) -> float:
        """The last moment at which to try to record an outcome."""
        return min(lease.until, self.deadline - RECORDING / 4)

    def allowance(self, timeout: float, lease: Lease | None, now: float) -> float:
        """A timeout, cut so that even the backstop strikes before the lease ends."""
        leased = lease.until - BACKSTOP - SKEW - now if lease else inf
        return min(timeout, self.left(now), leased)

    def explain(self, job: str, timeout: float, allowed: float) -> str:
        if allowed >= timeout:
            return f"{job} ran past its timeout of {timeout:g} s."
        if self.deadline == inf:
            return f"{job} was stopped after {allowed:.1f} s, as its lease was about to end."
        return (
            f"{job} has timeout={timeout:g}, but was stopped after {allowed:.1f} s by the time "
            f"limit of the function {self.function}. Lower the timeout, or give the job a queue "
            "whose function has longer."
        )


UNLIMITED = Budget()
