"""The resident worker."""

from collections.abc import Callable, Sequence
from math import inf

from stoker.backends.base import LONGEST_WAIT, Delivery
from stoker.engine import Engine
from stoker.execution.leases import Supervision
from stoker.model.events import Looping, WorkerStopping
from stoker.process.footprint import megabytes_in_use
from stoker.workers.replacement import Progress
from stoker.workers.run_loop import AWS_BACK_OFF, RunLoop, stopping
from stoker.workers.settings import Settings

OUT_OF_MEMORY = 12
EMPTY = "Its queues are empty."

Runner = Callable[[Delivery], bool]
"""Executes and acknowledges a delivery, and returns whether an attempt started."""


class ResidentWorker:
    """Runs jobs from some queues until it has a reason to stop."""

    def __init__(
        self,
        engine: Engine,
        settings: Settings,
        progress: Progress,
        *,
        runner: Runner | None = None,
        supervision: Supervision | None = None,
        back_off: Sequence[float] = AWS_BACK_OFF,
    ) -> None:
        """Jobs run in this process, unless a `runner` is given."""
        self._engine = engine
        self._settings = settings
        self._progress = progress
        self._signals = progress.signals
        self._must_release_held = settings.force  # Others may have held jobs during maintenance.
        progress.began = progress.began or engine.clock.now()
        ends, thorough = progress.began + (settings.max_time or inf), settings.stop_when_empty
        self._loop = RunLoop(engine, progress, ends, must_connect=thorough, back_off=back_off)
        self._pipeline = engine.executor.pipeline(self._is_called_off, thorough, supervision)
        self._runner = runner or self._pipeline.run

    def run(self) -> WorkerStopping:
        """Work until it is time to stop, and say why."""
        try:
            return self._loop.run(self._step)
        finally:
            self._pipeline.close()

    def _step(self) -> WorkerStopping | None:
        pipeline = self._pipeline
        if self._must_release_held:
            sum(self._engine.admin.release_held())
            self._must_release_held = False
        queues = self._by_priority()
        has_listeners = self._engine.registry.listeners
        if self._signals.paused or (has_listeners and self._is_held_by_listener(queues)):
            pipeline.release()
            self._loop.rest(min(max(self._settings.sleep, 1), LONGEST_WAIT))
            return None
        is_ready = pipeline.peek(queues, self._settings.sleep)
        # The loop has just looked for a reason to stop, so only a delay can have brought one.
        if (pipeline.has_polled or has_listeners) and self._is_called_off():
            pipeline.release()
            return None
        if not is_ready:
            return stopping(EMPTY) if self._settings.stop_when_empty else None
        return self._count_job() if self._runner(pipeline.pop()) else None

    def _by_priority(self) -> tuple[str, ...]:
        """A paused queue comes last, but is polled: a parked job outlasts a message."""
        if len(queues := self._settings.queues) == 1:
            return queues
        controls, now = self._engine.admin.controls(), self._engine.clock.now()
        if not controls.paused:
            return queues
        return tuple(sorted(queues, key=lambda queue: controls.holds(queue, now)))

    def _is_held_by_listener(self, queues: tuple[str, ...]) -> bool:
        return any(answer is False for answer in self._engine.executor.emit(Looping(queues=queues)))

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
