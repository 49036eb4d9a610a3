"""The path of one delivery."""

from math import inf

from msgspec import Struct
from msgspec.structs import replace

from stoker.backends.base import Backend, Delivery
from stoker.engine import claims
from stoker.execution.admission import Admission, Turn
from stoker.execution.claims import ClaimedJob, Claims
from stoker.execution.decoder import Decoder, Ignored, IncomingJob, Timer
from stoker.execution.deferrals import Deferrals, Reply, cannot_wait
from stoker.execution.finalizer import Finalizer
from stoker.execution.follow_ups import FollowUps
from stoker.execution.loader import Loader
from stoker.execution.runner import Runner
from stoker.features.limits.limiter import NO_PERMITS, Limiter, Permits
from stoker.features.limits.rules import Result
from stoker.features.limits.waitlists import Blocked, Waitlists
from stoker.model.events import JobDeferred, JobDuplicate, JobStarted, JobSucceeded, MessageIgnored
from stoker.model.job import JobRow
from stoker.model.outcome import Outcome, crashed
from stoker.model.quotas import MAX_DELAY
from stoker.model.times import to_datetime
from stoker.process.timeouts import LEAST, UNLIMITED, Deadline, Timeouts
from stoker.registry import Registry
from stoker.storage.payloads import Payloads
from stoker.telemetry.bus import EventBus


class Executor(Struct):
    registry: Registry
    backend: Backend
    decoder: Decoder
    loader: Loader
    claims: Claims
    admission: Admission
    limiter: Limiter
    waitlists: Waitlists
    runner: Runner
    finalizer: Finalizer
    follow_ups: FollowUps
    deferrals: Deferrals
    payloads: Payloads
    timeouts: Timeouts
    bus: EventBus

    def deliver(
        self,
        delivery: Delivery,
        deadline: Deadline = UNLIMITED,
        *,
        whole_timeout: bool = False,
        keep_hidden: bool = False,
    ) -> Reply:
        """Act on a delivery. This never raises: on any error, the message stays.

        With `whole_timeout`, a job starts only if the budget covers all of its timeout.
        With `keep_hidden`, the message is hidden for as long as its job can run.
        """
        try:
            incoming = self.decoder.open(delivery)
            if isinstance(incoming, Ignored):
                about = {"message_id": delivery.message_id, "queue": delivery.queue}
                self.bus.emit(MessageIgnored(**about, reason=incoming.reason))
                return Reply.ACKNOWLEDGE
            if isinstance(incoming, Timer):
                return self.waitlists.on_timer(incoming, delivery)
            now, timeout = self.backend.clock.now(), self._timeout(incoming)
            if deadline.left(now) < (timeout if whole_timeout else LEAST):
                return self.deferrals.hide(delivery, 1)
            if keep_hidden:
                self.deferrals.hide(delivery, deadline.lease("", timeout, now).until - now)
            if incoming.is_unopened:
                if isinstance(loaded := self.loader.load(incoming, deadline), Reply):
                    return loaded
                incoming = loaded
            self.bus.witness(incoming.id, incoming.message)
            if self._is_untracked(incoming, now):
                return self._run_untracked(incoming, deadline)
            return self._handle(incoming, deadline)
        except Exception as error:
            self.bus.trouble("handling a delivery", error, delivery.message_id)
            with self.bus.tolerating("putting a delivery off", delivery.message_id):
                self.deferrals.hide(delivery, min(10 * delivery.receives, MAX_DELAY))
            return Reply.KEEP

    def _handle(
        self, incoming: IncomingJob, deadline: Deadline, ran: Outcome | None = None
    ) -> Reply:
        match self.claims.claim(incoming, deadline):
            case claims.AlreadyFinished(row):
                return self._drop_duplicate(incoming, row)
            case claims.Clash():
                clash = incoming.as_clash()
                self.bus.witness(clash.id, clash.message)
                return self._handle(clash, deadline)
            case claims.NotYet(row, until):
                reason = "Another worker has it." if row.lease else "It is not due."
                return self._wait(incoming, row, Turn(until, reason))
            case claims.Paused(row):
                self.bus.emit(JobDeferred(**incoming.facts(row.tries), reason="It is paused."))
                return self.deferrals.for_resume(incoming)
            case claims.Unfinalized(claimed):
                return self.follow_ups.finalize(claimed, deadline)
            case claims.Crashed(claimed, at):
                policy = self.registry.policy(incoming.decoded.definition)
                return self._conclude(claimed, crashed(policy), deadline, ended=at)
            case claims.Barred(claimed, outcome):
                return self._conclude(claimed, outcome, deadline)
            case claims.Unkeyed(claimed):
                if lost := self.admission.take_keys(claimed):
                    return self._conclude(claimed, lost, deadline)
                claimed.change(lambda row: replace(row, lease=None))
                return self._handle(incoming, deadline)
            case claims.Claimed(claimed) if claimed.row.state == "running":
                return (
                    self._conclude(claimed, ran, deadline) if ran else self._run(claimed, deadline)
                )
            case claims.Claimed(claimed):
                return self._run_gated(claimed, deadline)

    def _run(self, claimed: ClaimedJob, deadline: Deadline, permits: Permits = NO_PERMITS) -> Reply:
        incoming = claimed.incoming
        if not claimed.row.is_finished and self._announce_start(incoming, claimed.row.tries):
            outcome = self.runner.attempt(incoming, claimed.row.tries, deadline, claimed.lease)
            return self._conclude(claimed, outcome, deadline, permits=permits)
        claimed.change(JobRow.unstart)
        self.limiter.release(claimed, permits, "unused")
        self.limiter.wake_next(permits)
        if claimed.row.is_finished:
            return self.follow_ups.finalize(claimed, deadline)
        return self.deferrals.hide(incoming.delivery, 0)

    def _announce_start(self, incoming: IncomingJob, attempt: int) -> bool:
        """False if a listener timed out, so that the job should start in a new process.

        That is allowed once for each message, or a listener that always hangs would block it.
        """
        self.bus.emit(JobStarted(**incoming.facts(attempt)))
        return not self.timeouts.replacement or incoming.delivery.receives > 1

    def _run_gated(self, claimed: ClaimedJob, deadline: Deadline) -> Reply:
        match self.admission.enter(claimed, deadline):
            case Outcome() as outcome:
                return self._conclude(claimed, outcome, deadline)
            case Turn() as turn:
                if too_long := self._cannot_wait(claimed, turn.at):
                    return self._conclude(claimed, too_long, deadline)
                if claimed.change(lambda row: row.defer(turn.at)).is_finished:
                    return self.follow_ups.finalize(claimed, deadline)
                return self._wait(claimed.incoming, claimed.row, turn)
            case Blocked() as blocked:
                return self._wait_for_limit(claimed, blocked, deadline)
            case Permits() as permits:
                claimed.change(lambda row: row.start(claimed.lease, self.backend.clock.now()))
                return self._run(claimed, deadline, permits)

    def _wait_for_limit(self, claimed: ClaimedJob, blocked: Blocked, deadline: Deadline) -> Reply:
        opening = blocked.opening if blocked.opening < inf else None
        if too_long := self._cannot_wait(claimed, opening or self.backend.clock.now()):
            return self._conclude(claimed, too_long, deadline)
        if (reply := self.waitlists.join(claimed, blocked)) is None:
            return self.follow_ups.finalize(claimed, deadline)
        reason = f"The {blocked.limit.kind} limit {blocked.limit.key!r} is reached."
        facts, until = (
            claimed.incoming.facts(claimed.row.tries),
            to_datetime(opening) if opening else None,
        )
        self.bus.emit(JobDeferred(**facts, reason=reason, until=until))
        return reply

    def _cannot_wait(self, claimed: ClaimedJob, until: float) -> Outcome | None:
        policy = self.registry.policy(claimed.incoming.decoded.definition)
        return claimed.row.give_up(policy, until) or cannot_wait(claimed.incoming, until)

    def _conclude(
        self,
        claimed: ClaimedJob,
        outcome: Outcome,
        deadline: Deadline,
        *,
        ended: float | None = None,
        permits: Permits = NO_PERMITS,
    ) -> Reply:
        before = claimed.row
        # An outcome that is not recorded would be taken for a crash, and the job would run again.
        claimed.retry_until = deadline.last_write(claimed.lease)
        self.finalizer.record(claimed, outcome, ended or self.backend.clock.now())
        # Threads that outlive a timeout are still inside the limits, until the lease ends.
        if self.timeouts.left_threads:
            permits = permits.except_concurrency()
        self.limiter.release(claimed, permits, _result(outcome))
        self.finalizer.announce(claimed.incoming, before, claimed.row, outcome)
        self.limiter.wake_next(permits)
        if claimed.row.is_finished:
            return self.follow_ups.finalize(claimed, deadline, outcome.exception)
        return self.deferrals.until(claimed.incoming, claimed.row.not_before)

    def _wait(self, incoming: IncomingJob, row: JobRow, turn: Turn) -> Reply:
        facts = incoming.facts(row.tries)
        self.bus.emit(JobDeferred(**facts, reason=turn.reason, until=to_datetime(turn.at)))
        return self.deferrals.until(incoming, turn.at)

    def _drop_duplicate(self, incoming: IncomingJob, row: JobRow) -> Reply:
        self.bus.emit(JobDuplicate(**incoming.facts(row.tries), state=row.state))
        if incoming.stored and incoming.stored.blob and incoming.stored.blob not in row.blobs:
            self.payloads.discard(JobRow.key(row.id), incoming.stored.blob)
        return Reply.ACKNOWLEDGE

    def _is_untracked(self, incoming: IncomingJob, now: float) -> bool:
        """Only a first delivery can go without a row. A later one may follow a crash."""
        job, workflow = incoming.decoded.definition, incoming.workflow
        return (
            job is not None
            and not job.track
            and incoming.delivery.receives == 1
            and not (incoming.seen or incoming.stored or incoming.decoded.problem)
            and not (
                workflow.is_linked or workflow.slot or workflow.depth > self.registry.max_depth
            )
            and incoming.decoded.message.at <= now
        )

    def _run_untracked(self, incoming: IncomingJob, deadline: Deadline) -> Reply:
        began, facts = self.backend.clock.now(), incoming.facts(1)
        if not self._announce_start(incoming, 1):
            return self.deferrals.hide(incoming.delivery, 0)
        outcome = self.runner.attempt(incoming, 1, deadline, None)
        if outcome.verdict != "succeeded":
            return self._handle(incoming, deadline, ran=outcome)
        waited = max(began - max(incoming.delivery.sent, incoming.decoded.message.at), 0)
        self.bus.emit(JobSucceeded(**facts, duration=outcome.duration, waited=waited))
        return Reply.ACKNOWLEDGE

    def _timeout(self, incoming: IncomingJob) -> float:
        return self.registry.policy(incoming.decoded.definition).timeout


def _result(outcome: Outcome) -> Result:
    if outcome.fault is None:
        return "succeeded"
    return "raised" if outcome.fault.cause in ("exception", "timeout") else "other"
