import json
from collections import Counter
from itertools import count

import pytest

from stoker import events
from stoker.model.times import DAY, HOUR, MINUTE
from stoker.process.timeouts import Deadline
from stoker.scheduling.state import AheadRow
from stoker.scheduling.timetable import Cron
from tests.support.meddling import Killed, another_process, intercepting


@pytest.fixture
def task(app):
    return app.job(lambda: None, name="task").bind()


def after_an_outage(jobs, seconds):
    """Tick once, and come back at second 30."""
    jobs.tick()
    jobs.stack.clock.sleep(seconds + 30)


def slow_ticks(jobs, number, *, request=1.0, limit=180):
    """A tick a minute, each in a new process. Returns when each slot was sent."""
    clock, sent_at = jobs.stack.clock, {}

    def send_slowly(name, *args):
        if name == "queues.send":
            clock.sleep(request)
            sent_at.update({entry.body: clock.now() for entry in args[1]})

    with intercepting(jobs, send_slowly):
        for _ in range(number):
            began = clock.now()
            another_process(jobs).scheduler.tick(Deadline(began + limit))
            assert clock.now() < began + min(limit, MINUTE)
            clock.time = began + MINUTE
    return {json.loads(body).get("id"): at for body, at in sent_at.items()}


def times_sent(jobs):
    return Counter(event.job_id for event in jobs.events(events.SlotSent))


def every_slot(app, jobs):
    """The id of each slot, from the first that was sent to the last."""
    slots = [int(event.slot.timestamp()) for event in jobs.events(events.SlotSent)]
    minutes = range(min(slots), max(slots) + 1, MINUTE)
    return Counter(one.job_id(at) for one in app._registry.schedules.values() for at in minutes)


@pytest.mark.parametrize(("missed", "late_runs"), [("latest", 1), ("skip", 0)])
def test_slots_that_are_only_skipped_are_listed_once(
    app, jobs, task, monkeypatch, missed, late_runs
):
    for number in range(100):
        app.schedule(f"task-{number}", task, cron="* * * * *", missed=missed)
    after_an_outage(jobs, DAY - MINUTE)
    slots, listed = Cron.slots, []
    monkeypatch.setattr(
        Cron, "slots", lambda *args: (listed.append(at) or at for at in slots(*args))
    )
    jobs.tick()
    assert len(listed) < 1_440 + 100 * 10
    assert jobs.events(events.TickFinished)[-1].sent == 100 * (late_runs + 3)
    assert {status.missed for status in jobs.engine.admin.schedules.status()} == {1_437 - late_runs}


def test_a_long_catch_up_resumes_while_current_slots_go_out_on_time(app, jobs, task):
    for number in range(10):
        app.schedule(f"task-{number}", task, every=60, missed="all")
    after_an_outage(jobs, 6 * HOUR)
    zero = int(jobs.stack.clock.now()) + 30
    sent_at = slow_ticks(jobs, 3, request=0.5)
    assert times_sent(jobs).total() < every_slot(app, jobs).total()
    sent_at |= slow_ticks(jobs, 3, request=0.5)
    assert times_sent(jobs) == every_slot(app, jobs)
    for slot in range(zero, zero + 6 * MINUTE, MINUTE):
        assert sent_at[app._registry.schedules["task-9"].job_id(slot)] == slot + 0.5


def test_a_catch_up_stops_before_the_function_does(app, jobs, task):
    app.schedule("task", task, every=60, missed="all")
    after_an_outage(jobs, 12 * HOUR)
    slow_ticks(jobs, 8, request=0.2, limit=10)
    assert times_sent(jobs) == every_slot(app, jobs)


def test_a_tick_that_is_killed_has_saved_its_position(app, jobs, task):
    app.schedule("task", task, every=60, missed="all")
    after_an_outage(jobs, 20 * HOUR)
    sends = count()

    def die_in_the_end(name, *args):
        if name == "queues.send":
            jobs.stack.clock.sleep(0.2)
            if next(sends) == 75:
                raise Killed

    with intercepting(jobs, die_in_the_end), pytest.raises(Killed):
        jobs.tick()
    before = times_sent(jobs).total()
    jobs.stack.clock.sleep(MINUTE)
    jobs.tick()
    assert set(times_sent(jobs)) == set(every_slot(app, jobs))
    assert sum(times > 1 for times in times_sent(jobs).values()) <= 160 < before


def test_a_short_backlog_and_parked_jobs_wait_for_no_long_backlog(app, jobs, task):
    app.schedule("frequent", task, every=10, missed="all")
    app.schedule("nightly", task, cron="0 5 * * *")
    task.using(delay=HOUR).dispatch()
    after_an_outage(jobs, 6 * HOUR)
    slow_ticks(jobs, 1)
    assert times_sent(jobs).total() < 2_000
    assert times_sent(jobs)["nightly@2030-01-01T05:00:00Z"] == 1
    assert jobs.events(events.TickFinished)[-1].released == 1


def test_slots_on_a_fifo_queue_keep_their_order(app, jobs, task):
    app.schedule("task", task.using(queue="orders.fifo"), every=60, missed="all")
    after_an_outage(jobs, 3 * HOUR)
    slow_ticks(jobs, 4, request=0.5)
    jobs.drain()
    assert [run.id for run in jobs.ran()] == list(every_slot(app, jobs))


def test_a_scheduler_that_knows_only_the_watermarks_loses_no_slot(app, jobs, task):
    app.schedule("task", task, every=60, missed="all")
    after_an_outage(jobs, 12 * HOUR)
    slow_ticks(jobs, 1)
    del jobs.stack.store.records[AheadRow.key("stack")]
    jobs.tick()
    jobs.drain()
    assert Counter(run.id for run in jobs.ran()) == every_slot(app, jobs)


def test_pausing_a_schedule_stops_its_catch_up(app, jobs, task):
    app.schedule("task", task, every=60, missed="all")
    after_an_outage(jobs, 12 * HOUR)
    app.on(events.SlotSent)(lambda event: jobs.engine.admin.schedules.pause("task"))
    jobs.tick()
    assert jobs.events(events.TickFinished)[-1].sent == 160
