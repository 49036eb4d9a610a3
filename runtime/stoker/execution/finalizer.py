"""Writing down how an attempt ended, and then saying so."""

from msgspec import Struct
from msgspec.structs import replace

from stoker.backends.base import Backend
from stoker.execution.claims import ClaimedJob
from stoker.execution.decoder import Decoder, IncomingJob
from stoker.execution.deferrals import cannot_wait
from stoker.execution.follow_ups import FollowUps
from stoker.features.workflows.workflows import Workflows
from stoker.model import events
from stoker.model.errors import InvalidCall
from stoker.model.job import JobRow
from stoker.model.outcome import Outcome, failed
from stoker.model.row import StoredText
from stoker.model.times import to_datetime
from stoker.registry import Registry
from stoker.telemetry.bus import EventBus


class Finalizer(Struct):
    registry: Registry
    backend: Backend
    decoder: Decoder
    workflows: Workflows
    follow_ups: FollowUps
    bus: EventBus

    def record(self, claimed: ClaimedJob, outcome: Outcome, ended: float) -> None:
        """With nothing to follow up, this one write also settles the job."""
        incoming, has_run = claimed.incoming, claimed.row.state == "running"
        policy = self.registry.policy(incoming.decoded.definition)
        chance = self.backend.random.random() if policy.jitter else 0
        try:
            additions = claimed.persist(lambda: self._keep_additions(incoming, outcome))
        except InvalidCall as error:
            additions, outcome = None, failed("invalid", str(error))

        def conclude(row: JobRow) -> JobRow:
            if row.is_finished:  # Cancelled meanwhile, and the first outcome stands.
                return row.remember(outcome, ended) if has_run else row
            row = replace(row, additions=additions).decide(policy, outcome, ended, chance)
            if not row.is_finished and (too_long := cannot_wait(incoming, row.not_before)):
                row = replace(row, lease=claimed.lease).finish(too_long, ended)
            return self.seal(incoming, row) if row.is_finished else row

        claimed.change(conclude)

    def seal(self, incoming: IncomingJob, row: JobRow) -> JobRow:
        """A row that has just finished: with its body if it failed, and settled if it can be."""
        if row.state == "failed":
            row = self.decoder.keep(incoming, row)
        is_owed = self.follow_ups.are_owed(incoming, row) or _needs_payload(incoming)
        return row if is_owed else row.finalize()

    def announce(
        self, incoming: IncomingJob, before: JobRow, row: JobRow, outcome: Outcome
    ) -> None:
        facts = incoming.facts(row.tries)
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

    def _keep_additions(self, incoming: IncomingJob, outcome: Outcome) -> StoredText | None:
        if not outcome.additions:
            return None
        return self.workflows.keep(JobRow.key(incoming.id), outcome.additions)


def _needs_payload(incoming: IncomingJob) -> bool:
    """Whether a job that ended unopened may have follow-ups that its summary does not show."""
    job = incoming.decoded.definition
    is_complete = bool(incoming.decoded.fingerprints) or incoming.foreign
    return incoming.is_unopened and (not is_complete or bool(job and job.on_failure))
