from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from itertools import islice
from zoneinfo import ZoneInfo

import pytest

from stoker import App, ConfigError, Retry, crontab, current_attempt, events
from stoker.scheduling.timetable import Cron
from stoker.testing import harness
from tests.support.meddling import (
    Killed,
    another_process,
    drain_through_deaths,
    dying_at,
    intercepting,
    outage,
)


@pytest.fixture
def runs():
    """The slot and the start of each run, in seconds since the test began."""
    return []


@pytest.fixture
def task(app, jobs, elapsed, runs):
    began = jobs.now

    @app.job
    def task() -> None:
        runs.append(((current_attempt().slot - began).total_seconds(), elapsed()))

    return task.bind()


def slots(runs):
    return [slot for slot, _ in runs]


@pytest.mark.parametrize("second", [0, 17, 59.9])
def test_a_tick_waits_for_second_zero(app, jobs, task, runs, second):
    app.schedule("task", task, cron="* * * * *")
    jobs.advance(second)
    jobs.tick()
    jobs.drain()
    assert runs == [(60, 60)]


def test_three_ticks_at_once_make_one_job(app, jobs, task, runs, monkeypatch):
    app.schedule("task", task, cron="* * * * *")
    sleep = jobs.stack.clock.sleep

    def others_tick_meanwhile(seconds):
        another_process(jobs).scheduler.tick()
        another_process(jobs).scheduler.tick()
        sleep(seconds)

    monkeypatch.setattr(jobs.stack.clock, "sleep", others_tick_meanwhile)
    jobs.tick()
    jobs.drain()
    assert runs == [(60, 60)]
    assert len(jobs.events(events.TickSkipped)) == 2
    assert len(jobs.dispatched()) == 1


def test_a_tick_with_nothing_due_does_not_wait(app, jobs, task, elapsed):
    app.schedule("task", task, cron="30 2 * * *")
    jobs.tick()
    assert elapsed() == 0
    assert jobs.events(events.TickFinished)


@pytest.mark.parametrize("call", range(45))
def test_the_next_tick_completes_what_a_dead_one_left(app, jobs, task, runs, call):
    app.schedule("one", task, cron="* * * * *")
    app.schedule("two", task.using(queue="high"), cron="* * * * *", inline=True)
    jobs.tick()
    with dying_at(jobs, call):
        jobs.tick()
    jobs.stack.clock.time = (jobs.now.replace(minute=2, second=30)).timestamp()
    jobs.tick()
    jobs.finish()
    assert sorted({(r.id, 1) for r in jobs.ran()}) == sorted(
        (f"{name}@2030-01-01T00:0{minute}:00Z", 1)
        for name in ("one", "two")
        for minute in (1, 2, 3)
    )
    assert all(jobs.job(record.id).state == "succeeded" for record in jobs.ran())
    assert len(runs) <= 7  # A death between a body's end and its record repeats that body.


@pytest.mark.parametrize(
    ("missed", "older"), [("latest", [19]), ("all", list(range(2, 20))), ("skip", [])]
)
def test_catching_up_after_twenty_silent_minutes(app, jobs, task, runs, missed, older):
    app.schedule("task", task, cron="* * * * *", missed=missed)
    jobs.tick()
    jobs.advance(timedelta(minutes=20, seconds=30))
    jobs.tick()
    jobs.drain()
    assert [slot / 60 for slot in slots(runs)] == [1, *older, 20, 21, 22]
    assert sum(event.count for event in jobs.events(events.SlotSkipped)) == 18 - len(older)


def test_catching_up_looks_back_one_day(app, jobs, task, runs):
    app.schedule("task", task, cron="0 * * * *", missed="all")
    jobs.tick()
    jobs.advance(timedelta(days=30, minutes=5))
    jobs.tick()
    jobs.drain()
    assert len(runs) == 24
    assert "over a day old" in jobs.events(events.SlotSkipped)[0].reason


def test_every_ten_seconds_with_ticks_at_second_45(app, jobs, task, runs):
    app.schedule("task", task, every=10)
    for _ in range(3):
        jobs.advance(45)
        jobs.tick()
    jobs.advance(59)
    assert slots(runs) == list(range(60, 240, 10))
    assert all(slot <= start <= slot + 10 for slot, start in runs)


def test_past_max_sleep_sqs_does_the_waiting(app, jobs, task, runs, elapsed):
    app.schedule("task", task, cron="* * * * *", inline=True)
    jobs.advance(17)
    jobs.engine.scheduler.tick(max_sleep=5)
    assert elapsed() == 17
    jobs.finish()
    assert runs == [(60, 60)]


def test_an_inline_task_runs_in_the_tick_and_only_once(app, jobs, task, runs):
    app.schedule("task", task, cron="* * * * *", inline=True)
    jobs.tick()
    assert runs == [(60, 60)]
    jobs.finish()
    assert runs == [(60, 60)]


@pytest.mark.parametrize("error", [ValueError, Killed])
def test_an_inline_tasks_message_carries_its_retry(app, jobs, error):
    @app.job
    def shaky() -> None:
        if current_attempt().number == 1:
            raise error

    app.schedule("shaky", shaky.bind(), every=60, inline=True)
    with dying_at(jobs, 1_000):
        jobs.tick()
    jobs.finish()
    jobs.assert_succeeded(shaky, times=1)


def test_a_schedule_that_cannot_be_sent_catches_up_alone(app, jobs, task, runs):
    app.schedule("stuck", task.using(queue="high"), every=60, missed="all")
    app.schedule("fine", task, every=60)
    high = jobs.stack.queues.queues.pop("high")
    for _ in range(5):
        jobs.tick()
    jobs.stack.queues.queues["high"] = high
    jobs.tick()
    jobs.drain()
    assert sorted(slots(runs)) == sorted([60 * minute for minute in range(1, 7)] * 2)
    assert not jobs.events(events.JobDuplicate)


def test_no_slot_is_passed_while_sqs_is_down(app, jobs, task, runs):
    app.schedule("task", task, every=60)
    with outage(jobs, "queues"):
        jobs.tick()
    jobs.tick()
    jobs.drain()
    assert slots(runs) == [60, 120]


def test_maintenance_stops_for_second_zero_and_goes_on_after_it(app, jobs, task, elapsed):
    app.schedule("task", task, every=60)
    parked = app.job(lambda: None, name="parked")
    app.dispatch_many(parked.using(delay=1_000).bind() for _ in range(2_000))
    jobs.stack.clock.sleep(510)
    sent_at = []
    app.on(events.SlotSent)(lambda event: sent_at.append(elapsed()))
    with intercepting(jobs, lambda *call: jobs.stack.clock.sleep(0.02)):
        jobs.tick()
    assert sent_at == [pytest.approx(540, abs=0.2)]
    assert jobs.events(events.TickFinished)[0].released == 2_000


def test_when_skips_a_slot_with_a_reason(app, jobs, task, runs):
    app.schedule("task", task, every=60, when=lambda: jobs.now.minute != 2)
    jobs.advance(180, ticks=True)
    assert slots(runs) == [60, 180]
    assert [event.slot.minute for event in jobs.events(events.SlotSkipped)] == [2]


def test_a_when_that_raises_is_asked_again(app, jobs, task, runs):
    app.schedule("task", task, cron="1 * * * *", when=lambda: 1 / jobs.now.second)
    jobs.tick()
    jobs.advance(5)
    jobs.tick()
    jobs.drain()
    assert runs == [(60, 65)]


def test_without_overlap_a_slot_is_skipped_while_the_last_is_unfinished(app, jobs):
    @app.job(retry=Retry(backoff=150))
    def slow() -> None:
        if current_attempt().slot.minute == 1 and current_attempt().number == 1:
            raise ValueError

    app.schedule("slow", slow.bind(), every=60, overlap=False)
    jobs.advance(240, ticks=True)
    assert [record.id[-6:-4] for record in jobs.succeeded()] == ["01", "04"]
    assert ["unfinished" in record.error for record in jobs.skipped()] == [True, True]


def test_without_overlap_a_dead_worker_does_not_block_for_good(app, jobs):
    @app.job(retry=Retry(tries=1))
    def deadly() -> None:
        if current_attempt().slot.minute == 1:
            raise Killed

    app.schedule("deadly", deadly.bind(), every=60, overlap=False)
    jobs.tick()
    drain_through_deaths(jobs)
    jobs.advance(60, ticks=True)
    jobs.assert_succeeded(deadly)


def test_without_overlap_slots_inside_a_minute_all_run(app, jobs, task, runs):
    app.schedule("task", task, every=20, overlap=False)
    jobs.advance(119, ticks=True)
    assert slots(runs) == [60, 80, 100]


@contextmanager
def ticking(now, **timing):
    app, slots = App(), []
    task = app.job(lambda: slots.append(current_attempt().slot), name="task")
    app.schedule("task", task.bind(), **timing)
    with harness(app, now=now) as jobs:
        yield jobs, slots


@pytest.mark.parametrize(
    ("day", "expected"), [((3, 28), "03:00+02:00"), ((10, 31), "02:30+02:00")], ids=str
)
def test_half_past_two_comes_once_when_the_clocks_change(day, expected):
    eve = datetime(2027, *day, tzinfo=UTC) - timedelta(hours=1)
    with ticking(eve, cron="30 2 * * *", tz="Europe/Madrid") as (jobs, slots):
        jobs.advance(timedelta(hours=5), ticks=True)
    madrid = ZoneInfo("Europe/Madrid")
    assert [slot.astimezone(madrid).isoformat(timespec="minutes")[11:] for slot in slots] == [
        expected
    ]


@pytest.mark.parametrize("day", [(3, 28), (10, 31)], ids=str)
def test_a_frequent_task_keeps_its_pace_when_the_clocks_change(day):
    eve = datetime(2027, *day, tzinfo=UTC) - timedelta(hours=1)
    with ticking(eve, cron="*/15 * * * *", tz="Europe/Madrid") as (jobs, slots):
        jobs.advance(timedelta(hours=5), ticks=True)
    assert slots == [eve + timedelta(minutes=15 * n) for n in range(1, 21)]


def first_slots(expression, n=3, tz="UTC"):
    since = datetime(2028, 1, 1, 0, 0, 1, tzinfo=UTC).timestamp()  # A Saturday.
    found = islice(Cron(expression, tz).slots(since), n)
    return [f"{datetime.fromtimestamp(slot, UTC):%a %d %b %H:%M}" for slot in found]


@pytest.mark.parametrize(
    "cron", ["0 0 * * 0", "0 0 * * 7", "0 0 * * SUN", " 0\t0 * * sun\r\n", "@Weekly"]
)
def test_each_spelling_of_sunday(cron):
    assert first_slots(cron, 1) == ["Sun 02 Jan 00:00"]


def test_the_last_day_of_each_month_in_a_warm_container():
    with ticking(datetime(2028, 1, 1, tzinfo=UTC), cron="0 0 L * *") as (jobs, slots):
        for _ in range(92):
            jobs.advance(timedelta(days=1))
            jobs.tick()
    assert [f"{slot:%d %b}" for slot in slots] == ["31 Jan", "29 Feb", "31 Mar"]


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        (
            crontab.every_minutes(15).on_weekdays().between(9, 17),
            ["Mon 03 Jan 09:00", "Mon 03 Jan 09:15"],
        ),
        (crontab.every_hours(4).between(22, 6), ["Sat 01 Jan 02:00", "Sat 01 Jan 22:00"]),
        (crontab.hourly(5).on_weekends(), ["Sat 01 Jan 00:05", "Sat 01 Jan 01:05"]),
        (crontab.weekly("Tue", at="7:30"), ["Tue 04 Jan 07:30", "Tue 11 Jan 07:30"]),
        (crontab.monthly("last", at="23:00"), ["Mon 31 Jan 23:00", "Tue 29 Feb 23:00"]),
    ],
)
def test_cron_in_words(words, expected):
    assert first_slots(words, 2) == expected


def test_a_window_ends_before_its_last_hour():
    assert first_slots(crontab.every_minutes(30).between(9, 17), 17)[-2:] == [
        "Sat 01 Jan 16:30",
        "Sun 02 Jan 09:00",
    ]


def test_a_zone_matches_whatever_its_case():
    assert first_slots("0 9 * * *", 1, tz="europe/madrid") == ["Sat 01 Jan 08:00"]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"cron": "61 * * * *"}, "minute"),
        ({"cron": "0 0 0 * * *"}, "five fields"),
        ({"cron": "0 0 30 2 *"}, "day-of-month"),
        ({"cron": "@daily", "tz": "Europe/Madird"}, "Europe/Madrid"),
        ({"cron": "@daily", "tz": "../etc/passwd"}, "not a time zone"),
        ({"cron": "@daily", "every": 60}, "not both"),
        ({}, "cron or every"),
        ({"every": 0.5}, "whole number"),
        ({"every": 60, "tz": "Europe/Madrid"}, "takes no tz"),
        ({"every": 60, "missed": "never"}, "missed"),
    ],
)
def test_a_bad_schedule_is_refused_by_name(app, task, options, cause):
    with pytest.raises(ConfigError, match=f"'nightly'.*{cause}"):
        app.schedule("nightly", task, **options)


def test_two_schedules_cannot_share_a_name(app, task):
    app.schedule("nightly", task, every=60)
    with pytest.raises(ConfigError, match=r"'nightly'.*two schedules"):
        app.schedule("nightly", task, every=120)
