"""Renewing a lease, and deciding when to renew and when to kill, on the virtual clock."""

import threading
from types import SimpleNamespace

import pytest
from msgspec.structs import replace

from stoker import Retry, StackError, without_overlapping
from stoker.backends.base import Delivery
from stoker.events import JobStarted
from stoker.execution.leases import KILL_MARGIN, RENEW_EVERY, TERM, HeldLease, LeaseWatch
from stoker.features.limits.rules import LimitRow
from stoker.model.times import HOUR, MINUTE
from stoker.workers.assignment import Assignment
from stoker.workers.background import Background
from stoker.workers.child import Child
from stoker.workers.replacement import Progress
from stoker.workers.settings import Settings
from tests.support.meddling import Killed, another_process, intercepting
from tests.support.operations import shared_state

HELD = HeldLease("job", "token", (), expires=TERM)


def kill_time(outage_from, outage_to):
    """When a supervisor that looks ten times a second kills a job, if it does."""
    watch = LeaseWatch()
    for now in (tenths / 10 for tenths in range(2_000)):
        if watch.must_kill(HELD, now):
            return now
        if watch.is_renewal_due(HELD, now):
            answer = None if outage_from <= now < outage_to else True
            watch = watch.renewing(HELD, now).after(HELD, now, answer, now)
    return None


@pytest.mark.parametrize("began", range(31, 41))
def test_a_job_survives_any_outage_of_25_seconds(began):
    assert kill_time(began, began + 25) is None


def test_in_a_longer_outage_it_is_killed_before_its_lease_ends():
    assert kill_time(35, HOUR) == 30 + TERM - KILL_MARGIN


def test_a_renewal_counts_from_when_it_began():
    watch = LeaseWatch().renewing(HELD, 10).after(HELD, 10, True, 30)
    assert watch.must_kill(HELD, 10 + TERM - KILL_MARGIN)


def test_a_renewal_that_hangs_is_not_waited_for():
    watch = LeaseWatch().renewing(HELD, RENEW_EVERY)
    assert [watch.is_renewal_due(HELD, RENEW_EVERY + wait) for wait in (1, 5)] == [False, True]


@pytest.mark.parametrize("other", [replace(HELD, token="next"), replace(HELD, permits=("lock",))])
@pytest.mark.parametrize("answer", [True, False])
def test_a_renewal_says_nothing_of_another_lease_or_of_a_later_permit(other, answer):
    watch = LeaseWatch().renewing(HELD, 20).after(HELD, 20, answer, 20)
    assert watch.must_kill(HELD, 20) is not answer
    assert [watch.must_kill(other, now) for now in (20, TERM - KILL_MARGIN)] == [False, True]


@pytest.fixture
def supervised(jobs):
    """A worker's pipeline, and a supervisor that acts only when it is told to."""
    state, leases = shared_state(), another_process(jobs).executor.leases
    pipeline = jobs.engine.executor.pipeline(supervision=state)

    def run():
        assert pipeline.peek(["default"], 0)
        pipeline.run(pipeline.pop())

    def renew_for(seconds):
        for _ in range(int(seconds / RENEW_EVERY)):
            jobs.stack.clock.sleep(RENEW_EVERY)
            assert leases.renew(state.held.read())
            leases.keep_hidden(state.activity.read().message.delivery())

    return SimpleNamespace(state=state, leases=leases, run=run, renew_for=renew_for)


def test_a_killed_workers_long_job_is_retried_within_a_minute(app, jobs, supervised):
    starts = []

    @app.job(timeout=6 * HOUR, middleware=[without_overlapping("one")])
    def long() -> None:
        starts.append(jobs.stack.clock.now())
        if len(starts) == 1:
            supervised.renew_for(HOUR)
            raise Killed

    job_id = long.dispatch()
    with pytest.raises(Killed):
        supervised.run()
    jobs.finish()
    assert jobs.job(job_id).state == "succeeded"
    assert TERM <= starts[1] - (starts[0] + HOUR) < MINUTE


def test_an_outcome_is_recorded_through_an_outage_that_follows_a_long_job(app, jobs, supervised):
    clock = jobs.stack.clock
    ends = clock.now() + HOUR

    @app.job(timeout=6 * HOUR)
    def long() -> None:
        supervised.renew_for(HOUR)
        clock.sleep(1)

    def fail_for_a_while(name, *args):
        if ends < clock.now() < ends + 4 * MINUTE:
            raise StackError("The service is down.")

    job_id = long.dispatch()
    with intercepting(jobs, fail_for_a_while):
        supervised.run()
    assert clock.now() > ends + 4 * MINUTE
    assert (jobs.job(job_id).state, jobs.job(job_id).tries) == ("succeeded", 1)


def test_a_finished_jobs_lease_and_permit_are_not_brought_back(app, jobs, supervised):
    seen = []
    job = app.job(
        lambda: seen.append(supervised.state.held.read()),
        name="job",
        middleware=[without_overlapping("one")],
    )
    job_id = job.dispatch()
    supervised.run()
    assert not supervised.leases.renew(seen[0])
    assert jobs.job(job_id).lease is None
    assert supervised.leases.rows.get(LimitRow, *seen[0].permits).row is None


def test_a_lease_whose_permit_has_gone_is_not_renewed(app, jobs, supervised):
    answers, rows = [], supervised.leases.rows

    @app.job(middleware=[without_overlapping("one")])
    def job() -> None:
        held = supervised.state.held.read()
        rows.update(LimitRow, *held.permits, lambda _: LimitRow(matters_until=jobs.now.timestamp()))
        answers.extend(
            [supervised.leases.renew(held), rows.get(LimitRow, *held.permits).row.holders]
        )

    job.dispatch()
    supervised.run()
    assert answers == [False, ()]


def test_a_failure_hook_is_renewed_without_the_permits_of_its_attempt(app, jobs, supervised):
    permits = []

    @app.job(retry=Retry(tries=1), timeout=HOUR, middleware=[without_overlapping("one")])
    def job() -> None:
        supervised.renew_for(5 * MINUTE)
        raise OSError

    @job.on_failure
    def hook(failure) -> None:
        supervised.renew_for(5 * MINUTE)
        permits.append(supervised.state.held.read().permits)

    job_id = job.dispatch()
    supervised.run()
    assert (permits, jobs.job(job_id).finalized) == ([()], True)


def test_an_attempt_does_not_start_on_a_lease_that_has_nearly_lapsed(app, jobs, note, supervised):
    app.on(JobStarted)(lambda _: jobs.stack.clock.sleep(TERM - KILL_MARGIN))
    job_id = note.dispatch(1)
    supervised.run()
    assert note.seen == []
    assert "its lease was about to end" in str(jobs.job(job_id).fault)


def test_a_job_does_not_start_on_a_lock_that_lapsed_while_its_lease_was_renewed(
    app, jobs, supervised
):
    starts, stalls = [], []
    locked = app.job(lambda: starts.append(1), name="job", middleware=[without_overlapping("one")])

    def stall_as_the_lock_is_taken(name, *args):
        if name == "store.put" and args[0].key.startswith("limit:") and not stalls:
            stalls.append(name)
            supervised.renew_for(TERM + RENEW_EVERY)

    locked.dispatch()
    with intercepting(jobs, stall_as_the_lock_is_taken):
        supervised.run()
    assert (len(stalls), starts) == (1, [])
    jobs.finish()
    assert starts == [1]


def test_a_claim_that_stalls_for_most_of_its_lease_spends_no_try(app, jobs, supervised):
    starts, stalls = [], []
    job = app.job(lambda: starts.append(1), name="job", retry=Retry(tries=1))

    def stall_once(name, *args):
        if name == "store.put" and not stalls:
            stalls.append(name)
            jobs.stack.clock.sleep(TERM - KILL_MARGIN)

    job_id = job.dispatch()
    with intercepting(jobs, stall_once):
        supervised.run()
    assert (len(stalls), starts) == (1, [])
    jobs.finish()
    assert (jobs.job(job_id).state, jobs.job(job_id).tries, starts) == ("succeeded", 1, [1])


def test_a_claim_whose_answer_is_lost_in_a_restart_spends_no_try(app, jobs, supervised):
    store, clock, starts = jobs.stack.store, jobs.stack.clock, []
    job_id = app.job(lambda: starts.append(1), name="job", retry=Retry(tries=1)).dispatch()
    restarts = []

    def commit_and_restart(name, *args):
        if name == "store.put" and not restarts:
            type(store).put(store, *args)
            restarts.append(clock.now())
        if restarts and clock.now() < restarts[0] + 20:
            raise StackError("The server is restarting.")

    with intercepting(jobs, commit_and_restart):
        supervised.run()
    jobs.finish()
    assert (jobs.job(job_id).state, jobs.job(job_id).tries, starts) == ("succeeded", 1, [1])


def test_requests_do_not_pile_up_while_the_server_stalls(jobs):
    """Each would hold a connection, and the app's own database has only so many."""
    stalled = []
    background = SimpleNamespace(run=lambda doing, request, then=bool: stalled.append(then))
    launch = SimpleNamespace(spawn=lambda *_: 0)
    child = Child(launch, Assignment(settings=Settings(queues=())), Progress(), background)
    child.engine, child.send = jobs.engine, None
    child.state.began(Delivery(queue="default", message_id="1", body="", sent=0), "id", "job")
    child.state.holds("id", "token", (), TERM)
    for second in range(10 * MINUTE):
        child.look_after(child.born + second)
    assert len(stalled) == 4
    while stalled:
        stalled.pop()(None)
    child.look_after(child.born + HOUR)
    child.close()
    assert len(stalled) == 2


def test_a_request_that_gets_no_thread_counts_as_failed(monkeypatch):
    def refuse(thread):
        raise RuntimeError("can't start new thread")

    monkeypatch.setattr(threading.Thread, "start", refuse)
    background, results = Background(print), []
    background.run("renewing a lease", int, results.append)
    background.drain(30)
    assert results == [None]
