"""The scheduler, in a process that stays up."""

from stoker.engine import Engine
from stoker.model.events import WorkerStopping
from stoker.model.times import MINUTE
from stoker.workers.replacement import Progress
from stoker.workers.run_loop import RunLoop

LEAD = 3
"""A tick begins this long before second zero, since no signal cuts its own sleep short."""


def tick_each_minute(engine: Engine, progress: Progress) -> WorkerStopping:
    loop, clock = RunLoop(engine, progress), engine.backend.clock
    due = _next_minute(clock.now()) - LEAD

    def step() -> None:
        nonlocal due
        wait = LEAD if progress.signals.paused else due - clock.now()
        if wait > 0:
            loop.rest(min(wait, LEAD))
            return
        minute = _next_minute(clock.now())
        engine.scheduler.tick(max_sleep=LEAD)
        due = minute + MINUTE - LEAD

    return loop.run(step)


def _next_minute(now: float) -> float:
    return (now // MINUTE + 1) * MINUTE
