"""The resident worker."""

from collections.abc import Callable
from math import inf

from msgspec import Struct

from stoker.backends.base import Backend, Delivery
from stoker.engine import Engine, EngineOptions
from stoker.execution.job import Reply
from stoker.model.events import Looping, WorkerStopping
from stoker.model.retry import Policy, Retry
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

    def engine_options(self, defaults: Policy) -> EngineOptions:
        """The options of this worker's engine, given the app's defaults."""
        defaults = defaults.overridden(self.timeout, None)
        if self.tries is not None:
            defaults = defaults.overridden(None, Retry(tries=self.tries or None))
        if self.backoff:
            defaults = defaults.overridden(None, Retry(backoff=self.backoff))
        return EngineOptions(defaults=defaults, ignore_maintenance=self.force)


def run_in_this_process(engine: Engine, delivery: Delivery) -> bool:
    """Execute a delivery and acknowledge it. Returns whether an attempt started."""
    executor, before = engine.executor, engine.executor.attempts
    if executor.execute(delivery, keep_hidden=True) is Reply.ACKNOWLEDGE:
        with executor.tolerating("deleting a message", delivery.message_id):
            executor.acknowledge(delivery)
    return executor.attempts > before


class ResidentWorker:
    def __init__(
        self,
        engine: Engine,
        backend: Backend,
        settings: Settings,
        progress: Progress,
        runner: Runner,
    ):
        self._engine = engine
        self._settings = settings
        self._progress = progress
        self._signals = progress.signals
        self._runner = runner
        self._owes_release = settings.force  # Others may have parked jobs during the maintenance.
        progress.began = progress.began or engine.clock.now()
        ends = progress.began + (settings.max_time or inf)
        self._loop = RunLoop(engine, progress, ends, must_connect=settings.stop_when_empty)
        self._poller = Poller(backend, settings.sleep, thorough=settings.stop_when_empty)

    def run(self) -> WorkerStopping:
        return self._loop.run(self._step)

    def _step(self) -> WorkerStopping | None:
        if self._owes_release:
            sum(self._engine.admin.release_held())
            self._owes_release = False
        queues = self._by_priority()
        if self._is_held(queues):
            self._loop.rest(min(max(self._settings.sleep, 1), LONGEST_POLL))
            return None
        delivery = self._poller.take(queues, give_up=self._is_called_off)
        if self._is_called_off():
            if delivery:
                self._engine.executor.release(delivery)
            return None
        if delivery is None:
            return stopping("Its queues are empty.") if self._settings.stop_when_empty else None
        return self._count_job() if self._runner(delivery) else None

    def _by_priority(self) -> tuple[str, ...]:
        """A paused queue comes last, but is polled: its jobs last longer parked than in SQS."""
        controls, now = self._engine.admin.controls(), self._engine.clock.now()
        return tuple(sorted(self._settings.queues, key=lambda queue: controls.holds(queue, now)))

    def _is_held(self, queues: tuple[str, ...]) -> bool:
        return self._signals.paused or any(
            answer is False for answer in self._engine.executor.emit(Looping(queues=queues))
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
