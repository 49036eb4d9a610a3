"""The work that follows a recorded outcome. After a crash, a later delivery resumes it."""

from msgspec.structs import replace

from stoker.component import Component
from stoker.execution.deferrals import Deferrals
from stoker.execution.feature import Features
from stoker.execution.job import HOOK_STARTS, ClaimedJob, Reply
from stoker.execution.runner import Runner
from stoker.model.errors import OutOfTime
from stoker.model.events import JobCancelled
from stoker.model.job import JobRow

HOOK_NEEDS = 5
"""A failure hook waits for the next delivery if this one has fewer seconds left."""


class FollowUps(Component):
    """Runs a finished job's failure hook, and then each feature's follow-up."""

    features: Features
    runner: Runner
    deferrals: Deferrals

    def run(self, job: ClaimedJob, exception: BaseException | None) -> Reply:
        """Do the follow-ups and finalize the job, or hand the rest to a later delivery."""
        incoming, row = job.incoming, job.row
        features = [f for f in self.features.of(incoming.decoded) if f.has_follow_up(incoming)]
        if incoming.needs_hook(row):
            if not self._run_hook(job, exception):
                job.release_lease()
                return self.deferrals.until(incoming, self.clock.now())
            if features:  # They can fail and be resumed, which must not run the hook again.
                job.change(lambda row: replace(row, hook_starts=HOOK_STARTS))
        try:
            for feature in features:
                feature.follow_up(job)
        except OutOfTime:
            # The rest goes to a new message, which has no deliveries counted against it.
            job.release_lease()
            return self.deferrals.park(incoming, held=False)
        if not any(feature.can_stay_unfinalized(job) for feature in features):
            job.change(JobRow.finalize)
        if row.state == "cancelled" and row.fault:
            self.bus.emit(JobCancelled(**incoming.facts(row.tries), fault=row.fault))
        return Reply.ACKNOWLEDGE

    def _run_hook(self, job: ClaimedJob, exception: BaseException | None) -> bool:
        """Run the failure hook. False if it must wait for more time, or for a new process."""
        timeout = self.registry.policy(job.incoming.decoded.definition).timeout
        is_short_of_time = job.deadline.left(self.clock.now()) < min(timeout, HOOK_NEEDS)
        if (exception is not None and is_short_of_time) or self.timeouts.replacement:
            return False
        lease = job.deadline.lease(job.lease.token, timeout, self.clock.now())
        job.change(lambda row: replace(row, lease=lease, hook_starts=row.hook_starts + 1))
        allowed = job.deadline.allowance(timeout, lease, self.clock.now())
        self.runner.failure_hook(job.incoming, job.row, exception, allowed)
        return True
