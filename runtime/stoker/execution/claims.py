"""The claim: deciding, with one conditional write, which delivery may act on a job."""

from functools import partial

from msgspec import Struct

from stoker.component import Component
from stoker.execution.admission import Admission
from stoker.execution.deferrals import cannot_wait
from stoker.execution.feature import Feature, Features
from stoker.execution.job import ClaimedJob, IncomingJob
from stoker.execution.results import AlreadyFinished, Claim, Claimed, Ended, NotReady, Unfinalized
from stoker.model.errors import Contended
from stoker.model.job import JobRow, Phase
from stoker.model.names import is_fifo
from stoker.model.outcome import Outcome, cancelled, crashed, failed
from stoker.process.timeouts import SKEW, UNLIMITED, Deadline
from stoker.storage.pauses import ControlsRow
from stoker.storage.rows import RACES, Versioned

CLEARED = "Its queue was cleared."
NO_FIFO_DELAY = "A FIFO queue takes no delay: the job would hold up the rest of its group."


class _Clash(Struct, frozen=True):
    """The delivered id already belongs to a different call."""


class _Unprepared(Struct, frozen=True):
    """The job must wait, but a feature has to act first."""

    job: ClaimedJob


_Decision = Claim | _Clash | _Unprepared


class Claims(Component):
    """Finds out what state a delivered job is in, and takes its lease if there is work to do."""

    features: Features
    admission: Admission

    def claim(self, incoming: IncomingJob, deadline: Deadline) -> Claim:
        """Decide what this delivery is to do. A `Claimed` job has had its try counted."""
        while True:
            match self._take_lease(incoming, deadline):
                case _Clash():
                    incoming = incoming.as_clash()
                case _Unprepared(job):
                    if outcome := self.admission.prepare_to_wait(job):
                        return Ended(job, outcome)
                    job.release_lease()
                case Claimed(job) if job.row.state != "running":
                    return self.admission.admit(job)
                case claim:
                    return claim

    def propose(self, incoming: IncomingJob, deadline: Deadline = UNLIMITED) -> ClaimedJob | None:
        """Prepare a claim without writing it. None unless a new row is all that the job needs."""
        definition = incoming.decoded.definition
        if incoming.is_unopened or not (definition and definition.track):
            return None
        claim = self._decide(incoming, None, self.rows.new_token(), deadline)
        return claim.job if isinstance(claim, Claimed) and claim.job.row.tries else None

    def _take_lease(self, incoming: IncomingJob, deadline: Deadline) -> _Decision:
        # A first delivery most likely has no row, so it writes without reading.
        seen: Versioned[JobRow] = incoming.seen or Versioned(JobRow.key(incoming.id))
        if incoming.seen is None and incoming.delivery.receives > 1:
            seen = self.rows.get(JobRow, incoming.id)
        token = self.rows.new_token()
        for _ in range(RACES):
            claim = self._decide(incoming, seen.row, token, deadline)
            if isinstance(claim, (AlreadyFinished, _Clash)):
                return claim
            if isinstance(claim, NotReady):
                if claim.row == seen.row or self.rows.swap(seen, claim.row):
                    return claim
                seen = self.rows.get(JobRow, incoming.id)
                continue
            # A refused write may still be ours: a client can repeat one whose answer was lost.
            written = self.rows.swap(seen, claim.job.row, retry_until=claim.job.retry_until)
            seen = written or claim.job.persist(partial(self.rows.get, JobRow, incoming.id))
            if claim.job.confirm(seen):
                return claim
        raise Contended(f"Other writers changed a job's row {RACES} times in a row.")

    def _decide(
        self, incoming: IncomingJob, found: JobRow | None, token: str, deadline: Deadline
    ) -> _Decision:
        if found and incoming.clashes_with(found):
            return _Clash()
        # Before reading the clock: a first request loads the client, which would shorten the lease.
        controls = self.pauses.current()
        now, decoded = self.clock.now(), incoming.decoded
        paused = self._is_paused(incoming, controls, now)
        row = _current(incoming, found, now, self.limits.retention)
        policy = self.registry.policy(decoded.definition)
        lease = deadline.lease(token, policy.timeout, now)

        def claimed(row: JobRow) -> ClaimedJob:
            return ClaimedJob(self, incoming, row, lease, deadline)

        match phase := row.phase(now):
            case Phase.FINALIZED:
                return AlreadyFinished(incoming, row)
            case Phase.LEASED:
                return NotReady(incoming, row, "Another worker has it.", row.next_chance(now))
            case Phase.UNFINALIZED:
                return Unfinalized(claimed(row))
            case Phase.CRASHED:
                return Ended(claimed(row), crashed(policy), row.lease.until if row.lease else now)
        if found is None and incoming.delivery.sent <= controls.cleared.get(incoming.queue, 0):
            return Ended(claimed(row), cancelled(CLEARED))
        features = self.features.of(decoded)
        if outcome := self._precondition(incoming, row, features, now, paused=paused):
            return Ended(claimed(row), outcome)
        if paused or phase is Phase.EARLY:
            is_prepared = row.keyed or row.generation
            if not is_prepared and any(feature.acts_before_wait(decoded) for feature in features):
                return _Unprepared(claimed(row))
            if phase is Phase.EARLY:
                reason = "Another worker has it." if row.lease else "It is not due."
                return NotReady(incoming, row, reason, row.not_before)
            return NotReady(incoming, row, "It is paused.", None)
        is_runnable = decoded.definition is not None and decoded.problem is None
        is_gated = is_runnable and features and any(f.gates_start(decoded, row) for f in features)
        return Claimed(claimed(row if is_gated else row.start(lease, now)))

    def _is_paused(self, incoming: IncomingJob, controls: ControlsRow, now: float) -> bool:
        if controls.down_until is None and not controls.paused:
            return False
        queue = self.registry.home(incoming.queue, incoming.decoded.job)  # It may be rerouted.
        schedule = self.registry.schedule_of(incoming.workflow)
        if schedule and schedule.even_in_maintenance:
            return controls.is_paused(queue, now)
        return controls.holds(queue, now)

    def _precondition(
        self,
        incoming: IncomingJob,
        row: JobRow,
        features: list[Feature],
        now: float,
        *,
        paused: bool,
    ) -> Outcome | None:
        """The outcome of a job that must end without an attempt."""
        message, most = incoming.decoded.message, self.registry.max_depth
        if message.workflow.depth > most and not row.generation:
            return failed("invalid", f"Jobs have dispatched jobs more than max_depth={most} deep.")
        if message.at > now + SKEW and not message.workflow.slot and is_fifo(incoming.queue):
            return failed("invalid", NO_FIFO_DELAY)
        must_wait = paused or now < row.not_before
        if must_wait and (outcome := cannot_wait(self.limits, incoming, max(now, row.not_before))):
            return outcome
        for feature in features:
            if outcome := feature.precondition(incoming, row):
                return outcome
        return None


def _current(incoming: IncomingJob, found: JobRow | None, now: float, retention: float) -> JobRow:
    row = incoming.describe(found)
    # A failed row outlives the deduplication window, after which the same id is a new call.
    is_new_call = incoming.seen is None and incoming.delivery.sent > row.finished + retention
    if row.finalized and row.is_in_failed_store and is_new_call:
        return incoming.describe(row.revive(now))
    return row
