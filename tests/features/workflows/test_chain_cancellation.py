"""Cancelling a chain by its id, at whichever link it has reached."""

from datetime import timedelta
from itertools import count

import pytest

from stoker import Refused, Retry, Skip, events
from tests.support.engines import find_jobs
from tests.support.meddling import Killed, deliver, intercepting, receive


@pytest.fixture
def ran():
    return []


@pytest.fixture
def step(app, ran):
    @app.job(retry=Retry(tries=2, backoff=600))
    def step(name: str) -> None:
        ran.append(name)
        if name == "bad":
            raise ValueError
        if name == "skip":
            raise Skip

    return step.bind


def erase_trail(jobs):
    """Leave the table as workers that record no next link would have."""
    records = jobs.stack.store.records
    for key in [key for key in records if key.startswith("next:")]:
        del records[key]


def test_a_queued_link_is_cancelled(app, jobs, step, ran):
    chain_id = app.chain(*map(step, ["a", "skip", "c", "d"]), catch=step("catch")).dispatch()
    for _ in range(2):
        deliver(jobs, receive(jobs))
    app.cancel(chain_id)
    app.cancel(chain_id)
    jobs.finish()
    assert ran == ["a", "skip"]


@pytest.mark.parametrize(
    ("delay", "after"), [(600, 0), (timedelta(days=400), 0), (timedelta(days=400), 399)]
)
@pytest.mark.parametrize("first", ["job", "batch"])
def test_a_delayed_link_is_cancelled(app, jobs, step, ran, first, delay, after):
    head = step("a") if first == "job" else app.batch([step("a")])
    chain_id = app.chain(head, step("b"), step("c").using(delay=delay), step("d")).dispatch()
    jobs.advance(timedelta(days=after))
    app.cancel(chain_id)
    jobs.advance(timedelta(days=401))
    assert ran == ["a", "b"]


def test_a_link_that_waits_to_retry_is_cancelled(app, jobs, step, ran):
    app.chain(step("a"), step("bad"), catch=step("catch"), id=7).dispatch()
    jobs.drain()
    app.cancel(7)
    jobs.finish()
    assert ran == ["a", "bad"]


@pytest.mark.parametrize("before", [[], ["a"]])
def test_a_batch_is_cancelled_as_a_link(app, jobs, step, ran, before):
    batch = app.batch([step("b"), step("c").using(delay=60)], finally_=step("finally"))
    chain_id = app.chain(*map(step, before), batch, step("d")).dispatch()
    jobs.drain()
    app.cancel(chain_id)
    jobs.finish()
    assert ran == [*before, "b", "finally"]


def test_a_batch_that_is_in_no_chain_is_left_to_cancel_batch(app, jobs, step):
    with pytest.raises(Refused, match="use cancel_batch"):
        app.cancel(app.batch([step("a")]).dispatch())


@pytest.mark.parametrize("last", ["b", "bad"])
def test_a_finished_chain_is_refused(app, jobs, step, last):
    chain_id = app.chain(step("a"), app.batch([step("m")]), step(last)).dispatch()
    jobs.finish()
    rows = dict(jobs.stack.store.records)
    with pytest.raises(Refused, match=r"chain .* has already finished\.$"):
        app.cancel(chain_id)
    assert jobs.stack.store.records == rows


def test_a_finished_job_is_refused_each_time_and_lists_nothing_new(app, jobs, step):
    job_id = step("a").dispatch()
    jobs.finish()
    for _ in range(2):
        with pytest.raises(Refused, match="already succeeded"):
            app.cancel(job_id)
    assert [row.id for row in find_jobs(jobs)] == [job_id]


@pytest.mark.parametrize("options", [{"unique": "key"}, {"resumable": True}])
def test_a_job_whose_own_follow_ups_are_pending_is_not_taken_for_a_chain(app, jobs, options):
    @app.job(**options)
    def lone() -> None:
        raise Skip

    job_id, refusals = lone.dispatch(), []

    @app.on(events.JobSkipped)
    def cancel(event):
        with pytest.raises(Refused, match="has already been skipped") as refused:
            app.cancel(job_id)
        refusals.append(refused)

    jobs.finish()
    assert len(refusals) == 1


def test_a_chain_with_no_trail_is_followed_by_its_rows(app, jobs, step, ran):
    late = step("c").using(delay=timedelta(days=1))
    chain_id = app.chain(step("a"), app.batch([step("b")]), late, step("d")).dispatch()
    jobs.drain()
    erase_trail(jobs)
    app.cancel(chain_id)
    jobs.finish()
    assert ran == ["a", "b"]


def test_a_queued_link_with_no_trail_does_not_run(app, jobs, step, ran):
    chain_id = app.chain(step("a"), step("b").using(delay=60)).dispatch()
    jobs.drain()
    erase_trail(jobs)
    with pytest.raises(Refused, match="it will not run"):
        app.cancel(chain_id)
    jobs.finish()
    assert ran == ["a"]


@pytest.fixture(params=["job", "batch"])
def start(request, app, step):
    head = step("a") if request.param == "job" else app.batch([step("a")])
    return app.chain(head, app.batch([step("b")]), step("c"), step("end").using(delay=60)).dispatch


def test_a_cancellation_between_any_two_requests_of_a_worker_holds(app, jobs, start, ran):
    for moment in count():
        ran.clear()
        chain_id, requests, by_then = start(), count(), []

        def cancel(name, *args, chain_id=chain_id, requests=requests, at=moment, by_then=by_then):
            if next(requests) == at:
                app.cancel(chain_id)
                by_then.append(len(ran))

        with intercepting(jobs, cancel):
            jobs.drain()
        if "c" in ran and (not by_then or by_then[0] == 3):
            break
        jobs.finish()
        assert len(ran) <= by_then[0] + 1  # A member may have been past its check already.
        assert "end" not in ran
    assert moment > 20


def test_a_worker_between_any_two_requests_of_a_cancellation_cannot_escape(app, jobs, start, ran):
    for done in range(3):
        for moment in range(12):
            chain_id, requests = start(), count()
            for _ in range(done):
                deliver(jobs, receive(jobs))

            def work(name, *args, requests=requests, at=moment):
                if next(requests) == at:
                    jobs.drain()

            with intercepting(jobs, work):
                app.cancel(chain_id)
            jobs.finish()
    assert "c" in ran
    assert "end" not in ran


def test_a_batch_that_starts_while_it_is_being_cancelled_is_stopped(app, jobs, step, ran):
    batch = app.batch([step("b").using(delay=900)])
    chain_id, writes = app.chain(step("a"), batch, step("c")).dispatch(), count()

    def die_before_the_batch(name, *args):
        if name == "store.put" and args[0].key.startswith("batch:"):
            raise Killed

    def start_the_batch(name, *args):
        if name == "store.put" and next(writes) == 0:
            jobs.advance(800)

    with intercepting(jobs, die_before_the_batch), pytest.raises(Killed):
        jobs.drain()
    with intercepting(jobs, start_the_batch):
        app.cancel(chain_id)
    jobs.finish()
    assert ran == ["a"]
