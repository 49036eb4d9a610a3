"""A worker's supervisor. The real `Child` decides, and the real `SharedState` informs it."""

from functools import partial
from types import SimpleNamespace

from stoker.execution.leases import Leases
from stoker.workers.assignment import Assignment
from stoker.workers.child import Child
from stoker.workers.replacement import Progress
from stoker.workers.settings import Settings
from tests.simulation.app import Active
from tests.simulation.process import Process
from tests.support.meddling import Killed

TICK = 0.5
"""Slower than the real one, which saves time and leaves the kill less of a margin."""


class Killable(Process):
    """A process that another can kill."""

    def kill(self, how):
        """End the process before it does anything more."""
        if not self.dead:
            self.note(how)
            self.dead = True
            if self._greenlet is not None:
                self.invocation.met_fault = self.invocation.died = True
                self.world.after(0, self._resume)

    def _resume(self):
        if self._greenlet and self.dead:
            self.run.current = self
            self._greenlet.throw(Killed)
        elif self._greenlet is not None:
            super()._resume()


class LeasesOfThread:
    """`Leases` on the back end of whichever thread calls it."""

    def __getattr__(self, method):
        assert hasattr(Leases, method)
        return lambda *args: getattr(Active.run.current.engine.executor.leases, method)(*args)


class Supervisor:
    """Looks after one worker while it is busy. Each of its threads is a process of the run."""

    def __init__(self, worker):
        self._worker, self._run, self._world = worker, worker.run, worker.world
        launch = SimpleNamespace(spawn=lambda *_: worker)
        self.child = Child(launch, Assignment(settings=Settings(queues=())), Progress(), self)
        self.child.engine = SimpleNamespace(executor=SimpleNamespace(leases=LeasesOfThread()))
        self._threads, self._idle_threads = [], []
        self._is_watching = self._is_dead = False

    def watch(self):
        """Begin to look at the worker, until it is idle."""
        if not self._is_watching:
            self._is_watching = True
            self._world.after(TICK * self._world.random.random(), self._look)

    def after_exit(self):
        """Settle what the worker has left."""
        if not self._is_dead:
            self.child.close()

    def run(self, doing, request, then=bool):
        """As `Background.run`."""
        thread = self._idle_threads.pop() if self._idle_threads else self._new_thread()
        results = []

        def done(invocation):
            if invocation.met_fault:
                self._worker.invocation.met_fault = True
                self._run.oracle.invocation_ended(invocation)
            if thread.dead:
                self.die()
            else:
                self._idle_threads.append(thread)
                then(results[0] if results else None)

        def ask(_):
            answer = request()
            if answer and self._run.faults.strikes("slow answer to a renewal", 0.1):
                thread.stall(self._world.pick(12, 30))
            results.append(answer)

        self._world.saw(doing)
        thread.invoke(ask, done)

    def has_met_trouble(self):
        """Whether a fault has struck any of its requests."""
        return any(thread.has_met_fault for thread in self._threads)

    def die(self):
        """End the supervisor, and its worker with it."""
        if not self._is_dead:
            self._is_dead = True
            for thread in self._threads:
                thread.kill("dies with its process")
            self._worker.kill("dies with its supervisor")

    def _new_thread(self):
        self._threads.append(thread := Thread(self._run, "supervisor"))
        thread.skew = self._worker.skew
        return thread

    def _look(self):
        worker = self._worker
        self._is_watching = worker.is_busy and not worker.dead
        if not self._is_watching:
            return
        if self._run.faults.strikes("supervisor killed", 0.01):
            self.die()
        if self._run.faults.strikes("outage during a job", 0.02):
            self._run.fail_for("table", self._world.pick(5, 20, 30, 40, 70))
        if not self._is_dead:
            self.child.look_after(self._world.time)
        self._world.after(TICK, self._look)


class Thread(Killable):
    """One of a supervisor's threads."""

    _has_met_fault = False

    @property
    def has_met_fault(self):
        """Whether any of its requests has."""
        return self._has_met_fault or self.invocation.met_fault

    def invoke(self, action, then):
        """Make a request."""
        self._has_met_fault = self.invocation is not None and self.has_met_fault
        super().invoke(action, then)


class UntilDead:
    """A worker's side of its shared memory. Unwinding a dead worker must write nothing there."""

    def __init__(self, worker, state):
        self._worker, self._state = worker, state

    def __getattr__(self, method):
        return partial(self._call, getattr(self._state, method))

    def _call(self, method, *args):
        if not self._worker.dead:
            method(*args)
