"""Misuse of steps, the limits of a journal, and its removal with its job."""

import asyncio
import threading
from datetime import date
from functools import partial

import pytest

from stoker import Retry, current_attempt, events, steps
from stoker.features.steps.rows import CHECKPOINTS, NAME_BYTES, UNREAD_SIGNALS
from stoker.model.times import DAY
from stoker.telemetry.log import line_for


def unusable() -> threading.Thread:
    raise AssertionError("A step whose value could not be saved must not run.")


def undefined() -> "Missing":  # noqa: F821
    raise AssertionError("A step whose value could not be saved must not run.")


def mistyped() -> int:
    return "secret"


async def nothing() -> None:
    await asyncio.sleep(0)


async def parallel() -> None:
    await asyncio.gather(steps.step("a", nothing), steps.step("b", nothing))


MISUSES = {
    "The name 'a' is used twice": lambda: [steps.step("a", int) for _ in range(2)],
    "The name 'b' is used twice": lambda: [steps.cursor("b", 0), steps.sleep("b", 1)],
    "1 to 100 bytes": lambda: steps.step("é" * 51, int),
    "A sleep has an invalid name": lambda: steps.sleep(5, 5),
    "A step takes a function and then its arguments, not a int": lambda: steps.step("a", 5),
    "because of Thread": lambda: steps.step("a", unusable),
    "cannot be resolved at run time": lambda: steps.step("a", undefined),
    "The value of the step 'a' cannot be saved": lambda: steps.step("a", mistyped),
    "would be changed by serialization": lambda: steps.step("a", lambda: date(2030, 1, 1)),
    "The cursor 'a' cannot be saved": lambda: steps.cursor("a", 0).advance("secret"),
    "Use steps.step_async": lambda: steps.step("a", lambda: nothing()),
    "Steps cannot run in parallel": parallel,
    "A sleep's duration must be 0 or more": lambda: steps.sleep("a", -1),
    "A wait's timeout must be seconds": lambda: steps.wait_for("a", timeout="1h"),
    "The signal 'a' cannot be read": lambda: steps.wait_for("a", threading.Thread),
}


@pytest.mark.parametrize("cause", MISUSES)
def test_misuse_fails_the_job_at_once_and_names_the_cause(app, jobs, cause):
    job_id = app.job(MISUSES[cause], name="job", resumable=True).dispatch()
    jobs.finish()
    jobs.assert_ran("job", times=1)
    jobs.assert_failed("job", error=cause)
    assert "secret" not in app.status(job_id).error


def test_a_step_needs_a_resumable_job_in_a_worker(app, jobs):
    body = partial(steps.step, "a", int)
    with pytest.raises(steps.StepError, match="No job is running here"):
        body()
    with pytest.raises(steps.StepError, match="This is a direct call"):
        app.job(lambda: body(), name="direct", resumable=True)()
    app.job(lambda: body(), name="plain").dispatch()
    jobs.drain()
    jobs.assert_failed("plain", error="plain is not defined with resumable=True")


def test_a_saved_value_that_no_longer_fits_loses_nothing(app, jobs):
    ran = []

    def as_text() -> str:
        ran.append("text")
        return "secret"

    def as_date() -> date: ...

    deployed = [as_text]

    @app.job(resumable=True, result=True)
    def job() -> str:
        value = steps.step("plan", deployed[-1])
        steps.sleep("nap", 60)
        return value

    job_id = job.dispatch()
    jobs.drain()
    deployed.append(as_date)
    jobs.finish()
    jobs.assert_failed(job, error="The saved value of the step 'plan' no longer fits its type")
    deployed.pop()
    jobs.retry(job_id)
    jobs.drain()
    assert (job.result(job_id), ran) == ("secret", ["text"])
    assert "secret" not in str([line_for(event) for event in jobs.events(events.Event)])


def test_a_name_cannot_change_its_kind(app, jobs):
    bodies = [lambda: steps.sleep("a", 60), lambda: steps.step("a", int)]
    app.job(lambda: bodies.pop(0)(), name="job", resumable=True).dispatch()
    jobs.finish()
    jobs.assert_failed("job", error="'a' was saved as a sleep, and is now a step")


def test_a_checkpoint_is_refused_inside_after_commit_and_after_batch_add(app, jobs, note):
    @app.job(resumable=True)
    def in_block() -> None:
        with app.after_commit():
            steps.step("inside", note, "ran")

    @app.job(resumable=True)
    def adds() -> None:
        steps.step("add", current_attempt().batch.add, note.bind("member"))

    in_block.dispatch()
    app.batch([adds.bind()]).dispatch()
    jobs.finish()
    jobs.assert_failed(in_block, error="The checkpoint 'inside' is inside a transaction")
    jobs.assert_failed(adds, error="The checkpoint 'add' follows batch.add")
    assert note.seen == []


def test_the_fullest_journal_fits_in_a_row_and_one_more_step_is_refused(app, jobs):
    def name(kind, n):
        return f"{kind}{n:04}".ljust(NAME_BYTES, "x")

    @app.job(resumable=True, timeout=600)
    def job() -> None:
        current_attempt().report(2**62, 2**62, "\U0001f600" * 500)
        for n in range(UNREAD_SIGNALS):
            app.signal(job_id, name("unread", n), '"' * 500)
        for n in range(CHECKPOINTS + 1):
            jobs.spend(0.000123)
            position = steps.cursor(name("cursor", n), "")
            position.advance('"' * 500)

    job_id = job.dispatch()
    jobs.drain()
    jobs.assert_failed(job, error="A job can have 1,000 steps, cursors, sleeps and waits")
    assert len(jobs.timeline(job_id)) == CHECKPOINTS + UNREAD_SIGNALS
    # A wait that has taken a signal is larger than a cursor by its deadline and a fingerprint.
    size = len(jobs.stack.store.records[f"journal:{job_id}"].data.encode()) + 50 * CHECKPOINTS
    assert size < jobs.stack.backend.limits.record_bytes


def leftovers(jobs, job_id):
    return [key for key in (*jobs.stack.store.records, *jobs.stack.blobs.objects) if job_id in key]


def pass_days(jobs, days):
    for _ in range(days):
        jobs.advance(DAY)
        jobs.drain()


@pytest.mark.parametrize("ending", ["succeeds", "is cancelled", "is forgotten"])
def test_saved_values_go_when_the_job_ends_and_the_rest_with_its_record(app, jobs, ending):
    @app.job(resumable=True, retry=Retry(tries=1))
    def job() -> None:
        steps.step("small", str, "secret")
        steps.step("large", str, "secret" * 10_000)
        steps.sleep("nap", 40 * DAY)
        assert ending == "succeeds"

    job_id = job.dispatch()
    app.signal(job_id, "unread", "secret" * 10_000)
    pass_days(jobs, 39)
    assert len(jobs.stack.blobs.objects) == 2
    if ending == "is cancelled":
        app.cancel(job_id)
    jobs.finish()
    if ending == "is forgotten":
        jobs.engine.admin.jobs.forget(job_id)
    assert not jobs.stack.blobs.objects
    assert "secret" not in str(jobs.stack.store.records)
    pass_days(jobs, 16)
    assert leftovers(jobs, job_id) == []


def test_an_id_that_is_used_again_starts_afresh(app, jobs):
    ran = []
    job = app.job(lambda: steps.step("a", ran.append, 1), name="job", resumable=True)
    for _ in range(2):
        job.using(id="same").dispatch()
        jobs.drain()
        jobs.spend(jobs.engine.admin.retention + 1)  # The journal lasts a little longer.
        jobs.stack.store.purge(jobs.stack.clock.now())
    assert ran == [1, 1]
