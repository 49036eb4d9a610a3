"""Asking a claimed job's features whether it may start."""

from collections.abc import Callable
from functools import partial
from typing import TypeVar

from msgspec.structs import replace

from stoker.component import Component
from stoker.execution.deferrals import cannot_wait
from stoker.execution.feature import Features, Wait
from stoker.execution.job import ClaimedJob
from stoker.execution.results import Claim, Claimed, Ended, NotReady, Unfinalized
from stoker.model.errors import Contended, InvalidMessage, StackError
from stoker.model.outcome import Outcome, invalid

T = TypeVar("T")


class Admission(Component):
    """Starts a claimed job once all of its features have admitted it."""

    features: Features

    def admit(self, job: ClaimedJob) -> Claim:
        """Start the job, unless a feature ends it or makes it wait."""
        try:
            return self._admit(job)
        except (StackError, Contended):  # Release the lease and permits now, not at their expiry.
            job.keep_trying()
            for permit in job.permits:
                permit.release(None, is_still_working=False)
            job.change(lambda row: replace(row.unstart(), lease=None))
            for permit in job.permits:
                permit.hand_over()
            raise

    def prepare_to_wait(self, job: ClaimedJob) -> Outcome | None:
        """Let features act on a job that is delayed or paused. One of them may end it."""
        for feature in self.features.of(job.incoming.decoded):
            if outcome := _ask(partial(feature.before_wait, job)):
                return outcome
        return None

    def _admit(self, job: ClaimedJob) -> Claim:
        for feature in self.features.of(job.incoming.decoded):
            match _ask(partial(feature.admit, job)):
                case Outcome() as outcome:
                    return Ended(job, outcome)
                case Wait() as wait:
                    return self._wait(job, wait)
        job.change(lambda row: row.start(job.lease, self.clock.now()))
        return Claimed(job)

    def _wait(self, job: ClaimedJob, wait: Wait) -> Claim:
        incoming, until = job.incoming, wait.until or self.clock.now()
        policy = self.registry.policy(incoming.decoded.definition)
        if too_long := job.row.give_up(policy, until) or cannot_wait(self.limits, incoming, until):
            return Ended(job, too_long)
        reply = None
        if wait.suspend:
            reply = wait.suspend()
        else:
            job.change(lambda row: row.defer(until))
        if job.row.is_finished:  # It was cancelled meanwhile.
            return Unfinalized(job)
        return NotReady(incoming, job.row, wait.reason, wait.until, reply)


def _ask(hook: Callable[[], T]) -> T | Outcome:
    """Call a feature's hook. The job fails if the hook needs arguments that cannot be built."""
    try:
        return hook()
    except InvalidMessage as problem:
        return replace(invalid(problem), verdict="failed")
