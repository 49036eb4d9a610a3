"""The further checks of a run with supervised workers."""

from contextlib import contextmanager

from stoker.backends.base import FETCH_HIDE
from stoker.model.times import MINUTE
from tests.simulation import app
from tests.simulation.oracle import Oracle
from tests.simulation.supervised.fleet import Worker

LONG_DURATIONS = (50, 70, 110)


class SupervisedOracle(Oracle):
    """It follows each lease through its renewals, and makes some attempts outlast a lease."""

    def __init__(self, run):
        super().__init__(run)
        self.long_share = run.world.pick(0, 0.2, 0.6)
        self._attempts = {}
        """By the tokens of their leases."""
        self._taken = set()

    @contextmanager
    def attempt(self, process, call, given, step):
        """Check the start and the end of a job's body."""
        job, usual = self.jobs.get(given.job_id), call.duration
        if isinstance(process, Worker) and job and self.world.chance(self.long_share):
            call.duration = self.world.pick(*LONG_DURATIONS)
        if call.kind == "untracked":
            is_repeat = call.has_succeeded and not (self.run.faults.struck or self._has_deaths())
            self.world.require(not is_repeat, "an untracked job ran again without cause", call.tag)
        elif job:
            self._check_delay_after_death(job)
            self._check_first_try(job, given)
        try:
            with super().attempt(process, call, given, step):
                if job and job.row.lease:
                    self._attempts[job.row.lease.token] = job.attempts[-1]
                yield
                if call.duration > FETCH_HIDE:
                    self.world.saw("longer than a lease")
        finally:
            call.duration = usual

    def taken(self, delivery):
        """Check that a message did not have to wait for its fetch to lapse."""
        is_first, run = delivery.message_id not in self._taken, self.run
        self._taken.add(delivery.message_id)
        if is_first and run.setup.is_database and not (run.faults.struck or run.operator.has_acted):
            rule = "a fetched message was not handed back"
            self.world.require(delivery.receives == 1, rule, delivery.message_id)

    def killed_for_its_lease(self, worker):
        """Only a fault can keep a supervisor from renewing."""
        has_cause = worker.supervisor.has_met_trouble() or worker.invocation.met_fault
        has_cause |= self.run.faults.struck > 0 and self.run.faults.slowest > 0.1
        self.world.require(has_cause, "a worker was killed without cause", worker.name)

    def _has_deaths(self):
        return any(process.dead for process in self.run.processes)

    def _check_delay_after_death(self, job):
        """With a worker to spare, and no other fault, the retry comes within a minute."""
        run, last = self.run, job.attempts[-1] if job.attempts else None
        is_alone = len(self.calls) == 1 and not (run.faults.struck or run.operator.has_acted)
        if last and last.invocation.died and is_alone and job.call.kind == "plain" and not job.slot:
            self.world.saw("retried after its worker died")
            allowed = MINUTE + app.BACKOFF[min(last.number, len(app.BACKOFF)) - 1]
            is_prompt = self.world.time < last.ended + allowed
            self.world.require(is_prompt, "a dead worker's job was retried late", job)

    def _check_first_try(self, job, given):
        """If answers are all that gets lost, a worker always learns of its own claim."""
        faults = self.run.faults
        if set(faults.kinds) <= {"lost answer", "late write"} and not self._has_deaths():
            is_spent = given.number > 1 and not job.attempts and job.call.kind == "plain"
            self.world.require(not is_spent, "a job that was claimed ahead lost a try", job)

    def _job_stored(self, row):
        if row.lease and (attempt := self._attempts.get(row.lease.token)):
            has_lapsed = attempt.lease_ends < self.world.time < attempt.ended
            self.world.require(not has_lapsed, "an attempt outlasted its lease", row.id)
            attempt.lease_ends = row.lease.until - self.run.faults.skew
        super()._job_stored(row)
