"""Schedules that are made at run time, through `app.schedules`."""

from datetime import UTC, datetime, timedelta
from decimal import Decimal
from enum import StrEnum

import pytest
from msgspec.structs import replace
from sqlalchemy import NullPool, create_engine, text
from sqlalchemy.orm import sessionmaker

from stoker import App, ConfigError, Refused, Release, current_attempt, events
from stoker.crontab import daily
from stoker.integrations.sqlalchemy import install
from stoker.model.times import DAY, HOUR, MINUTE
from stoker.scheduling.stored.rows import EDIT_MEMORY, ScheduleRow
from stoker.testing import harness
from stoker.testing.driver import HOSTED
from tests.support.meddling import counting, outage


def slots_run(jobs):
    return [event.job_id.partition("@2030-01-")[2] for event in jobs.events(events.JobSucceeded)]


def skips(jobs):
    return [(event.reason, event.count) for event in jobs.events(events.SlotSkipped)]


def test_a_schedule_is_put_read_listed_and_deleted(app, jobs, note):
    app.schedules.put("digest:42", note.bind(42), cron=daily(at="09:00"), tz="europe/madrid")
    app.schedules.put("sync", note.using(queue="high").bind(1), every=timedelta(hours=1))

    digest = app.schedules.get("digest:42")
    assert (digest.job, digest.args, digest.queue) == ("note", {"value": 42}, "default")
    assert (digest.cron, digest.tz, digest.every) == ("0 9 * * *", "Europe/Madrid", None)
    assert (digest.missed, digest.overlap, digest.paused) == ("latest", True, False)
    assert digest.next_slot == datetime(2030, 1, 1, 8, tzinfo=UTC)
    assert repr(digest) == "<StoredSchedule 'digest:42': note(value)>"
    assert [(one.name, one.every) for one in app.schedules.list()] == [
        ("sync", 3600),
        ("digest:42", None),
    ]

    for _ in range(2):
        app.schedules.delete("sync")
    assert app.schedules.get("sync") is app.schedules.get("never put") is None
    assert list(app.schedules.list()) == [digest]
    jobs.advance(DAY, ticks=True)
    assert note.seen == [42]


@pytest.mark.parametrize("timing", [{"every": 60}, {"every": 90}, {"cron": "*/2 * * * *"}])
@pytest.mark.parametrize("max_sleep", [60, 0])
def test_slots_start_when_those_of_a_schedule_in_code_do(app, jobs, timing, max_sleep):
    started = {"code": [], "stored": []}

    @app.job
    def task() -> None:
        attempt = current_attempt()
        started[attempt.schedule].append((attempt.slot, jobs.now, attempt.context))

    app.schedule("code", task.bind(), **timing, overlap=False)
    app.schedules.put("stored", task.bind(), **timing, overlap=False)
    jobs.advance(20)
    for _ in range(10):
        jobs.engine.scheduler.tick(max_sleep=max_sleep)
        jobs.advance(60 - (jobs.now.second - 20) % 60)
    assert len(started["code"]) >= 5
    assert started["stored"] == started["code"]
    assert all(slot == at for slot, at, _ in started["stored"])


def test_a_new_schedule_catches_up_nothing(app, jobs, note):
    jobs.advance(HOUR, ticks=True)
    app.schedules.put("new", note.bind(1), every=60, missed="all")
    jobs.advance(2 * MINUTE, ticks=True)
    assert slots_run(jobs) == ["01T01:01:00Z", "01T01:02:00Z"]


def test_a_first_slot_that_the_tick_did_not_wait_for_is_sent_by_the_next(app, jobs, note):
    jobs.tick()
    app.schedules.put("new", note.bind(1), cron="1 0 * * *", missed="skip")
    jobs.advance(90)
    jobs.tick()
    jobs.drain()
    assert note.seen == [1]


def test_an_identical_put_writes_nothing(app, jobs, note):
    app.schedules.put("one", note.bind({"a": 1, "b": 0.1}), cron="0 9 * * *")
    jobs.advance(10 * HOUR)
    with counting(jobs) as calls:
        app.schedules.put("one", note.bind({"b": 0.1, "a": 1}), cron="0 9 * * *")
    assert calls == {"store.get": 1}
    app.schedules.put("one", note.bind({"a": True, "b": 0.1}), cron="0 9 * * *")
    assert app.schedules.get("one").args["value"]["a"] is True


def test_a_number_loses_no_digits_in_the_row(app, jobs):
    seen = []

    @app.job
    def pay(amount: Decimal, count: int, share: float) -> None:
        seen.append((amount, count, share))

    given = (Decimal("0.1234567890123456789012345"), 2**70, 1e-7)
    app.schedules.put("pay", pay.bind(*given), every=60)
    jobs.advance(60, ticks=True)
    assert seen == [given]


@pytest.mark.parametrize(("missed", "runs"), [("latest", 1), ("all", 6), ("skip", 0)])
@pytest.mark.parametrize("stop", ["outage", "pause", "maintenance"])
def test_missed_slots_follow_the_policy(app, jobs, note, stop, missed, runs):
    admin = jobs.engine.admin
    app.schedules.put("one", note.bind(1), cron="5/10 * * * *", missed=missed)
    if stop == "pause":
        admin.schedules.pause("one")
    elif stop == "maintenance":
        admin.queues.down()
    jobs.advance(HOUR, ticks=stop != "outage")
    assert not jobs.events(events.SlotSent)
    admin.schedules.resume("one")
    admin.queues.up()
    jobs.advance(2 * MINUTE, ticks=True)
    assert slots_run(jobs) == [f"01T00:{tens}5:00Z" for tens in range(6 - runs, 6)]
    assert sum(count for _, count in skips(jobs)) == 6 - runs
    assert admin.schedules.find("one")[0].missed == 6 - runs


def test_no_slot_over_a_day_old_is_caught_up(app, jobs, note):
    app.schedules.put("one", note.bind(1), cron="30 * * * *", missed="all")
    jobs.advance(30 * DAY)
    jobs.advance(MINUTE, ticks=True)
    assert len(note.seen) == 24
    assert "over a day old" in skips(jobs)[0][0]


def test_a_backlog_on_a_fifo_queue_keeps_its_order(app, jobs, note):
    app.schedules.put("one", note.using(queue="orders.fifo").bind(1), every=60, missed="all")
    jobs.advance(6 * HOUR)
    jobs.advance(MINUTE, ticks=True)
    assert len(slots_run(jobs)) == 361
    assert slots_run(jobs) == sorted(slots_run(jobs))


def test_a_put_leaves_a_schedule_paused_and_a_delete_does_not(app, jobs, note):
    app.schedules.put("one", note.bind(1), every=60)
    jobs.engine.admin.schedules.pause("one")
    jobs.advance(5 * MINUTE, ticks=True)
    app.schedules.put("one", note.bind(2), every=120)
    jobs.advance(5 * MINUTE, ticks=True)
    assert (app.schedules.get("one").paused, app.schedules.get("one").next_slot) == (True, None)
    app.schedules.delete("one")
    app.schedules.put("one", note.bind(3), every=60)
    jobs.advance(MINUTE, ticks=True)
    assert note.seen == [3]
    assert [count for _, count in skips(jobs)] == [5, 3]


@pytest.mark.parametrize("every", [60, 90], ids=["at second zero", "sent early"])
def test_overlap_false_skips_slots_while_a_job_is_unfinished(app, jobs, every):
    @app.job
    def slow() -> None:
        if jobs.now.minute < 5:
            raise Release(after=5 * MINUTE)

    app.schedules.put("slow", slow.bind(), every=every, overlap=False)
    jobs.advance(9 * MINUTE, ticks=True)
    assert len(jobs.events(events.JobDeferred)) + len(jobs.events(events.JobRetrying)) <= 1
    assert len(jobs.events(events.JobSkipped)) >= 3
    assert slots_run(jobs)[-1] == "01T00:09:00Z"


def test_a_slot_that_no_worker_has_seen_holds_its_key_against_later_ones(app, jobs, note):
    app.schedules.put("one", note.bind("ran"), every=60, overlap=False)
    for _ in range(3):
        jobs.tick()
    assert jobs.stack.queues.depth("default").waiting == 1
    jobs.drain()
    assert (note.seen, len(jobs.events(events.JobSkipped))) == (["ran"], 2)


def test_a_new_timetable_keeps_the_slots_that_were_due_under_the_old_one(app, jobs, note):
    app.schedules.put("one", note.bind("old"), cron="10 0 * * *")
    jobs.advance(30 * MINUTE)
    app.schedules.put("one", note.bind("new"), cron="20,40 0 * * *")
    jobs.advance(30 * MINUTE, ticks=True)
    assert note.seen == ["old", "new"]
    assert slots_run(jobs) == ["01T00:10:00Z", "01T00:40:00Z"]


@pytest.mark.parametrize(("late", "runs"), [(30, ["due"]), (10 * MINUTE, [])])
def test_a_delete_keeps_a_slot_that_has_just_come_due(app, jobs, note, late, runs):
    app.schedules.put("one", note.bind("due"), every=HOUR)
    jobs.advance(HOUR + late)
    app.schedules.delete("one")
    assert list(app.schedules.list()) == []
    jobs.advance(3 * HOUR, ticks=True)
    assert note.seen == runs
    assert len(skips(jobs)) == 1 - len(runs)
    jobs.advance(EDIT_MEMORY - 4 * HOUR)
    jobs.advance(MINUTE, ticks=True)
    assert ScheduleRow.key("one") in jobs.stack.store.records
    jobs.advance(2 * HOUR, ticks=True)
    assert ScheduleRow.key("one") not in jobs.stack.store.records


def test_a_slot_that_was_sent_early_is_not_repeated_after_a_delete_and_a_put(app, jobs, note):
    app.schedules.put("one", note.bind("old"), every=60)
    jobs.engine.scheduler.tick(max_sleep=0)
    app.schedules.delete("one")
    app.schedules.put("one", note.bind("new"), every=60)
    jobs.advance(2 * MINUTE, ticks=True)
    assert note.seen == ["old", "new"]


def test_a_slot_that_could_not_be_sent_keeps_its_call_through_an_edit(app, jobs, note):
    app.schedules.put("one", note.bind("old"), every=60)
    with outage(jobs, "queues.send"):
        jobs.advance(MINUTE, ticks=True)
    app.schedules.put("one", note.bind("new"), every=60)
    jobs.advance(MINUTE, ticks=True)
    assert note.seen == ["old", "new"]


def test_edits_cannot_grow_a_row_without_end_while_no_scheduler_runs(app, jobs, note):
    def edit_often():
        for number in range(30):
            app.schedules.put("one", note.bind("x" * 16_000), every=60 + number)
            jobs.advance(100)

    with pytest.raises(Refused, match="scheduler is running"):
        edit_often()
    jobs.advance(MINUTE, ticks=True)
    app.schedules.put("one", note.bind(1), every=60)
    assert len(note.seen) > 14


@pytest.mark.parametrize(
    ("day", "expected"),
    [
        (datetime(2030, 3, 30, tzinfo=UTC), ["30 01:30", "31 01:00", "01 00:30"]),
        (datetime(2030, 10, 26, tzinfo=UTC), ["26 00:30", "27 00:30", "28 01:30"]),
    ],
    ids=["spring", "autumn"],
)
def test_a_daily_slot_runs_once_on_the_day_the_clocks_change(app, note, day, expected):
    with harness(app, now=day) as jobs:
        for number in range(3 * 24 * 3):  # Edited all the while, also in the repeated hour.
            cron = "30 2 * * *" if number % 2 else "30 2 * * 0-6"
            app.schedules.put("one", note.bind(1), cron=cron, tz="Europe/Madrid")
            jobs.advance(20 * MINUTE, ticks=True)
        assert [f"{sent.slot:%d %H:%M}" for sent in jobs.events(events.SlotSent)] == expected


def test_the_code_wins_a_name_that_it_comes_to_define(app, jobs, note):
    app.schedules.put("one", note.bind("stored"), every=60)
    jobs.advance(MINUTE, ticks=True)
    app.schedule("one", note.bind("code"), every=60)
    jobs.advance(2 * MINUTE, ticks=True)
    assert note.seen == ["stored", "code", "code"]
    assert ["code defines" in reason for reason, _ in skips(jobs)] == [True, True]
    assert [one.overridden for one in jobs.engine.admin.schedules.find("one")] == [False, True]

    with pytest.raises(ConfigError, match="code defines"):
        app.schedules.put("one", note.bind("stored"), every=60)
    app.schedules.delete("one")
    with pytest.raises(ConfigError, match="code defines"):
        app.schedules.delete("one")


def test_a_schedule_follows_a_deploy_that_renames_its_job_and_its_queue(app, jobs, note):
    app.schedules.put("one", note.using(queue="high").bind(1), every=60)
    deployed = App(queues=["default"])
    deployed.job(lambda value: None, name="record", aliases=["note"])
    with deployed._connection.connected(jobs.stack.backend, HOSTED) as engine:
        engine.scheduler.tick()
        [delivery] = jobs.stack.queues.receive("default", most=1, wait=0, hide=60)
        engine.executor.execute(delivery)
    assert [event.job for event in jobs.events(events.JobSucceeded)] == ["record"]


def test_the_slot_of_a_job_that_is_gone_is_kept_as_a_failure(app, jobs):
    app.schedules.put("one", app.call("removed", user=1), cron="1 0 1 1 *")
    jobs.advance(MINUTE, ticks=True)
    jobs.finish()
    assert "no job 'removed'" in str(jobs.job("one@2030-01-01T00:01:00Z").fault)


def test_an_unreadable_schedule_stops_no_other(app, jobs, note):
    for name in ("format", "good", "zone"):
        app.schedules.put(name, note.bind(name), cron="* * * * *", tz="Asia/Tokyo")
    records = jobs.stack.store.records
    for name, old, new in (("format", '"v":1', '"v":9'), ("zone", "Asia/Tokyo", "Mars/Base")):
        record = records[ScheduleRow.key(name)]
        records[record.key] = replace(record, data=record.data.replace(old, new))
    jobs.advance(2 * MINUTE, ticks=True)
    assert note.seen == ["good"] * 2
    assert [one.schedule.name for one in jobs.engine.admin.schedules.stored_status()] == ["good"]


def test_a_put_or_a_delete_waits_for_its_transaction(app, jobs, note):
    app.schedules.put("old", note.bind(1), every=60)

    def replace_old():
        app.schedules.put("new", note.bind(2), every=60)
        app.schedules.delete("old")
        assert [one.name for one in app.schedules.list()] == ["old"]

    with pytest.raises(ZeroDivisionError), app.after_commit():  # noqa: PT012
        replace_old()
        raise ZeroDivisionError
    with app.after_commit():
        replace_old()
    assert [one.name for one in app.schedules.list()] == ["new"]


def test_a_put_follows_a_database_transaction_and_its_savepoints(app, jobs, note, tmp_path):
    sessions = sessionmaker(create_engine(f"sqlite:///{tmp_path}/shop.db", poolclass=NullPool))
    install(app, sessions)
    with sessions.begin() as session:
        session.execute(text("create table users (id int)"))
        app.schedules.put("kept", note.bind(1), every=60)
        savepoint = session.begin_nested()
        app.schedules.put("rolled back", note.bind(2), every=60)
        savepoint.rollback()
        assert app.schedules.get("kept") is None
    assert [one.name for one in app.schedules.list()] == ["kept"]


def test_a_job_can_delete_its_own_schedule(app, jobs):
    once = app.job(lambda: app.schedules.delete(current_attempt().schedule), name="once")
    app.schedules.put("once", once.bind(), every=60)
    jobs.advance(5 * MINUTE, ticks=True)
    jobs.assert_ran(once, times=1)


def test_names_that_look_alike_are_different_schedules(app, jobs, note):
    names = ["a_b", "a-b", "A_B", "a b", "ñ#<b>'", "😀" * 200, StrEnum("Name", "kind").kind]
    for name in names:
        app.schedules.put(name, note.bind(name), every=60)
    jobs.advance(MINUTE, ticks=True)
    assert sorted(note.seen) == sorted(one.name for one in app.schedules.list()) == sorted(names)


def test_a_list_gives_each_schedule_once_while_ticks_move_them(app, jobs, note):
    for number in range(450):
        app.schedules.put(f"s{number}", note.bind(1), every=60)
    listed = app.schedules.list()
    names = [next(listed).name]
    jobs.tick()
    names += (one.name for one in listed)
    assert len(names) == len(set(names)) == 450


@pytest.mark.parametrize(
    ("change", "error"),
    [
        ({"name": ""}, "1 to 200 characters"),
        ({"name": "n" * 201}, "1 to 200 characters"),
        ({"name": "a\nb"}, "printable"),
        ({"name": 42}, "printable text"),
        ({"every": 59}, "at least 60 seconds, not 59"),
        ({"every": None}, "give cron or every"),
        ({"cron": "* * * * *"}, "not both"),
        ({"every": None, "cron": "61 * * * *"}, "not valid"),
        ({"every": None, "cron": "1," * 300}, "at most 500 characters"),
        ({"every": None, "cron": "@daily", "tz": "Europe/Madird"}, "Did you mean 'Europe/Madrid'"),
        ({"missed": "some"}, "missed must be"),
        ({"call": lambda note: note}, "such as job.bind"),
        ({"call": lambda note: note.bind("secret" * 3_000)}, "the limit is 16,384"),
        ({"call": lambda note: note.using(id="x").bind(1)}, "takes no id"),
        ({"call": lambda note: note.using(at=datetime.now(UTC)).bind(1)}, "cannot have at="),
    ],
)
def test_a_bad_put_says_why_and_stores_nothing(app, jobs, note, change, error):
    given = {"name": "one", "call": lambda note: note.bind(1), "every": 60} | change
    with pytest.raises(ConfigError, match=error) as raised:
        app.schedules.put(given.pop("name"), given.pop("call")(note), **given)
    assert "secret" not in str(raised.value)
    assert not jobs.stack.store.records
