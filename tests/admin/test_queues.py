import pytest

from stoker import Retry, upkeep
from stoker.backends.base import Depth
from stoker.events import JobDeferred, QueueBusy
from stoker.model.times import DAY, HOUR, MINUTE
from tests.support.meddling import deliver, receive

HOLDS = {
    "paused": (
        ("queues", "pause", "default,orders.fifo"),
        ("queues", "resume", "default", "orders.fifo"),
    ),
    "down": (("down",), ("up",)),
}
holds = pytest.mark.parametrize(("hold", "let_go"), HOLDS.values(), ids=HOLDS)


def status(stoker, queue):
    return next(row for row in stoker.json("queues", "list") if row["queue"] == queue)


def test_the_list_counts_each_kind_of_waiting(stoker, jobs, note):
    for delay in (0, 0, 0, 0, 60, 60, DAY):
        note.using(delay=delay).dispatch("x")
    receive(jobs)
    stoker("queues", "pause", "default", "--for", "1h30m")
    counts = {"waiting": 3, "in_flight": 1, "delayed": 2, "parked": 1}
    pause = {"paused": True, "paused_until": "2030-01-01T01:30:00Z"}
    assert status(stoker, "default").items() >= (counts | pause).items()
    assert status(stoker, "low")["paused"] is False


@holds
def test_three_days_of_holding_run_nothing_and_lose_nothing(stoker, jobs, note, ran, hold, let_go):
    stoker(*hold)
    plain = [note.dispatch(f"job {n}") for n in range(5)]
    fifo = [note.using(queue="orders.fifo").dispatch(f"order {n}") for n in range(3)]
    jobs.advance(3 * DAY)
    assert ran == []
    deferred = [event.job_id for event in jobs.events(JobDeferred) if event.queue == "default"]
    assert deferred == plain  # One invocation each, however long it lasts.
    assert "Released 5 jobs." in stoker(*let_go).stdout
    assert jobs.stack.queues.depth("default").waiting == 5
    jobs.drain()
    assert len(ran) >= 5
    jobs.advance(15 * MINUTE)
    assert [text for text in ran if "order" in text] == ["order 0", "order 1", "order 2"]
    assert {(jobs.job(i).state, jobs.job(i).tries) for i in plain + fifo} == {("succeeded", 1)}


def test_a_warm_worker_obeys_a_pause_within_ten_seconds(stoker, jobs, note, ran):
    note.dispatch("before")
    jobs.drain()
    stoker("queues", "pause", "default")
    jobs.advance(10)
    note.dispatch("after"), note.using(queue="high").dispatch("elsewhere")
    jobs.drain()
    assert ran == ["before", "elsewhere"]


def test_released_jobs_are_not_held_again_by_a_worker_yet_to_hear(stoker, jobs, note, ran):
    stoker("queues", "pause", "default")
    note.dispatch("held")
    jobs.drain()
    stoker("queues", "resume", "default")
    deliver(jobs, receive(jobs))
    assert ran == ["held"]


@pytest.mark.parametrize("hold", [("queues", "pause", "default"), ("down",)])
def test_a_hold_for_a_set_time_ends_by_itself(stoker, jobs, note, ran, hold):
    stoker(*hold, "--for", "10m")
    note.dispatch("held")
    jobs.advance(9 * MINUTE, ticks=True)
    assert ran == []
    jobs.advance(2 * MINUTE, ticks=True)
    assert ran == ["held"]


def test_ending_one_hold_names_the_other(stoker):
    stoker("down"), stoker("queues", "pause", "low", "high")
    assert "down for maintenance" in stoker("queues", "resume", "high").stderr
    assert "Still paused: low." in stoker("up").stderr


def test_one_misspelt_queue_pauses_none(stoker):
    stoker("queues", "pause", "high", "lwo", status=1)
    assert status(stoker, "high")["paused"] is False


def test_jobs_that_cannot_be_held_are_named(stoker, app):
    app.job(lambda: None, name="count_view", track=False)
    assert "count_view" in stoker("queues", "pause", "default").stderr
    assert "count_view" in stoker("down").stderr
    assert "count_view" not in stoker("queues", "pause", "low").stderr


def test_clear_cancels_queued_delayed_parked_and_retrying_jobs(stoker, app, jobs, note, ran):
    @app.job(retry=Retry(backoff=600))
    def stumble() -> None:
        raise OSError

    cleared = [stumble.dispatch()]
    jobs.drain()
    cleared += [note.using(delay=delay).dispatch("old") for delay in [0] * 25 + [60, DAY]]
    note.using(queue="low").dispatch("elsewhere")
    assert "Cancelled 27 jobs." in stoker("queues", "clear", "default", "--yes").stdout
    note.dispatch("new")
    jobs.stack.clock.sleep(5)
    jobs.finish()
    assert sorted(ran) == ["elsewhere", "new"]
    assert {jobs.job(job_id).state for job_id in cleared} == {"cancelled"}
    assert jobs.stack.queues.depth("default") == Depth(0, 0, 0)


@pytest.mark.parametrize("queue", ["default", "orders.fifo"])
def test_clear_tells_locks_and_batches(stoker, app, jobs, note, ran, queue):
    @app.job(unique="report", queue=queue)
    def report() -> None:
        ran.append("report")

    report.dispatch()
    members = [note.using(queue=queue).bind("member")] * 3
    app.batch(members, finally_=note.using(queue="high").bind("finally")).dispatch()
    stoker("queues", "clear", queue, "--yes")
    jobs.drain()
    assert ran == ["finally"]
    report.dispatch()
    jobs.drain()
    assert ran == ["finally", "report"]


def test_clear_reaches_messages_behind_a_crowd_of_wake_ups(stoker, app, jobs, flaky, ran):
    @app.job(track=False)
    def untracked() -> None:
        ran.append("untracked")

    app.dispatch_many(flaky.bind() for _ in range(30))
    jobs.drain()
    stoker("failed", "retry", "all")
    untracked.dispatch()
    assert "Cancelled 31 jobs." in stoker("queues", "clear", "default", "--yes").stdout
    jobs.finish()
    assert ran == []


def test_monitor_raises_an_event_for_each_busy_queue(stoker, app, note):
    heard = []
    app.on(QueueBusy)(lambda event: (print("paging"), heard.append(event.queue)))
    app.dispatch_many(note.bind("x") for _ in range(3))
    assert stoker.json("queues", "monitor", "--max", "3") == []
    assert stoker.json("queues", "monitor", "low", "--max", "2") == []
    busy = stoker.json("queues", "monitor", "--max", "2", status=3)
    assert busy == [{"queue": "default", "waiting": 3, "max": 2}]
    assert heard == ["default"]


def test_a_scheduled_monitor_does_not_wait_behind_the_backlog(app, jobs, note):
    upkeep.monitor_queues(app, max_waiting=2, cron="* * * * *")
    app.dispatch_many(note.bind("x") for _ in range(3))
    jobs.tick()
    assert jobs.events(QueueBusy) == [QueueBusy(queue="default", waiting=3, limit=2)]


def test_a_dead_letter_of_a_finished_or_running_job_is_no_failure(stoker, app, jobs):
    queues = jobs.stack.queues

    def lose_a_copy():
        jobs.send({"job": "twin", "id": "one"})
        queues.dead_letter("default", [*queues.queues["default"].messages.values()][-1])
        jobs.engine.scheduler.maintain()

    app.job(lose_a_copy, name="twin").using(id="one").dispatch()
    jobs.advance(HOUR)
    lose_a_copy()
    jobs.finish()
    assert stoker.json("failed", "list") == []
    jobs.assert_succeeded("twin", times=1)
    assert queues.depth("dead") == Depth(0, 0, 0)
