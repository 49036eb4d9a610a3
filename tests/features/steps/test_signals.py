"""Sleeps, waits and signals."""

from collections import Counter
from contextlib import suppress
from dataclasses import dataclass
from itertools import count

import pytest

from stoker import Fail, InvalidCall, Refused, Retry, StackError, events, rate_limit, steps
from stoker.features.steps.rows import UNREAD_SIGNALS
from stoker.model.times import DAY, HOUR
from tests.support.meddling import (
    Killed,
    another_process,
    counting,
    doubling,
    dying_at,
    intercepting,
)

WEEK = 7 * DAY


@dataclass
class Verdict:
    ok: bool
    reason: str = ""


@pytest.fixture
def review(app):
    @app.job(resumable=True, result=True)
    def review(timeout: float | None = WEEK) -> Verdict | None:
        return steps.wait_for("review", Verdict, timeout=timeout)

    return review


@pytest.mark.parametrize("kind", ["sleep", "wait"])
def test_weeks_of_waiting_hold_no_message_and_cause_no_delivery(app, jobs, review, elapsed, kind):
    sleeper = app.job(lambda: steps.sleep("nap", 6 * WEEK), name="sleeper", resumable=True)
    job_id = sleeper.dispatch() if kind == "sleep" else review.dispatch(6 * WEEK)
    jobs.advance(6 * WEEK - HOUR)
    assert not jobs.stack.queues.queues["default"].messages
    assert (len(jobs.ran()), jobs.events(events.JobDeferred)) == (1, [])
    assert (app.status(job_id).state, app.status(job_id).attempts) == ("waiting", 1)
    jobs.finish()
    assert (app.status(job_id).state, len(jobs.ran())) == ("succeeded", 2)
    assert elapsed() == 6 * WEEK


def test_a_signal_resumes_its_wait_at_once(jobs, review, elapsed):
    job_id = review.dispatch(None)
    jobs.finish()
    assert jobs.events(events.JobSuspended)[0].until is None
    assert [(e.state, e.until) for e in jobs.timeline(job_id)] == [("waiting", None)]
    jobs.signal(job_id, "review", Verdict(True, "x" * 100_000))
    assert (review.result(job_id), elapsed()) == (Verdict(True, "x" * 100_000), 0)


def test_a_signal_that_comes_first_is_kept_and_does_not_shorten_a_delay(app, jobs, review, elapsed):
    job_id = review.using(delay=HOUR).dispatch()
    app.signal(job_id, "review", {"ok": False})
    assert [entry.state for entry in jobs.timeline(job_id)] == ["unread"]
    jobs.finish()
    assert (review.result(job_id), elapsed(), len(jobs.ran())) == (Verdict(False), HOUR, 1)


def test_a_job_that_another_producer_sent_can_wait(jobs, review):
    with doubling(jobs):
        jobs.send({"job": "review", "id": "7"})
        jobs.drain()
        jobs.signal("7", "review", Verdict(True))
    assert review.result("7") == Verdict(True)


def test_a_wait_that_timed_out_stays_so(app, jobs):
    answers = []

    @app.job(resumable=True)
    def job() -> None:
        answers.append(steps.wait_for("review", Verdict, timeout=HOUR))
        steps.sleep("nap", DAY)

    job_id = job.dispatch()
    jobs.advance(2 * HOUR)
    with pytest.raises(Refused, match="the wait timed out"):
        app.signal(job_id, "review", Verdict(True))
    with pytest.raises(Refused, match="has a sleep named 'nap'"):
        app.signal(job_id, "nap")
    jobs.finish()
    assert answers == [None, None]
    assert jobs.timeline(job_id)[0].state == "timed out"


def signalling_at(jobs, call, send):
    """Send just before the nth request from now."""
    calls = count()
    return intercepting(jobs, lambda *_: next(calls) == call and send())


@pytest.mark.parametrize("call", range(14))
@pytest.mark.parametrize("then_dies", [None, 0, 1, 2, 3])
def test_a_signal_at_any_moment_of_a_suspension_is_noticed(app, jobs, review, call, then_dies):
    job_id, calls, since = review.dispatch(None), count(), []

    def meddle(*_):
        if next(calls) == call:
            app.signal(job_id, "review", Verdict(True))
            since.append(count())
        if since and next(since[0]) == then_dies:
            raise Killed

    with intercepting(jobs, meddle), suppress(Killed):
        jobs.drain()
    assert since
    jobs.advance(HOUR)
    assert review.result(job_id) == Verdict(True)


@pytest.mark.parametrize("call", range(16))
def test_a_signal_that_races_the_timeout_is_either_read_or_refused(app, jobs, review, call):
    job_id, accepted = review.dispatch(60), []

    def send():
        with suppress(Refused):
            app.signal(job_id, "review", Verdict(True))
            accepted.append(Verdict(True))

    jobs.advance(59)
    jobs.spend(1)
    with signalling_at(jobs, call, send):
        jobs.drain()
    assert review.result(job_id) == next(iter(accepted), None)


@pytest.mark.parametrize("call", range(8))
@pytest.mark.parametrize("repeats", [True, False])
def test_a_sender_that_dies_never_leaves_a_signal_unnoticed(app, jobs, review, call, repeats):
    job_id = review.dispatch(None)
    jobs.drain()
    with dying_at(jobs, call):
        app.signal(job_id, "review", Verdict(True))
    if repeats:
        jobs.signal(job_id, "review", Verdict(True))
    else:
        jobs.advance(60, ticks=True)
    is_stored = any(entry.state != "waiting" for entry in jobs.timeline(job_id))
    assert (app.status(job_id).state == "succeeded") == is_stored >= repeats


def test_a_tick_finishes_a_dead_senders_signal_just_as_the_job_is_suspended(app, jobs, review):
    job_id, struck = review.dispatch(None), []

    def die_before_waking(name, *args):
        if name == "store.put" and args[0].key.startswith("job:"):
            raise Killed

    def send_and_tick(name, *args):
        if name == "store.put" and '"suspended"' in args[0].data and not struck:
            struck.append(True)
            hooks[0] = die_before_waking
            with pytest.raises(Killed):
                app.signal(job_id, "review", Verdict(True))
            hooks[0] = send_and_tick
            another_process(jobs).scheduler.maintain()

    hooks = [send_and_tick]
    with intercepting(jobs, lambda *request: hooks[0](*request)):
        jobs.drain()
    assert struck
    assert review.result(job_id) == Verdict(True)


def test_ticks_neither_read_nor_deliver_a_job_that_waits(jobs, review):
    review.dispatch(None)
    jobs.drain()
    with counting(jobs) as calls:
        jobs.advance(600, ticks=True)
    assert (calls["store.get_many"], calls["queues.send"]) == (0, 0)


def test_a_signal_that_cannot_be_stored_raises(app, jobs, review):
    def fail(name, *_):
        if name == "store.put":
            raise StackError("The table is down.")

    job_id = review.dispatch()
    with intercepting(jobs, fail), pytest.raises(StackError):
        app.signal(job_id, "review", Verdict(True))


def test_a_signal_does_not_cut_a_backoff_or_a_sleep_short(app, jobs, elapsed):
    times = []

    @app.job(resumable=True, retry=Retry(backoff=HOUR, jitter=0))
    def job() -> None:
        times.append(elapsed())
        steps.sleep("nap", DAY)
        if len(times) == 2:
            raise ConnectionError
        steps.wait_for("a"), steps.wait_for("b")

    job_id = job.dispatch()
    jobs.drain()
    jobs.signal(job_id, "a")
    jobs.advance(DAY + 1)
    jobs.signal(job_id, "b")
    jobs.finish()
    assert times == [0, DAY, DAY + HOUR]


def test_a_signal_that_does_not_fit_fails_the_job_and_can_be_replaced(app, jobs, review):
    job_id = review.dispatch()
    jobs.signal(job_id, "review", {"ok": "secret"})
    jobs.assert_failed(review, error="The signal 'review' does not fit its type. The value.ok")
    assert "secret" not in app.status(job_id).error
    with pytest.raises(Refused, match=r"its state is failed\. Retry it first"):
        app.signal(job_id, "review", Verdict(True))
    jobs.retry(job_id)
    jobs.drain()
    jobs.signal(job_id, "review", Verdict(True))
    assert review.result(job_id) == Verdict(True)


def test_a_signal_that_no_job_could_read_is_refused(app, jobs, review, note):
    job_id = review.using(delay=60).dispatch()
    app.signal(job_id, "review", Verdict(True))
    app.signal(job_id, "review", Verdict(True))
    for n in range(UNREAD_SIGNALS - 1):
        app.signal(job_id, f"other {n}")
    for arguments, error, cause in [
        ((job_id, "review", Verdict(False)), Refused, "already, with another value"),
        ((job_id, "one more"), Refused, "100 signals that it has not read"),
        ((job_id, ""), InvalidCall, "1 to 100 bytes"),
        ((job_id, "x", object()), InvalidCall, "cannot be encoded as JSON"),
        (("never", "review"), Refused, "There is no job 'never'"),
        ((note.using(delay=DAY).dispatch(1), "review"), Refused, "note is not resumable"),
    ]:
        with pytest.raises(error, match=cause):
            app.signal(*arguments)
    jobs.finish()
    with pytest.raises(Refused, match="its state is succeeded"):
        app.signal(job_id, "review", Verdict(True))


def test_a_waiting_job_can_be_cancelled_and_its_chain_hears_of_it(app, jobs, review, note):
    app.batch([review.bind(None)], finally_=note.bind("over")).dispatch()
    jobs.drain()
    app.cancel(jobs.ran(review)[0].id)
    jobs.drain()
    assert (note.seen, len(jobs.ran(review))) == (["over"], 1)


def test_skipping_sleeps_leaves_a_wait_open(app, jobs):
    @app.job(resumable=True)
    def job() -> None:
        steps.sleep("one", 0.5)
        steps.sleep("two", 400 * DAY)
        steps.wait_for("review", timeout=HOUR)

    job_id = job.dispatch()
    jobs.skip_sleeps()
    assert [entry.state for entry in jobs.timeline(job_id)] == ["done", "done", "waiting"]


def test_cancelling_a_batch_ends_a_member_that_waits_for_ever(app, jobs, review, note):
    batch_id = app.batch([review.bind(None)], finally_=note.bind("over")).dispatch()
    jobs.drain()
    app.cancel_batch(batch_id)
    jobs.spend(WEEK + DAY)
    jobs.drain()
    assert (note.seen, app.status(jobs.ran(review)[0].id).state) == (["over"], "cancelled")


def test_the_tick_after_a_batch_is_cancelled_ends_its_suspended_members(app, jobs, review, note):
    inner = app.batch([review.bind(None)])
    batch_id = app.batch([review.bind(WEEK), inner], finally_=note.bind("over")).dispatch()
    app.batch([review.bind(2 * WEEK)]).dispatch()
    jobs.advance(HOUR)
    app.cancel_batch(batch_id)
    jobs.advance(180, ticks=True)
    states = Counter(app.status(run.id).state for run in jobs.ran(review))
    assert (note.seen, states) == (["over"], {"cancelled": 2, "waiting": 1})
    assert not [key for key in jobs.stack.store.records if key.startswith("batch-cancelled")]


def test_a_member_that_was_running_when_its_batch_was_cancelled_does_not_sleep(app, jobs, note):
    @app.job(resumable=True)
    def member() -> None:
        app.cancel_batch("all")
        steps.sleep("nap", WEEK)

    app.batch([member.bind()], finally_=note.bind("over"), id="all").dispatch()
    jobs.drain()
    assert note.seen == ["over"]


def test_a_limit_does_not_wake_a_suspended_member_of_a_failed_batch_for_nothing(app, jobs):
    @app.job(resumable=True, middleware=[rate_limit("api", 1, per=3_000)])
    def sleeper() -> None:
        steps.sleep("nap", 5)

    @app.job
    def doomed() -> None:
        raise Fail

    app.batch([sleeper.bind(), doomed.using(delay=2).bind()]).dispatch()
    jobs.advance(3_100)
    assert (len(jobs.succeeded(sleeper)), len(jobs.events(events.JobDeferred))) == (1, 1)


def test_a_resumable_job_that_has_just_succeeded_cannot_be_cancelled(app, jobs, review):
    job_id, refusals = review.dispatch(0), []

    @app.on(events.JobSucceeded)
    def cancel(event):
        with pytest.raises(Refused, match="has already succeeded") as refused:
            app.cancel(job_id)
        refusals.append(refused)

    jobs.finish()
    assert len(refusals) == 1
