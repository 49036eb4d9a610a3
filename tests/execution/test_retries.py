from datetime import timedelta

import pytest
from msgspec.structs import replace

from stoker import App, Fail, Refused, Release, Retry, Skip, current_attempt, events
from stoker.testing import harness
from tests.support.meddling import Killed, deliver, drain_through_deaths, receive


def always_raising(app, elapsed, **options):
    starts = []

    @app.job(**options)
    def doomed() -> None:
        starts.append(elapsed())
        raise ConnectionError(f"attempt {current_attempt().number}")

    return doomed, starts


def test_max_exceptions_ends_a_job_before_its_tries_do(app, jobs, elapsed):
    retry = Retry(tries=5, max_exceptions=3, backoff=(10, 60, 300))
    doomed, starts = always_raising(app, elapsed, retry=retry)
    failures = []
    doomed.on_failure(failures.append)

    job_id = doomed.dispatch()
    jobs.finish()

    assert starts == [0, 10, 70]
    jobs.assert_failed(doomed, error="ConnectionError: attempt 3", times=1)
    [failure] = failures
    assert (failure.job_id, failure.attempts, failure.cause) == (job_id, 3, "exception")
    assert isinstance(failure.exception, ConnectionError)


def test_the_failed_store_has_the_payload_the_traceback_and_each_attempt(app, jobs, elapsed):
    always_raising(app, elapsed)
    body = '\ufeff{ "job": "doomed",\r\n "id": "7" }'
    jobs.send(body)
    jobs.finish()
    jobs.advance(timedelta(days=400))

    row = jobs.job("7")
    assert jobs.engine.admin.jobs.body(row) == body
    assert "in doomed" in row.fault.traceback
    assert "runner.py" not in row.fault.traceback
    assert [past.error for past in row.history] == [
        f"ConnectionError: attempt {n}" for n in (1, 2, 3)
    ]


def test_the_last_back_off_repeats(app, jobs, elapsed):
    doomed, starts = always_raising(app, elapsed, retry=Retry(tries=5))
    doomed.dispatch()
    jobs.finish()
    assert starts == [0, 10, 70, 130, 190]


def test_a_jobs_retry_overrides_only_the_fields_it_names():
    app = App(retry=Retry(tries=2, backoff=7))
    with harness(app) as jobs:
        doomed, starts = always_raising(app, lambda: jobs.now.second, retry=Retry(tries=3))
        doomed.dispatch()
        jobs.finish()
    assert starts == [0, 7, 14]


def test_jitter_only_ever_adds_to_the_wait(app, jobs, elapsed):
    doomed, starts = always_raising(app, elapsed, retry=Retry(tries=2, backoff=10, jitter=30))
    for _ in range(40):
        doomed.dispatch()
    jobs.finish()
    retries = starts[40:]
    assert len(retries) == 40
    assert 10 <= min(retries) < max(retries) <= 40


@pytest.mark.parametrize(
    "wait", [timedelta(minutes=20), timedelta(hours=13), timedelta(days=20)], ids=str
)
def test_a_back_off_of_any_length_is_kept(app, jobs, elapsed, wait):
    doomed, starts = always_raising(app, elapsed, retry=Retry(tries=2, backoff=wait))
    doomed.dispatch()
    jobs.finish()
    assert starts == [0, wait.total_seconds()]


def test_more_tries_than_sqs_allows_receives(app, jobs, elapsed):
    doomed, starts = always_raising(app, elapsed, retry=Retry(tries=250, backoff=1))
    job_id = doomed.dispatch()
    jobs.finish()
    assert starts == list(range(250))
    assert jobs.job(job_id).fault.cause == "exception"


def test_the_receive_count_is_no_count_of_tries(app, jobs):
    numbers = []
    app.job(lambda: numbers.append(current_attempt().number), name="note").dispatch()
    deliver(jobs, replace(receive(jobs), receives=5))
    assert numbers == [1]


def test_a_job_that_kills_its_worker_stops(app, jobs):
    @app.job(retry=Retry(tries=2))
    def deadly() -> None:
        raise Killed

    deadly.dispatch()
    drain_through_deaths(jobs)
    jobs.assert_ran(deadly, times=2)
    jobs.assert_failed(deadly, error="worker died", times=1)


def test_on_timeout_false_fails_a_crash_too(app, jobs):
    @app.job(retry=Retry(on_timeout=False))
    def deadly() -> None:
        raise Killed

    deadly.dispatch()
    drain_through_deaths(jobs)
    jobs.assert_ran(deadly, times=1)
    jobs.assert_failed(deadly, error="worker died")


def test_never_on_covers_subclasses(app, jobs, elapsed):
    doomed, starts = always_raising(app, elapsed, retry=Retry(never_on=(OSError,)))
    doomed.dispatch()
    jobs.finish()
    assert starts == [0]
    jobs.assert_failed(doomed)


def test_discard_on_skips_with_the_reason(app, jobs, elapsed):
    doomed, _ = always_raising(app, elapsed, retry=Retry(discard_on=ConnectionError))
    job_id = doomed.dispatch()
    jobs.finish()
    row = jobs.job(job_id)
    assert (row.state, str(row.fault)) == ("skipped", "ConnectionError: attempt 1")


def test_a_retry_that_would_fall_after_within_fails_now(app, jobs, elapsed):
    doomed, starts = always_raising(app, elapsed, retry=Retry(tries=None, within=60))
    doomed.using(delay=500).dispatch()
    jobs.finish()
    assert (starts, elapsed()) == ([500, 510], 510)
    jobs.assert_failed(doomed, error="attempt 2")


def test_release_spends_a_try_but_is_no_exception(app, jobs, elapsed):
    starts = []

    @app.job(retry=Retry(tries=3, max_exceptions=1))
    def patient() -> None:
        starts.append(elapsed())
        raise Release(after=30)

    patient.dispatch()
    jobs.finish()
    assert starts == [0, 30, 60]
    assert len(jobs.events(events.JobReleased)) == 2
    jobs.assert_failed(patient, error="released itself")


@pytest.mark.parametrize(("signal", "state"), [(Fail, "failed"), (Skip, "skipped")])
def test_a_job_can_choose_its_end(app, jobs, signal, state):
    @app.job
    def choosy() -> None:
        raise signal("the order is gone")

    job_id = choosy.dispatch()
    jobs.finish()
    row = jobs.job(job_id)
    assert (row.state, row.tries, str(row.fault)) == (state, 1, "the order is gone")


def test_sys_exit_is_an_exception_like_any_other(app, jobs):
    @app.job
    def quitter() -> None:
        raise SystemExit(0)

    quitter.dispatch()
    jobs.finish()
    jobs.assert_ran(quitter, times=3)
    jobs.assert_failed(quitter, error="SystemExit")


def test_an_error_of_any_size_or_spelling_is_recorded(app, jobs):
    class Unprintable(Exception):
        def __str__(self):
            raise RuntimeError

    @app.job(retry=Retry(tries=200, backoff=0))
    def loud() -> None:
        last = current_attempt().number == 200
        raise Unprintable if last else ValueError("\ud800\x00" * 500_000)

    loud.dispatch()
    jobs.finish()
    jobs.assert_failed(loud, error="Unprintable")


@pytest.mark.parametrize("queue", ["default", "orders.fifo"])
def test_retrying_by_hand_twice_makes_one_run_with_fresh_tries(app, jobs, elapsed, queue):
    doomed, starts = always_raising(app, elapsed, queue=queue, retry=Retry(tries=2, backoff=1))
    job_id = doomed.dispatch()
    jobs.finish()

    jobs.retry(job_id)
    with pytest.raises(Refused, match="its state is waiting"):
        jobs.retry(job_id)
    jobs.finish()

    assert starts == [0, 1, 1, 2]
    assert [record.attempt for record in jobs.ran()] == [1, 2, 1, 2]
