"""Wires the engine together. Handlers, resident workers and the test harness all run this one."""

from collections.abc import Callable, Iterator, Mapping
from functools import partial

from msgspec import Struct

from stoker import entry_points
from stoker.admin.cancellation import Cancellation
from stoker.admin.description import DescriptionAdmin
from stoker.admin.jobs import JobAdmin
from stoker.admin.queues import QueueAdmin
from stoker.admin.schedules import ScheduleAdmin
from stoker.admin.signals import SignalAdmin
from stoker.admin.status import StatusAdmin
from stoker.admin.workers import WorkerAdmin
from stoker.backends.base import Backend
from stoker.dispatch.bulk import Bulk
from stoker.dispatch.caller import CallerWrites
from stoker.dispatch.dispatcher import Dispatcher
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
from stoker.execution.leases import Leases
from stoker.execution.libraries import with_clean_connections
from stoker.execution.loader import Loader
from stoker.execution.runner import Runner
from stoker.execution.untracked import Untracked
from stoker.features.limits.feature import LimitsFeature
from stoker.features.limits.permits import renew_permit
from stoker.features.limits.waitlist_timers import WaitlistTimers
from stoker.features.limits.waitlists import Waitlists
from stoker.features.steps.feature import StepsFeature
from stoker.features.steps.journals import Journals
from stoker.features.unique.feature import UniqueFeature
from stoker.features.workflows.batches import Batches
from stoker.features.workflows.chains import Chains
from stoker.features.workflows.fan_out import FanOut
from stoker.features.workflows.feature import WorkflowsFeature
from stoker.features.workflows.ids import WorkflowIds
from stoker.features.workflows.in_order import InOrder
from stoker.features.workflows.workflows import Workflows
from stoker.model.retry import Policy
from stoker.process.timeouts import KillTimer, Timeouts, Watchdog
from stoker.registry import FeatureSet, Registry
from stoker.scheduling.dead_letters import DeadLetters
from stoker.scheduling.maintenance import Maintenance
from stoker.scheduling.scheduler import Scheduler
from stoker.scheduling.slots import Slots
from stoker.scheduling.stored.schedules import StoredSchedules
from stoker.scheduling.sweeper import Sweeper
from stoker.storage.index import Index
from stoker.storage.pauses import PauseState
from stoker.storage.payloads import Payloads
from stoker.storage.rows import Rows
from stoker.telemetry.bus import EventBus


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
        options = options or EngineOptions()
        self.registry = registry = registry.with_defaults(options.defaults)
        self._backend, self.clock, clock = backend, backend.clock, backend.clock
        timeouts = Timeouts(
            hard_kill=options.hard_kill, watchdog=options.watchdog, kill_timer=options.kill_timer
        )
        self._timeouts = timeouts
        around = partial(with_clean_connections, owns_process=timeouts.owns_process)
        bus = EventBus(registry, backend.telemetry, timeouts, around)
        by_name: dict[str, Feature] = {}
        features = FeatureSet(registry, by_name)

        # Storage
        payloads = Payloads(backend)
        rows = Rows(backend, payloads)
        index = Index(backend, rows)
        pauses = PauseState(rows, clock, ignore_maintenance=options.ignore_maintenance)

        # The fields of `Component`, with which every part below begins
        limits = backend.limits
        shared = registry, backend, clock, limits, timeouts, bus, rows, payloads, index, pauses

        # Dispatch
        publisher = Publisher(*shared)
        parking = Parking(*shared, publisher, HeldQueues(*shared))
        dispatcher = Dispatcher(*shared, publisher, parking, features)
        bulk = Bulk(*shared, dispatcher)

        # Execution
        decoder = Decoder(*shared)
        deferrals = Deferrals(*shared, decoder, parking)
        runner = Runner(*shared, features)
        finalizer = Finalizer(*shared, features, decoder, runner, deferrals)
        loader = Loader(*shared, decoder, finalizer, deferrals)
        untracked = Untracked(*shared, runner, deferrals)
        claims = Claims(*shared, features, Admission(*shared, features))
        executor = Executor(
            *shared, features, decoder, loader, untracked, claims, runner, finalizer, deferrals
        )

        # Features, in the order in which they act
        by_name["unique"] = UniqueFeature(*shared)
        waitlists = Waitlists(*shared, parking, WaitlistTimers(*shared, publisher))
        by_name["limits"] = LimitsFeature(*shared, decoder, deferrals, waitlists)
        batches, chains = Batches(*shared), Chains(*shared)
        workflows = Workflows(*shared, dispatcher, FanOut(*shared, bulk), chains)
        by_name["workflows"] = WorkflowsFeature(*shared, batches, workflows)
        journals = Journals(*shared, parking)
        by_name["steps"] = StepsFeature(*shared, journals, options.is_stopping)

        # Scheduling
        dead = DeadLetters(*shared, decoder, finalizer, parking)
        sweeper = Sweeper(*shared, features)
        description = DescriptionAdmin(*shared)
        tasks = {"the app's description": description.refresh, **(tasks or {})}
        maintenance = Maintenance(*shared, parking, dead, sweeper, features, tasks)
        scheduler = Scheduler(*shared, Slots(*shared, bulk), maintenance, executor)

        # Administration
        cancellation = Cancellation(*shared, parking, batches, chains)
        status, signals = StatusAdmin(*shared, journals), SignalAdmin(*shared, journals)
        jobs = JobAdmin(*shared, parking, cancellation, status, signals)
        queues = QueueAdmin(*shared, jobs, dead)
        schedules = ScheduleAdmin(*shared, StoredSchedules(*shared))

        in_order = InOrder(*shared, bulk, WorkflowIds(*shared, chains, workflows))
        caller = CallerWrites(*shared, dispatcher)
        self.dispatcher = entry_points.Dispatcher(backend, in_order, caller)
        leases = Leases(*shared, partial(renew_permit, rows))
        self.executor = entry_points.Executor(backend, executor, timeouts, leases)
        self.scheduler = entry_points.Scheduler(scheduler)
        workers = WorkerAdmin(*shared)
        self.admin = entry_points.Admin(jobs, queues, schedules, batches, workers, description)
