"""One run: a seed decides the work, the faults and the order in which everything happens."""

import re
from collections import Counter

from greenlet import getcurrent

from stoker.backends.memory.storage import MemoryBlobs
from tests.simulation.app import FIRST, SECOND, Active
from tests.simulation.audit import audit
from tests.simulation.faults import Faults
from tests.simulation.journeys import Journeys
from tests.simulation.operators import Operator
from tests.simulation.patches import patched_engine
from tests.simulation.process import ENDLESS
from tests.simulation.producers import Producers
from tests.simulation.services import Table
from tests.simulation.setups import setup_of
from tests.simulation.world import World

MOST_CALLS = 30_000
"""A run that makes this many requests is taken to be endless."""


class Run:
    """The services, processes and checks of one seed."""

    def __init__(self, seed, *, tracing=False, most_calls=MOST_CALLS):
        self.most_calls = most_calls
        self.seed, self.version, self.hub = seed, FIRST, getcurrent()
        self.world = World(seed, tracing=tracing)
        self.setup = setup = setup_of(seed)
        self.limits = setup.limits
        self.scenario = scenario = setup.scenario_of(seed)
        self.is_only_scenario = scenario is not None and self.world.chance(0.6)
        odds = scenario.odds if scenario else {}
        self.faults = Faults(self.world, setup.faults, odds, has_others=not self.is_only_scenario)
        self.oracle = setup.oracle(self)
        self.table, self.queues = Table(self), setup.queues(self)
        self.bucket = MemoryBlobs(self.world)
        self.down_until = Counter()
        self.processes, self.current = [], None
        self.platform = setup.platform(self)
        self.operator = Operator(self)
        self.producers = Producers(self)
        self.journeys = Journeys(self)

    def play(self):
        """Run until nothing is left to do or a check fails, and then audit the result."""
        world, Active.run = self.world, self
        if self.scenario:
            self.scenario.plan(self)
        if not self.is_only_scenario:
            self.producers.plan()
            self.operator.plan()
        world.after(world.random.uniform(0, 60), self.platform.every_minute)
        try:
            world.run()
        finally:
            for process in self.processes:
                process.end()
        if not (world.violation or world.is_abandoned):
            audit(self)
        return self

    def fail_for(self, service, seconds):
        """Make every call to a service fail for a while."""
        self.world.note(service, f"FAULT fails for {seconds} s")
        self.down_until[service] = max(self.down_until[service], self.world.time + seconds)

    def deploy(self):
        """Rename a queue and most jobs. Invocations that are under way finish on the old code."""
        if self.version is FIRST:
            self.world.note("", "DEPLOY")
            self.world.saw("deploy")
            self.version = SECOND

    def compete_with(self, process):
        """Have other processes compete for the job that this one is working on."""
        world, invocation = self.world, process.invocation
        job = invocation.jobs[-1] if invocation.jobs else None
        process.note("is delayed while others compete for its job")
        if invocation.delivery and world.chance(0.5):
            self.queues.redeliver(invocation.delivery)
        if world.chance(0.5):
            self.platform.maintain()
        if job and self.operator.cancels and world.chance(0.3):
            self.operator.cancel(job)

    def format_trace(self):
        """The trace, with each job's tag in place of its id, and other long ids shortened."""
        faults = ", ".join(self.faults.kinds) or "no faults"
        lines = [f"Seed {self.seed}, on {self.setup.name}, with: {faults}"]
        lines += [f"  Scenario: {self.scenario.plan.__doc__}"] if self.scenario else []
        lines += [
            f"  {call.tag} is {call.kind} on {call.queue}, key={call.key!r} delay={call.delay}"
            for call in self.oracle.calls.values()
        ]
        lines += [f"{at:12.3f}  {who:<13} {text}" for at, who, text in self.world.trace]
        lines.append(
            f"VIOLATION: {self.world.violation}" if self.world.violation else "No violation."
        )
        text = "\n".join(lines)
        for job in sorted(self.oracle.jobs.values(), key=lambda job: -len(job.id)):
            if not job.id.startswith("message"):
                text = text.replace(job.id, str(job))
        return re.sub(r"\b([0-9a-f]{4})[0-9a-f]{12,}", r"\1", text)


def sweep(seeds):
    """How often each thing happened in these runs, and the violation of each that had one."""
    counts, failures = Counter(), {}
    with patched_engine():
        for seed in seeds:
            run = Run(seed).play()
            counts.update(run.world.counts, calls=run.faults.calls, jobs=len(run.oracle.jobs))
            if run.world.violation:
                failures[seed] = run.world.violation
    return counts, failures


def first_to_catch(mutation, seeds):
    """The first seed that shows a planted fault's violation, or None."""
    # A planted fault can make a run endless, which is slow to see and seldom what is looked for.
    most_calls = MOST_CALLS if mutation.violation == ENDLESS else MOST_CALLS // 10
    with patched_engine(), mutation.applied() as mismatches:
        for seed in seeds:
            violation = Run(seed, most_calls=most_calls).play().world.violation
            if mismatches:
                raise LookupError(f"{mutation.target} has changed.") from mismatches[0]
            if mutation.is_shown_by(violation):
                return seed
    if not mutation.calls:
        raise LookupError(f"Nothing calls {mutation.target}. Update {mutation.rule!r}.")
    return None
