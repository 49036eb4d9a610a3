"""The scheduler, in a process that stays up."""

from stoker.core.events import WorkerStopping
from stoker.core.times import MINUTE
from stoker.engine import Engine
from stoker.resident.replacement import Progress
from stoker.resident.shift import Shift

LEAD = 3
"""A tick begins this long before second zero, since no signal cuts its own sleep short."""


def tick_each_minute(engine: Engine, progress: Progress) -> WorkerStopping:
    shift, clock = Shift(engine, progress), engine.ports.clock
    due = _next_minute(clock.now()) - LEAD

    def step() -> None:
        nonlocal due
        wait = LEAD if progress.signals.paused else due - clock.now()
        if wait > 0:
            shift.rest(min(wait, LEAD))
            return
        minute = _next_minute(clock.now())
        engine.scheduler.tick(max_sleep=LEAD)
        due = minute + MINUTE - LEAD

    return shift.run(step)


def _next_minute(now: float) -> float:
    return (now // MINUTE + 1) * MINUTE
