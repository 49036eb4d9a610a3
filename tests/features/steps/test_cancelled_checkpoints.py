"""An async job may cancel a checkpoint at any point, and carry on."""

import asyncio
from contextlib import suppress

import pytest

from stoker import steps


async def out_of_time(checkpoint):
    with suppress(TimeoutError):
        await asyncio.wait_for(checkpoint, 0)


async def aborted_group(checkpoint):
    with suppress(ExceptionGroup):
        async with asyncio.TaskGroup() as group:
            group.create_task(checkpoint)
            raise ValueError


async def cancelled_task(checkpoint):
    asyncio.create_task(checkpoint).cancel()


@pytest.mark.parametrize("has_fallback", [False, True])
@pytest.mark.parametrize("cancel", [out_of_time, aborted_group, cancelled_task])
def test_one_that_is_cancelled_before_it_starts_was_not_forgotten(app, jobs, cancel, has_fallback):
    done = []

    @app.job(resumable=True)
    async def job() -> None:
        await cancel(steps.step_async("first", done.append, "first"))
        if has_fallback:
            await steps.step_async("fallback", done.append, "fallback")

    job_id = job.dispatch()
    jobs.finish()
    assert (app.status(job_id).state, done) == ("succeeded", ["fallback"] * has_fallback)


async def cancel_in_its_thread(checkpoint):
    task = asyncio.create_task(checkpoint)
    await asyncio.sleep(0)
    task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await task


def test_a_step_that_is_cancelled_while_it_is_saved_runs_once(app, jobs):
    done = []

    def charge() -> int:
        done.append("charge")
        return 7

    @app.job(resumable=True, result=True)
    async def job() -> int:
        await cancel_in_its_thread(steps.step_async("charge", charge))
        amount = await steps.step_async("charge", charge)
        await steps.sleep_async("replay", 60)
        return amount

    job_id = job.dispatch()
    jobs.finish()
    assert (job.result(job_id), done) == (7, ["charge"])


@pytest.mark.parametrize(
    "checkpoint",
    [
        lambda: steps.cursor_async("x", 0),
        lambda: steps.sleep_async("x", 0),
        lambda: steps.sleep_async("x", 60),
        lambda: steps.wait_for_async("x", timeout=60),
    ],
    ids=["cursor", "no sleep", "sleep", "wait"],
)
def test_any_other_can_be_called_again(app, jobs, checkpoint):
    @app.job(resumable=True)
    async def job() -> None:
        await cancel_in_its_thread(checkpoint())
        await checkpoint()

    job_id = job.dispatch()
    jobs.finish()
    assert app.status(job_id).state == "succeeded"
