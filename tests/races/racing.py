"""An app, and processes that are made to collide on one of its rows."""

from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager

from stoker import (
    App,
    Debounce,
    Fail,
    Refused,
    concurrency_limit,
    current_attempt,
    rate_limit,
    without_overlapping,
)
from tests.races.processes import address_of, joined, processes

RACERS = 3
PATIENCE = 60

app = App()
ran = []
"""The arguments of the bodies that this process has run."""


class Here:
    barrier = None
    meets_again = False


def meet_again():
    """A body stays until every other racer is in its own, or has been turned away."""
    if Here.meets_again:
        Here.meets_again = False
        Here.barrier.wait(PATIENCE)


def note(name: str) -> None:
    ran.append(name)
    meet_again()


plain = app.job(note)
unique = app.job(note, name="unique", unique="key")
debounced = app.job(note, name="debounced", debounce=Debounce("key", wait=30))
exclusive = app.job(note, name="exclusive", middleware=[without_overlapping("key")])
paired = app.job(note, name="paired", middleware=[concurrency_limit("key", 2)])
rated = app.job(note, name="rated", middleware=[rate_limit("key", 2, per=60)])


@app.job
def doomed() -> None:
    ran.append("doomed")
    raise Fail


@app.job
def scheduled() -> None:
    ran.append(current_attempt().slot)


app.schedule("minutely", scheduled.bind(), every=60)


def dispatch(engine, job, name):
    return app.call(job, name=name).dispatch()


def retry(engine, job_id):
    try:
        engine.admin.jobs.retry(job_id)
    except Refused:
        return "refused"
    return "retried"


def tick(engine):
    engine.scheduler.tick(max_sleep=0)


@contextmanager
def racers():
    """Gives `race(services, row, action, arguments)`, which returns results and bodies run.

    No racer makes its first write to that kind of row until all are about to.
    """
    barrier = processes.Barrier(RACERS)
    with ProcessPoolExecutor(RACERS, processes, _remember, (barrier,)) as pool:

        def race(services, row, action, arguments):
            barrier.reset()
            address = address_of(services)
            runs = [pool.submit(_run, address, row, action, each) for each in arguments]
            results, bodies = zip(*(run.result() for run in runs), strict=True)
            return list(results), [name for names in bodies for name in names]

        yield race


def _remember(barrier):
    Here.barrier = barrier


def _run(address, row, action, arguments):
    has_met = False

    def at_the_line(write):
        def wait_then_write(subject, *rest):
            nonlocal has_met
            if not has_met and getattr(subject, "key", subject).startswith(f"{row}:"):
                Here.barrier.wait(PATIENCE)
                has_met = True
            return write(subject, *rest)

        return wait_then_write

    ran.clear()
    Here.meets_again = row in ("job", "limit")
    with joined(app, address) as engine:
        store = engine._backend.store
        store.put, store.mark = at_the_line(store.put), at_the_line(store.mark)
        result = action(engine, *arguments)
    meet_again()
    assert has_met, f"This racer never wrote a {row} row."
    return result, list(ran)
