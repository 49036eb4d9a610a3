"""Steps and cursors: what is replayed, when a job is suspended, and what that costs it."""

import asyncio
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass
from datetime import date, timedelta
from uuid import UUID

import pytest
from msgspec.structs import replace

from stoker import (
    ConfigError,
    Debounce,
    InvalidCall,
    Retry,
    Unique,
    current_attempt,
    events,
    steps,
    without_overlapping,
)
from stoker.engine import Engine
from stoker.model.times import DAY, HOUR
from stoker.process.timeouts import Deadline
from stoker.testing import harness
from stoker.testing.driver import HOSTED
from tests.support.meddling import (
    counting,
    deliver,
    drain_through_deaths,
    dying_at,
    outage,
    receive,
)

ONCE = Retry(tries=1)


@dataclass
class Plan:
    day: date
    shards: tuple[int, ...]


def make_plan(shop: int) -> Plan:
    return Plan(date(2030, 1, shop), [1, 2])


def test_a_step_runs_once_and_every_run_gets_the_decoded_value(app, jobs):
    plans, calls = [], []

    def plan(shop: int) -> Plan:
        calls.append(shop)
        return make_plan(shop)

    @app.job(resumable=True, result=True)
    def migrate(shop: int) -> date:
        plans.append(steps.step("plan", plan, shop))
        steps.sleep("cool-off", timedelta(days=3))
        return plans[-1].day

    job_id = migrate.dispatch(7)
    jobs.skip_sleeps()
    assert (calls, plans) == ([7], [Plan(date(2030, 1, 7), (1, 2))] * 2)
    assert migrate.result(job_id) == date(2030, 1, 7)
    timeline = [(entry.name, entry.kind, entry.state) for entry in jobs.timeline(job_id)]
    assert timeline == [("plan", "step", "done"), ("cool-off", "sleep", "done")]


@pytest.mark.parametrize("timeout", [110, 900])
def test_an_hour_of_work_finishes_on_a_two_minute_function_with_one_try(app, jobs, timeout):
    copied, lengths = [], []

    @app.job(resumable=True, retry=ONCE, timeout=timeout)
    def migrate() -> None:
        position = steps.cursor("rows", 0)
        for row in range(position.value + 1, 3_601):
            jobs.spend(1)
            copied.append(row)
            position.advance(row)

    job_id, clock = migrate.dispatch(), jobs.stack.clock
    while not app.status(job_id).is_finished:
        began = clock.now()
        deliver(jobs, receive(jobs), deadline=Deadline(began + 120, "worker"))
        lengths.append(clock.now() - began)
    assert copied == list(range(1, 3_601))
    assert max(lengths) < 110
    assert sum(lengths) == HOUR
    assert (app.status(job_id).state, app.status(job_id).attempts) == ("succeeded", 1)


def test_a_step_of_half_the_timeout_fits_after_any_number_of_short_ones(app, jobs):
    left = []

    def work(seconds: float) -> None:
        jobs.spend(seconds)
        left.append(current_attempt().remaining)

    @app.job(resumable=True, retry=ONCE, timeout=100)
    def job() -> None:
        for n, seconds in enumerate([1] * 49 + [49] + [5] * 12 + [49, 49, 30, 30, 30, 30]):
            steps.step(f"part {n}", work, seconds)

    job.dispatch()
    jobs.drain()
    jobs.assert_succeeded(job)
    assert len(left) == 68
    assert min(left) > 0


def test_a_slow_preamble_does_not_reduce_each_run_to_one_item(app, jobs):
    @app.job(resumable=True, timeout=100)
    def job() -> None:
        jobs.spend(60)
        position = steps.cursor("rows", 0)
        while position.value < 100:
            jobs.spend(1)
            position.advance(position.value + 1)

    job.dispatch()
    jobs.drain()
    jobs.assert_ran(job, times=5)


def test_a_cursor_is_saved_every_five_seconds_so_a_crash_repeats_no_more(app, jobs):
    copied = Counter()

    @app.job(resumable=True, timeout=600)
    def migrate() -> None:
        position = steps.cursor("rows", 0)
        for row in range(position.value + 1, 201):
            jobs.spend(0.25)
            copied[row] += 1
            if row == 119 and copied[row] == 1:
                raise KeyboardInterrupt
            position.advance(row)

    migrate.dispatch()
    with counting(jobs) as calls, suppress(KeyboardInterrupt):
        jobs.drain()
    assert calls["store.put"] == 1 + 1 + 5  # The claim, taking over the journal, and 30 s of work.
    jobs.finish()
    assert [row for row, times in copied.items() if times > 1] == list(range(101, 120))


def test_a_cursor_is_saved_when_the_job_raises_and_a_manual_retry_continues(app, jobs):
    copied, broken = [], [True]

    @app.job(resumable=True, retry=ONCE)
    def migrate() -> None:
        position = steps.cursor("rows", 0)
        for row in range(position.value + 1, 6):
            if row == 4 and broken:
                raise ConnectionError
            copied.append(row)
            position.advance(row)

    job_id = migrate.dispatch()
    for _ in range(3):
        jobs.advance(100 * DAY)
    jobs.assert_failed(migrate, error="ConnectionError")
    broken.clear()
    jobs.retry(job_id)
    jobs.drain()
    assert copied == [1, 2, 3, 4, 5]


@pytest.mark.parametrize(
    ("opening", "value"),
    [
        ((None,), "token"),
        ((None, UUID), UUID(int=5)),
        ((date(2030, 1, 1),), date(2031, 1, 1)),
        (((), tuple[date, ...]), (date(2031, 1, 1),)),
        (("",), "x" * 100_000),
    ],
    ids=["any", "optional", "date", "generic", "large"],
)
def test_a_cursor_keeps_its_type(app, jobs, opening, value):
    seen = []

    @app.job(resumable=True)
    def job() -> None:
        position = steps.cursor("page", *opening)
        seen.append(position.value)
        position.advance(value)
        steps.sleep("pause", 1)

    job.dispatch()
    jobs.finish()
    assert seen == [opening[0], value]


@pytest.mark.parametrize(("saved", "charges"), [(False, 2), (True, 1)])
@pytest.mark.parametrize("is_async", [False, True])
def test_the_harness_crashes_a_job_at_a_step(app, jobs, saved, charges, is_async):
    ran = []

    def sync_body() -> None:
        for name in ("reserve", "charge", "ship"):
            steps.step(name, ran.append, name)

    async def async_body() -> None:
        for name in ("reserve", "charge", "ship"):
            await steps.step_async(name, ran.append, name)

    job_id = app.job(async_body if is_async else sync_body, resumable=True).dispatch()
    jobs.crash_at("charge", saved=saved)
    jobs.finish()
    assert ran == ["reserve", *["charge"] * charges, "ship"]
    assert [attempt.outcome for attempt in jobs.job(job_id).history] == ["crash", "success"]


def test_a_crash_that_never_came_fails_the_test(app):
    with pytest.raises(AssertionError, match="had no effect"), harness(app) as jobs:
        jobs.crash_at("misspelt")


@pytest.mark.parametrize("call", range(45))
def test_a_death_at_any_request_repeats_at_most_one_step(app, jobs, call):
    ran = []

    @app.job(resumable=True, result=True)
    def job() -> int:
        steps.step("a", ran.append, "a")
        steps.sleep("nap", 60)
        steps.step("b", ran.append, "b")
        return steps.wait_for("n", int) + len(steps.step("c", str.__mul__, "x", 50_000))

    job_id = job.dispatch()
    app.signal(job_id, "n", 1)
    with dying_at(jobs, call):
        jobs.finish()
    drain_through_deaths(jobs)
    assert ran in (["a", "b"], ["a", "a", "b"], ["a", "b", "b"])
    assert job.result(job_id) == 50_001


@pytest.mark.parametrize("error", [ConnectionError, KeyboardInterrupt])
def test_progress_resets_the_tries_and_a_lack_of_it_does_not(app, jobs, error):
    attempts = Counter()

    def flaky(n: int) -> None:
        attempts[n] += 1
        if attempts[n] == 1 or n == 5:
            raise error

    @app.job(resumable=True, retry=Retry(tries=3))
    def job() -> None:
        for n in range(6):
            steps.step(str(n), flaky, n)

    job_id = job.dispatch()
    while not app.status(job_id).is_finished:
        with suppress(KeyboardInterrupt):
            jobs.finish()
    assert attempts == {0: 2, 1: 2, 2: 2, 3: 2, 4: 2, 5: 3}
    assert app.status(job_id).state == "failed"


def test_the_retry_deadline_counts_from_the_end_of_a_sleep(app, jobs):
    failures = [ConnectionError]

    @app.job(resumable=True, retry=Retry(within=HOUR))
    def job() -> None:
        steps.sleep("long", 3 * DAY)
        if failures:
            raise failures.pop()

    job.dispatch()
    jobs.finish()
    jobs.assert_succeeded(job)


def test_a_deploy_can_add_remove_and_reorder_steps(app, jobs):
    ran, names = [], ["a", "b", "c"]

    @app.job(resumable=True)
    def job() -> None:
        for name in names:
            steps.step(name, ran.append, name)
        steps.sleep("nap", 60)

    job.dispatch()
    jobs.drain()
    names[:] = ["new", "c", "a"]
    jobs.finish()
    assert ran == ["a", "b", "c", "new"]


@pytest.mark.parametrize("caught", [Exception, BaseException])
def test_a_suspension_cannot_be_swallowed(app, jobs, caught, elapsed):
    ran = []

    @app.job(resumable=True)
    def job() -> None:
        with suppress(caught):
            steps.sleep("nap", DAY)
        with suppress(caught):
            steps.step("after", lambda: ran.append(elapsed()))

    job.dispatch()
    jobs.drain()
    assert not jobs.succeeded()
    jobs.finish()
    assert ran == [DAY]


def test_suspending_closes_as_a_success_does_and_before_the_cursor_is_saved(app, jobs):
    closed = []

    @app.resource(scope="job")
    def writer():
        yield
        closed.append([entry.moves for entry in jobs.timeline(job_id)])

    @app.job(resumable=True, timeout=4)
    def job() -> None:
        writer.get()
        position = steps.cursor("rows", 0)
        while position.value < 2:
            jobs.spend(3)
            position.advance(position.value + 1)

    job_id = job.dispatch()
    jobs.drain()
    assert closed == [[], [1], [2]]


def test_a_cursor_is_not_saved_if_closing_fails(app, jobs):
    starts, failures = [], [ConnectionError]

    def commits(attempt):
        yield
        if failures:
            raise failures.pop()

    @app.job(resumable=True, timeout=4, middleware=[commits])
    def job() -> None:
        position = steps.cursor("rows", 0)
        starts.append(position.value)
        if not position.value:
            jobs.spend(3)
            position.advance(1)

    job.dispatch()
    jobs.finish()
    assert starts == [0, 0, 1]


def test_a_stopping_worker_suspends_its_job_which_resumes_at_once(app, jobs, elapsed):
    copied = []

    @app.job(resumable=True, retry=ONCE)
    def job() -> None:
        position = steps.cursor("rows", 0)
        for row in range(position.value + 1, 6):
            copied.append(row)
            position.advance(row)

    job.dispatch()
    options = replace(HOSTED, is_stopping=lambda: len(copied) == 2)
    deliver(jobs, receive(jobs), Engine(jobs.engine.registry, jobs.stack.backend, options))
    assert copied == [1, 2]
    assert jobs.events(events.JobSuspended)[0].reason == "Its worker is stopping."
    jobs.drain()
    assert (copied, elapsed()) == ([1, 2, 3, 4, 5], 0)


def test_a_worker_that_has_lost_its_lease_cannot_save_a_step(app, jobs):
    values = []

    def stall() -> int:
        if (number := current_attempt().number) == 1:
            jobs.advance(HOUR)  # Another worker takes the job over, and goes to sleep.
        return number

    @app.job(resumable=True)
    def job() -> None:
        values.append(steps.step("stall", stall))
        steps.sleep("nap", DAY)

    job.dispatch()
    jobs.finish()
    assert values == [2, 2]


def test_cancelling_stops_a_job_at_its_next_step(app, jobs):
    ran = []

    @app.job(resumable=True)
    def job() -> None:
        steps.step("first", app.cancel, job_id)
        steps.step("second", ran.append, 2)

    job_id = job.dispatch()
    jobs.finish()
    assert (ran, app.status(job_id).state) == ([], "cancelled")


def test_an_outage_at_a_checkpoint_spends_no_try_and_repeats_nothing(app, jobs):
    ran = []

    @app.job(resumable=True, retry=ONCE)
    def job() -> None:
        if ran:
            steps.step("only", ran.append, 2)
            return
        with outage(jobs, "store"), suppress(Exception):
            steps.step("only", ran.append, 1)

    job.dispatch()
    jobs.finish()
    assert ran == [1]
    jobs.assert_succeeded(job)


def test_a_suspended_job_frees_its_limits_and_keeps_its_key_and_its_place(app, jobs, note):
    lock = without_overlapping("ledger")

    @app.job(resumable=True, unique="one", middleware=[lock])
    def sleeper() -> None:
        steps.sleep("nap", 30 * DAY)
        note("woke")

    other = app.job(lambda: note("other"), name="other", middleware=[lock])
    batch = app.batch([sleeper.bind()], then=note.bind("then"))
    app.chain(batch, note.bind("next")).dispatch()
    jobs.drain()
    other.dispatch()
    jobs.advance(20 * DAY)
    assert sleeper.dispatch() == jobs.ran(sleeper)[0].id
    jobs.finish()
    assert (note.seen[:2], sorted(note.seen[2:])) == (["other", "woke"], ["next", "then"])


@pytest.mark.parametrize(
    "rule", [{"unique": Unique("one", until="started")}, {"debounce": Debounce("one", wait=5)}]
)
def test_a_suspended_job_counts_as_started(app, jobs, rule):
    job = app.job(lambda: steps.sleep("nap", DAY), name="job", resumable=True, **rule)
    for _ in range(2):
        job.dispatch()
        jobs.advance(60)
    jobs.finish()
    jobs.assert_succeeded(job, times=2)


def test_another_members_failure_spares_a_suspended_job(app, jobs):
    sleeper = app.job(lambda: steps.sleep("nap", DAY), name="sleeper", resumable=True)
    failing = app.job(lambda: 1 / 0, name="failing", retry=ONCE)
    app.batch([sleeper.bind(), failing.using(delay=5).bind()]).dispatch()
    jobs.finish()
    jobs.assert_succeeded(sleeper)


def test_an_async_job_has_every_feature(app, jobs):
    closed, copied = [], []

    @app.resource(scope="job")
    async def client():
        yield
        closed.append("cleanly")

    async def plan(shop: int) -> Plan:
        copied.append("plan")
        return make_plan(shop)

    @app.job(resumable=True, result=True, timeout=10, retry=ONCE)
    async def migrate() -> tuple[Plan, bool]:
        await client.get_async()
        made = await steps.step("plan", plan, 3)
        position = await steps.cursor_async("rows", 0)
        for row in range(position.value + 1, 6):
            jobs.spend(3)
            copied.append(row)
            await position.advance_async(row)
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(steps.sleep_async("nap", DAY))
        return made, await steps.wait_for_async("review", bool)

    job_id = migrate.dispatch()
    jobs.skip_sleeps()
    asyncio.run(app.signal_async(job_id, "review"))
    jobs.drain()
    assert migrate.result(job_id) == (Plan(date(2030, 1, 3), (1, 2)), True)
    assert copied == ["plan", 1, 2, 3, 4, 5]
    assert closed == ["cleanly"] * len(jobs.ran())


def test_a_step_that_raised_can_be_tried_again(app, jobs):
    @app.job(resumable=True, result=True)
    def job() -> int:
        with suppress(ValueError):
            return steps.step("parse", int, "one")
        return steps.step("parse", int, "1")

    job_id = job.dispatch()
    jobs.drain()
    assert job.result(job_id) == 1


def test_a_step_can_hold_other_checkpoints(app, jobs):
    ran = []

    def outer() -> None:
        steps.step("inner", ran.append, "inner")
        steps.sleep("nap", 5)
        ran.append("outer")

    app.job(lambda: steps.step("outer", outer), name="job", resumable=True).dispatch()
    jobs.finish()
    assert ran == ["inner", "outer"]


def test_fifo_queues_and_untracked_jobs_are_refused(app, jobs):
    with pytest.raises(ConfigError, match="cannot use a FIFO queue"):
        app.job(make_plan, resumable=True, queue="orders.fifo")
    with pytest.raises(ConfigError, match="resumable=True needs the job's record"):
        app.job(make_plan, resumable=True, track=False)
    job = app.job(make_plan, resumable=True)
    with pytest.raises(InvalidCall, match="cannot use a FIFO queue"):
        job.using(queue="orders.fifo").dispatch(1)
    jobs.send({"job": "make_plan", "args": {"shop": 1}}, queue="orders.fifo")
    jobs.drain()
    jobs.assert_failed(job, error="cannot use a FIFO queue")
