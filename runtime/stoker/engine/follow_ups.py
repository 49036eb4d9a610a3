"""What follows from a recorded outcome. A later delivery resumes whatever a crash leaves."""

from contextlib import suppress

from msgspec import Struct
from msgspec.structs import replace

from stoker.core import lifecycle
from stoker.core.catalog import Catalog
from stoker.core.errors import InvalidMessage
from stoker.core.events import JobCancelled
from stoker.core.job_row import JobRow
from stoker.engine.budget import RECORDING, SKEW, Budget
from stoker.engine.bus import Bus
from stoker.engine.deadline import OutOfTime
from stoker.engine.intake import Arrival
from stoker.engine.keys import Keys
from stoker.engine.ledger import Hold
from stoker.engine.runner import Runner
from stoker.engine.waiting import Reply, Waiting
from stoker.engine.workflows import Workflows
from stoker.ports import Clock

HOOK_STARTS = 3
HOOK_NEEDS = 5


class FollowUps(Struct):
    catalog: Catalog
    clock: Clock
    runner: Runner
    workflows: Workflows
    keys: Keys
    waiting: Waiting
    bus: Bus

    def are_owed(self, arrival: Arrival, row: JobRow) -> bool:
        return (
            row.state == "cancelled"
            or arrival.flow.is_linked
            or _owes_hook(arrival, row)
            or self.keys.has_unique(arrival.reading)
        )

    def settle(self, hold: Hold, budget: Budget, exception: BaseException | None = None) -> Reply:
        arrival, row = hold.arrival, hold.row
        if row.settled:
            return Reply.ACKNOWLEDGE
        if _owes_hook(arrival, row):
            timeout = self.catalog.policy(arrival.reading.definition).timeout
            is_short_of_time = budget.left(self.clock.now()) < min(timeout, HOOK_NEEDS)
            if (exception is not None and is_short_of_time) or self.runner.alarm.replacement:
                # The hook gets the next invocation, or a process whose connections can be trusted.
                hold.change(lambda row: replace(row, lease=None))
                return self.waiting.until(arrival, self.clock.now())
            self._run_hook(hold, timeout, budget, exception)
        with suppress(InvalidMessage):  # A call that cannot be read has taken no key.
            self.keys.free(arrival.reading, row)
        if arrival.flow.is_linked:
            try:
                self._move_workflow_on(hold, budget)
            except OutOfTime:
                return self._resume_later(hold)
        if not _has_only_reported(arrival, hold.row):
            hold.change(lifecycle.settle)
        if row.state == "cancelled" and row.fault:
            self.bus.emit(JobCancelled(**arrival.facts(row.tries), fault=row.fault))
        return Reply.ACKNOWLEDGE

    def _run_hook(
        self, hold: Hold, timeout: float, budget: Budget, exception: BaseException | None
    ) -> None:
        lease = budget.lease(hold.lease.token, timeout, self.clock.now())
        hold.change(lambda row: replace(row, lease=lease, hook_starts=row.hook_starts + 1))
        allowed = budget.allowance(timeout, lease, self.clock.now())
        self.runner.failure_hook(hold.arrival, hold.row, exception, allowed)
        if hold.arrival.flow.is_linked or self.keys.has_unique(hold.arrival.reading):
            # The steps to come can fail and be resumed, which must not run the hook again.
            hold.change(lambda row: replace(row, hook_starts=HOOK_STARTS))

    def _move_workflow_on(self, hold: Hold, budget: Budget) -> None:
        workflows = self.workflows.until(min(budget.deadline - RECORDING, hold.lease.until - SKEW))
        workflows.follow(hold.row, hold.arrival.flow, hold.arrival.context)

    def _resume_later(self, hold: Hold) -> Reply:
        """Hand the rest to a new message, which SQS has not counted any deliveries against."""
        hold.change(lambda row: replace(row, lease=None))
        return self.waiting.park(hold.arrival, held=False)


def _owes_hook(arrival: Arrival, row: JobRow) -> bool:
    job = arrival.reading.definition
    has_hook = bool(job and job.on_failure) and arrival.reading.problem is None
    return has_hook and row.state == "failed" and row.hook_starts < HOOK_STARTS


def _has_only_reported(arrival: Arrival, row: JobRow) -> bool:
    """Whether the row can stay unsettled, which saves a write for each member of a batch.

    It holds nothing and will expire. A duplicate would only make the same report again.
    """
    is_last = arrival.flow.ticket is not None and not arrival.flow.rest
    return is_last and row.state == "succeeded" and row.expires is not None
