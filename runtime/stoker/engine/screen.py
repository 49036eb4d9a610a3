"""What can keep a job from starting, and is known before its claim."""

from msgspec import Struct

from stoker.core.batches import BatchRow
from stoker.core.catalog import Catalog
from stoker.core.job_row import JobRow
from stoker.core.names import is_fifo
from stoker.core.outcome import Outcome, cancelled, failed
from stoker.core.plans import Ticket
from stoker.core.quotas import WORKFLOW_NESTING
from stoker.engine.budget import SKEW
from stoker.engine.intake import Arrival
from stoker.engine.rows import Rows
from stoker.engine.switchboard import Switchboard
from stoker.engine.waiting import cannot_wait
from stoker.ports import Clock

CLEARED = "Its queue was cleared."
NO_FIFO_DELAY = "A FIFO queue takes no delay: the job would hold up the rest of its group."


class Screen(Struct):
    catalog: Catalog
    clock: Clock
    rows: Rows
    switchboard: Switchboard

    def is_paused(self, arrival: Arrival) -> bool:
        controls, now = self.switchboard.current(), self.clock.now()
        queue = self.catalog.home(arrival.queue, arrival.reading.job)  # Its own may be gone.
        if (schedule := self.catalog.schedule_of(arrival.flow)) and schedule.even_in_maintenance:
            return controls.is_paused(queue, now)
        return controls.holds(queue, now)

    def has_gates(self, arrival: Arrival) -> bool:
        """Whether keys or limits must let the job in, in which case its claim counts no try."""
        job, schedule = arrival.reading.definition, self.catalog.schedule_of(arrival.flow)
        if job is None or arrival.reading.problem:
            return False
        return bool(job.limits or job.unique or job.debounce or (schedule and not schedule.overlap))

    def bars(self, arrival: Arrival, row: JobRow, *, is_new: bool, paused: bool) -> Outcome | None:
        now = self.clock.now()
        cleared = self.switchboard.current().cleared.get(arrival.queue, 0)
        if is_new and arrival.delivery.sent <= cleared:
            return cancelled(CLEARED)
        if arrival.flow.depth > self.catalog.max_depth and not row.generation:
            return failed(
                "invalid",
                f"Jobs have dispatched jobs more than max_depth={self.catalog.max_depth} deep.",
            )
        if is_fifo(arrival.queue) and _asks_for_delay(arrival, now):
            return failed("invalid", NO_FIFO_DELAY)
        must_wait = paused or now < row.not_before
        if must_wait and (outcome := cannot_wait(arrival, max(now, row.not_before))):
            return outcome
        return stop_of(self.rows, arrival.flow.ticket, spared=bool(row.generation or row.tries))


def stop_of(rows: Rows, ticket: Ticket | None, *, spared: bool) -> Outcome | None:
    """Why a member may not start, going by its batch and the batches around that.

    A failure spares a job that has begun, and whatever follows from a retry by hand.
    """
    for _ in range(WORKFLOW_NESTING):  # Members that keep adding batches can nest further.
        if ticket is None or (batch := rows.get(BatchRow, ticket.batch).row) is None:
            break
        spared = spared or ticket.revision > 0
        if batch.is_cancelled:
            return cancelled("Its batch was cancelled.")
        if batch.has_failed and not (batch.allow_failures or spared):
            return cancelled("Another member of its batch failed.")
        ticket = batch.parent
    return None


def _asks_for_delay(arrival: Arrival, now: float) -> bool:
    job, message = arrival.reading.definition, arrival.reading.message
    return bool(job and job.debounce) or (message.at > now + SKEW and not message.flow.slot)
