from datetime import timedelta

import pytest
from msgspec.structs import replace

from stoker import Retry, events
from stoker.execution.job import Reply
from tests.support.meddling import (
    another_process,
    counting,
    deliver,
    doubling,
    dying_at,
    outage,
    receive,
)


@pytest.fixture
def work(app):
    @app.job
    def work(n: int = 0, note: str = "") -> None: ...

    return work


def test_a_plain_success_costs_two_calls(jobs, work):
    work.dispatch()
    jobs.drain()  # Reads the controls, which are then good for five seconds.
    work.dispatch(note="x" * 500_000)
    delivery = receive(jobs)
    with counting(jobs) as calls:
        deliver(jobs, delivery)
    assert calls == {"store.put": 2}
    assert max(len(record.data) for record in jobs.stack.store.records.values()) < 600


def test_a_first_attempt_that_must_retry_costs_three(app, jobs):
    app.job(lambda: 1 / 0, name="doomed").dispatch()
    jobs.engine.admin.controls()
    delivery = receive(jobs)
    with counting(jobs) as calls:
        deliver(jobs, delivery)
    assert calls == {"store.put": 2, "queues.hide": 1}


def test_a_message_delivered_twice_runs_once(jobs, work):
    with doubling(jobs):
        work.dispatch()
    jobs.finish()
    jobs.assert_ran(work, times=1)
    assert len(jobs.events(events.JobDuplicate)) == 1


def test_a_job_that_outlasts_its_visibility_runs_once(app, jobs):
    replies = []

    @app.job
    def slow() -> None:
        jobs.stack.clock.sleep(10)
        replies.append(deliver(jobs, receive(jobs, hide=10), another_process(jobs)))
        jobs.stack.clock.sleep(10)

    job_id = slow.dispatch()
    deliver(jobs, receive(jobs, hide=10))
    jobs.finish()

    assert replies == [Reply.KEEP]
    assert (jobs.job(job_id).state, jobs.job(job_id).tries) == ("succeeded", 1)


def test_a_duplicate_does_not_cut_a_back_off_short(app, jobs, elapsed):
    starts = []

    @app.job(retry=Retry(tries=2, backoff=300))
    def doomed() -> None:
        starts.append(elapsed())
        raise ValueError

    with doubling(jobs):
        doomed.dispatch()
    jobs.finish()
    assert starts == [0, 300]


def test_the_same_call_spelt_differently_is_a_duplicate(jobs, work):
    jobs.send({"job": "work", "id": "a", "args": {"n": 7}})
    jobs.send({"Job": "Work", "ID": "a", "Args": {"N": "7", "note": ""}})
    jobs.finish()
    jobs.assert_ran(work, times=1)
    jobs.assert_nothing_failed()


def test_an_id_with_another_call_is_kept_and_can_be_run(jobs, work):
    work.using(id="a").dispatch(1)
    work.using(id="a").dispatch(2)
    jobs.finish()
    [clash] = jobs.failed()
    assert "belongs to another job" in clash.error

    jobs.retry(clash.id)
    jobs.finish()
    assert [record.args["n"] for record in jobs.succeeded()] == [1, 2]


@pytest.mark.parametrize("fails", [False, True])
def test_an_id_is_remembered_for_fifteen_days(app, jobs, fails):
    job = app.job(lambda: 1 / (not fails), name="job", retry=Retry(tries=1))
    for days in (14, 2, 0):
        job.using(id="a").dispatch()
        jobs.advance(timedelta(days=days))
    assert len(jobs.ran()) == 2


@pytest.mark.parametrize("service", ["store", "queues", "blobs"])
def test_nothing_is_acknowledged_unrecorded_in_an_outage(app, jobs, service):
    @app.job(retry=Retry(tries=2))
    def doomed(text: str) -> None:
        raise ValueError

    job_id = doomed.dispatch("x" * 100_000)
    with outage(jobs, service):
        jobs.advance(300)
        assert jobs.stack.queues.queues["default"].messages
    jobs.finish()
    assert "x" * 100_000 in jobs.engine.admin.jobs.body(jobs.job(job_id))


@pytest.mark.parametrize("call", range(16))
def test_a_death_at_any_call_loses_nothing(app, jobs, call):
    hooks = []

    @app.job(retry=Retry(tries=2, backoff=timedelta(days=20)))
    def doomed() -> None:
        raise ValueError

    doomed.on_failure(hooks.append)
    job_id = doomed.dispatch()
    with dying_at(jobs, call):
        jobs.finish()
    jobs.finish()
    row = jobs.job(job_id)
    assert (row.state, row.finalized, row.tries) == ("failed", True, 2)
    assert hooks


def test_a_renamed_job_with_a_new_parameter_runs_old_messages(app, jobs):
    jobs.send({"job": "old_name", "args": {"n": 7}})

    @app.job(aliases=["old_name"])
    def new_name(n: int, channel: str = "email") -> None: ...

    jobs.drain()
    jobs.assert_succeeded(new_name.bind(7, "email"))


def test_an_unknown_job_runs_once_its_deploy_lands(app, jobs):
    job_id = jobs.send({"job": "brand_new"})
    jobs.drain()
    app.job(lambda: None, name="brand_new")
    jobs.finish()
    assert jobs.job(job_id).state == "succeeded"


def test_a_dead_letter_ends_in_the_failed_store_and_can_be_retried(jobs, work):
    hooks = []
    work.on_failure(lambda failure, n, note: hooks.append(failure.cause))
    job_id = work.dispatch(7)
    for _ in range(100):  # As after a deploy that cannot be imported.
        receive(jobs, hide=0)
    jobs.finish()
    assert (jobs.job(job_id).state, hooks) == ("failed", ["dead letter"])

    jobs.retry(job_id)
    jobs.drain()
    jobs.assert_succeeded(work.bind(7))


def test_a_row_from_a_newer_format_is_left_alone(jobs, work):
    work.using(id="a").dispatch()
    jobs.drain()
    records = jobs.stack.store.records
    newer = replace(records["job:a"], data='{"v": 2, "id": "a", "created": 0}')
    records["job:a"] = newer
    work.using(id="a").dispatch()

    assert deliver(jobs, receive(jobs)) is Reply.KEEP
    assert records["job:a"] == newer


def test_an_untracked_success_makes_no_call(app, jobs):
    quick = app.job(lambda: None, name="quick", track=False)
    quick.dispatch()
    delivery = receive(jobs)
    with counting(jobs) as calls:
        assert deliver(jobs, delivery) is Reply.ACKNOWLEDGE
    assert not calls
    jobs.assert_succeeded(quick)


def test_an_untracked_failure_retries_into_the_failed_store(app, jobs):
    job_id = app.job(lambda: 1 / 0, name="doomed", track=False).dispatch()
    jobs.finish()
    assert [record.attempt for record in jobs.ran()] == [1, 2, 3]
    assert jobs.job(job_id).is_in_failed_store


def test_clearing_a_queue_counts_jobs_and_not_their_messages(app, jobs):
    call = app.job(lambda: None, name="call").using(id="same")
    for _ in range(3):
        call.dispatch()
    assert len(list(jobs.engine.admin.queues.clear("default"))) == 1
