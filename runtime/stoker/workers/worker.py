"""The resident worker."""

from collections.abc import Callable
from math import inf

from msgspec import Struct

from stoker.backends.base import LONGEST_WAIT, Delivery
from stoker.engine import Engine, EngineOptions
from stoker.model.events import Looping, WorkerStopping
from stoker.model.retry import Policy, Retry
from stoker.process.footprint import megabytes_in_use
from stoker.process.timeouts import Watchdog
from stoker.workers.replacement import Progress
from stoker.workers.run_loop import RunLoop, stopping

OUT_OF_MEMORY = 12

Runner = Callable[[Delivery], bool]
"""Executes and acknowledges a delivery, and returns whether an attempt started."""


class Settings(Struct, frozen=True, kw_only=True):
    """The options of `stoker work`."""

    queues: tuple[str, ...]
    stop_when_empty: bool = False
    max_jobs: int | None = None
    max_time: float | None = None
    memory: int | None = None
    sleep: float = LONGEST_WAIT
    force: bool = False
    timeout: float | None = None
    tries: int | None = None
    """0 sets no limit."""
    backoff: tuple[float, ...] = ()

    def engine_options(self, defaults: Policy, watchdog: Watchdog | None = None) -> EngineOptions:
        """The options of this worker's engine, given the app's defaults."""
        defaults = defaults.overridden(self.timeout, None)
        if self.tries is not None:
            defaults = defaults.overridden(None, Retry(tries=self.tries or None))
        if self.backoff:
            defaults = defaults.overridden(None, Retry(backoff=self.backoff))
        return EngineOptions(defaults=defaults, ignore_maintenance=self.force, watchdog=watchdog)


class ResidentWorker:
    """Runs jobs from some queues until it has a reason to stop."""

    def __init__(
        self, engine: Engine, settings: Settings, progress: Progress, runner: Runner | None = None
    ) -> None:
        """Jobs run in this process, unless a `runner` is given."""
        self._engine = engine
        self._settings = settings
        self._progress = progress
        self._signals = progress.signals
        self._must_release_held = settings.force  # Others may have held jobs during maintenance.
        progress.began = progress.began or engine.clock.now()
        ends = progress.began + (settings.max_time or inf)
        self._loop = RunLoop(engine, progress, ends, must_connect=settings.stop_when_empty)
        self._pipeline = engine.executor.pipeline(self._is_called_off, settings.stop_when_empty)
        self._runner = runner or self._pipeline.run

    def run(self) -> WorkerStopping:
        """Work until it is time to stop, and say why."""
        try:
            return self._loop.run(self._step)
        finally:
            self._pipeline.release()

    def _step(self) -> WorkerStopping | None:
        if self._must_release_held:
            sum(self._engine.admin.release_held())
            self._must_release_held = False
        queues = self._by_priority()
        if self._is_held(queues):
            self._pipeline.release()
            self._loop.rest(min(max(self._settings.sleep, 1), LONGEST_WAIT))
            return None
        is_ready = self._pipeline.peek(queues, self._settings.sleep)
        if self._is_called_off():
            self._pipeline.release()
            return None
        if not is_ready:
            return stopping("Its queues are empty.") if self._settings.stop_when_empty else None
        return self._count_job() if self._runner(self._pipeline.pop()) else None

    def _by_priority(self) -> tuple[str, ...]:
        """A paused queue comes last, but is polled: a parked job outlasts a message."""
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
