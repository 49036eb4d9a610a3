"""Wires the engine together. Handlers, resident workers and the test harness all run this one.

What every delivery needs is built at once. The rest is imported and built on first use, so that a
cold start pays only for the features that its app has.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from functools import cached_property, partial
from typing import TYPE_CHECKING

from msgspec import Struct

from stoker import entry_points
from stoker.backends.base import Backend
from stoker.dispatch.held_queues import HeldQueues
from stoker.dispatch.parking import Parking
from stoker.dispatch.publisher import Publisher
from stoker.execution.admission import Admission
from stoker.execution.claims import Claims
from stoker.execution.decoder import Decoder
from stoker.execution.deferrals import Deferrals
from stoker.execution.executor import Executor
from stoker.execution.feature import Feature
from stoker.execution.finalizer import Finalizer
from stoker.execution.libraries import with_clean_connections
from stoker.execution.loader import Loader
from stoker.execution.runner import Runner
from stoker.execution.untracked import Untracked
from stoker.model.retry import Policy
from stoker.process.timeouts import KillTimer, Timeouts, Watchdog
from stoker.registry import FeatureSet, Registry
from stoker.storage.index import Index
from stoker.storage.pauses import PauseState
from stoker.storage.payloads import Payloads
from stoker.storage.rows import Rows
from stoker.telemetry.bus import EventBus

if TYPE_CHECKING:
    from stoker.dispatch.bulk import Bulk
    from stoker.execution.leases import Leases
    from stoker.features.steps.journals import Journals
    from stoker.features.workflows.workflows import Workflows
    from stoker.scheduling.dead_letters import DeadLetters


class EngineOptions(Struct, frozen=True, kw_only=True):
    """What a process may choose when it starts. Nothing changes afterwards."""

    defaults: Policy | None = None
    """The timeout and retry settings to use in place of the app's defaults."""
    ignore_maintenance: bool = False
    """Run jobs even while the app is down for maintenance."""
    hard_kill: bool = True
    """End the process if a job ignores its timeout. Off inside a host, such as a test runner."""
    watchdog: Watchdog | None = None
    kill_timer: KillTimer | None = None
    """Leaves the hard kill to a supervisor. Otherwise each attempt starts a thread for it."""
    is_stopping: Callable[[], object] = bool
    """True once the worker has been asked to stop. A resumable job then suspends itself."""


class Engine:
    """An app's registry on a back end, with four entry points.

    Callers use `dispatcher`, `executor`, `scheduler` and `admin`, and may read the `registry` and
    the `clock`. Each part depends only on those made before it, and on the features.
    """

    def __init__(
        self,
        registry: Registry,
        backend: Backend,
        options: EngineOptions | None = None,
        tasks: Mapping[str, Callable[[], Iterator[int]]] | None = None,
    ) -> None:
        """`tasks` are added to each tick's maintenance. Each yields after every short step."""
        self._options = options = options or EngineOptions()
        self._tasks = tasks or {}
        self.registry = registry = registry.with_defaults(options.defaults)
        self._backend, self.clock, clock = backend, backend.clock, backend.clock
        timeouts = Timeouts(
            hard_kill=options.hard_kill, watchdog=options.watchdog, kill_timer=options.kill_timer
        )
        self._timeouts = timeouts
        around = partial(with_clean_connections, owns_process=timeouts.owns_process)
        bus = EventBus(registry, backend.telemetry, timeouts, around)

        # Features, in the order in which they act
        makers = {
            "unique": self._unique_feature,
            "limits": self._limits_feature,
            "workflows": self._workflows_feature,
            "steps": self._steps_feature,
        }
        self._features = features = FeatureSet(registry, makers)

        # Storage
        payloads = Payloads(backend)
        rows = Rows(backend, payloads)
        index = Index(backend, rows)
        pauses = PauseState(rows, clock, ignore_maintenance=options.ignore_maintenance)

        # The fields of `Component`, with which every part below begins
        limits = backend.limits
        shared = registry, backend, clock, limits, timeouts, bus, rows, payloads, index, pauses
        self._shared = shared

        # Execution
        self._parking = Parking(*shared, Publisher(*shared), HeldQueues(*shared))
        decoder = Decoder(*shared)
        deferrals = Deferrals(*shared, features, decoder, self._parking)
        runner = Runner(*shared, features)
        finalizer = Finalizer(*shared, features, decoder, runner, deferrals)
        loader = Loader(*shared, decoder, finalizer, deferrals)
        untracked = Untracked(*shared, runner, deferrals)
        claims = Claims(*shared, features, Admission(*shared, features))
        self._executor = Executor(
            *shared, features, decoder, loader, untracked, claims, runner, finalizer, deferrals
        )
        self.executor = entry_points.Executor(backend, self._executor, timeouts, self._leases)

    @cached_property
    def dispatcher(self) -> entry_points.Dispatcher:
        """Sends calls, chains and batches."""
        from stoker.dispatch.caller import CallerWrites
        from stoker.features.workflows.ids import WorkflowIds
        from stoker.features.workflows.in_order import InOrder

        shared, bulk, workflows = self._shared, self._bulk, self._workflows
        in_order = InOrder(*shared, bulk, WorkflowIds(*shared, workflows.chains, workflows))
        caller = CallerWrites(*shared, bulk.dispatcher)
        return entry_points.Dispatcher(self._backend, in_order, caller)

    @cached_property
    def scheduler(self) -> entry_points.Scheduler:
        """Sends scheduled jobs, and does the periodic maintenance."""
        from stoker.admin.description import DescriptionAdmin
        from stoker.scheduling.maintenance import Maintenance
        from stoker.scheduling.scheduler import Scheduler
        from stoker.scheduling.slots import Slots
        from stoker.scheduling.sweeper import Sweeper

        shared, features, dead = self._shared, self._features, self._dead_letters
        sweeper = Sweeper(*shared, features)
        tasks = {"the app's description": DescriptionAdmin(*shared).refresh, **self._tasks}
        maintenance = Maintenance(*shared, self._parking, dead, sweeper, features, tasks)
        slots = Slots(*shared, self._bulk)
        return entry_points.Scheduler(Scheduler(*shared, slots, maintenance, self._executor))

    @cached_property
    def admin(self) -> entry_points.Admin:
        """Lists and changes jobs, queues and schedules."""
        from stoker.admin.cancellation import Cancellation
        from stoker.admin.description import DescriptionAdmin
        from stoker.admin.jobs import JobAdmin
        from stoker.admin.queues import QueueAdmin
        from stoker.admin.schedules import ScheduleAdmin
        from stoker.admin.signals import SignalAdmin
        from stoker.admin.status import StatusAdmin
        from stoker.admin.workers import WorkerAdmin
        from stoker.features.workflows.batches import Batches
        from stoker.scheduling.stored.schedules import StoredSchedules

        shared, parking, journals = self._shared, self._parking, self._journals
        batches = Batches(*shared)
        chains = self._workflows.chains
        cancellation = Cancellation(*shared, self._features, parking, batches, chains)
        status, signals = StatusAdmin(*shared, journals), SignalAdmin(*shared, journals)
        jobs = JobAdmin(*shared, parking, cancellation, status)
        queues = QueueAdmin(*shared, jobs, self._dead_letters)
        schedules = ScheduleAdmin(*shared, StoredSchedules(*shared))
        workers, description = WorkerAdmin(*shared), DescriptionAdmin(*shared)
        return entry_points.Admin(jobs, queues, schedules, batches, workers, description, signals)

    @cached_property
    def _bulk(self) -> Bulk:
        from stoker.dispatch.bulk import Bulk
        from stoker.dispatch.dispatcher import Dispatcher

        shared, parking = self._shared, self._parking
        return Bulk(*shared, Dispatcher(*shared, parking.publisher, parking, self._features))

    @cached_property
    def _workflows(self) -> Workflows:
        from stoker.features.workflows.chains import Chains
        from stoker.features.workflows.fan_out import FanOut
        from stoker.features.workflows.workflows import Workflows

        shared, bulk = self._shared, self._bulk
        return Workflows(*shared, bulk.dispatcher, FanOut(*shared, bulk), Chains(*shared))

    @cached_property
    def _journals(self) -> Journals:
        from stoker.features.steps.journals import Journals

        return Journals(*self._shared, self._parking)

    @cached_property
    def _dead_letters(self) -> DeadLetters:
        from stoker.scheduling.dead_letters import DeadLetters

        executor = self._executor
        return DeadLetters(*self._shared, executor.decoder, executor.finalizer, self._parking)

    def _leases(self) -> Leases:
        from stoker.execution.leases import Leases
        from stoker.features.limits.permits import renew_permit

        return Leases(*self._shared, partial(renew_permit, self._executor.rows))

    def _unique_feature(self) -> Feature:
        from stoker.features.unique.feature import UniqueFeature

        return UniqueFeature(*self._shared)

    def _limits_feature(self) -> Feature:
        from stoker.features.limits.feature import LimitsFeature
        from stoker.features.limits.waitlist_timers import WaitlistTimers
        from stoker.features.limits.waitlists import Waitlists

        shared, parking, executor = self._shared, self._parking, self._executor
        waitlists = Waitlists(*shared, parking, WaitlistTimers(*shared, parking.publisher))
        return LimitsFeature(*shared, executor.decoder, executor.deferrals, waitlists)

    def _workflows_feature(self) -> Feature:
        from stoker.features.workflows.batches import Batches
        from stoker.features.workflows.feature import WorkflowsFeature

        return WorkflowsFeature(*self._shared, Batches(*self._shared), self._workflows)

    def _steps_feature(self) -> Feature:
        from stoker.features.steps.feature import StepsFeature

        return StepsFeature(*self._shared, self._journals, self._options.is_stopping)
