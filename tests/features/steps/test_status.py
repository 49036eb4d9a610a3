"""Status, progress, results, and cancelling a job that is running."""

import asyncio
import pickle
import threading
from contextlib import suppress
from dataclasses import dataclass
from datetime import date
from decimal import Decimal
from math import inf, nan

import pytest

from stoker import (
    ConfigError,
    InvalidCall,
    JobInterrupted,
    JobProgress,
    NoResult,
    Retry,
    Status,
    current_attempt,
    events,
)
from stoker.model.times import DAY
from stoker.telemetry.log import line_for
from tests.support.meddling import counting, drain_through_deaths, dying_at, outage


@dataclass
class Report:
    month: date
    total: Decimal


MAY = date(2030, 5, 1)


@pytest.fixture
def export(app):
    @app.job(result=True)
    def export(month: date) -> Report:
        current_attempt().report(40, total=100, note="rows")
        return Report(month, Decimal("1.10"))

    return export


def test_a_job_with_a_result_is_known_from_its_dispatch(app, jobs, export):
    job_id = export.dispatch(MAY)
    assert app.status(job_id) == Status(job_id, "waiting")
    with pytest.raises(NoResult, match="its state is waiting") as raised:
        export.result(job_id)
    assert pickle.loads(pickle.dumps(raised.value)).status == app.status(job_id)
    jobs.drain()
    assert app.status(job_id) == Status(job_id, "succeeded", 1, None, JobProgress(40, 100, "rows"))
    assert export.result(job_id) == Report(MAY, Decimal("1.10"))


def test_a_queued_plain_job_is_as_unknown_as_an_id_that_never_existed(app, jobs, note, export):
    job_id = note.dispatch(1)
    assert app.status(job_id).state == app.status("never").state == "unknown"
    with pytest.raises(NoResult, match="has no record"):
        export.result("never")
    jobs.drain()
    assert app.status(job_id) == Status(job_id, "succeeded", 1)
    with pytest.raises(NoResult, match="is a call of 'note', not of export"):
        export.result(job_id)


def test_a_failure_is_in_the_status_and_not_in_the_error_text(app, jobs):
    @app.job(result=True, retry=Retry(tries=2))
    def pay() -> int:
        raise ValueError("card 4242")

    job_id = pay.dispatch()
    jobs.finish()
    with pytest.raises(NoResult) as raised:
        pay.result(job_id, wait=10)
    assert raised.value.status == Status(job_id, "failed", 2, "ValueError: card 4242")
    assert "4242" not in str(raised.value)


def test_waiting_for_a_result_ends_on_time(jobs, export, elapsed):
    with pytest.raises(NoResult):
        export.result(export.dispatch(MAY), wait=10)
    assert elapsed() == pytest.approx(10, abs=0.01)


def test_waiting_for_a_result_ends_when_the_job_does(jobs, export, elapsed, monkeypatch):
    job_id, sleep = export.dispatch(MAY), jobs.stack.clock.sleep

    def sleep_while_a_worker_runs(seconds):
        sleep(seconds)
        if elapsed() > 3:
            jobs.drain()

    monkeypatch.setattr(jobs.stack.clock, "sleep", sleep_while_a_worker_runs)
    assert export.result(job_id, wait=60).month == MAY
    assert elapsed() <= 4


def test_an_async_job_reports_and_returns(app, jobs):
    @app.job(result=True)
    async def fetch() -> set[int]:
        await current_attempt().report_async(1, 4)
        return {1, 2}

    async def ask():
        return await fetch.result_async(job_id, wait=1), await app.status_async(job_id)

    job_id = fetch.dispatch()
    with pytest.raises(NoResult):
        asyncio.run(ask())
    jobs.drain()
    result, status = asyncio.run(ask())
    assert (result, status.progress.fraction) == ({1, 2}, 0.25)


def test_none_is_a_result_and_a_fifo_job_can_have_one(app, jobs):
    job = app.job(lambda: None, name="nothing", result=True, queue="orders.fifo")
    job_id = job.dispatch()
    jobs.drain()
    assert job.result(job_id) is None


@pytest.mark.parametrize("value", [object(), "secret", nan, 2.5])
def test_a_result_that_does_not_fit_fails_the_job_without_a_retry(app, jobs, value):
    @app.job(result=True, retry=Retry(tries=5))
    def count() -> int:
        return value

    job_id = count.dispatch()
    jobs.finish()
    jobs.assert_ran(count, times=1)
    jobs.assert_failed(count, error="The result of count cannot be saved. The value")
    assert "secret" not in app.status(job_id).error


def test_misuse_is_refused_with_its_cause(app, jobs, note, export):
    def locked() -> threading.Thread: ...

    with pytest.raises(ConfigError, match=r"its result cannot be saved.*because of Thread"):
        app.job(locked, result=True)
    with pytest.raises(ConfigError, match="result=True needs the job's record"):
        app.job(locked, result=True, track=False)
    with pytest.raises(ConfigError, match="result must be True or False"):
        app.job(locked, result=Report)
    with pytest.raises(InvalidCall, match="Define it with result=True"):
        note.result("x")
    app.job(lambda: export.result("x", wait=1), name="waits", retry=Retry(tries=1)).dispatch()
    jobs.drain()
    jobs.assert_failed("waits", error="A job cannot wait for a result")


@pytest.mark.parametrize("report", [(-1,), ("1",), (True,), (nan,), (1, inf), (1, 2, 3)])
def test_a_report_is_validated(app, report):
    with pytest.raises(InvalidCall, match="A report's"):
        app.job(lambda: current_attempt().report(*report), name="reports")()


def test_a_large_result_is_kept_as_long_as_the_record_and_no_longer(app, jobs):
    big = app.job(lambda: "x" * 2_000_000, name="big", result=True)
    job_id = big.dispatch()
    jobs.advance(jobs.engine.admin.retention - 1)
    assert len(big.result(job_id)) == 2_000_000
    for _ in range(2):
        jobs.advance(DAY)
        jobs.drain()
    assert app.status(job_id).state == "unknown"
    assert not jobs.stack.blobs.objects
    assert not [key for key in jobs.stack.store.records if job_id in key]


def test_a_result_never_reaches_the_log(app, jobs):
    app.job(lambda: "secret", name="tells", result=True).dispatch()
    jobs.drain()
    assert "secret" not in str([line_for(event) for event in jobs.events(events.Event)])


@pytest.mark.parametrize("call", range(12))
def test_the_result_is_that_of_the_attempt_whose_success_was_recorded(app, jobs, call):
    @app.job(result=True)
    def number() -> int:
        return current_attempt().number

    job_id = number.dispatch()
    with dying_at(jobs, call):
        jobs.drain()
    if app.status(job_id).state != "succeeded":
        with pytest.raises(NoResult):
            number.result(job_id)
    drain_through_deaths(jobs)
    assert number.result(job_id) == app.status(job_id).attempts


def test_reports_are_written_every_five_seconds_and_at_the_end(app, jobs):
    seen = []

    @app.job(timeout=600)
    def crunch() -> None:
        for n in range(1, 101):
            current_attempt().report(n, 100)
            seen.append(app.status(job_id).progress.done)
            jobs.spend(0.25)

    job_id = crunch.dispatch()
    with counting(jobs) as calls:
        jobs.drain()
    assert sorted(set(seen)) == [1, 21, 41, 61, 81]
    assert app.status(job_id).progress.done == 100
    assert calls["store.put"] <= 5 + 1 + 3  # The job's own two, and the sweep's.


def test_a_report_that_cannot_be_saved_does_not_fail_the_job(app, jobs):
    @app.job
    def crunch() -> None:
        with outage(jobs, "store"):
            current_attempt().report(1)

    job_id = crunch.dispatch()
    jobs.drain()
    assert app.status(job_id) == Status(job_id, "succeeded", 1, None, JobProgress(1))


def test_a_thread_can_report(app, jobs):
    @app.job
    def upload() -> None:
        thread = threading.Thread(target=current_attempt().report, args=(7,))
        thread.start()
        thread.join()

    job_id = upload.dispatch()
    jobs.drain()
    assert app.status(job_id).progress.done == 7


@pytest.mark.parametrize("options", [{}, {"result": True}, {"resumable": True}])
def test_cancelling_stops_a_job_at_the_next_report_that_is_written(app, jobs, options):
    done, closed = [], []

    def watch(attempt):
        try:
            yield
        except BaseException as error:
            closed.append(type(error))
            raise

    @app.job(timeout=600, middleware=[watch], **options)
    def crunch() -> None:
        for n in range(100):
            with suppress(Exception):
                current_attempt().report(n)
            done.append(n)
            jobs.spend(1)
            if n == 6:
                app.cancel(job_id)

    job_id = crunch.dispatch()
    jobs.finish()
    assert (done, closed) == (list(range(10)), [JobInterrupted])
    assert app.status(job_id).state == "cancelled"
    assert len(jobs.events(events.JobCancelled)) == 1
    assert not jobs.events(events.Trouble)


def test_remaining_counts_down_from_the_timeout(app, jobs):
    seen = []

    @app.job(timeout=30)
    def look() -> None:
        seen.append(current_attempt().remaining)
        current_attempt().report(1)
        jobs.spend(12)
        seen.append(current_attempt().remaining)

    look.dispatch()
    jobs.drain()
    look()
    assert seen == [30, 18, inf, inf]


def test_an_attempt_is_still_plain_data(app, jobs):
    copies = []
    app.job(lambda: copies.append(pickle.dumps(current_attempt())), name="copies").dispatch()
    jobs.drain()
    assert pickle.loads(copies[0]).job == "copies"
