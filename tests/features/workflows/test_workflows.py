from datetime import timedelta

import pytest

from stoker import DispatchError, InvalidCall, Refused, Release, Retry, Skip, current_attempt
from tests.support.meddling import counting, doubling, dying_at, intercepting, outage


@pytest.fixture
def story():
    return []


@pytest.fixture
def broken():
    """The names of the steps that fail."""
    return set()


@pytest.fixture
def step(app, story, broken):
    @app.job(retry=Retry(tries=1))
    def step(name: str, adds: list[str] | None = None) -> None:
        story.append(name)
        if adds:
            current_attempt().batch.add(*map(step.bind, adds))
        if name in broken:
            raise ValueError(name)
        if name == "skip":
            raise Skip

    return step.bind


@pytest.fixture
def callbacks(step):
    return {"then": step("then"), "catch": step("catch"), "finally_": step("finally")}


def counts(progress):
    return progress.succeeded, progress.failed, progress.skipped, progress.cancelled


def test_a_chain_stops_at_a_failure_and_resumes_with_its_retry(app, jobs, step, story, broken):
    broken.add("b")
    with doubling(jobs):
        app.chain(step("a"), step("b"), step("c"), catch=step("catch")).dispatch()
        jobs.finish()
    assert story == ["a", "b", "catch"]
    jobs.assert_dispatched(step("b"), times=1)

    broken.clear()
    jobs.retry(jobs.failed()[0].id)
    jobs.finish()
    assert story == ["a", "b", "catch", "b", "c"]


def test_a_chain_of_fifty_runs_in_order_across_queues(app, jobs, step, story):
    queues = ["default", "high", "orders.fifo"]
    app.chain(*(step(str(n)).using(queue=queues[n % 3]) for n in range(50))).dispatch()
    jobs.finish()
    assert story == [str(n) for n in range(50)]
    assert [record.queue for record in jobs.ran()[:3]] == queues


def test_a_skipped_link_lets_the_chain_go_on_after_the_next_ones_delay(app, jobs, step, elapsed):
    app.chain(step("skip").using(delay=10), step("b").using(delay=timedelta(days=3))).dispatch()
    jobs.finish()
    jobs.assert_succeeded(step("b"))
    assert elapsed() == 10 + 3 * 86_400


def test_a_batch_inside_a_chain(app, jobs, step, story):
    batch = app.batch([step("b1"), step("b2").using(delay=60)])
    app.chain(step("a"), batch, app.batch([]), step("c")).dispatch()
    jobs.finish()
    assert story == ["a", "b1", "b2", "c"]


def test_a_failed_batch_stops_its_chain_until_it_is_retried(app, jobs, step, story, broken):
    broken.add("b")
    app.chain(app.batch([step("a"), step("b")]), step("c"), catch=step("catch")).dispatch()
    jobs.finish()
    broken.clear()
    jobs.retry(jobs.failed()[0].id)
    jobs.finish()
    assert story == ["a", "b", "catch", "b", "c"]


def test_callbacks_come_once_and_last_though_all_is_delivered_twice(
    app, jobs, step, story, callbacks
):
    with doubling(jobs):
        batch_id = app.batch(map(step, "abc"), **callbacks).dispatch()
        jobs.finish()
    assert story == ["a", "b", "c", "then", "finally"]
    assert (app.progress(batch_id).state, app.progress(batch_id).total) == ("succeeded", 3)


def test_a_failure_cancels_the_members_not_yet_started(app, jobs, step, story, broken, callbacks):
    broken.add("b")
    batch_id = app.batch(map(step, "abcd"), **callbacks).dispatch()
    jobs.finish()
    assert story == ["a", "b", "catch", "finally"]
    assert counts(app.progress(batch_id)) == (1, 1, 0, 2)

    broken.clear()
    jobs.retry(jobs.failed()[0].id)
    jobs.finish()
    assert story[4:] == ["b"]  # Two members never ran, so there is no `then`.


def test_retrying_the_failed_members_brings_then(app, jobs, step, story, broken, callbacks):
    broken.update("bc")
    members = [*map(step, "abc"), *[step("more")] * 250]
    batch_id = app.batch(members, allow_failures=True, **callbacks).dispatch()
    jobs.advance(timedelta(days=40))
    assert story[253:] == ["catch", "finally"]
    assert (app.progress(batch_id).state, app.progress(batch_id).failed) == ("failed", 2)

    broken.clear()
    for record in jobs.failed():
        jobs.retry(record.id)
    jobs.finish()
    assert story[255:] == ["b", "c", "then"]
    assert counts(app.progress(batch_id)) == (253, 0, 0, 0)


def test_a_callback_reads_the_counts(app, jobs, step, broken):
    broken.add("b")
    seen = []
    report = app.job(lambda: seen.append(current_attempt().batch.progress()), name="report")
    members = map(step, ["a", "b", "skip"])
    app.batch(members, finally_=report.bind(), allow_failures=True, name="run").dispatch()
    jobs.finish()
    assert [(p.name, p.total, p.pending, counts(p)) for p in seen] == [("run", 3, 0, (1, 1, 1, 0))]


def test_progress_counts_what_has_finished_so_far(app, jobs, step):
    members = [step("x").using(delay=n // 100 * 60) for n in range(350)]
    batch_id = app.batch([step("adder", ["y", "z"]), *members]).dispatch()
    jobs.advance(90)
    progress = app.progress(batch_id)
    assert (progress.state, progress.total, progress.succeeded) == ("running", 353, 203)


def test_an_empty_batch_finishes(app, jobs, story, callbacks):
    app.batch([], **callbacks).dispatch()
    jobs.finish()
    assert story == ["then", "finally"]


def test_a_batch_ends_after_its_chains_and_all_that_members_add(app, jobs, step, story, callbacks):
    chain = app.chain(step("c1", ["c1+"]), step("c2").using(delay=60), app.batch([step("c3")]))
    batch_id = app.batch([step("a", ["a+", "a++"]), chain], **callbacks).dispatch()
    jobs.finish()
    assert story == ["a", "c1", "a+", "a++", "c1+", "c2", "c3", "then", "finally"]
    assert counts(app.progress(batch_id)) == (5, 0, 0, 0)


def test_only_the_attempt_that_succeeds_adds_members(app, jobs, step, story):
    @app.job
    def loader() -> None:
        current_attempt().batch.add(step(f"from attempt {current_attempt().number}"))
        if current_attempt().number == 1:
            raise Release

    app.batch([loader.bind()], then=step("then")).dispatch()
    jobs.finish()
    assert story == ["from attempt 2", "then"]


def test_members_can_add_members_hundreds_deep(app, jobs, step, story):
    @app.job
    def page(n: int) -> None:
        if n < 300:
            current_attempt().batch.add(page.bind(n + 1))

    batch_id = app.batch([page.bind(1)], then=step("then")).dispatch()
    jobs.finish()
    assert (story, counts(app.progress(batch_id))) == (["then"], (300, 0, 0, 0))


def test_cancelling_a_batch_leaves_only_finally(app, jobs, step, story, callbacks):
    batch_id = app.batch([step("a"), step("b").using(delay=60)], **callbacks).dispatch()
    jobs.drain()
    app.cancel_batch(batch_id)
    jobs.finish()
    assert story == ["a", "finally"]
    assert app.progress(batch_id).state == "cancelled"


@pytest.mark.parametrize("delay", [0, 600, timedelta(days=30)], ids=["queued", "delayed", "parked"])
def test_a_cancelled_job_never_runs_and_its_batch_is_told(app, jobs, step, story, delay):
    batch_id = app.batch([step("a"), step("b").using(delay=delay)], finally_=step("end")).dispatch()
    app.cancel(jobs.dispatched(step("b"))[0].id)
    jobs.advance(600)
    assert story == ["a", "end"]
    assert counts(app.progress(batch_id)) == (1, 0, 0, 1)


def test_cancelling_a_running_job_stops_its_retries_and_its_chain(app, jobs, step, story):
    @app.job
    def doomed() -> None:
        app.cancel(current_attempt().job_id)
        raise ValueError

    job_id = app.chain(doomed.bind(), step("b"), catch=step("catch")).dispatch()
    jobs.finish()
    assert (jobs.job(job_id).state, jobs.job(job_id).tries, story) == ("cancelled", 1, [])
    assert [attempt.error for attempt in jobs.job(job_id).history] == ["ValueError"]


def test_a_finished_job_cannot_be_cancelled(app, jobs, step):
    job_id = step("a").dispatch()
    jobs.drain()
    with pytest.raises(Refused, match="already succeeded"):
        app.cancel(job_id)


def test_a_batch_sent_by_half_never_fires_then(app, jobs, step, story, callbacks):
    with dying_at(jobs, 15) as died:
        app.batch([step("x")] * 200, **callbacks).dispatch()
    jobs.advance(timedelta(hours=1))
    assert died
    assert set(story) == {"x"}
    assert [batch.state for batch in jobs.engine.admin.batches.page().items] == ["incomplete"]


def test_a_batch_that_cannot_be_sent_says_so(app, jobs, step):
    with outage(jobs, "queues"), pytest.raises(DispatchError, match="not sent whole"):
        app.batch([step("x")]).dispatch()


@pytest.mark.parametrize("call", range(0, 90, 1))
def test_a_workflow_survives_a_death_at_any_call(app, jobs, call):
    ran = []

    @app.job(retry=Retry(tries=None))
    def step(name: str) -> None:
        ran.append(name)
        if name == "b":
            current_attempt().batch.add(step.bind("added"))

    batch = app.batch([step.bind("b"), step.bind("c")], then=step.bind("then"))
    app.chain(step.bind("a"), batch, step.bind("z")).dispatch()
    with dying_at(jobs, call):
        jobs.finish()
    jobs.finish()
    assert set(ran) == {"a", "b", "c", "added", "then", "z"}
    assert len({record.id for record in jobs.ran()}) == 6
    assert ran.index("added") < ran.index("then")


def test_a_member_costs_at_most_three_more_calls_and_no_race(app, jobs, step):
    app.batch([step("x")] * 2_000, then=step("then")).dispatch()
    written = []
    with intercepting(
        jobs, lambda name, *args: name == "store.put" and written.append(args[0].key)
    ):
        jobs.finish()
    assert sum(key.startswith("batch:") for key in written) == 2

    with counting(jobs) as in_a_batch:
        app.batch([step("x")] * 2_000, then=step("then")).dispatch()
        jobs.finish()
    with counting(jobs) as alone:
        app.dispatch_many([step("x")] * 2_000)
        jobs.finish()
    assert (in_a_batch.total() - alone.total()) / 2_000 < 2.1


def test_large_workflows_go_through_the_bucket_and_leave_nothing(app, jobs, step, story):
    big = "x" * 1_500_000
    app.chain(step("a"), app.batch([step(big)], then=step(big)), step("z")).dispatch()
    jobs.finish()
    assert sorted(story) == ["a", big, big, "z"]
    assert not jobs.stack.blobs.objects


def test_what_cannot_be_a_workflow_is_refused(app, jobs, step):
    untracked = app.job(lambda: None, name="untracked", track=False)
    with pytest.raises(InvalidCall, match=r"job\.bind"):
        app.chain(untracked)
    with pytest.raises(InvalidCall, match="track=False"):
        app.batch([untracked.bind()])
    with pytest.raises(InvalidCall, match="takes no id"):
        app.chain(step("a").using(id="7"))
    with pytest.raises(InvalidCall, match="1 to 1,000 links"):
        app.chain(*[step("a")] * 1_001)
