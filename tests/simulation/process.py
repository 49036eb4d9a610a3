"""A process: one engine, which yields to the others whenever it waits."""

from contextlib import contextmanager, suppress
from contextvars import Context
from dataclasses import dataclass, field
from math import inf

from greenlet import getcurrent, greenlet

from stoker import JobTimeout, StackError
from stoker.engine import Engine
from stoker.model.errors import Contended
from stoker.process.timeouts import HARD_KILL, Deadline
from tests.simulation.backend import backend_of
from tests.support.meddling import Killed

ENDLESS = "the work never ends"
STALLS = (3, 15, 45, 55, 55, 100)


@dataclass(eq=False)
class Invocation:
    """One invocation of a function, and the faults that it met."""

    began: float
    deadline: float
    jobs: list = field(default_factory=list)
    """The jobs that it has sent or received."""
    met_fault: bool = False
    """A fault struck this invocation. Duplicates and other processes' faults do not count."""
    died: bool = False
    troubled_until: float = 0
    """When the last fault of its calls was over."""
    completed: bool = False
    ended: float = inf
    delivery: object = None
    errors: list = field(default_factory=list)
    """The types of the exceptions that it logged."""

    @property
    def is_untroubled(self):
        """Whether neither it nor any of its jobs met a fault or an error."""
        return not (self.met_fault or self.errors or any(job.faults_met for job in self.jobs))


class Process:
    """A greenlet with its own engine. It is also that engine's clock."""

    def __init__(self, run, role, options=None):
        self.run, self.world, self.role = run, run.world, role
        self.name = f"{role} {len(run.processes) + 1}"
        self.skew = run.world.random.uniform(-1, 1) * run.faults.skew
        self.dead = False
        self.invocation = None
        self.inbox = []
        self.log_keys = {}
        self.version = run.version
        self.backend = backend_of(self)
        self.engine = Engine(self.version.registry, self.backend, options)
        # The real timeouts use signals, which belong to the whole interpreter.
        self._timeouts = timeouts = self.engine._timeouts
        timeouts.limit, timeouts.hard_kill = self._limit, self._hard_kill
        self._context = Context()
        self._greenlet = None
        self._timeout_at = self._ends_at = inf
        self._fired = 0
        run.processes.append(self)
        if self.skew:
            self.world.saw("clock skew")

    def invoke(self, action, then=None, *, limit=inf, delivery=None):
        """Start `action(deadline)`. However it ends, `then` gets the invocation."""

        def main():
            try:
                action(Deadline(self.now() + limit, "Function"))
                invocation.completed = True
            except (Killed, StackError, Contended) as error:
                self.note(f"ends with {type(error).__name__}")
            self._greenlet, invocation.ended = None, self.world.time
            if then and not self.world.violation:
                then(invocation)

        self._ends_at = self.world.time + limit
        self.invocation = invocation = Invocation(self.world.time, self._ends_at, delivery=delivery)
        self._greenlet = greenlet(main, parent=self.run.hub)
        self._greenlet.gr_context = self._context
        self.world.after(0, self._resume)

    def now(self):
        """The time by this process's clock."""
        return self.world.time + self.skew

    def synchronize(self):
        """Do nothing: the skew is what remains after a clock has been corrected."""

    def bounds(self):
        """Ask SQS for its time."""
        return self.call("queues", "queues.time", self.world.bounds)

    def sleep(self, seconds):
        """Let the others run. A timeout or the time limit can interrupt the wait."""
        world = self.world
        if self.dead:  # Unwinding runs `finally` blocks, which a killed process never would.
            raise Killed
        # Time moves on however short the sleep, or a wait for a moment could round to nothing.
        wake = min(world.time + seconds + 1e-6, self._timeout_at, self._ends_at)
        if world.violation or (world.planned and world.planned[0][0] <= wake):
            world.at(wake, self._resume)
            getcurrent().parent.switch()
        else:
            world.time = max(wake, world.time)
        if wake >= self._ends_at:
            world.saw("killed at its time limit")
            self.die("is killed at its time limit")
        if wake >= self._timeout_at:
            self._fired, self._timeout_at = self._fired + 1, self._timeout_at + 1
            self._timeouts.request_replacement("A timeout interrupted the app's code.")
            raise JobTimeout

    def call(self, service, what, action, *, writes=False):
        """Make one request to AWS, which may meet a fault."""
        world, faults = self.world, self.run.faults
        self.sleep(faults.latency())
        world.require(faults.calls < self.run.most_calls, ENDLESS)
        if faults.strikes("contention", 0.15 if writes else 0.03):
            self.run.compete_with(self)
            seconds = faults.slowest * world.pick(3, 8, 15)
            self.invocation.met_fault |= faults.slowest > 0.1
            self.invocation.troubled_until = world.time + seconds
            self.sleep(seconds)
        fault = faults.of_call(writes=writes)
        if fault == "outage":
            self.run.fail_for(service, world.pick(5, 40, 200))
        if world.time < self.run.down_until[service]:
            fault = "throttling"
        if fault is None:
            return self._perform(what, action)
        self.invocation.met_fault = True
        self.note(f"FAULT {fault}: {what}")
        self.invocation.troubled_until = inf
        try:
            return self._inject(fault, what, action)
        finally:
            self.invocation.troubled_until = max(world.time, self.run.down_until[service])

    def stall(self, seconds):
        """Pause between two calls, while SQS may give the message to another worker."""
        self.note(f"FAULT stalls for {seconds} s")
        if self.invocation.delivery and self.world.chance(0.5):
            self.run.queues.redeliver(self.invocation.delivery)
        self.invocation.met_fault, self.invocation.troubled_until = True, self.world.time + seconds
        self.sleep(seconds)

    def die(self, how):
        """End the process at once."""
        self.note(how)
        self.dead = self.invocation.met_fault = self.invocation.died = True
        raise Killed

    def note(self, text):
        """Add a line to the trace."""
        self.world.note(self.name, text)

    def end(self):
        """Unwind the process, if it is still waiting when its run ends."""
        if self._greenlet:
            self.dead = True
            with suppress(Killed):
                self._greenlet.throw(Killed)

    def _inject(self, fault, what, action):
        world = self.world
        if fault == "stall before":
            self.sleep(world.pick(*STALLS))
        if fault == "late write":
            world.after(world.random.uniform(0, 5), lambda: self._land_late(what, action))
        lands = fault not in ("crash before", "throttling", "late write")
        result = self._perform(what, action) if lands else None
        if fault.startswith("crash"):
            self.die("crashes")
        if fault in ("throttling", "lost answer", "late write"):
            raise StackError(fault)
        if fault == "stall after":
            self.sleep(world.pick(*STALLS))
        if fault == "repeated request":  # The SDK heard no answer, and asks again.
            self.run.compete_with(self)
            self.sleep(world.pick(0.1, 3, 10))
            result = self._perform(what, action)
        return result

    def _perform(self, what, action):
        self.note(what)
        return action()

    def _land_late(self, what, action):
        with suppress(StackError):
            self._perform(f"(late) {what}", action)

    def _resume(self):
        self.run.current, self.version.connection._engine = self, self.engine
        self._greenlet.switch()

    def _limit(self, seconds, action, before_interrupt=None):
        outer, fired = self._timeout_at, self._fired
        self._timeout_at = self.world.time + max(seconds, 1e-4)
        try:
            result = action()
        finally:
            self._timeout_at = outer
        if self._fired > fired:
            raise JobTimeout
        return result

    @contextmanager
    def _hard_kill(self, seconds):
        outer = self._ends_at
        self._ends_at = min(outer, self.world.time + max(seconds, 0) + HARD_KILL)
        try:
            yield
        finally:
            self._ends_at = outer
