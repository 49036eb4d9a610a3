"""A job does not wait for its distant fallback time because a worker died at a bad moment."""

import pytest
from msgspec.structs import replace

from stoker import App, Retry, rate_limit, without_overlapping
from stoker.testing import harness
from tests.support.meddling import Killed, another_process, deliver, intercepting, receive

LOCK, RATE = without_overlapping("ledger"), rate_limit("api", 1, per=30)


def dying_after_waiter_write(jobs, number):
    writes = []

    def step(name, *args):
        if len(writes) == number:
            raise Killed
        if name == "store.put" and args[0].key.startswith("waiter:"):
            writes.append(args[0])

    return intercepting(jobs, step)


def test_a_tick_wakes_a_job_that_was_being_moved_from_a_lock_to_a_rate():
    app, ran = App(), []

    @app.job(middleware=[LOCK])
    def audit() -> None:
        """It has the lock but not the rate, so a job that waits for the rate must move aside."""

    @app.job(middleware=[LOCK, RATE])
    def post(n: int) -> None:
        ran.append(n)
        if n == 0:
            deliver(jobs, receive(jobs), another_process(jobs))

    with harness(app) as jobs:
        post.dispatch(0), post.dispatch(1)
        with pytest.raises(Killed), dying_after_waiter_write(jobs, 2):
            deliver(jobs, receive(jobs))
        jobs.advance(180)
        assert ran == [0, 1]


def test_a_tick_wakes_a_fifo_job_whose_message_was_already_hidden():
    app, ran = App(queues=["orders.fifo"]), []

    @app.job(queue="orders.fifo", middleware=[RATE])
    def post(n: int) -> None:
        ran.append(n)

    with harness(app) as jobs:
        post.dispatch(0), post.dispatch(1)
        deliver(jobs, receive(jobs, "orders.fifo"))
        with pytest.raises(Killed), dying_after_waiter_write(jobs, 1):
            deliver(jobs, receive(jobs, "orders.fifo"))
        jobs.advance(180)
        assert ran == [0, 1]


def test_a_duplicate_that_starts_a_waiting_job_and_dies_is_retried_when_its_lease_ends():
    app, ran = App(), []

    @app.job(middleware=[RATE], timeout=10, retry=Retry(tries=2, backoff=1))
    def post(n: int) -> None:
        ran.append(n)
        if ran == [0, 1]:
            raise Killed

    with harness(app) as jobs:
        post.dispatch(0), post.dispatch(1)
        deliver(jobs, receive(jobs))
        deliver(jobs, delivery := receive(jobs))  # It joins the waitlist, and its message goes.
        jobs.stack.clock.sleep(31)
        with pytest.raises(Killed):
            deliver(jobs, replace(delivery, receives=2))
        jobs.advance(180)
        assert ran == [0, 1, 1]
