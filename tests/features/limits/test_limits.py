from contextlib import suppress

import pytest
from msgspec.structs import replace

from stoker import (
    Retry,
    concurrency_limit,
    events,
    rate_limit,
    throttle_exceptions,
    without_overlapping,
)
from stoker.features.limits.rules import LimitRow
from stoker.model.job import Lease
from stoker.process.timeouts import SLACK
from tests.support.engines import find_jobs
from tests.support.meddling import Killed, deliver, dying_at, intercepting, receive

ONCE = Retry(tries=1)


@pytest.fixture
def starts():
    return []


@pytest.fixture
def limited(app, elapsed, starts):
    def define(*limits, name="limited", timeout=60):
        @app.job(name=name, middleware=limits, retry=ONCE, timeout=timeout)
        def limited(key: int = 0, act: str = "") -> None:
            starts.append(elapsed())
            if act:
                raise Killed if act == "die" else ValueError

        return limited

    return define


def kill_one_holder(jobs, job):
    job.dispatch(act="die")
    with suppress(Killed):
        deliver(jobs, receive(jobs, hide=5_000))


def most_in_any_span(starts, span):
    ordered = sorted(starts)
    return max(sum(1 for b in ordered[i : i + 500] if b <= a + span) for i, a in enumerate(ordered))


def test_waiting_for_a_lock_spends_no_try(jobs, limited):
    job = limited(without_overlapping("{key}"), timeout=600)
    kill_one_holder(jobs, job)
    job_id = job.dispatch()
    jobs.advance(700)
    assert len(jobs.events(events.JobDeferred)) == 1
    assert (jobs.job(job_id).state, jobs.job(job_id).tries) == ("succeeded", 1)


def test_a_dead_holders_place_is_free_when_its_lease_ends(jobs, limited, starts):
    job = limited(concurrency_limit("erp", 2))
    kill_one_holder(jobs, job)
    kill_one_holder(jobs, job)
    job.dispatch()
    jobs.advance(300)
    assert starts[:2] == [0, 0]
    assert 60 + SLACK <= starts[2] <= 2 * (60 + SLACK)


def test_other_keys_do_not_wait_but_other_jobs_with_the_key_do(jobs, limited):
    one = limited(without_overlapping("invoice:{key}"), name="one")
    two = limited(without_overlapping("invoice:{key}"), name="two")
    kill_one_holder(jobs, one)
    two.dispatch(0)
    two.dispatch(1)
    jobs.drain()
    assert [record.args["key"] for record in jobs.ran(two)] == [1]


def test_a_lock_is_free_as_soon_as_an_attempt_ends_however_it_ends(jobs, limited, starts):
    job = limited(without_overlapping("one"))
    for act in ("", "raise", ""):
        job.dispatch(act=act)
    jobs.drain()
    assert starts == [0, 0, 0]


@pytest.mark.parametrize("call", range(2, 5))
def test_a_death_before_the_limits_let_a_job_in_spends_no_try(jobs, limited, call):
    job_id = limited(without_overlapping("one")).dispatch()
    with dying_at(jobs, call):
        jobs.drain()
    jobs.finish()
    assert jobs.job(job_id).state == "succeeded"


def test_three_a_minute(jobs, limited, starts):
    job = limited(rate_limit("mail", 3, per=60))
    for delay in (0, 1, 2, 3, 59):
        job.using(delay=delay).dispatch()
    jobs.finish()
    assert (len(starts), starts[:3]) == (5, [0, 1, 2])
    assert most_in_any_span(starts, 60) == 3


def test_two_rates_on_one_key_both_hold(app, jobs, limited, starts):
    job = limited(rate_limit("api", 2, per=1), rate_limit("api", 10, per=60))
    app.dispatch_many(job.bind() for _ in range(40))
    jobs.finish()
    assert len(starts) == 40
    assert (most_in_any_span(starts, 1), most_in_any_span(starts, 60)) == (2, 10)
    assert max(starts) < 300


def test_a_waiter_holds_none_of_its_other_limits(jobs, limited):
    a, b = without_overlapping("a"), without_overlapping("b")
    kill_one_holder(jobs, limited(b, name="holds_b"))
    limited(a, b, name="ab").dispatch()
    limited(b, a, name="ba").dispatch()
    limited(a, name="only_a").dispatch()
    jobs.drain()
    assert [record.job for record in jobs.succeeded()] == ["only_a"]
    jobs.finish()
    assert len(jobs.succeeded()) == 3


def test_after_two_exceptions_later_jobs_wait_without_starting(jobs, limited, starts):
    job = limited(throttle_exceptions("erp", 2, per=600))
    for act in ("raise", "raise", "", ""):
        job.dispatch(act=act)
    jobs.finish()
    assert starts == [0, 0, 600, 600]
    jobs.assert_succeeded(job, times=2)


def test_a_success_resets_the_count_of_exceptions(jobs, limited, starts):
    job = limited(throttle_exceptions("erp", 2, per=600))
    for act in ("raise", "", "raise", ""):
        job.dispatch(act=act)
    jobs.finish()
    assert starts == [0, 0, 0, 0]


def test_a_wait_names_the_template_and_not_the_filled_key(jobs, limited):
    job = limited(rate_limit("card:{key}", 1, per=60))
    job.dispatch(4242424242)
    job.dispatch(4242424242)
    jobs.drain()
    assert "card:{key}" in jobs.events(events.JobDeferred)[0].reason
    assert "4242424242" not in f"{jobs.stack.telemetry.events} {list(jobs.stack.store.records)}"


@pytest.mark.parametrize("sizes", [(1, 10), (10, 1)])
def test_of_two_limits_on_one_key_the_stricter_holds(app, jobs, sizes):
    limits = [rate_limit("api", n, per=60) for n in sizes]
    call = app.job(lambda: None, name="call", middleware=limits)
    call.dispatch()
    call.dispatch()
    jobs.drain()
    assert len(jobs.ran()) == 1


def test_a_retry_whose_turn_is_past_its_deadline_fails_with_its_last_error(app, jobs, elapsed):
    @app.job(retry=Retry(within=60, backoff=1), middleware=[rate_limit("api", 1, per=600)])
    def call() -> None:
        raise ConnectionError

    job_id = call.dispatch()
    jobs.finish()
    row = jobs.job(job_id)
    assert (row.state, row.fault.type, elapsed()) == ("failed", "ConnectionError", 1)
    assert (row.tries, row.exceptions) == (1, 1)


def test_a_retry_that_waits_for_a_lock_fails_at_its_deadline(app, jobs, limited, elapsed):
    @app.job(retry=Retry(within=100, backoff=10), middleware=[without_overlapping("one")])
    def call() -> None:
        raise ConnectionError

    job_id = call.dispatch()
    jobs.drain()
    kill_one_holder(jobs, limited(without_overlapping("one"), timeout=3_000))
    jobs.advance(99)
    assert jobs.job(job_id).state == "waiting"
    jobs.advance(3)
    row = jobs.job(job_id)
    assert (row.state, row.fault.type, row.tries) == ("failed", "ConnectionError", 1)


def test_a_release_that_keeps_losing_races_still_frees_the_lock(app, jobs, limited, starts):
    job, races = limited(without_overlapping("one")), iter(range(100))

    def rewrite(name, record=None, *_):
        is_release = name == "store.put" and record.key.startswith("limit:") and starts
        if is_release and next(races, None) is not None:
            found = jobs.stack.store.records[record.key]
            jobs.stack.store.records[record.key] = replace(found, version=record.version[::-1])

    job.dispatch()
    with intercepting(jobs, rewrite):
        jobs.drain()
    job.dispatch()
    jobs.drain()
    assert (len(starts), next(races, None)) == (2, None)


def test_a_waiter_needs_no_message_and_is_listed_as_waiting(jobs, limited):
    job = limited(rate_limit("api", 1, per=3_600))
    job.dispatch()
    job_id = job.dispatch()
    jobs.drain()
    assert not jobs.stack.queues.queues["default"].messages
    assert [row.id for row in find_jobs(jobs, state="waiting")] == [job_id]


def test_a_deploy_that_raises_or_removes_a_limit_frees_its_backlog(app, jobs, limited, starts):
    one, two = (limited(rate_limit(name, 1, per=600), name=name) for name in ("one", "two"))
    app.dispatch_many(job.bind() for job in (one, two) for _ in range(30))
    jobs.drain()
    app._registry.jobs["one"].rules = (rate_limit("one", 100, per=600),)
    app._registry.jobs["two"].rules = app._registry.jobs["two"].features = ()
    jobs.advance(605)
    assert len(starts) == 60


def test_a_start_that_another_rate_keeps_out_is_given_back():
    hourly, now = rate_limit("api", 2, per=3_600), 1_000.0
    first, second = Lease("first", now + 90), Lease("second", now + 90)
    row = hourly.enter(hourly.enter_provisionally(LimitRow(), first, now), second, now + 0.1)
    assert hourly.opening(row, now + 1) > now + 3_600
    once = hourly.leave(row, first, now + 1, "unused")
    assert hourly.opening(once, now + 1) == now + 1
    assert hourly.leave(once, first, now + 1, "unused") == once


def test_a_tally_counts_its_starts_at_the_latest_of_them(jobs, limited, starts):
    job = limited(rate_limit("api", 10, per=3_600))
    for delay in [0] + [30] * 9 + [40] * 10:
        job.using(delay=delay).dispatch()
    jobs.finish()
    assert (len(starts), most_in_any_span(starts, 3_600)) == (20, 10)


def test_a_drained_waitlist_leaves_no_rows(app, jobs, limited):
    job = limited(rate_limit("api", 2, per=10))
    app.dispatch_many(job.bind() for _ in range(10))
    jobs.advance(600, ticks=True)
    assert not [key for key in jobs.stack.store.records if key.startswith("wait")]
