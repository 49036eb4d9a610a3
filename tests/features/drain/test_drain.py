"""A backlog behind a limit drains near its ideal time, in few deliveries, with 20 workers."""

from itertools import pairwise

import pytest

import stoker
from stoker import (
    App,
    Retry,
    concurrency_limit,
    rate_limit,
    throttle_exceptions,
    without_overlapping,
)
from stoker.model.events import Trouble
from tests.features.drain.fleet import Fleet
from tests.support.released import released, released_engine

SIZES = [200, 2_000]
LOCK = without_overlapping("ledger")


def backlog(limits, size, seconds, *, first=None, queue="default", **options):
    """A fleet with so many jobs queued. On a FIFO queue, each is in a group of its own."""
    app = App(queues=[queue])

    @app.job(middleware=limits, retry=Retry(tries=1), queue=queue)
    def post(n: int) -> None:
        fleet.work(first if first and n == 0 else seconds)

    fleet = Fleet(app, **options)
    with fleet.connected():
        app.dispatch_many(post.using(group=n).bind(n) for n in range(size))
    return fleet


def drain(fleet, size, within):
    fleet.drain(size, within=within)
    timers = fleet.deliveries.pop(None, 0)
    assert max(fleet.deliveries.values()) <= 4
    assert fleet.deliveries.total() + timers <= 4 * size
    assert not [event for event in fleet.stack.telemetry.events if isinstance(event, Trouble)]


def most_at_once(spans):
    edges = sorted(edge for began, ended in spans for edge in ((began, 1), (ended, -1)))
    running = most = 0
    for _, change in edges:
        running += change
        most = max(most, running)
    return most


def keeps_rate(spans, n, per):
    starts = sorted(began for began, _ in spans)
    return all(later - earlier > per for earlier, later in zip(starts, starts[n:], strict=False))


@pytest.mark.parametrize("size", SIZES)
@pytest.mark.parametrize("first", [None, 55])
def test_a_lock_with_or_without_one_slow_holder(size, first):
    fleet = backlog([LOCK], size, 0.2, first=first)
    drain(fleet, size, within=2 * (0.2 * size + (first or 0)) + 60)
    assert most_at_once(fleet.spans) == 1


@pytest.mark.parametrize("size", SIZES)
def test_ten_at_a_time(size):
    fleet = backlog([concurrency_limit("erp", 10)], size, 0.2)
    drain(fleet, size, within=2 * 0.02 * size + 60)
    assert 5 < most_at_once(fleet.spans) <= 10


@pytest.mark.parametrize(("size", "ideal"), [(200, 19), (2_000, 3_699)])
def test_ten_a_second_and_a_thousand_an_hour(size, ideal):
    fleet = backlog([rate_limit("api", 10, per=1), rate_limit("api", 1_000, per=3_600)], size, 0)
    drain(fleet, size, within=1.15 * ideal)
    assert keeps_rate(fleet.spans, 10, 1)
    assert keeps_rate(fleet.spans, 1_000, 3_600)


@pytest.mark.parametrize(("seconds", "ideal"), [(1, 130), (10, 300)])
def test_four_limits_on_one_job(seconds, ideal):
    limits = [
        without_overlapping("{n}"),
        concurrency_limit("erp", 10),
        rate_limit("erp", 100, per=60),
        throttle_exceptions("erp", 5, per=600),
    ]
    fleet = backlog(limits, 300, seconds)
    drain(fleet, 300, within=1.15 * ideal)
    assert most_at_once(fleet.spans) == 10
    assert keeps_rate(fleet.spans, 100, 60)


def test_a_backlog_that_takes_days_needs_no_more_deliveries():
    fleet = backlog([rate_limit("api", 10, per=3 * 3_600)], 100, 0)
    drain(fleet, 100, within=1.01 * 27 * 3_600)


@pytest.mark.parametrize(("lag", "within"), [(1, 80), (20, 140)])
def test_an_index_that_lags_loses_no_waiter(lag, within):
    drain(backlog([LOCK], 200, 0.2, index_lag=lag), 200, within=within)


def test_the_second_of_two_jobs_does_not_wait_for_a_tick_while_the_index_lags():
    drain(backlog([LOCK], 2, 0.2, index_lag=1), 2, within=5)


@pytest.mark.parametrize(("limit", "ideal"), [(LOCK, 40), (rate_limit("api", 10, per=1), 19)])
def test_fifo_groups_are_woken_too(limit, ideal):
    drain(backlog([limit], 200, 0.2, queue="orders.fifo"), 200, within=2 * ideal)


def test_a_fifo_group_keeps_its_order_while_it_waits():
    app, order = App(queues=["orders.fifo"]), {group: [] for group in range(10)}

    @app.job(middleware=[LOCK], queue="orders.fifo")
    def post(group: int, n: int) -> None:
        order[group].append(n)
        fleet.work(0.2)

    fleet = Fleet(app)
    with fleet.connected():
        app.dispatch_many(post.using(group=g).bind(g, n) for n in range(10) for g in range(10))
    fleet.drain(100, within=100)
    assert all(numbers == list(range(10)) for numbers in order.values())


def test_a_tenant_whose_rate_is_used_up_does_not_hold_up_the_others():
    app, finished = App(), {}

    @app.job(middleware=[concurrency_limit("erp", 2), rate_limit("{tenant}", 20, per=3_600)])
    def sync(tenant: str) -> None:
        fleet.work(1)
        finished[tenant] = fleet.elapsed

    fleet = Fleet(app)
    with fleet.connected():
        app.dispatch_many(sync.bind(tenant) for tenant in ["big"] * 500 + ["small"] * 10)
    fleet.drain(30, within=60)
    assert finished.keys() == {"big", "small"}


def test_a_waiter_with_a_stricter_limit_on_the_key_does_not_hold_up_the_others():
    app = App()
    strict = app.job(lambda: None, name="strict", middleware=[without_overlapping("erp")])

    @app.job(middleware=[concurrency_limit("erp", 10)], timeout=600)
    def loose(seconds: int) -> None:
        fleet.work(seconds)

    fleet = Fleet(app)
    with fleet.connected():
        app.dispatch_many([loose.bind(300), strict.bind()])
        fleet.run(lambda: False, within=1)
        app.dispatch_many(loose.bind(1) for _ in range(90))
    fleet.drain(90, within=20)


@pytest.mark.parametrize("seconds", [0.2, 5])
@pytest.mark.parametrize("limits", [[LOCK], [LOCK, rate_limit("api", 1_000, per=60)]])
def test_an_outage_at_any_step_of_a_hand_over_holds_no_lock_for_a_lease(limits, seconds):
    for step in range(24):
        fleet = backlog(limits, 20, 0.2)
        fleet.table_outage = (2 + step * 0.017, 2 + step * 0.017 + seconds)
        fleet.drain(20, within=45)
        assert most_at_once(fleet.spans) == 1


def test_a_throttle_lets_its_backlog_through_once_the_service_is_back():
    app = App()

    @app.job(middleware=[throttle_exceptions("erp", 3, per=300)], retry=Retry(tries=10, backoff=0))
    def call() -> None:
        if fleet.elapsed < 500:
            raise ConnectionError
        fleet.work(0.2)

    fleet = Fleet(app)
    with fleet.connected():
        app.dispatch_many(call.bind() for _ in range(500))
    fleet.drain(500, within=660)


@pytest.mark.parametrize("how", ["clear", "cancel", "cancel the batch", "pause"])
def test_waiters_that_will_not_run_leave_the_limit_to_new_jobs(how):
    app = App(queues=["default", "bulk"])

    @app.job(middleware=[rate_limit("api", 100, per=60)])
    def call() -> None:
        fleet.work(0)

    fleet, calls = Fleet(app), [call.using(queue="bulk").bind()] * 5_000
    with fleet.connected():
        if how == "cancel the batch":
            batch = app.batch(calls).dispatch()
        else:
            ids = [one.dispatch() for one in calls]
        fleet.run(lambda: False, within=50)
        assert len(fleet.spans) == 100
        match how:
            case "clear":
                list(fleet.engine.admin.queues.clear("bulk"))
            case "cancel":
                for job_id in ids:
                    if not fleet.engine.admin.jobs.get(job_id).is_finished:
                        app.cancel(job_id)
            case "cancel the batch":
                app.cancel_batch(batch)
            case "pause":
                fleet.engine.admin.queues.pause("bulk")
        app.dispatch_many(call.bind() for _ in range(50))
    fleet.drain(150, within=75)


def test_the_cost_of_waking_a_job_does_not_grow_with_the_waitlist():
    def calls_for_a_hundred_jobs(size):
        fleet = backlog([LOCK], size, 0.2, first=30)
        fleet.run(lambda: fleet.elapsed > 35)
        before, done = fleet.calls.total(), len(fleet.spans)
        fleet.drain(done + 100)
        return fleet.calls.total() - before

    assert calls_for_a_hundred_jobs(3_000) == pytest.approx(calls_for_a_hundred_jobs(200), rel=0.02)


class TestBesideTheReleasedVersion:
    CASES = [("without_overlapping", ("ledger",)), ("rate_limit", ("api", 20, 10))]

    @pytest.fixture(params=CASES, ids=lambda case: case[0])
    def deploy(self, request):
        """A fleet with 100 jobs queued, each version's engine, and a check of the limit."""
        kind, arguments = request.param

        def define(package):
            app = package.App()

            @app.job(middleware=[getattr(package, kind)(*arguments)], retry=package.Retry(tries=1))
            def post(n: int) -> None:
                ran.append(n)
                fleet.work(0.5)

            return app, post

        (app, post), (old_app, _), ran = define(stoker), define(released()), []
        fleet = Fleet(app)
        with fleet.connected():
            app.dispatch_many(post.bind(n) for n in range(100))
        new = fleet.versions[0]
        yield fleet, lambda backend: released_engine(old_app, backend), new
        assert sorted(ran) == list(range(100))
        if kind == "rate_limit":
            assert keeps_rate(fleet.spans, 20, 10)
        else:
            assert all(a[1] <= b[0] for a, b in pairwise(sorted(fleet.spans)))

    def test_the_jobs_that_it_left_waiting_run(self, deploy):
        fleet, old, new = deploy
        fleet.versions = [old]
        fleet.run(lambda: False, within=5)
        fleet.versions = [new]
        fleet.drain(100, within=200)

    def test_both_versions_keep_the_limit_together(self, deploy):
        fleet, old, new = deploy
        fleet.versions = [old, new]
        fleet.drain(100, within=3_600)

    def test_after_a_rollback_it_runs_the_jobs_on_the_waitlist(self, deploy):
        fleet, old, _ = deploy
        fleet.run(lambda: False, within=5)
        fleet.versions = [old]
        fleet.drain(100, within=2 * 3_600)
