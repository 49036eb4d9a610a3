"""What can keep a job from starting, and is known before its claim."""

from msgspec import Struct

from stoker.backends.base import Clock
from stoker.execution.decoder import IncomingJob
from stoker.execution.deferrals import cannot_wait
from stoker.features.workflows.batch_rows import BatchRow
from stoker.model.job import JobRow
from stoker.model.names import is_fifo
from stoker.model.outcome import Outcome, cancelled, failed
from stoker.model.plans import Membership
from stoker.model.quotas import WORKFLOW_NESTING
from stoker.process.timeouts import SKEW
from stoker.registry import Registry
from stoker.storage.pauses import PauseState
from stoker.storage.rows import Rows

CLEARED = "Its queue was cleared."
NO_FIFO_DELAY = "A FIFO queue takes no delay: the job would hold up the rest of its group."


class Preconditions(Struct):
    registry: Registry
    clock: Clock
    rows: Rows
    pauses: PauseState

    def is_paused(self, incoming: IncomingJob) -> bool:
        controls, now = self.pauses.current(), self.clock.now()
        queue = self.registry.home(incoming.queue, incoming.decoded.job)  # Its own may be gone.
        if (
            schedule := self.registry.schedule_of(incoming.workflow)
        ) and schedule.even_in_maintenance:
            return controls.is_paused(queue, now)
        return controls.holds(queue, now)

    def has_gates(self, incoming: IncomingJob) -> bool:
        """Whether keys or limits must let the job in, in which case its claim counts no try."""
        job, schedule = incoming.decoded.definition, self.registry.schedule_of(incoming.workflow)
        if job is None or incoming.decoded.problem:
            return False
        return bool(job.limits or job.unique or job.debounce or (schedule and not schedule.overlap))

    def bars(
        self, incoming: IncomingJob, row: JobRow, *, is_new: bool, paused: bool
    ) -> Outcome | None:
        now = self.clock.now()
        cleared = self.pauses.current().cleared.get(incoming.queue, 0)
        if is_new and incoming.delivery.sent <= cleared:
            return cancelled(CLEARED)
        if incoming.workflow.depth > self.registry.max_depth and not row.generation:
            return failed(
                "invalid",
                f"Jobs have dispatched jobs more than max_depth={self.registry.max_depth} deep.",
            )
        if is_fifo(incoming.queue) and _asks_for_delay(incoming, now):
            return failed("invalid", NO_FIFO_DELAY)
        must_wait = paused or now < row.not_before
        if must_wait and (outcome := cannot_wait(incoming, max(now, row.not_before))):
            return outcome
        return batch_stop(
            self.rows, incoming.workflow.membership, spared=bool(row.generation or row.tries)
        )


def batch_stop(rows: Rows, membership: Membership | None, *, spared: bool) -> Outcome | None:
    """Why a member may not start, going by its batch and the batches around that.

    A failure spares a job that has begun, and whatever follows from a retry by hand.
    """
    for _ in range(WORKFLOW_NESTING):  # Members that keep adding batches can nest further.
        if membership is None or (batch := rows.get(BatchRow, membership.batch).row) is None:
            break
        spared = spared or membership.revision > 0
        if batch.is_cancelled:
            return cancelled("Its batch was cancelled.")
        if batch.has_failed and not (batch.allow_failures or spared):
            return cancelled("Another member of its batch failed.")
        membership = batch.parent
    return None


def _asks_for_delay(incoming: IncomingJob, now: float) -> bool:
    job, message = incoming.decoded.definition, incoming.decoded.message
    return bool(job and job.debounce) or (message.at > now + SKEW and not message.workflow.slot)
