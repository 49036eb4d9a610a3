"""The resident worker."""

from collections.abc import Callable
from math import inf

from msgspec import Struct

from stoker.backends.base import Delivery
from stoker.engine import Engine
from stoker.execution.job import Reply
from stoker.model.events import JobStarted, Looping, WorkerStopping
from stoker.model.retry import Retry
from stoker.process.footprint import megabytes_in_use
from stoker.workers.poller import LONGEST_POLL, Poller
from stoker.workers.replacement import Progress
from stoker.workers.run_loop import RunLoop, stopping

OUT_OF_MEMORY = 12

Runner = Callable[[Delivery], bool]
"""Sees a delivery through, and says whether it started a job."""


class Settings(Struct, frozen=True, kw_only=True):
    queues: tuple[str, ...]
    stop_when_empty: bool = False
    max_jobs: int | None = None
    max_time: float | None = None
    memory: int | None = None
    sleep: float = LONGEST_POLL
    force: bool = False
    timeout: float | None = None
    tries: int | None = None
    """0 sets no limit."""
    backoff: tuple[float, ...] = ()


class InThisProcess:
    def __init__(self, engine: Engine, settings: Settings) -> None:
        self._engine = engine
        self._started = False
        registry = engine.registry
        registry.override_defaults(settings.timeout, None)
        if settings.tries is not None:
            registry.override_defaults(None, Retry(tries=settings.tries or None))
        if settings.backoff:
            registry.override_defaults(None, Retry(backoff=settings.backoff))
        registry.listeners.append((JobStarted, self._notice))
        engine.pauses.ignore_maintenance = settings.force

    def __call__(self, delivery: Delivery) -> bool:
        engine, self._started = self._engine, False
        if engine.executor.execute(delivery, keep_hidden=True) is Reply.ACKNOWLEDGE:
            with engine.bus.tolerating("deleting a message", delivery.message_id):
                engine.backend.queues.delete(delivery)
        return self._started

    def _notice(self, event: JobStarted) -> None:
        self._started = True


class ResidentWorker:
    def __init__(self, engine: Engine, settings: Settings, progress: Progress, runner: Runner):
        self._engine = engine
        self._settings = settings
        self._progress = progress
        self._signals = progress.signals
        self._runner = runner
        self._owes_release = settings.force  # Others may have parked jobs during the maintenance.
        engine.pauses.ignore_maintenance = settings.force
        progress.began = progress.began or engine.backend.clock.now()
        ends = progress.began + (settings.max_time or inf)
        self._loop = RunLoop(engine, progress, ends, must_connect=settings.stop_when_empty)
        self._poller = Poller(engine.backend, settings.sleep, thorough=settings.stop_when_empty)

    def run(self) -> WorkerStopping:
        return self._loop.run(self._step)

    def _step(self) -> WorkerStopping | None:
        if self._owes_release:
            sum(self._engine.parking.release_held())
            self._owes_release = False
        queues = self._by_priority()
        if self._is_held(queues):
            self._loop.rest(min(max(self._settings.sleep, 1), LONGEST_POLL))
            return None
        delivery = self._poller.take(queues, give_up=self._is_called_off)
        if self._is_called_off():
            if delivery:
                self._engine.backend.queues.hide(delivery, 0)
            return None
        if delivery is None:
            return stopping("Its queues are empty.") if self._settings.stop_when_empty else None
        return self._count_job() if self._runner(delivery) else None

    def _by_priority(self) -> tuple[str, ...]:
        """A paused queue comes last, but is polled: its jobs last longer parked than in SQS."""
        controls, now = self._engine.pauses.current(), self._engine.backend.clock.now()
        return tuple(sorted(self._settings.queues, key=lambda queue: controls.holds(queue, now)))

    def _is_held(self, queues: tuple[str, ...]) -> bool:
        return self._signals.paused or any(
            answer is False for answer in self._engine.bus.emit(Looping(queues=queues))
        )

    def _is_called_off(self) -> bool:
        return self._signals.paused or self._loop.reason_to_stop() is not None

    def _count_job(self) -> WorkerStopping | None:
        self._progress.jobs += 1
        memory = self._settings.memory
        if memory and (used := megabytes_in_use()) > memory:
            return stopping(f"It holds {used:.0f} MB, past --memory {memory}.", OUT_OF_MEMORY)
        if (jobs := self._progress.jobs) == self._settings.max_jobs:
            return stopping(f"It has run as many jobs as it was asked to: {jobs:,}.")
        return None
