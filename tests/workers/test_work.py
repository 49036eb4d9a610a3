"""The resident worker's loop, in memory and on the virtual clock."""

import os
import signal
import time
from itertools import pairwise

import pytest

from stoker import Retry, StackError
from stoker.backends.base import Depth
from stoker.events import JobRetrying, JobStarted, Looping, WorkerStopping
from stoker.model.events import Trouble
from stoker.model.times import HOUR, MINUTE
from tests.support.meddling import another_process


@pytest.fixture
def polls(jobs, monkeypatch):
    """Each poll as (queue, wait). Functions in `polls.before` are called ahead of it."""

    class Polls(list):
        before = []

    seen, receive = Polls(), jobs.stack.queues.receive

    def spy(queue, *, most, wait, hide):
        seen.append((queue, wait))
        for hook in seen.before:
            if hook(queue, wait) == []:
                return []
        return receive(queue, most=most, wait=wait, hide=hide)

    monkeypatch.setattr(jobs.stack.queues, "receive", spy)
    return seen


@pytest.fixture
def elapsed(jobs):
    began = jobs.stack.clock.now()
    return lambda: jobs.stack.clock.now() - began


def send(note, *queues):
    for queue in queues:
        note.using(queue=queue).dispatch(queue)


def test_queues_are_served_in_strict_priority(stoker, note, ran):
    send(note, "low", "high", "default", "high")
    result = stoker("work", "--queue", "high, low", "--stop-when-empty")
    assert ran == ["high", "high", "low"]
    assert "Its queues are empty." in result.stderr


def test_an_urgent_job_goes_ahead_of_a_backlog(stoker, app, note, ran):
    send(note, "low", "low", "low")
    app.on(JobStarted)(lambda event: ran or send(note, "high"))
    stoker("work", "--queue", "high,low", "--stop-when-empty")
    assert ran == ["low", "high", "low", "low"]


def test_priority_and_emptiness_hold_if_short_polls_miss_messages(stoker, note, ran, polls):
    polls.before.append(lambda queue, wait: None if wait else [])
    send(note, "low", "high", "high")
    note.using(queue="high", delay=2).dispatch("late")
    stoker("work", "--queue", "high,low", "--stop-when-empty")
    assert ran == ["high", "high", "low", "late"]


def test_an_empty_urgent_queue_does_not_slow_a_backlog(stoker, note, elapsed):
    send(note, *["low"] * 100)
    stoker("work", "--queue", "high,default,low", "--max-jobs", "100")
    assert elapsed() == 2


@pytest.mark.parametrize("sleep", ["0", "3", "60"])
def test_an_idle_worker_polls_long_but_never_for_over_three_seconds(stoker, polls, sleep):
    stoker("work", "--queue", "high", "--max-time", "2m", "--sleep", sleep)
    assert {wait for _, wait in polls} <= {1, 2, 3}
    assert len(polls) <= (120 if sleep == "0" else 41)


@pytest.mark.parametrize(("queue", "latest"), [("high", 30), ("low", 51)])
def test_sleep_delays_only_the_less_urgent_queues(stoker, note, elapsed, queue, latest):
    note.using(queue=queue, delay=30).dispatch("x")
    stoker("work", "--queue", "high,low", "--sleep", "20", "--max-jobs", "1")
    assert 30 <= elapsed() <= latest


def test_without_a_queue_it_takes_the_resident_ones_or_else_all(stoker, app, note, ran):
    send(note, "low", "high", "orders.fifo")
    app._registry.resident = ("low",)
    stoker("work", "--stop-when-empty")
    assert ran == ["low"]
    app._registry.resident = ()
    stoker("work", "--stop-when-empty")
    assert ran == ["low", "high", "orders.fifo"]


def test_once_runs_one_job_or_none(stoker, jobs, note, ran):
    stoker("work", "--once")
    send(note, "default", "default")
    stoker("work", "--once")
    assert ran == ["default"]
    assert jobs.stack.queues.depth("default") == Depth(1, 0, 0)


def test_a_duplicate_does_not_count_towards_max_jobs(stoker, note, ran):
    for name in "aabc":
        note.using(id=name).dispatch(name)
    stoker("work", "--max-jobs", "2")
    assert ran == ["a", "b"]


def test_max_time_lets_the_job_finish(stoker, app, jobs):
    slow = app.job(lambda: jobs.stack.clock.sleep(50), name="slow")
    first, _ = slow.dispatch(), slow.dispatch()
    stoker("work", "--max-time", "30")
    assert [record.id for record in jobs.succeeded()] == [first]
    assert jobs.events(WorkerStopping)[0].reason == "It reached --max-time."


def test_options_are_defaults_that_a_jobs_own_settings_beat(stoker, app, jobs):
    def stumble() -> None:
        raise OSError

    plain = app.job(stumble, name="plain").dispatch()
    own = app.job(stumble, name="own", timeout=7, retry=Retry(tries=2, backoff=1)).dispatch()
    stoker("work", "--tries", "4", "--backoff", "20,1m", "--timeout", "2h", "--max-time", "10m")
    gaps = [b.started - a.started for a, b in pairwise(jobs.job(plain).history)]
    assert gaps == pytest.approx([22, 62, 62], abs=3)
    assert jobs.job(own).tries == 2
    assert app._registry.policy(app._registry.jobs["plain"]).tries == 3  # The app is unchanged.


def test_the_timeout_option_is_a_default_too(stoker, app, jobs):
    app.job(lambda: time.sleep(5), name="plain").dispatch()
    app.job(lambda: time.sleep(0.3), name="own", timeout=7).dispatch()
    stoker("work", "--tries", "1", "--timeout", "0.2", "--stop-when-empty")
    jobs.assert_failed("plain", error="timeout of 0.2 s")
    jobs.assert_succeeded("own")


def test_zero_tries_sets_no_limit(stoker, app, jobs):
    app.job(lambda: 1 / 0, name="stumble").dispatch()
    stoker("work", "--tries", "0", "--backoff", "0", "--max-jobs", "9")
    assert len(jobs.events(JobRetrying)) == 9


def test_without_a_supervisor_a_message_is_hidden_for_its_jobs_timeout(app, jobs):
    visible, pipeline = [], jobs.engine.executor.pipeline()

    @app.job(timeout=3 * HOUR)
    def transcode() -> None:
        jobs.stack.clock.sleep(3 * HOUR - 1)
        visible.append(jobs.stack.queues.depth("default").waiting)

    transcode.dispatch()
    assert pipeline.peek(app._registry.queues, 0)
    pipeline.run(pipeline.pop())
    assert visible == [0]
    assert jobs.stack.queues.depth("default") == Depth(0, 0, 0)


def test_it_rides_out_an_outage_without_hammering(stoker, jobs, note, ran, polls, elapsed):
    def down_for_an_hour(queue, wait):
        if elapsed() < HOUR:
            raise StackError("The service is down.")

    polls.before.append(down_for_an_hour)
    send(note, "default")
    stoker("work", "--max-jobs", "1")
    assert ran == ["default"]
    assert 100 < len(jobs.events(Trouble)) < 130
    assert elapsed() < HOUR + 35


def test_a_one_off_worker_fails_if_there_is_no_stack(stoker, jobs, monkeypatch):
    def refuse(key):
        raise StackError("There is no such table.")

    monkeypatch.setattr(jobs.stack.store, "get", refuse)
    assert "no such table" in stoker("work", "--once", status=1).stderr


def test_a_message_that_arrives_with_a_signal_is_handed_back(stoker, jobs, note, ran, polls):
    send(note, "high")
    polls.before.append(lambda queue, wait: signal.raise_signal(signal.SIGTERM))
    assert "It received SIGTERM." in stoker("work").stderr
    assert ran == []
    assert jobs.stack.queues.depth("high") == Depth(1, 0, 0)


def test_sigusr2_pauses_and_sigcont_resumes(stoker, app, jobs, note, elapsed, monkeypatch):
    sleep, started = jobs.stack.clock.sleep, []

    def sleep_until_continued(seconds):
        sleep(seconds)
        if elapsed() > MINUTE:
            signal.raise_signal(signal.SIGCONT)

    @app.on(JobStarted)
    def pause(event):
        started.append(elapsed())
        signal.raise_signal(signal.SIGUSR2)

    monkeypatch.setattr(jobs.stack.clock, "sleep", sleep_until_continued)
    send(note, "high", "high")
    stoker("work", "--max-jobs", "2")
    assert started == pytest.approx([0, MINUTE], abs=0.5)


def test_a_second_ctrl_c_does_not_wait_for_the_job(stoker, app, ran):
    @app.job
    def impatient() -> None:
        for press in ("first", "second"):
            signal.raise_signal(signal.SIGINT)
            ran.append(press)

    impatient.dispatch()
    stoker("work", status=1)
    assert ran == ["first"]


def test_a_looping_listener_holds_it(stoker, app, note, elapsed):
    app.on(Looping)(lambda event: elapsed() >= MINUTE)
    send(note, "high")
    stoker("work", "--max-jobs", "1")
    assert MINUTE <= elapsed() < MINUTE + 4


def test_a_paused_queues_jobs_outlast_sqs_retention(stoker, jobs, note, ran):
    stoker("queues", "pause", "high")
    send(note, "high", "low")
    stoker("work", "--queue", "high,low", "--max-time", "1m")
    assert ran == ["low"]

    jobs.stack.clock.sleep(20 * 24 * HOUR)
    stoker("queues", "resume", "high")
    stoker("work", "--stop-when-empty")
    assert ran == ["low", "high"]


def test_force_runs_during_maintenance_but_not_through_a_pause(stoker, note, ran):
    stoker("down"), stoker("queues", "pause", "high")
    send(note, "high", "low")
    stoker("work", "--stop-when-empty")
    assert ran == []
    stoker("work", "--stop-when-empty", "--force")
    assert ran == ["low"]


def test_a_task_for_maintenance_runs_on_a_resident_queue(stoker, app, jobs, note, ran):
    app.schedule("vital", note.bind("vital"), every=60, even_in_maintenance=True)
    stoker("down")
    send(note, "default")
    jobs.tick()
    stoker("work", "--stop-when-empty")
    assert ran == ["vital"]


def test_restart_stops_running_workers_after_their_job_but_not_later_ones(stoker, app, jobs):
    @app.job
    def deploy() -> None:
        another_process(jobs).admin.queues.restart_workers()
        jobs.stack.clock.sleep(5)

    stoker("restart")
    first, _ = deploy.dispatch(), deploy.dispatch()
    assert "A restart was asked for." in stoker("work").stderr
    assert [record.id for record in jobs.succeeded()] == [first]


@pytest.mark.parametrize(
    "words", [("--backoff", "10,,"), ("--timeout", "0"), ("--max-time", "soon"), ("--sleep", "nan")]
)
def test_a_bad_option_is_named(stoker, words):
    assert words[0] in stoker("work", *words, status=2).stderr


def test_a_job_on_the_local_stack_never_sees_the_shells_credentials(stoker, app, monkeypatch):
    monkeypatch.setenv("AWS_PROFILE", "production")
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "from-the-shell")
    seen = {}
    app.job(lambda: seen.update(os.environ), name="peek").dispatch()
    stoker("work", "--once")
    assert (seen.get("AWS_PROFILE"), seen["AWS_ACCESS_KEY_ID"]) == (None, "local")
