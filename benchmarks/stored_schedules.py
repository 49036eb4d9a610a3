"""A tick with many stored schedules, of which one in a hundred is due: `stored_schedules SIZE`."""

import json
import sys
import time
from typing import Any

from benchmarks.loads import LATENCY, SCHEDULER_TIMEOUT, Figures, note
from benchmarks.meter import SECOND_ZERO, START, Metered
from stoker import App, Job
from stoker.process.timeouts import Deadline
from stoker.testing.driver import HOSTED


def fill(app: App, job: Job[..., Any], stack: Metered, idle: int, due: int, **options: Any) -> None:
    """Store schedules that are due at the coming second zero, and others that are due at noon."""
    with app._connection.connected(stack.backend, HOSTED):
        for number in range(idle):
            app.schedules.put(f"idle:{number}", job.bind(str(number)), every=12 * 3600)
        options = {"cron": "1 1 * * *", "tz": "Europe/Madrid"} | options
        for number in range(due):
            app.schedules.put(f"due:{number}", job.bind(str(number)), **options)


def stored_tick(size: int, **options: Any) -> Figures:
    """One tick, with real threads and the real log."""
    app, due = App(), size // 100
    job, filled = app.job(note), Metered(app)
    fill(app, job, filled, idle=size - due, due=due, **options)
    stack, sends = Metered(app, LATENCY), list[float]()
    stack.store.records, stack.store.index = filled.store.records, filled.store.index
    stack.after_call = lambda call: (
        sends.append(stack.clock.now()) if call == "queues.send" else None
    )
    with app._connection.connected(stack.backend, HOSTED) as engine:
        cpu = time.process_time()
        engine.scheduler.tick(Deadline(START + SCHEDULER_TIMEOUT))
    assert stack.queues.depth("default").waiting == due
    return {
        "Due": due,
        "Last sent, s after second zero": max(sends) - SECOND_ZERO,
        "CPU of the whole tick, s": time.process_time() - cpu,
        "AWS calls": stack.calls.total(),
    }


if __name__ == "__main__":
    overlap = "--no-overlap" not in sys.argv
    print(json.dumps(stored_tick(int(sys.argv[1]), overlap=overlap)), file=sys.stderr)
