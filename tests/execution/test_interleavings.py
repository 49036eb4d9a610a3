"""One process stopped between two of its calls, while others go on."""

from contextlib import contextmanager
from datetime import timedelta

import pytest

from stoker import App, Debounce, DispatchError, Fail
from stoker.dispatch.dispatcher import Dispatcher
from stoker.features.workflows.workflows import revised
from stoker.model.plans import Membership, WorkflowMetadata
from stoker.model.times import DAY, HOUR
from stoker.testing import harness
from tests.support.meddling import dying_at, intercepting, outage, receive


@contextmanager
def ahead_of(jobs, call, kind, meanwhile):
    """Let `meanwhile` happen just before the first such call on a row of this kind."""
    pending = [meanwhile]

    def before(name, subject=None, *rest):
        if pending and name == call and getattr(subject, "key", subject).startswith(kind):
            pending.pop()()

    with intercepting(jobs, before):
        yield
    assert not pending


def bury(jobs, queue="default"):
    queues = jobs.stack.queues
    queues.dead_letter(queue, queues.queues[queue].first())


@pytest.fixture
def ran():
    return []


@pytest.fixture
def define(app, ran):
    def define(**options):
        def note(version: int) -> None:
            ran.append(version)

        return app.job(note, **options)

    return define


def test_a_slow_producer_cannot_displace_the_last_debounced_call(jobs, define, ran):
    note = define(debounce=Debounce("key", wait=30))

    def a_later_call_comes():
        jobs.stack.clock.sleep(1)
        note.dispatch(2)
        jobs.drain()  # A tick sends the first call, which its worker finds replaced.

    with ahead_of(jobs, "store.put", "debounce:", a_later_call_comes):
        note.dispatch(1)
    jobs.finish()
    assert ran == [2]


def test_a_replaced_call_stays_replaced_through_a_long_delay(jobs, define, ran):
    note = define(debounce=Debounce("key", wait=30))
    note.using(delay=20 * DAY).dispatch(1)
    note.dispatch(2)
    jobs.finish()
    assert ran == [2]


@pytest.mark.parametrize("wait", ["delay", "pause"])
def test_a_plain_message_holds_its_unique_key_while_it_waits(jobs, define, ran, wait):
    define(unique="key")
    at = {"at": (jobs.now + timedelta(hours=1)).isoformat()} if wait == "delay" else {}
    if wait == "pause":
        jobs.engine.admin.queues.pause("default", HOUR)
    jobs.send({"job": "note", "args": [1]} | at)
    jobs.send({"job": "note", "args": [2]} | at)
    jobs.finish()
    assert ran == [1]


def test_a_delayed_transaction_item_takes_its_key_at_the_next_tick(jobs, define, ran):
    note = define(unique="key")
    jobs.commit(note.using(delay=DAY).bind(1).transaction_item())
    jobs.drain()
    note.dispatch(2)
    jobs.finish()
    assert ran == [1]


@pytest.mark.parametrize("options", [{"unique": "{version}"}, {"consumes": "orders.fifo"}])
def test_a_fifo_job_left_in_the_table_says_so_and_keeps_its_place(jobs, define, ran, options):
    note = define(queue="orders.fifo", **options)
    with outage(jobs, "queues"), pytest.raises(DispatchError) as raised:
        note.dispatch(1)
    for call in (*raised.value.unsent, note.bind(2)):
        call.dispatch()
    jobs.finish()
    assert ran == [1, 2]


def test_a_dead_letter_is_kept_if_another_call_takes_its_id_meanwhile(jobs, define, ran):
    note = define().using(id="shared")
    note.dispatch(1)
    bury(jobs)
    note.dispatch(2)
    other = receive(jobs)
    with ahead_of(jobs, "store.put", "job:shared", lambda: jobs.engine.executor.execute(other)):
        jobs.engine.scheduler.maintain()
    assert ran == [2]
    [kept] = [key for key in jobs.stack.store.records.values() if '"state":"failed"' in key.data]
    assert r"{\"version\":1}" in kept.data


def test_an_id_used_again_survives_its_message_becoming_a_dead_letter(app, jobs):
    outcomes = [Fail(), RuntimeError()]

    @app.job
    def flaky() -> None:
        if outcomes:
            raise outcomes.pop(0)

    flaky.using(id="again").dispatch()
    jobs.advance(16 * DAY)
    flaky.using(id="again").dispatch()
    jobs.engine.executor.execute(receive(jobs))
    bury(jobs)
    jobs.finish()
    assert jobs.job("again").state == "succeeded"


def test_a_member_cancelled_before_it_is_sent_to_a_consumer_is_counted(monkeypatch):
    app, ids = App(["default", "inbox"]), []
    consume = app.job(lambda body: None, name="consume", consumes="inbox")
    with harness(app) as jobs:
        prepare = Dispatcher.prepare
        monkeypatch.setattr(
            Dispatcher, "prepare", lambda self, call: ids.append(call.id) or prepare(self, call)
        )
        with ahead_of(jobs, "store.put", "job:", lambda: app.cancel(ids[0])):
            batch = app.batch([consume.bind("data")]).dispatch()
        jobs.finish()
        assert app.progress(batch).cancelled == 1


@pytest.mark.parametrize("call", range(1, 5))
def test_an_empty_batch_cut_short_never_looks_like_a_running_one(app, jobs, call):
    with dying_at(jobs, call):
        app.batch([]).dispatch()
    jobs.advance(HOUR)
    [batch] = jobs.engine.admin.batches.page().items
    assert batch.state in ("incomplete", "succeeded")


def test_every_row_of_an_empty_batch_expires(app, jobs):
    app.batch([]).dispatch()
    assert all(record.expires for record in jobs.stack.store.records.values())


def test_a_cancelled_job_is_not_remembered_for_as_long_as_its_delay(app, jobs, define):
    job_id = define().using(delay=1_000 * DAY).dispatch(1)
    app.cancel(job_id)
    jobs.advance(16 * DAY)
    assert jobs.engine.admin.jobs.get(job_id) is None


def test_retrying_a_relay_cannot_outrank_a_members_later_report():
    relay = WorkflowMetadata(membership=Membership("batch", "node", 0), carried=(0, 1, 0, 0))
    assert revised(relay, retries=2) == relay
