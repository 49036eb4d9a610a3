"""An async checkpoint that is called and not awaited fails its job, which loses nothing."""

import asyncio
from contextlib import closing, suppress

import pytest

from stoker import steps
from stoker.model.times import DAY

pytestmark = pytest.mark.filterwarnings("ignore:coroutine .* was never awaited")

CALLS = {
    "steps.step_async('x')": lambda: steps.step_async("x", int),
    "steps.cursor_async('x')": lambda: steps.cursor_async("x", 0),
    "steps.sleep_async('x')": lambda: steps.sleep_async("x", DAY),
    "steps.wait_for_async('x')": lambda: steps.wait_for_async("x"),
    "advance_async of the cursor 'x'": lambda: steps.cursor("x", 0).advance_async(1),
}


@pytest.mark.parametrize("call", CALLS)
@pytest.mark.parametrize("fate", ["dropped", "kept", "left to a task", "in a sync job"])
def test_a_job_cannot_succeed_without_it(app, jobs, call, fate):
    kept = []

    async def body() -> None:
        coroutine = CALLS[call]()
        if fate == "kept":
            kept.append(coroutine)
        if fate == "left to a task":
            kept.append(asyncio.gather(coroutine, return_exceptions=True))

    def sync_body() -> None:
        CALLS[call]()

    job = app.job(sync_body if fate == "in a sync job" else body, name="job", resumable=True)
    job.dispatch()
    jobs.finish()
    jobs.assert_failed(job, error=f"{call} was never awaited. Await it")
    assert len(jobs.ran()) == 1
    if fate == "kept":
        kept[0].close()


@pytest.mark.parametrize("is_in_step", [False, True])
def test_the_next_step_does_not_run_early_and_a_retry_continues(app, jobs, elapsed, is_in_step):
    done, is_mended = [], False

    async def cool_off() -> None:
        nap = steps.sleep_async("nap", DAY)
        if is_mended:
            await nap

    @app.job(resumable=True)
    async def job() -> None:
        steps.step("before", done.append, ("before", elapsed()))
        await (steps.step("cool off", cool_off) if is_in_step else cool_off())
        steps.step("after", done.append, ("after", elapsed()))

    job_id = job.dispatch()
    jobs.finish()
    jobs.assert_failed(job, error="steps.sleep_async('nap') was never awaited")
    is_mended = True
    jobs.retry(job_id)
    jobs.finish()
    assert (app.status(job_id).state, done) == ("succeeded", [("before", 0), ("after", DAY)])


def test_a_loop_that_does_not_await_its_cursor_stops_at_once(app, jobs):
    done = []

    @app.job(resumable=True)
    async def job() -> None:
        rows = await steps.cursor_async("rows", 0)
        for row in range(rows.value, 100):
            done.append(row)
            rows.advance_async(row + 1)

    job.dispatch()
    jobs.finish()
    jobs.assert_failed(job, error="advance_async of the cursor 'rows' was never awaited")
    assert done == [0, 1]


def test_using_the_coroutine_as_its_value_names_the_cause(app, jobs):
    @app.job(resumable=True)
    async def job() -> None:
        with closing(steps.cursor_async("rows", 0)) as rows:
            print(rows.value)

    job.dispatch()
    jobs.finish()
    jobs.assert_failed(job, error="steps.cursor_async('rows') was never awaited")


def test_a_job_that_is_not_resumable_is_told_so_without_awaiting(app, jobs):
    @app.job
    async def job() -> None:
        steps.sleep_async("nap", DAY)

    job.dispatch()
    jobs.finish()
    jobs.assert_failed(job, error="steps.sleep_async works only in a resumable job")


def test_checkpoints_may_be_made_first_and_awaited_later(app, jobs, elapsed):
    @app.job(resumable=True, result=True)
    async def job() -> list[int | None]:
        later = [steps.sleep_async("nap", DAY), steps.step_async("one", lambda: 1)]
        return [await one for one in later]

    job_id = job.dispatch()
    jobs.finish()
    assert (job.result(job_id), elapsed()) == ([None, 1], DAY)


def test_a_step_whose_task_was_cancelled_before_it_began_can_be_called_again(app, jobs):
    @app.job(resumable=True, result=True)
    async def job() -> int:
        task = asyncio.ensure_future(steps.step_async("one", lambda: 1))
        task.cancel()
        with suppress(asyncio.CancelledError):
            await task
        return await steps.step_async("one", lambda: 2)

    job_id = job.dispatch()
    jobs.finish()
    assert job.result(job_id) == 2


@pytest.mark.parametrize("is_cancelled", [False, True])
def test_a_step_that_is_left_running_fails_the_job_unless_it_was_cancelled(app, jobs, is_cancelled):
    @app.job(resumable=True)
    async def job() -> None:
        task = asyncio.ensure_future(steps.step_async("slow", asyncio.Event().wait))
        await asyncio.sleep(0)
        if is_cancelled:
            task.cancel()

    job_id = job.dispatch()
    jobs.finish()
    assert app.status(job_id).state == ("succeeded" if is_cancelled else "failed")
