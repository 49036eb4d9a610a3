import pytest

from stoker import Fail, events
from stoker.admin.jobs import Filter
from stoker.model.events import Trouble
from stoker.model.times import DAY, HOUR, MINUTE
from stoker.process.timeouts import Deadline
from tests.support.meddling import another_process, intercepting
from tests.support.records import make_unreadable


@pytest.fixture
def note(app):
    @app.job
    def note(text: str = "") -> None: ...

    return note


def test_a_tick_reports_an_unreadable_parked_job_and_sends_the_others(jobs, note):
    ids = [note.using(delay=HOUR).dispatch(text) for text in "abc"]
    make_unreadable(jobs, ids[1])
    jobs.stack.clock.sleep(HOUR)
    jobs.tick()
    jobs.drain()
    assert sorted(run.args["text"] for run in jobs.ran()) == ["a", "c"]
    [trouble] = jobs.events(Trouble)
    assert ids[1] in trouble.doing
    assert "newer Stoker" in str(trouble.exception)


def test_more_unreadable_jobs_than_a_tick_can_read_starve_no_other(app, jobs, note, monkeypatch):
    monkeypatch.setattr("stoker.storage.index._STRIDE", 10)
    make_unreadable(jobs, *(note.using(delay=HOUR).dispatch() for _ in range(200)))
    note.using(delay=HOUR + 1).dispatch("behind them")
    clock = jobs.stack.clock
    clock.sleep(HOUR)
    sent = []
    with intercepting(jobs, lambda name, *args: clock.sleep(2 * (name == "store.get_many"))):
        for _ in range(5):
            another_process(jobs).scheduler.tick(Deadline(clock.now() + 20))
            sent.append(jobs.events(events.TickFinished)[-1].released)
            clock.sleep(MINUTE)
    assert (sent[0], sum(sent)) == (0, 1)
    assert len(jobs.events(Trouble)) == 5


def test_held_jobs_are_released_from_behind_unreadable_ones(jobs, note):
    jobs.engine.admin.queues.down()
    note.dispatch("older")
    jobs.advance(1)
    newer = [note.dispatch() for _ in range(20)]
    jobs.drain()
    make_unreadable(jobs, *newer)
    jobs.engine.admin.queues.up()
    assert sum(jobs.engine.admin.queues.release_held()) == 1


def test_listings_skip_an_unreadable_job(jobs, note):
    kept, unreadable = (note.using(delay=DAY).dispatch() for _ in range(2))
    make_unreadable(jobs, unreadable)
    waiting = Filter(state="waiting")
    assert [row.id for row in jobs.engine.admin.jobs.each(waiting)] == [kept]
    assert [row.id for row in jobs.engine.admin.jobs.page(waiting).items] == [kept]
    assert len(jobs.events(Trouble)) == 1


def test_schedules_are_listed_though_a_last_run_is_unreadable(app, jobs, note):
    app.schedule("task", note.bind(), every=60)
    jobs.advance(60, ticks=True)
    make_unreadable(jobs, jobs.ran()[0].id)
    [status] = jobs.engine.admin.schedules.status()
    assert status.last_slot
    assert status.last_run is None
    assert len(jobs.events(Trouble)) == 1


def test_clearing_a_queue_goes_on_past_an_unreadable_job(jobs, note):
    unreadable = note.using(delay=HOUR).dispatch()
    jobs.stack.clock.sleep(HOUR)
    jobs.send({"job": "note", "id": unreadable})
    make_unreadable(jobs, unreadable)
    other = note.dispatch()
    assert len(list(jobs.engine.admin.queues.clear("default"))) == 1
    assert jobs.job(other).state == "cancelled"
    left = jobs.stack.queues.receive("default", most=10, wait=0, hide=1)
    assert any(unreadable in delivery.body for delivery in left)
    assert "cancelling 1 of the messages" in jobs.events(Trouble)[0].doing


def test_the_payload_of_an_unreadable_job_is_never_swept(app, jobs):
    @app.job
    def refuse(text: str) -> None:
        raise Fail("no")

    job_id = refuse.dispatch("x" * 100_000)
    jobs.drain()
    [payload] = jobs.stack.blobs.objects
    refuse.bind("y" * 100_000).transaction_item()  # Never committed, so its payload is an orphan.
    make_unreadable(jobs, job_id)
    jobs.stack.clock.sleep(30 * DAY)
    jobs.tick()
    assert list(jobs.stack.blobs.objects) == [payload]
