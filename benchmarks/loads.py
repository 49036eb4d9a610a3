"""Work in quantity, each load in a fresh process: `loads NAME SIZE`.

A load checks that its work was done, and gives its figures under their headings.
"""

import json
import sys
import time

from benchmarks.container import peak_memory
from benchmarks.meter import SECOND_ZERO, START, Metered
from stoker import App
from stoker.dispatch.parking import HORIZON
from stoker.model.times import HOUR, MINUTE
from stoker.process.timeouts import Deadline
from stoker.testing.driver import HOSTED

LATENCY = 0.010
SCHEDULER_TIMEOUT = 180

Figures = dict[str, float]


def note(text: str = "") -> None:
    pass


def payload(size: int) -> Figures:
    """One job that succeeds, with an argument of this many bytes."""
    app = App()
    job, stack = app.job(note), Metered(app)
    with app._connection.connected(stack.backend, HOSTED) as engine:
        job_id = job.dispatch("x" * size)
        engine.admin.controls()
        stack.calls.clear()
        stack.drain(engine)
        calls = stack.calls.total()
        assert engine.admin.jobs.require(job_id).state == "succeeded"
    return {"AWS calls": calls, "Write units": stack.store.write_units.total()}


def tick(size: int) -> Figures:
    """A tick with this many schedules, all due at second zero."""
    app = App()
    job, stack = app.job(note), Metered(app, LATENCY)
    for number in range(size):
        app.schedule(f"task-{number}", job.bind(), cron="* * * * *", tz="Europe/Madrid")
    with app._connection.connected(stack.backend, HOSTED) as engine:
        sends, cpu = _moments_of_sends(stack), time.process_time()
        engine.scheduler.tick(Deadline(START + SCHEDULER_TIMEOUT))
    assert stack.queues.depth("default").waiting == size
    return {
        "Last sent, s after second zero": max(sends) - SECOND_ZERO,
        "CPU of the whole tick, s": time.process_time() - cpu,
        "AWS calls": stack.calls.total(),
    }


def parked(size: int) -> Figures:
    """This many parked jobs, due together, and the last tick that can be the first to see them."""
    app = App()
    job, parking, stack = app.job(note), Metered(app), Metered(app, LATENCY)
    with app._connection.connected(parking.backend, HOSTED):
        app.dispatch_many(job.using(delay=HOUR).bind() for _ in range(size))
    stack.store.records, stack.store.index = parking.store.records, parking.store.index
    assert len(stack.store.records) == size
    stack.clock.sleep(START + HOUR - HORIZON + MINUTE - stack.clock.now())
    with app._connection.connected(stack.backend, HOSTED) as engine:
        sends, began, cpu = _moments_of_sends(stack), stack.clock.now(), time.process_time()
        engine.scheduler.tick(Deadline(began + SCHEDULER_TIMEOUT))
    assert stack.queues.depth("default").delayed == size
    return {
        "The tick takes, s": stack.clock.now() - began,
        "Last sent, s before due": START + HOUR - max(sends),
        "CPU, s": time.process_time() - cpu,
        "AWS calls": stack.calls.total(),
    }


def batch(size: int) -> Figures:
    """A batch with this many members, from its dispatch to its callback."""
    app, called_back = App(), []
    job, stack = app.job(note), Metered(app)
    then = app.job(lambda: called_back.append(True), name="then")
    with app._connection.connected(stack.backend, HOSTED) as engine:
        memory, began = peak_memory(), time.process_time()
        batch_id = app.batch((job.bind() for _ in range(size)), then=then.bind()).dispatch()
        sent = time.process_time()
        stack.drain(engine)
        figures = {
            "CPU to dispatch, s": sent - began,
            "CPU to run, s": time.process_time() - sent,
            "Memory added, MB": peak_memory() - memory,
            "AWS calls a member": stack.calls.total() / size,
        }
        assert (app.progress(batch_id).succeeded, called_back) == (size, [True])
    return figures


def bulk(size: int) -> Figures:
    """`dispatch_many` of this many small calls, through boto3 to the stub."""
    app = App()
    job, cpu = app.job(note), time.process_time()
    assert app.dispatch_many(job.bind(str(number)) for number in range(size)) == size
    return {"CPU, s": time.process_time() - cpu, "Peak memory, MB": peak_memory()}


def _moments_of_sends(stack: Metered) -> list[float]:
    moments: list[float] = []
    stack.after_call = lambda call: (
        moments.append(stack.clock.now()) if call == "queues.send" else None
    )
    return moments


if __name__ == "__main__":
    load = {load.__name__: load for load in (payload, tick, parked, batch, bulk)}[sys.argv[1]]
    print(json.dumps(load(int(sys.argv[2]))), file=sys.stderr)
