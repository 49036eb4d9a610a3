"""The four entry points to the engine. Each lists what callers may do, and hides its parts."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cached_property
from math import inf
from typing import TYPE_CHECKING

from stoker.backends.base import Backend, Delivery
from stoker.execution import executor
from stoker.model.errors import Refused
from stoker.model.job import JobRow
from stoker.process.timeouts import Timeouts
from stoker.registry import JobDefinition

if TYPE_CHECKING:
    from stoker.admin.description import DescriptionAdmin
    from stoker.admin.jobs import JobAdmin
    from stoker.admin.queues import QueueAdmin
    from stoker.admin.schedules import ScheduleAdmin
    from stoker.admin.signals import SignalAdmin
    from stoker.admin.workers import WorkerAdmin
    from stoker.dispatch.caller import CallerWrites
    from stoker.execution.leases import Leases, Supervision
    from stoker.execution.pipeline import Pipeline
    from stoker.features.workflows.batches import Batches
    from stoker.features.workflows.in_order import InOrder
    from stoker.scheduling import scheduler


class Dispatcher:
    """Sends calls, chains and batches."""

    def __init__(self, backend: Backend, in_order: InOrder, caller: CallerWrites) -> None:
        self.new_id = backend.token
        self.send = caller.dispatcher.send
        self.send_workflow = in_order.send_workflow
        self.send_in_order = in_order.send
        self.send_in = caller.dispatcher.send_in
        self.target = backend.identity
        """Names the back end in an outbox. Empty for one that does not outlive its process."""
        self.caller_sql, self.caller = backend.caller_sql, caller


class Executor:
    """Runs deliveries in this process, and reports on the process."""

    def __init__(
        self,
        backend: Backend,
        parts: executor.Executor,
        timeouts: Timeouts,
        leases: Callable[[], Leases],
    ) -> None:
        self._backend, self._parts, self._timeouts = backend, parts, timeouts
        self._leases = leases
        self.is_on_database = backend.schema is not None
        self.execute = parts.execute
        self.decode = parts.decoder.open
        self.guard = timeouts.guard
        self.emit = parts.bus.emit
        self.trouble = parts.bus.trouble
        self.tolerating = parts.bus.tolerating
        self.owns_process = timeouts.owns_process
        """False if the process belongs to a host, such as a test runner, and must not be ended."""

    @cached_property
    def leases(self) -> Leases:
        """The requests that a supervisor makes for its workers."""
        return self._leases()

    @property
    def attempts(self) -> int:
        """How many attempts have started."""
        return self._parts.runner.attempts

    @property
    def replacement(self) -> str | None:
        """Why this process must be replaced before it runs another job, if it must."""
        return self._timeouts.replacement

    def prepare(self, jobs: Sequence[JobDefinition]) -> None:
        """Load what the first delivery of these jobs would have to. No request is made."""
        for name in {name for job in jobs for name in job.features}:
            self._parts.features.named(name)
        if any(job.track for job in jobs):
            self._backend.prepare(any(job.features for job in jobs))

    def pipeline(
        self,
        give_up: Callable[[], object] = bool,
        thorough: bool = False,
        supervision: Supervision | None = None,
    ) -> Pipeline:
        """What a resident worker fetches and runs deliveries with. See `Backend.consumer`."""
        from stoker.execution.pipeline import Pipeline

        consumer = self._backend.consumer(self._backend, give_up, thorough)
        return Pipeline(self._parts, consumer, supervision)

    def acknowledge(self, delivery: Delivery) -> None:
        """Delete a delivery's message from its queue."""
        self._backend.queues.delete(delivery)

    def release(self, delivery: Delivery) -> None:
        """Return a delivery to its queue without running it."""
        self._parts.deferrals.hide(delivery, 0)


class Scheduler:
    """Sends scheduled jobs, and does the periodic maintenance."""

    def __init__(self, parts: scheduler.Scheduler) -> None:
        self._maintenance = parts.maintenance
        self.tick = parts.tick

    def prepare(self) -> None:
        """Load what the first tick would have to. No request is made."""
        self._maintenance.features.all()
        self._maintenance.backend.prepare(True)

    def maintain(self, until: float = inf) -> None:
        """Do a tick's maintenance to the end or until a time, and send no schedule's job."""
        self._maintenance.tasks().work(until)


class Admin:
    """Everything that the command line, the dashboard and upkeep jobs can see and do."""

    def __init__(
        self,
        jobs: JobAdmin,
        queues: QueueAdmin,
        schedules: ScheduleAdmin,
        batches: Batches,
        workers: WorkerAdmin,
        description: DescriptionAdmin,
        signals: SignalAdmin,
    ) -> None:
        self.jobs, self.queues, self.schedules, self.batches = jobs, queues, schedules, batches
        self.stored_schedules = schedules.stored
        self.workers, self.description = workers, description
        self.now = jobs.backend.clock.now
        self.synchronize_clock = jobs.backend.clock.synchronize
        self.metrics = jobs.backend.metrics
        self.schema = jobs.backend.schema
        """A database's tables. None on AWS."""
        self.retention = jobs.backend.limits.retention
        """How long a finished job is remembered, in seconds."""
        self.status, self.details = jobs.status.status, jobs.status.details
        self.result, self.poll = jobs.status.result, jobs.status.pauses_until_finished
        self.suspensions = jobs.status.suspensions
        self.signal = signals.send
        self.controls = queues.pauses.current
        self.release_held = jobs.parking.release_held
        """As `queues.release_held`, without waiting for workers to notice that a pause is over."""
        self.recently_unreadable = jobs.index.recently_unreadable
        self.has_next_link = jobs.cancellation.chains.has_next
        self._index = jobs.index

    def read_jobs(self, ids: Sequence[str]) -> list[JobRow | Refused]:
        """Read many jobs at once. A record that this version cannot read gives a refusal."""
        found = self._index.read(JobRow, [JobRow.key(job_id) for job_id in ids])
        return [
            Refused(str(seen.error)) if seen.error else seen.row or self.jobs.require(job_id)
            for job_id, seen in zip(ids, found, strict=True)
        ]
