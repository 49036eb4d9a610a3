"""What follows from a recorded outcome. A later delivery resumes whatever a crash leaves."""

from contextlib import suppress

from msgspec import Struct
from msgspec.structs import replace

from stoker.backends.base import Clock
from stoker.execution.claims import ClaimedJob
from stoker.execution.decoder import IncomingJob
from stoker.execution.deferrals import Deferrals, Reply
from stoker.execution.runner import Runner
from stoker.features.unique.keys import Keys
from stoker.features.workflows.cutoff import OutOfTime
from stoker.features.workflows.workflows import Workflows
from stoker.model.errors import InvalidMessage
from stoker.model.events import JobCancelled
from stoker.model.job import JobRow
from stoker.process.timeouts import RECORDING, SKEW, Deadline
from stoker.registry import Registry
from stoker.telemetry.bus import EventBus

HOOK_STARTS = 3
HOOK_NEEDS = 5


class FollowUps(Struct):
    registry: Registry
    clock: Clock
    runner: Runner
    workflows: Workflows
    keys: Keys
    deferrals: Deferrals
    bus: EventBus

    def are_owed(self, incoming: IncomingJob, row: JobRow) -> bool:
        return (
            row.state == "cancelled"
            or incoming.workflow.is_linked
            or _owes_hook(incoming, row)
            or self.keys.has_unique(incoming.decoded)
        )

    def finalize(
        self, claimed: ClaimedJob, deadline: Deadline, exception: BaseException | None = None
    ) -> Reply:
        incoming, row = claimed.incoming, claimed.row
        if row.finalized:
            return Reply.ACKNOWLEDGE
        if _owes_hook(incoming, row):
            timeout = self.registry.policy(incoming.decoded.definition).timeout
            is_short_of_time = deadline.left(self.clock.now()) < min(timeout, HOOK_NEEDS)
            if (exception is not None and is_short_of_time) or self.runner.timeouts.replacement:
                # The hook gets the next invocation, or a process whose connections can be trusted.
                claimed.change(lambda row: replace(row, lease=None))
                return self.deferrals.until(incoming, self.clock.now())
            self._run_hook(claimed, timeout, deadline, exception)
        with suppress(InvalidMessage):  # A call that cannot be read has taken no key.
            self.keys.free(incoming.decoded, row)
        if incoming.workflow.is_linked:
            try:
                self._move_workflow_on(claimed, deadline)
            except OutOfTime:
                return self._resume_later(claimed)
        if not _has_only_reported(incoming, claimed.row):
            claimed.change(JobRow.finalize)
        if row.state == "cancelled" and row.fault:
            self.bus.emit(JobCancelled(**incoming.facts(row.tries), fault=row.fault))
        return Reply.ACKNOWLEDGE

    def _run_hook(
        self,
        claimed: ClaimedJob,
        timeout: float,
        deadline: Deadline,
        exception: BaseException | None,
    ) -> None:
        lease = deadline.lease(claimed.lease.token, timeout, self.clock.now())
        claimed.change(lambda row: replace(row, lease=lease, hook_starts=row.hook_starts + 1))
        allowed = deadline.allowance(timeout, lease, self.clock.now())
        self.runner.failure_hook(claimed.incoming, claimed.row, exception, allowed)
        if claimed.incoming.workflow.is_linked or self.keys.has_unique(claimed.incoming.decoded):
            # The steps to come can fail and be resumed, which must not run the hook again.
            claimed.change(lambda row: replace(row, hook_starts=HOOK_STARTS))

    def _move_workflow_on(self, claimed: ClaimedJob, deadline: Deadline) -> None:
        workflows = self.workflows.until(min(deadline.at - RECORDING, claimed.lease.until - SKEW))
        workflows.follow(claimed.row, claimed.incoming.workflow, claimed.incoming.context)

    def _resume_later(self, claimed: ClaimedJob) -> Reply:
        """Hand the rest to a new message, which SQS has not counted any deliveries against."""
        claimed.change(lambda row: replace(row, lease=None))
        return self.deferrals.park(claimed.incoming, held=False)


def _owes_hook(incoming: IncomingJob, row: JobRow) -> bool:
    job = incoming.decoded.definition
    has_hook = bool(job and job.on_failure) and incoming.decoded.problem is None
    return has_hook and row.state == "failed" and row.hook_starts < HOOK_STARTS


def _has_only_reported(incoming: IncomingJob, row: JobRow) -> bool:
    """Whether the row can stay unsettled, which saves a write for each member of a batch.

    It holds nothing and will expire. A duplicate would only make the same report again.
    """
    is_last = incoming.workflow.membership is not None and not incoming.workflow.rest
    return is_last and row.state == "succeeded" and row.expires is not None
