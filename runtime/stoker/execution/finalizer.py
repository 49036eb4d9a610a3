"""Recording how an attempt ended, announcing it, and starting whatever follows."""

from msgspec.structs import replace

from stoker.component import Component
from stoker.execution.decoder import Decoder
from stoker.execution.deferrals import Deferrals, cannot_wait
from stoker.execution.feature import Features
from stoker.execution.job import HOOK_STARTS, ClaimedJob, IncomingJob, Reply, free_keys
from stoker.execution.results import AlreadyFinished
from stoker.execution.runner import Runner
from stoker.model import events
from stoker.model.errors import InvalidCall, OutOfTime
from stoker.model.job import JobRow, Lease
from stoker.model.outcome import Outcome, failed
from stoker.model.retry import Policy
from stoker.model.row import StoredText
from stoker.model.times import LAST_MOMENT, to_datetime
from stoker.model.tracebacks import last_frame

HOOK_NEEDS = 5
"""A failure hook waits for the next delivery if this one has fewer seconds left."""


class Finalizer(Component):
    """Takes a claimed job from its outcome to the reply for its message."""

    features: Features
    decoder: Decoder
    runner: Runner
    deferrals: Deferrals

    def finalize(self, job: ClaimedJob, outcome: Outcome, ended: float | None = None) -> Reply:
        """Record an outcome, and then retry the job or do its follow-ups."""
        before = job.row
        # An outcome that is not recorded would be taken for a crash, and the job would run again.
        job.keep_trying()
        self._record(job, outcome, ended or self.clock.now())
        for permit in job.permits:
            permit.release(outcome, is_still_working=self.timeouts.left_threads)
        self.announce(job.incoming, before, job.row, outcome)
        for permit in job.permits:
            permit.hand_over()
        if job.row.is_finished:
            return self.follow_up(job, outcome.exception)
        if outcome.suspension:  # It is parked, so no number of suspensions can wear out a message.
            self.deferrals.parking.release([job.seen])
            return Reply.ACKNOWLEDGE
        return self.deferrals.until(job.incoming, job.row.not_before)

    def follow_up(self, job: ClaimedJob, exception: BaseException | None = None) -> Reply:
        """Run a finished job's failure hook and its features' follow-ups, and then finalize it.

        A later delivery resumes whatever is left after a crash, or for lack of time.
        """
        if job.row.finalized:
            return self.acknowledge(job.row)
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
            self.bus.emit(events.JobCancelled(**incoming.facts(row.tries), fault=row.fault))
        return Reply.ACKNOWLEDGE

    def undo(self, job: ClaimedJob) -> Reply:
        """Give back the try and the permits of an attempt that did not begin."""
        job.change(JobRow.unstart)
        for permit in job.permits:
            permit.release(None, is_still_working=False)
            permit.hand_over()
        if job.row.is_finished:
            return self.follow_up(job)
        return self.deferrals.hide(job.incoming.delivery, 0)

    def drop_duplicate(self, duplicate: AlreadyFinished) -> Reply:
        """Acknowledge a message for a job that has finished, and delete its own payload."""
        incoming, row = duplicate.incoming, duplicate.row
        self.bus.emit(events.JobDuplicate(**incoming.facts(row.tries), state=row.state))
        if incoming.blob and incoming.blob not in row.blobs:
            self.payloads.discard(JobRow.key(row.id), incoming.blob)
        return self.acknowledge(row)

    def conclude(self, job: IncomingJob, row: JobRow, at: float, lease: Lease | None) -> JobRow:
        """After `JobRow.decide`: fail a retry that cannot wait, and seal a job that has ended."""
        if not row.is_finished and (too_long := cannot_wait(self.limits, job, row.not_before)):
            row = replace(row, lease=lease).finish(too_long, at)
        return self.seal(job, row) if row.is_finished else row

    def seal(self, incoming: IncomingJob, row: JobRow) -> JobRow:
        """Keep the body of a job that has just failed, and finalize a job with no follow-ups."""
        if row.state == "failed":
            row = self.decoder.keep(incoming, row)
        features = self.features.of(incoming.decoded)
        following = features and [f for f in features if f.has_follow_up(incoming)]
        # A parked job may have no message left, and then only a tick could resume after a crash.
        is_simple = row.state == "succeeded" and len(following) == 1 and row.parked is None
        if is_simple and (keys := following[0].keys_to_free(incoming)):
            return replace(row.finalize(), keys=keys)
        has_follow_ups = (
            following
            or row.state == "cancelled"
            or incoming.needs_hook(row)
            or (incoming.is_unopened and _summary_may_hide_follow_ups(incoming))
        )
        return row if has_follow_ups else row.finalize()

    def announce(
        self, incoming: IncomingJob, before: JobRow, row: JobRow, outcome: Outcome
    ) -> None:
        """Emit the events for an outcome that has been recorded."""
        facts = incoming.facts(row.tries)
        if outcome.fault and outcome.fault.cause == "timeout":
            self.bus.emit(events.JobTimedOut(**facts, error=outcome.fault.message))
        if before.state == "running" and not (outcome.fault and outcome.fault.cause == "crash"):
            facts["duration"] = outcome.duration
            facts["waited"] = max(before.started - before.due, 0)
        if row.state == "succeeded":
            self.bus.emit(events.JobSucceeded(**facts))
        elif outcome.suspension and not row.is_finished:
            until = to_datetime(row.not_before) if row.not_before < LAST_MOMENT else None
            facts |= {"attempt": row.tries + 1, "reason": outcome.suspension.reason}
            self.bus.emit(events.JobSuspended(**facts, until=until))
        elif row.fault and row.state != "cancelled":  # A cancellation is announced later.
            facts |= {"fault": row.fault, "exception": outcome.exception}
            if row.is_finished:
                ending = events.JobFailed if row.state == "failed" else events.JobSkipped
                self.bus.emit(ending(**facts))
            else:
                again = events.JobReleased if row.fault.cause == "release" else events.JobRetrying
                self.bus.emit(again(**facts, until=to_datetime(row.not_before)))

    def acknowledge(self, row: JobRow | None) -> Reply:
        """Let a job's message be deleted, once any keys that its success names have been."""
        free_keys(self.features, row)
        return Reply.ACKNOWLEDGE

    def _record(self, job: ClaimedJob, outcome: Outcome, ended: float) -> None:
        """Write the outcome. If there are no follow-ups, the same write finalizes the job."""
        incoming, has_run = job.incoming, job.row.state == "running"
        policy = self.registry.policy(incoming.decoded.definition)
        chance = self.backend.random.random() if policy.jitter else 0
        additions, features = None, self.features.of(incoming.decoded)
        if features:
            try:
                additions = job.persist(lambda: self._store_additions(incoming, outcome))
            except InvalidCall as error:
                outcome = failed("invalid", str(error))

        def conclude(row: JobRow) -> JobRow:
            if row.is_finished:  # Cancelled meanwhile, and the first outcome stands.
                return row.remember(outcome, ended) if has_run else row
            final = outcome
            for feature in features:
                row, final = feature.before_record(incoming, row, final)
            if final.suspension:
                return self.decoder.keep(incoming, row.suspend(final, ended))
            row = replace(row, additions=additions).decide(policy, final, ended, chance)
            row = self.conclude(incoming, row, ended, job.lease)
            return row if row.is_finished else _shorten(row, policy, final)

        job.change(conclude)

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

    def _store_additions(self, incoming: IncomingJob, outcome: Outcome) -> StoredText | None:
        for feature in self.features.of(incoming.decoded):
            if stored := feature.store_additions(incoming, outcome):
                return stored
        return None


def _shorten(row: JobRow, policy: Policy, outcome: Outcome) -> JobRow:
    """Keep one frame of a first attempt's traceback, if it cannot become the job's last error.

    Most such jobs succeed at their next try, and three writes would each pay for all of it.
    """
    if row.tries > 1 or policy.within is not None or not (row.fault and outcome.exception):
        return row
    brief = row.fault.traceback and last_frame(outcome.exception)
    return replace(row, fault=replace(row.fault, traceback=brief))


def _summary_may_hide_follow_ups(incoming: IncomingJob) -> bool:
    job = incoming.decoded.definition
    is_complete = bool(incoming.decoded.fingerprints) or incoming.foreign
    return not is_complete or bool(job and job.on_failure)
