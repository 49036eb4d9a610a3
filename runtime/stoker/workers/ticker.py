"""Running the scheduler in a resident process."""

from stoker.engine import Engine
from stoker.model.events import WorkerStopping
from stoker.model.times import MINUTE, next_minute
from stoker.workers.replacement import Progress
from stoker.workers.run_loop import RunLoop

LEAD = 3
"""A tick begins this long before the minute. Signals cannot interrupt the tick's own sleep."""


def tick_each_minute(
    engine: Engine, progress: Progress, *, maintain_first: bool = False
) -> WorkerStopping:
    """Run a tick just before each minute starts, until the process is due to stop.

    With `maintain_first`, jobs that became due while no scheduler ran are sent at once.
    """
    loop, clock = RunLoop(engine, progress), engine.clock
    due = next_minute(clock.now()) - LEAD

    def step() -> None:
        nonlocal due, maintain_first
        if maintain_first:
            maintain_first = False
            engine.scheduler.maintain(until=due)
            return
        wait = LEAD if progress.signals.paused else due - clock.now()
        if wait > 0:
            loop.rest(min(wait, LEAD))
            return
        minute = next_minute(clock.now())
        engine.scheduler.tick(max_sleep=LEAD)
        due = minute + MINUTE - LEAD

    return loop.run(step)
