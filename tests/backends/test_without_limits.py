"""The engine assumes none of AWS's limits on a back end that lacks them."""

from contextlib import ExitStack, suppress
from types import SimpleNamespace

import pytest

from stoker import App, Fail, Release, Retry, Unique, current_attempt
from stoker.backends.memory import MemoryStack
from stoker.model.events import Trouble
from stoker.model.job import JobRow
from stoker.model.times import DAY, HOUR
from stoker.testing.driver import HOSTED, START, Harness
from tests.backends.conftest import NO_LIMITS
from tests.support.dispatching import waiting
from tests.support.meddling import Killed, counting, deliver, intercepting, receive


@pytest.fixture
def shop():
    app, ran = App(queues=["default", "orders.fifo"]), []

    @app.job
    def note(text: str) -> None:
        ran.append(text)
        if text.startswith("fail"):
            raise Fail("No.")

    @app.job(retry=Retry(tries=2_000))
    def snooze(seconds: int, times: int) -> None:
        ran.append(current_attempt().number)
        if len(ran) <= times:
            raise Release(seconds)

    @app.job(unique=Unique("once"))
    def once() -> None:
        ran.append("once")

    return SimpleNamespace(app=app, ran=ran, note=note, snooze=snooze, once=once)


@pytest.fixture
def jobs(shop):
    stack = MemoryStack(["default", "orders.fifo"], START.timestamp(), limits=NO_LIMITS)
    with shop.app._connection.connected(stack.backend, HOSTED) as engine, ExitStack() as exits:
        yield Harness(engine, stack, exits)


def test_a_long_delay_stays_in_the_queue(shop, jobs):
    job_id = shop.note.using(delay=100 * DAY).dispatch("later")
    jobs.advance(100 * DAY - 1)
    assert (shop.ran, jobs.engine.admin.jobs.get(job_id)) == ([], None)
    jobs.advance(1)
    assert shop.ran == ["later"]


def test_many_calls_go_in_one_request(shop, jobs):
    with counting(jobs) as calls:
        shop.app.dispatch_many(shop.note.bind(f"{n}") for n in range(1_000))
    assert calls == {"queues.send": 1}


def test_many_rows_are_read_in_one_request(shop, jobs):
    ids = [shop.note.dispatch(f"{n}") for n in range(300)]
    jobs.drain()
    with counting(jobs) as calls:
        assert len(jobs.engine.admin.read_jobs(ids)) == 300
    assert calls == {"store.get_many": 1}


def test_a_large_call_needs_no_payload_in_its_message_or_its_row(shop, jobs):
    job_id = shop.note.dispatch(text := "fail" + "x" * 2_000_000)
    assert not jobs.stack.blobs.objects
    jobs.drain()
    assert text in jobs.job(job_id).body.text


@pytest.mark.parametrize("queue", ["default", "orders.fifo"])
@pytest.mark.parametrize(("seconds", "times"), [(1, 1_100), (2 * HOUR, 1), (40 * DAY, 1)])
def test_a_job_waits_in_its_message_however_long_or_often(shop, jobs, queue, seconds, times):
    job_id = shop.snooze.using(queue=queue).dispatch(seconds, times)
    with counting(jobs) as calls:
        jobs.finish()
    assert (jobs.job(job_id).state, jobs.job(job_id).tries) == ("succeeded", times + 1)
    assert calls["queues.send"] == 0


def test_a_fifo_message_has_no_deduplication_id(shop, jobs):
    shop.note.using(queue="orders.fifo").dispatch("x")
    [message] = jobs.stack.queues.queues["orders.fifo"].messages.values()
    assert message.entry.deduplication is None


def test_a_tick_looks_for_no_dead_letters(jobs, monkeypatch):
    monkeypatch.setattr(jobs.stack.queues, "receive", lambda queue, **_: pytest.fail(queue))
    jobs.tick()
    assert not jobs.events(Trouble)


def test_a_tick_purges_finished_jobs_after_the_retention_and_keeps_the_rest(shop, jobs):
    done, failed = shop.note.dispatch("done"), shop.note.dispatch("fail")
    jobs.drain()
    waiting = shop.snooze.dispatch(40 * DAY, 5)
    deliver(jobs, receive(jobs))

    def stored_after(seconds):
        jobs.stack.clock.sleep(seconds)
        jobs.tick()
        return [
            JobRow.key(job_id) in jobs.stack.store.records for job_id in (done, failed, waiting)
        ]

    assert stored_after(NO_LIMITS.retention - HOUR) == [True, True, True]
    assert stored_after(2 * HOUR) == [False, True, True]
    assert stored_after(365 * DAY) == [False, True, True]


def test_a_cancellation_outlasts_the_retention_if_its_message_does(shop, jobs):
    job_id = shop.note.using(delay=100 * DAY).dispatch("later")
    jobs.engine.admin.jobs.cancel(job_id)
    jobs.finish()
    assert shop.ran == []


def test_a_job_cancelled_during_a_long_back_off_does_not_come_back(shop, jobs):
    job_id = shop.snooze.dispatch(40 * DAY, 1)
    jobs.drain()
    jobs.engine.admin.jobs.cancel(job_id)
    jobs.finish()
    assert shop.ran == [1]


def test_a_death_over_a_payload_is_remembered_through_a_long_back_off(shop, jobs):
    retry, deaths = Retry(tries=2, backoff=5 * NO_LIMITS.retention), []
    shop.app.job(lambda text: None, name="patient", queue="orders.fifo", retry=retry)
    token = "0" * 32
    jobs.stack.blobs.put(f"payloads/v1/job:big/{token}", b'{"job":"patient","args":["x"]}')
    pointer = {"id": "big", "job": "patient", "args": {}, "stoker": {"payload": token}}
    jobs.send(pointer, queue="orders.fifo", group="a")

    def die(name, *args):
        if name == "blobs.get":
            deaths.append(jobs.now)
            raise Killed

    with intercepting(jobs, die):
        for _ in range(4 * 24):
            with suppress(Killed):
                jobs.advance(HOUR)
            jobs.tick()
    assert (len(deaths), jobs.job("big").tries) == (1, 1)


def test_a_unique_key_is_held_for_as_long_as_its_message_waits(shop, jobs):
    first = shop.once.dispatch()
    jobs.stack.clock.sleep(100 * DAY)
    assert shop.once.dispatch() == first
    jobs.drain()
    assert shop.ran == ["once"]


def test_a_job_cancelled_long_before_its_messages_arrive_ignores_them_all(shop, jobs):
    for _ in range(2):
        shop.note.using(id="twice").dispatch("cancelled")
    shop.app.cancel("twice")
    jobs.stack.clock.sleep(2 * DAY)
    jobs.drain()
    assert (shop.ran, jobs.job("twice").state) == ([], "cancelled")


def test_a_wake_up_that_outlives_its_row_is_not_consumed_as_data(shop, jobs):
    consumer = shop.app.job(lambda text: shop.ran.append(text), name="all", consumes="orders.fifo")
    consumer.dispatch("once")
    [wake_up] = waiting(jobs, "orders.fifo")
    jobs.drain()
    jobs.stack.queues.add("orders.fifo", wake_up)
    jobs.stack.clock.sleep(2 * DAY)
    jobs.drain()
    assert (shop.ran, jobs.failed()) == (["once"], [])
