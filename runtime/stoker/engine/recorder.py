"""Writing down how an attempt ended, and then saying so."""

from msgspec import Struct
from msgspec.structs import replace

from stoker.core import events, lifecycle
from stoker.core.catalog import Catalog
from stoker.core.errors import InvalidCall
from stoker.core.job_row import JobRow
from stoker.core.outcome import Outcome, failed
from stoker.core.row import Kept
from stoker.core.times import to_datetime
from stoker.engine.bus import Bus
from stoker.engine.follow_ups import FollowUps
from stoker.engine.intake import Arrival, Intake
from stoker.engine.ledger import Hold
from stoker.engine.waiting import cannot_wait
from stoker.engine.workflows import Workflows
from stoker.ports import Ports


class Recorder(Struct):
    catalog: Catalog
    ports: Ports
    intake: Intake
    workflows: Workflows
    follow_ups: FollowUps
    bus: Bus

    def record(self, hold: Hold, outcome: Outcome, ended: float) -> None:
        """With nothing to follow up, this one write also settles the job."""
        arrival, has_run = hold.arrival, hold.row.state == "running"
        policy = self.catalog.policy(arrival.reading.definition)
        chance = self.ports.random.random() if policy.jitter else 0
        try:
            additions = hold.persist(lambda: self._keep_additions(arrival, outcome))
        except InvalidCall as error:
            additions, outcome = None, failed("invalid", str(error))

        def conclude(row: JobRow) -> JobRow:
            if row.is_finished:  # Cancelled meanwhile, and the first outcome stands.
                return lifecycle.remember(row, outcome, ended) if has_run else row
            row = lifecycle.decide(
                policy, replace(row, additions=additions), outcome, ended, chance
            )
            if not row.is_finished and (too_long := cannot_wait(arrival, row.not_before)):
                row = lifecycle.finish(replace(row, lease=hold.lease), too_long, ended)
            return self.seal(arrival, row) if row.is_finished else row

        hold.change(conclude)

    def seal(self, arrival: Arrival, row: JobRow) -> JobRow:
        """A row that has just finished: with its body if it failed, and settled if it can be."""
        if row.state == "failed":
            row = self.intake.keep(arrival, row)
        is_owed = self.follow_ups.are_owed(arrival, row) or _needs_payload(arrival)
        return row if is_owed else lifecycle.settle(row)

    def announce(self, arrival: Arrival, before: JobRow, row: JobRow, outcome: Outcome) -> None:
        facts = arrival.facts(row.tries)
        if outcome.fault and outcome.fault.cause == "timeout":
            self.bus.emit(events.JobTimedOut(**facts, error=outcome.fault.message))
        if before.state == "running" and not (outcome.fault and outcome.fault.cause == "crash"):
            facts["duration"] = outcome.duration
            facts["waited"] = max(before.started - before.due, 0)
        if row.state == "succeeded":
            self.bus.emit(events.JobSucceeded(**facts))
        elif row.fault and row.state != "cancelled":  # A cancelled job is announced as it settles.
            facts |= {"fault": row.fault, "exception": outcome.exception}
            if row.is_finished:
                ending = events.JobFailed if row.state == "failed" else events.JobSkipped
                self.bus.emit(ending(**facts))
            else:
                again = events.JobReleased if row.fault.cause == "release" else events.JobRetrying
                self.bus.emit(again(**facts, until=to_datetime(row.not_before)))

    def _keep_additions(self, arrival: Arrival, outcome: Outcome) -> Kept | None:
        if not outcome.additions:
            return None
        return self.workflows.keep(JobRow.key(arrival.id), outcome.additions)


def _needs_payload(arrival: Arrival) -> bool:
    """Whether a job that ended unopened may have follow-ups that its summary does not show."""
    job = arrival.reading.definition
    is_complete = bool(arrival.reading.fingerprints) or arrival.foreign
    return arrival.is_unopened and (not is_complete or bool(job and job.on_failure))
