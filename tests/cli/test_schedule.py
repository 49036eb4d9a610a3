import signal

import pytest

from stoker import current_attempt
from stoker.events import SlotSent, TickFinished
from stoker.model.times import HOUR, MINUTE
from stoker.workers.replacement import Progress
from stoker.workers.ticker import tick_each_minute
from tests.support.engines import admin_of
from tests.support.meddling import counting, outage


def test_the_list_gives_last_and_next_runs(stoker, app, jobs, note):
    app.schedule("often", note.bind("often"), every=60)
    app.schedule("nightly", note.bind("nightly"), cron="30 2 * * *", tz="Europe/Madrid")
    assert "last tick: never" in stoker("schedule", "list").stderr
    jobs.advance(90, ticks=True)
    often, nightly = stoker.json("schedule", "list")
    assert (often["last_run"], often["last_state"]) == ("2030-01-01T00:01:00Z", "succeeded")
    assert (nightly["last_run"], nightly["next_run"]) == (None, "2030-01-01T01:30:00Z")
    assert stoker("schedule", "list").stderr == ""


def test_next_runs_are_listed_without_a_stack(stoker, app, jobs, note):
    app.schedule("nightly", note.bind("nightly"), cron="30 2 * * *")
    with outage(jobs, "store"):
        [row] = stoker.json("schedule", "list")
        assert "Only next runs" in stoker("schedule", "list").stderr
    assert (row["next_run"], row["paused"]) == ("2030-01-01T02:30:00Z", None)


def test_run_is_one_tick_and_fails_if_a_slot_was_not_sent(stoker, app, jobs, note, ran):
    app.schedule("often", note.bind("often"), every=60)
    stoker("schedule", "run")
    jobs.drain()
    assert ran == ["often"]
    with outage(jobs, "queues.send"):
        assert "sending a slot" in stoker("schedule", "run", status=1).stderr


def test_a_schedule_is_tested_now_and_its_own_slot_still_runs(stoker, app, jobs, ran):
    @app.job
    def report() -> None:
        ran.append(current_attempt().schedule)

    app.schedule("nightly", report.bind(), cron="5 0 * * *", overlap=False)
    assert "succeeded" in stoker("schedule", "test", "Nightly").stdout
    assert ran == ["nightly"]
    jobs.advance(10 * MINUTE, ticks=True)
    assert ran == ["nightly"] * 2


def test_a_test_that_fails_shows_why(stoker, app, flaky):
    app.schedule("nightly", flaky.bind("rent"), cron="@daily")
    assert "No answer about rent" in stoker("schedule", "test", "nightly", status=1).stdout
    assert "Did you mean 'nightly'?" in stoker("schedule", "test", "nihgtly", status=1).stderr


def test_a_test_does_not_jump_a_fifo_queue(stoker, app, jobs, note, ran):
    ordered = note.using(queue="orders.fifo")
    app.schedule("nightly", ordered.bind("second"), cron="@daily")
    ordered.dispatch("first")
    stoker("schedule", "test", "nightly")
    jobs.drain()
    assert ran == ["first", "second"]


def test_a_paused_schedule_sends_nothing_until_it_is_resumed(stoker, app, jobs, note, ran):
    app.schedule("a", note.bind("a"), every=600)
    app.schedule("b", note.bind("b"), every=600)
    stoker("schedule", "pause", "a")
    jobs.advance(35 * MINUTE, ticks=True)
    assert ran == ["b"] * 3
    assert [row["paused"] for row in stoker.json("schedule", "list")] == [True, False]
    stoker("schedule", "resume")
    jobs.advance(MINUTE, ticks=True)
    assert ran.count("a") == 1
    assert stoker.json("schedule", "list")[0]["missed"] == 2


@pytest.mark.parametrize(("missed", "runs"), [("latest", 1), ("all", 6), ("skip", 0)])
def test_the_slots_of_an_hour_of_maintenance_are_missed(stoker, app, jobs, note, ran, missed, runs):
    app.schedule("ordinary", note.bind("ordinary"), cron="5/10 * * * *", missed=missed)
    app.schedule("vital", note.bind("vital"), cron="5/10 * * * *", even_in_maintenance=True)
    stoker("down")
    jobs.advance(HOUR, ticks=True)
    assert ran == ["vital"] * 6
    stoker("up")
    jobs.advance(2 * MINUTE, ticks=True)
    assert ran.count("ordinary") == runs
    assert stoker.json("schedule", "list")[0]["missed"] == 6 - runs


def test_a_resident_scheduler_sends_each_slot_on_time(app, jobs, note):
    app.schedule("often", note.bind("often"), every=60)
    progress, sent = Progress(), []
    signals = progress.signals
    app.on(SlotSent)(lambda event: sent.append((event.slot, jobs.now)))
    app.on(TickFinished)(lambda event: len(sent) == 3 and signals.handle(signal.SIGTERM))
    assert tick_each_minute(jobs.engine, progress).status == 0
    assert [slot.minute for slot, _ in sent] == [1, 2, 3]
    assert all(slot == at for slot, at in sent)


def test_restart_stops_a_resident_scheduler(stoker, app):
    app.on(TickFinished)(lambda event: admin_of(app).queues.restart_workers())
    assert "A restart was asked for." in stoker("schedule", "work").stderr


def test_the_last_run_is_never_a_slot_that_was_only_sent_early(stoker, app, jobs, note):
    app.schedule("often", note.bind("often"), every=20)
    jobs.tick()
    jobs.advance(25)
    [row] = [row for row in stoker.json("schedule", "list") if row["name"] == "often"]
    assert (row["last_run"][-6:], row["last_state"]) == ("01:20Z", "succeeded")


def test_stored_schedules_are_listed_beside_the_others_a_page_at_a_time(stoker, app, jobs, note):
    app.schedule("nightly", note.bind("nightly"), cron="30 2 * * *")
    for number in range(500):
        app.schedules.put(f"[b]{number}", note.bind("stored"), every=60 * (number + 1))
    jobs.advance(MINUTE, ticks=True)
    with counting(jobs) as calls:
        table = stoker("schedule", "list")
    assert calls["store.get_many"] <= 5
    assert (table.stdout.count("stored"), table.stdout.count("[b]")) == (50, 50)
    assert "the 50 stored schedules that are due first" in table.stderr

    rows = stoker.json("schedule", "list")
    assert [row["source"] for row in rows] == ["code"] + ["stored"] * 500
    assert stoker.json("schedule", "list", "--limit", "2") == rows[:3]
    [row] = stoker.json("schedule", "list", "[b]0")
    assert (row["last_run"], row["last_state"]) == ("2030-01-01T00:01:00Z", "succeeded")


def test_an_app_without_schedules_lists_none(stoker):
    assert stoker.json("schedule", "list") == []
    assert stoker("schedule", "list").output == "The app has no schedules.\n"


def test_a_stored_schedule_is_tested_paused_resumed_and_deleted(stoker, app, jobs, note, ran):
    app.schedule("a_b", note.bind("code"), cron="@yearly")
    for name in ("a-b", "other"):
        app.schedules.put(name, note.bind(name), every=60, missed="skip", overlap=False)
    assert "succeeded" in stoker("schedule", "test", "a-b").stdout
    stoker("schedule", "pause", "other")
    jobs.advance(MINUTE, ticks=True)
    assert ran == ["a-b"] * 2

    assert stoker("schedule", "pause").stdout == "Paused a_b.\nPaused 1 stored schedule.\n"
    jobs.advance(5 * MINUTE, ticks=True)
    assert ran == ["a-b"] * 2
    assert "Resumed 2 stored schedules." in stoker("schedule", "resume").stdout
    assert not any(row["paused"] for row in stoker.json("schedule", "list"))

    assert "only be paused" in stoker("schedule", "delete", "other", "a_b", status=1).stderr
    stoker("schedule", "delete", "other", typed="n\n", status=1)
    assert app.schedules.get("other")
    stoker("schedule", "delete", "other", "--yes")
    assert [found.name for found in app.schedules.list()] == ["a-b"]
