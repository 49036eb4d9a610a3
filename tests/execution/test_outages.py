"""A table that fails for a while neither repeats a job nor spends its tries."""

from contextlib import contextmanager

import pytest

from stoker import Fail, Retry, StackError, events, without_overlapping
from stoker.execution.job import Reply
from stoker.process.timeouts import Deadline
from tests.support.meddling import deliver, intercepting, receive


@contextmanager
def outages(jobs):
    """Gives a function that makes the table and the bucket fail for so many seconds from now."""
    clock, ends = jobs.stack.clock, [0]

    def fail(name, *args):
        if clock.now() < ends[-1] and not name.startswith("queues"):
            raise StackError("AWS answered InternalServerError.")

    with intercepting(jobs, fail):
        yield lambda seconds: ends.append(clock.now() + seconds)


@pytest.mark.parametrize("tries", [1, 3])
@pytest.mark.parametrize("seconds", [0.2, 2, 85])
def test_an_outage_as_a_job_ends_does_not_repeat_it(app, jobs, seconds, tries):
    with outages(jobs) as fail_for:
        charge = app.job(lambda: fail_for(seconds), name="charge", retry=Retry(tries=tries))
        charge.dispatch()
        jobs.finish()
    jobs.assert_ran(charge, times=1)
    jobs.assert_succeeded(charge, times=1)


def test_an_outage_as_a_job_ends_leaves_no_lock_taken(app, jobs, elapsed):
    with outages(jobs) as fail_for:
        job = app.job(lambda: fail_for(2), name="post", middleware=[without_overlapping("one")])
        app.dispatch_many([job.bind(), job.bind()])
        jobs.finish()
    jobs.assert_succeeded(job, times=2)
    assert elapsed() < 10


def test_an_outage_as_a_job_fails_keeps_its_error_and_runs_its_hook_once(app, jobs):
    heard = []

    @app.job
    def convert(text: str) -> None:
        fail_for(2)
        raise Fail("unreadable")

    @convert.on_failure
    def hook(failure, text):
        heard.append(failure.error)
        fail_for(2)

    with outages(jobs) as fail_for:
        convert.dispatch("x" * 100_000)
        jobs.finish()
    assert heard == ["unreadable"]


def test_an_outage_while_a_payload_is_fetched_is_not_taken_for_a_death(app, jobs, monkeypatch):
    job, fetch = app.job(lambda text: None, name="load", retry=Retry(tries=1)), jobs.stack.blobs.get
    job.dispatch("x" * 1_100_000)
    with outages(jobs) as fail_for, monkeypatch.context() as patch:
        patch.setattr(jobs.stack.blobs, "get", lambda *a, **k: (fetch(*a, **k), fail_for(20))[0])
        jobs.finish()
    jobs.assert_succeeded(job)


@pytest.mark.parametrize("lands_after", [1, 2], ids=["that delivery", "the next delivery"])
def test_a_load_row_that_lands_late_is_not_taken_for_a_death(app, jobs, monkeypatch, lands_after):
    put, late, attempts = jobs.stack.store.put, [], []

    def put_late(record, replacing):
        if record.key.startswith("load:") and not late:
            late.append((record, replacing))
            raise StackError("The read timed out.")
        return put(record, replacing)

    @app.job(retry=Retry(tries=3))
    def convert(text: str) -> None:
        attempts.append(text)
        if len(attempts) == lands_after:
            put(*late[0])
        if len(attempts) < 3:
            raise ValueError("Not yet.")

    convert.dispatch("x" * 1_100_000)
    monkeypatch.setattr(jobs.stack.store, "put", put_late)
    jobs.finish()
    assert len(attempts) == 3
    jobs.assert_succeeded(convert)


@pytest.mark.parametrize("write", [0, 1], ids=["claim", "outcome"])
def test_a_write_whose_answer_is_lost_is_taken_for_done(app, jobs, monkeypatch, write):
    put, writes = jobs.stack.store.put, iter(range(100))

    def put_without_answer(record, replacing):
        is_written = put(record, replacing)
        if next(writes) == write:
            raise StackError("The read timed out.")
        return is_written

    job = app.job(lambda: None, name="charge", retry=Retry(tries=1))
    job.dispatch()
    monkeypatch.setattr(jobs.stack.store, "put", put_without_answer)
    assert deliver(jobs, receive(jobs)) is Reply.ACKNOWLEDGE
    jobs.assert_succeeded(job, times=1)


@pytest.mark.parametrize(("limit", "gives_up_at"), [(20, 19.5), (900, 90)])
def test_it_stops_trying_at_the_functions_limit_or_the_leases_end(
    app, jobs, elapsed, limit, gives_up_at
):
    with outages(jobs) as fail_for:
        app.job(lambda: fail_for(1_000), name="charge").dispatch()
        deadline = Deadline(jobs.stack.clock.now() + limit)
        assert deliver(jobs, receive(jobs), deadline=deadline) is Reply.KEEP
    assert elapsed() == pytest.approx(gives_up_at)


def test_a_slow_first_request_is_not_the_jobs_run_time(app, jobs):
    job = app.job(lambda: jobs.stack.clock.sleep(0.25), name="work")
    job_id, delays = job.dispatch(), [1.1, 0.1]
    with intercepting(jobs, lambda *_: jobs.stack.clock.sleep(delays.pop(0) if delays else 0)):
        deliver(jobs, receive(jobs))
    [attempt], [event] = jobs.job(job_id).history, jobs.events(events.JobSucceeded)
    assert (event.duration, attempt.ended - attempt.started) == pytest.approx((0.25, 0.25))
