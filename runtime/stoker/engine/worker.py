"""The path of one delivery."""

from math import inf

from msgspec import Struct
from msgspec.structs import replace

from stoker.core import lifecycle
from stoker.core.catalog import Catalog
from stoker.core.events import JobDeferred, JobDuplicate, JobStarted, JobSucceeded, MessageIgnored
from stoker.core.job_row import JobRow
from stoker.core.limits import Result
from stoker.core.outcome import Outcome, crashed
from stoker.core.quotas import MAX_DELAY
from stoker.core.times import to_datetime
from stoker.engine import ledger
from stoker.engine.alarm import Alarm
from stoker.engine.budget import LEAST, UNLIMITED, Budget
from stoker.engine.bus import Bus
from stoker.engine.follow_ups import FollowUps
from stoker.engine.gates import Gates, Turn
from stoker.engine.intake import Arrival, Ignored, Intake, Timer
from stoker.engine.ledger import Hold, Ledger
from stoker.engine.limiter import NO_PERMITS, Limiter, Permits
from stoker.engine.loader import Loader
from stoker.engine.payloads import Payloads
from stoker.engine.recorder import Recorder
from stoker.engine.runner import Runner
from stoker.engine.waiting import Reply, Waiting, cannot_wait
from stoker.engine.waitlists import Blocked, Waitlists
from stoker.ports import Delivery, Ports


class Worker(Struct):
    catalog: Catalog
    ports: Ports
    intake: Intake
    loader: Loader
    ledger: Ledger
    gates: Gates
    limiter: Limiter
    waitlists: Waitlists
    runner: Runner
    recorder: Recorder
    follow_ups: FollowUps
    waiting: Waiting
    payloads: Payloads
    alarm: Alarm
    bus: Bus

    def deliver(
        self,
        delivery: Delivery,
        budget: Budget = UNLIMITED,
        *,
        whole_timeout: bool = False,
        keep_hidden: bool = False,
    ) -> Reply:
        """Act on a delivery. This never raises: on any error, the message stays.

        With `whole_timeout`, a job starts only if the budget covers all of its timeout.
        With `keep_hidden`, the message is hidden for as long as its job can run.
        """
        try:
            arrival = self.intake.open(delivery)
            if isinstance(arrival, Ignored):
                about = {"message_id": delivery.message_id, "queue": delivery.queue}
                self.bus.emit(MessageIgnored(**about, reason=arrival.reason))
                return Reply.ACKNOWLEDGE
            if isinstance(arrival, Timer):
                return self.waitlists.on_timer(arrival, delivery)
            now, timeout = self.ports.clock.now(), self._timeout(arrival)
            if budget.left(now) < (timeout if whole_timeout else LEAST):
                return self.waiting.hide(delivery, 1)
            if keep_hidden:
                self.waiting.hide(delivery, budget.lease("", timeout, now).until - now)
            if arrival.is_unopened:
                if isinstance(loaded := self.loader.load(arrival, budget), Reply):
                    return loaded
                arrival = loaded
            self.bus.witness(arrival.id, arrival.message)
            if self._is_untracked(arrival, now):
                return self._run_untracked(arrival, budget)
            return self._handle(arrival, budget)
        except Exception as error:
            self.bus.trouble("handling a delivery", error, delivery.message_id)
            with self.bus.tolerating("putting a delivery off", delivery.message_id):
                self.waiting.hide(delivery, min(10 * delivery.receives, MAX_DELAY))
            return Reply.KEEP

    def _handle(self, arrival: Arrival, budget: Budget, ran: Outcome | None = None) -> Reply:
        match self.ledger.claim(arrival, budget):
            case ledger.Settled(row):
                return self._drop_duplicate(arrival, row)
            case ledger.Clash():
                clash = arrival.as_clash()
                self.bus.witness(clash.id, clash.message)
                return self._handle(clash, budget)
            case ledger.NotYet(row, until):
                reason = "Another worker has it." if row.lease else "It is not due."
                return self._wait(arrival, row, Turn(until, reason))
            case ledger.Paused(row):
                self.bus.emit(JobDeferred(**arrival.facts(row.tries), reason="It is paused."))
                return self.waiting.for_resume(arrival)
            case ledger.Unsettled(hold):
                return self.follow_ups.settle(hold, budget)
            case ledger.Crashed(hold, at):
                policy = self.catalog.policy(arrival.reading.definition)
                return self._conclude(hold, crashed(policy), budget, ended=at)
            case ledger.Barred(hold, outcome):
                return self._conclude(hold, outcome, budget)
            case ledger.Unkeyed(hold):
                if lost := self.gates.take_keys(hold):
                    return self._conclude(hold, lost, budget)
                hold.change(lambda row: replace(row, lease=None))
                return self._handle(arrival, budget)
            case ledger.Claimed(hold) if hold.row.state == "running":
                return self._conclude(hold, ran, budget) if ran else self._run(hold, budget)
            case ledger.Claimed(hold):
                return self._run_gated(hold, budget)

    def _run(self, hold: Hold, budget: Budget, permits: Permits = NO_PERMITS) -> Reply:
        arrival = hold.arrival
        if not hold.row.is_finished and self._announce_start(arrival, hold.row.tries):
            outcome = self.runner.attempt(arrival, hold.row.tries, budget, hold.lease)
            return self._conclude(hold, outcome, budget, permits=permits)
        hold.change(lifecycle.unstart)
        self.limiter.release(hold, permits, "unused")
        self.limiter.wake_next(permits)
        if hold.row.is_finished:
            return self.follow_ups.settle(hold, budget)
        return self.waiting.hide(arrival.delivery, 0)

    def _announce_start(self, arrival: Arrival, attempt: int) -> bool:
        """False if a listener timed out, so that the job should start in a new process.

        That is allowed once for each message, or a listener that always hangs would block it.
        """
        self.bus.emit(JobStarted(**arrival.facts(attempt)))
        return not self.alarm.replacement or arrival.delivery.receives > 1

    def _run_gated(self, hold: Hold, budget: Budget) -> Reply:
        match self.gates.enter(hold, budget):
            case Outcome() as outcome:
                return self._conclude(hold, outcome, budget)
            case Turn() as turn:
                if too_long := self._cannot_wait(hold, turn.at):
                    return self._conclude(hold, too_long, budget)
                if hold.change(lambda row: lifecycle.defer(row, turn.at)).is_finished:
                    return self.follow_ups.settle(hold, budget)
                return self._wait(hold.arrival, hold.row, turn)
            case Blocked() as blocked:
                return self._wait_for_limit(hold, blocked, budget)
            case Permits() as permits:
                hold.change(lambda row: lifecycle.start(row, hold.lease, self.ports.clock.now()))
                return self._run(hold, budget, permits)

    def _wait_for_limit(self, hold: Hold, blocked: Blocked, budget: Budget) -> Reply:
        opening = blocked.opening if blocked.opening < inf else None
        if too_long := self._cannot_wait(hold, opening or self.ports.clock.now()):
            return self._conclude(hold, too_long, budget)
        if (reply := self.waitlists.join(hold, blocked)) is None:
            return self.follow_ups.settle(hold, budget)
        reason = f"The {blocked.limit.kind} limit {blocked.limit.key!r} is reached."
        facts, until = hold.arrival.facts(hold.row.tries), to_datetime(opening) if opening else None
        self.bus.emit(JobDeferred(**facts, reason=reason, until=until))
        return reply

    def _cannot_wait(self, hold: Hold, until: float) -> Outcome | None:
        policy = self.catalog.policy(hold.arrival.reading.definition)
        return lifecycle.give_up(policy, hold.row, until) or cannot_wait(hold.arrival, until)

    def _conclude(
        self,
        hold: Hold,
        outcome: Outcome,
        budget: Budget,
        *,
        ended: float | None = None,
        permits: Permits = NO_PERMITS,
    ) -> Reply:
        before = hold.row
        # An outcome that is not recorded would be taken for a crash, and the job would run again.
        hold.retry_until = budget.last_write(hold.lease)
        self.recorder.record(hold, outcome, ended or self.ports.clock.now())
        # Threads that outlive a timeout are still inside the limits, until the lease ends.
        if self.alarm.left_threads:
            permits = permits.except_concurrency()
        self.limiter.release(hold, permits, _result(outcome))
        self.recorder.announce(hold.arrival, before, hold.row, outcome)
        self.limiter.wake_next(permits)
        if hold.row.is_finished:
            return self.follow_ups.settle(hold, budget, outcome.exception)
        return self.waiting.until(hold.arrival, hold.row.not_before)

    def _wait(self, arrival: Arrival, row: JobRow, turn: Turn) -> Reply:
        facts = arrival.facts(row.tries)
        self.bus.emit(JobDeferred(**facts, reason=turn.reason, until=to_datetime(turn.at)))
        return self.waiting.until(arrival, turn.at)

    def _drop_duplicate(self, arrival: Arrival, row: JobRow) -> Reply:
        self.bus.emit(JobDuplicate(**arrival.facts(row.tries), state=row.state))
        if arrival.kept and arrival.kept.blob and arrival.kept.blob not in row.blobs:
            self.payloads.discard(JobRow.key(row.id), arrival.kept.blob)
        return Reply.ACKNOWLEDGE

    def _is_untracked(self, arrival: Arrival, now: float) -> bool:
        """Only a first delivery can go without a row. A later one may follow a crash."""
        job, flow = arrival.reading.definition, arrival.flow
        return (
            job is not None
            and not job.track
            and arrival.delivery.receives == 1
            and not (arrival.seen or arrival.kept or arrival.reading.problem)
            and not (flow.is_linked or flow.slot or flow.depth > self.catalog.max_depth)
            and arrival.reading.message.at <= now
        )

    def _run_untracked(self, arrival: Arrival, budget: Budget) -> Reply:
        began, facts = self.ports.clock.now(), arrival.facts(1)
        if not self._announce_start(arrival, 1):
            return self.waiting.hide(arrival.delivery, 0)
        outcome = self.runner.attempt(arrival, 1, budget, None)
        if outcome.verdict != "succeeded":
            return self._handle(arrival, budget, ran=outcome)
        waited = max(began - max(arrival.delivery.sent, arrival.reading.message.at), 0)
        self.bus.emit(JobSucceeded(**facts, duration=outcome.duration, waited=waited))
        return Reply.ACKNOWLEDGE

    def _timeout(self, arrival: Arrival) -> float:
        return self.catalog.policy(arrival.reading.definition).timeout


def _result(outcome: Outcome) -> Result:
    if outcome.fault is None:
        return "succeeded"
    return "raised" if outcome.fault.cause in ("exception", "timeout") else "other"
