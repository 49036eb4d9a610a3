"""Watching a run: what is sent, what bodies do, what is logged, and which outcomes are stored."""

from contextlib import contextmanager
from math import inf

import msgspec

from stoker import Fail, JobTimeout, Release, Skip, StackError
from stoker.execution.job import LeaseLost
from stoker.execution.loader import EXTRA_DEATHS
from stoker.features.workflows.batch_rows import BatchRow
from stoker.model import events
from stoker.model.errors import Contended
from stoker.model.job import JobRow
from tests.simulation import outcomes, starts
from tests.simulation.app import TRIES, JobError
from tests.simulation.model import POISON, Attempt, Job
from tests.simulation.slots import Slots

EXPECTED = (StackError, LeaseLost, Contended, JobError, Release, Fail, Skip, JobTimeout)

_JOB_ROW, _BATCH_ROW = msgspec.json.Decoder(JobRow), msgspec.json.Decoder(BatchRow)


class Oracle:
    """Keeps its own record of a run, and checks each event against it."""

    def __init__(self, run):
        self.run, self.world = run, run.world
        self.tolerance = 2 * run.faults.skew + 0.001
        """How far two clocks can differ."""
        self.calls, self.jobs, self.batches = {}, {}, {}
        self.chains = []
        self.slots = Slots(self)
        self.pauses = []
        self.cleared = set()
        self.idle_keys = set()
        self.faults_met = 0
        self.last_saturated = 0
        """When every worker was last busy, which is never so on Lambda."""
        self._finalized = {}

    def expect(self, job_id, call, slot=None):
        """The job with this id. If it is new, check that its call may make one."""
        if job_id not in self.jobs:
            self.jobs[job_id] = job = Job(job_id, call, self.world.time, slot)
            if slot:
                self.slots.made(job)
            else:
                rule = "a job was made twice" if call.jobs else "a job was made before it was due"
                self.world.require(len(call.jobs) < call.allowed(), rule, job)
            call.jobs.append(job)
        return self.jobs[job_id]

    def like(self, job):
        """The other jobs with its key."""
        call = job.call
        return [
            other
            for other in self.jobs.values()
            if other is not job and (other.call.kind, other.call.key) == (call.kind, call.key)
        ]

    def on_message(self, process, job_id, message):
        """Note that a process is about to send or claim a job."""
        call, slot = self.calls.get(message.args.get("tag")), message.workflow.slot
        if call and not call.is_unfollowed:
            self.expect(job_id, call, slot and slot.at)
        if message.workflow.carried:
            self.world.saw("relayed report")
        self.involve(process, job_id)

    def involve(self, process, job_id):
        """From now on, a fault in this invocation can affect the job."""
        if (job := self.jobs.get(job_id)) and job not in process.invocation.jobs:
            process.invocation.jobs.append(job)
            job.invocations.append(process.invocation)

    def accepted(self, job_id):
        """SQS has a message. Returns the latest generation that it can belong to."""
        if job := self.jobs.get(job_id):
            job.is_accepted = True
        return job.generation if job else 0

    def dead_lettered(self, job_id, generation):
        """Note that a job's message has become a dead letter."""
        if job := self.jobs.get(job_id):
            job.dead_generation = max(job.dead_generation, generation)

    def invocation_ended(self, invocation):
        """Note whether an invocation met a fault."""
        self.faults_met += invocation.met_fault
        if invocation.met_fault:
            self.run.faults.last_trouble = self.world.time

    def stored(self, record):
        """Check a record that has just been written."""
        kind = record.key.partition(":")[0]
        if kind == "job":
            self._job_stored(_JOB_ROW.decode(record.data))
        elif kind == "journal":
            self.run.journeys.journal_stored(record)
        elif kind == "batch":
            outcomes.batch_stored(self, _BATCH_ROW.decode(record.data))
        elif kind == "unique":
            holder = self.jobs[msgspec.json.decode(record.data)["holder"]]
            # A slow producer's key, for a job that has ended, holds nothing. Nor does the key of
            # a job whose arguments no worker can read, which it would take to delete the row.
            if holder.outcomes or holder.call.padding == POISON:
                self.idle_keys.add(record.version)
        elif kind == "scheduler":
            self.slots.stored(record)

    def on_event(self, process, event):
        """Check an event that a process has logged."""
        world, exception = self.world, getattr(event, "exception", None)
        if world.trace is not None:
            about = [getattr(event, name, None) for name in ("job_id", "reason", "doing", "fault")]
            process.note(" ".join(map(str, ["logs", type(event).__name__, *filter(None, about)])))
        if exception and isinstance(event, events.Trouble):
            process.invocation.errors.append(type(exception))
        if exception and not isinstance(exception, EXPECTED):
            world.require(False, "the engine raised", repr(exception))
        if isinstance(event, events.JobTimedOut):
            process.invocation.met_fault = True  # It may have had no time left to start the body.
        elif isinstance(event, events.JobStarted):
            self._maybe_delay_start(process, self.jobs.get(event.job_id))
        elif isinstance(event, events.SlotSkipped):
            self.slots.skipped(event)
        elif isinstance(event, events.JobDeferred) and " limit " in event.reason:
            world.saw(f"wait for a {event.reason.split()[1]} limit")
            # A stalled worker can log a wait after the job has been woken and has started.
            if (job := self.jobs.get(event.job_id)) and event.attempt >= job.row.tries:
                job.blocked = min(job.blocked, world.time)
        elif isinstance(event, events.JobDeferred) and "unique key" in event.reason:
            world.saw("wait for a unique key")

    @contextmanager
    def attempt(self, process, call, given, step):
        """Check the start and the end of a job's body."""
        world, job = self.world, self.jobs.get(given.job_id)
        process.note(f"STARTS {call.tag}, attempt {given.number}, to {step}")
        generation = job.generation if job else 0
        attempt = Attempt(given.number, generation, step, process.invocation, world.time)
        if job:
            starts.check(self, job, attempt)
            if job.row and job.row.lease:
                attempt.lease_ends = job.row.lease.until - self.run.faults.skew
            job.attempts.append(attempt)
            job.blocked = inf
        if process.name.startswith("scheduler"):
            world.saw("inline run")
        try:
            yield
            attempt.succeeded = call.has_succeeded = True
        except BaseException as error:
            attempt.raised = type(error)
            raise
        finally:
            attempt.ended = world.time
            world.require(world.time <= attempt.lease_ends, "an attempt outlasted its lease", job)
            world.saw(f"job: {call.kind}")
            world.saw(f"attempt: {step}")
            process.note(f"ENDS {call.tag}")
            if not process.dead and self.run.faults.strikes("brownout", 0.25):
                self.run.fail_for("table", world.pick(0.2, 2, 8, 20))

    def poisoned(self, process, key, payload):
        """A process has downloaded a payload that kills it."""
        world = self.world
        world.saw("poisonous payload")
        world.require(process.role == "worker", f"a payload killed the {process.role}")
        for job in self.jobs.values():
            if job.call.padding == POISON and job.call.tag in payload:
                job.workers_killed += 1
                job.deadly_copies.add(key)
                # A fault or a repeated dispatch can add a message, or repeat the follow-ups.
                most = (TRIES + EXTRA_DEATHS) * (job.generation + 1)
                most += EXTRA_DEATHS * (self.run.faults.struck + len(job.deadly_copies) - 1)
                world.require(job.workers_killed <= most, "a payload killed with no try spent", job)

    def hook_started(self, failure):
        """Check that a failure hook runs only for a failed job."""
        self.world.saw("failure hook")
        if job := self.jobs.get(failure.job_id):
            job.hooks += 1
            self.world.require(job.row.state == "failed", "a hook ran without a failure", job)

    def _maybe_delay_start(self, process, job):
        """Use up most of a lease, which matters most to an attempt that will not end by itself."""
        will_hang = job and job.call.script[:1] in (["hang"], ["ignore the timeout"])
        if self.run.faults.strikes("stall before a start", 0.5 if will_hang else 0.03):
            process.stall(self.world.pick(35, 35, 55))

    def _job_stored(self, row):
        world = self.world
        if world.trace is not None:
            world.note("", f"  {_describe(row, world.began)}")
        if row.parked is not None:
            world.saw("held" if row.held else "parked")
        if row.blobs:
            world.saw("large payload")
        self._note_age(row)
        self.run.journeys.job_stored(row)
        if job := self.jobs.get(row.id):
            outcomes.job_stored(self, job, row)
            job.row, job.is_accepted = row, True
            job.first_write = min(job.first_write, world.time)
            if job.first_claim == inf and (row.lease or row.keyed):
                job.first_claim = world.time

    def _note_age(self, row):
        """On AWS, only two long delays in a row can hold a duplicate past the retention."""
        world = self.world
        can_outlast = self.run.setup.is_database or world.counts["old message"] > 1
        if row.finalized:
            self._finalized[row.id, row.generation] = world.time
        elif row.id in self.jobs and can_outlast:
            age = world.time - self._finalized.get((row.id, row.generation), inf)
            if age > self.run.limits.retention - self.tolerance:
                world.abandon("an id came back after the retention")


def _describe(row, epoch):
    moments = {"due": row.not_before, "lease": row.lease and row.lease.until, "parked": row.parked}
    words = [
        f"{row.state} generation={row.generation} tries={row.tries}",
        *(f"{name}={at - epoch:.2f}" for name, at in moments.items() if at),
        *(flag for flag in ("held", "keyed", "finalized", "forgotten") if getattr(row, flag)),
    ]
    return " ".join(words)
