"""A resumable job's whole life on each real database, on a clock that the test moves."""

import sqlite3
from contextlib import closing
from datetime import date

from stoker import Retry, current_attempt, steps
from stoker.backends.memory import MemoryStack
from stoker.execution.job import Reply
from stoker.model.times import DAY
from stoker.testing.driver import HOSTED, START
from tests.support.servers import connect_with


def work_off(engine, backend):
    engine.scheduler.maintain()
    while deliveries := backend.queues.receive("default", most=1, wait=0, hide=720):
        assert engine.executor.execute(deliveries[0]) is Reply.ACKNOWLEDGE
        backend.queues.delete(deliveries[0])


def test_a_job_works_sleeps_waits_returns_and_is_cleaned_up(app, backend_url):
    clock, copied = MemoryStack([], START.timestamp()).clock, []
    backend = connect_with(clock, backend_url)

    @app.job(resumable=True, result=True, timeout=120, retry=Retry(tries=1))
    def migrate() -> tuple[date, str]:
        plan = steps.step("plan", str, "\x00é" * 30_000)
        position = steps.cursor("rows", 0)
        for row in range(position.value + 1, 61):
            clock.sleep(10)
            copied.append(row)
            current_attempt().report(row, 60)
            position.advance(row)
        steps.sleep("cool-off", 40 * DAY)
        return steps.wait_for("review", date), plan

    def work(after=0):
        clock.sleep(after)
        work_off(engine, backend)
        return app.status(job_id)

    with app._connection.connected(backend, HOSTED) as engine:
        job_id = migrate.dispatch()
        assert work().progress.fraction == 1
        assert copied == list(range(1, 61))
        for _ in range(3):
            assert work(after=20 * DAY).state == "waiting"
        app.signal(job_id, "review", date(2031, 1, 1))
        assert work().state == "succeeded"
        assert migrate.result(job_id) == (date(2031, 1, 1), "\x00é" * 30_000)
        assert work(after=engine.admin.retention + DAY).state == "unknown"
        assert backend.store.get(f"journal:{job_id}") is None
        assert backend.blobs.listing(after="", most=10) == []


def test_a_replayed_dispatch_in_the_jobs_own_transaction_runs_once(app, sqlite_url, note):
    clock = MemoryStack([], START.timestamp()).clock
    backend = connect_with(clock, sqlite_url)

    @app.job(resumable=True, retry=Retry(tries=1))
    def parent() -> None:
        with closing(sqlite3.connect(sqlite_url.removeprefix("sqlite:///"))) as own, own:
            note.bind("child").dispatch_in(own)
        for name, seconds in (("short", 60), ("long", 400 * DAY)):
            steps.sleep(name, seconds)

    with app._connection.connected(backend, HOSTED) as engine:
        job_id = parent.dispatch()
        for wait in (0, 60, 400 * DAY):
            clock.sleep(wait)
            work_off(engine, backend)
        assert (app.status(job_id).state, note.seen) == ("succeeded", ["child"])
