"""Supervised resident workers, in place of Lambda's worker function."""

from contextlib import contextmanager
from math import inf

from stoker import StackError
from stoker.model.errors import Contended
from stoker.process.timeouts import HARD_KILL
from stoker.workers.child import LEASE_ENDING
from stoker.workers.settings import Settings
from tests.simulation.app import QUEUES
from tests.simulation.lambdas import Platform
from tests.simulation.services import job_id_of
from tests.simulation.supervised.supervisor import Killable, Supervisor, UntilDead

TIMEOUT = 120
"""The timeout of a supervised job, which is several leases long."""


class Fleet(Platform):
    """Wakes or starts a worker when a message is visible. Ticks come as on AWS."""

    def __init__(self, run):
        super().__init__(run)
        self.size = run.world.pick(2, 3, 4)
        self._workers = []

    @property
    def is_saturated(self):
        """Whether every worker is busy."""
        return sum(worker.is_busy for worker in self._workers) >= self.size

    def poll_soon(self):
        """Plan a poll, unless no worker could take the message."""
        if not self.is_saturated:
            super().poll_soon()

    def _poll(self):
        self._poll_at = inf
        self._workers = [worker for worker in self._workers if worker.is_busy or worker.is_usable]
        idle = [worker for worker in self._workers if not worker.is_busy]
        if self.ready_queues():
            if not idle and len(self._workers) < self.size:
                self._workers.append(Worker(self.run))
                idle = self._workers[-1:]
            if idle:
                self.world.pick(*idle).wake()
            # The next worker is not woken for a message that this one is about to fetch.
            self.world.after(self.faults.slowest, self.poll_soon)
        else:
            self.poll_soon()

    def ready_queues(self):
        """The queues that have a visible message."""
        firsts = ((name, queue.first()) for name, queue in self._queues)
        return [name for name, first in firsts if first and first.visible <= self.world.time]


class Worker(Killable):
    """A process that runs the real pipeline. Each delivery is an invocation, as on Lambda.

    A job that is claimed together with the record of the last one shares its invocation.
    """

    def __init__(self, run):
        settings, defaults = Settings(queues=QUEUES, timeout=TIMEOUT), run.version.registry.defaults
        super().__init__(run, "worker", settings.engine_options(defaults, bool))
        self.is_busy = False
        self.supervisor = Supervisor(self)
        self._state = UntilDead(self, self.supervisor.child.state)
        self._pipeline = self.engine.executor.pipeline(supervision=self._state)
        self._has_found_nothing = False

    @property
    def is_usable(self):
        """Whether it may take another job."""
        is_outdated = self.version is not self.run.version
        return not (self.dead or is_outdated or self.engine.executor.replacement)

    def wake(self):
        """Work until there is nothing to fetch."""
        self.is_busy = True
        self.supervisor.watch()
        self.invoke(lambda _: self._work(), self._after)

    def killed_by_supervisor(self):
        """Die of the supervisor's SIGKILL."""
        reason = self.supervisor.child.killed_because
        self.world.saw(f"killed: {reason}")
        if reason == LEASE_ENDING:
            self.run.oracle.killed_for_its_lease(self)
        self.kill(f"is killed by its supervisor. {reason}")

    def _work(self):
        pipeline, self._has_found_nothing = self._pipeline, False
        while self.is_usable:
            try:
                self._has_found_nothing = not self._run_next()
            except (StackError, Contended):
                self.sleep(self.world.pick(2, 8))
            if not (pipeline._claimed or pipeline._proposal):
                break
        if not self.is_usable:
            pipeline.close()
            self._has_found_nothing = True

    def _run_next(self):
        # SQS takes a request for each queue, which would use up the requests that can meet faults.
        queues = QUEUES if self.run.setup.is_database else self.run.platform.ready_queues()
        if not self._pipeline.peek(queues or QUEUES[:1], 0):
            return False
        self.invocation.delivery = delivery = self._pipeline.pop()
        self.note(f"takes {delivery.message_id} of {delivery.queue}")
        self.run.oracle.taken(delivery)
        if message := self.run.queues.queues[delivery.queue].messages.get(delivery.message_id):
            self.run.oracle.involve(self, job_id_of(message))
        self._pipeline.run(delivery)
        return True

    def _after(self, invocation):
        self.run.oracle.invocation_ended(invocation)
        if self.run.platform.is_saturated and not self._has_found_nothing:
            self.run.oracle.last_saturated = self.world.time
        if not (self.dead or self._has_found_nothing):
            return self.wake()
        self.is_busy = False
        if not self.is_usable:
            self.supervisor.after_exit()
        return self.run.platform.poll_soon()

    @contextmanager
    def _hard_kill(self, seconds):
        self._state.kill_after(max(seconds, 0) + HARD_KILL)
        try:
            yield
        finally:
            self._state.kill_after(None)
