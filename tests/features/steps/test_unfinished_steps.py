"""Steps that raise, are cancelled, or never start."""

import asyncio
from contextlib import suppress

import pytest

from stoker import steps


def test_a_step_with_checkpoints_inside_can_be_called_again(app, jobs):
    done, outages = [], [ConnectionError()]

    def copy() -> None:
        steps.step("prepare", done.append, "prepared")
        rows = steps.cursor("rows", 0)
        for row in range(rows.value, 4):
            if row == 2 and outages:
                raise outages.pop()
            done.append(row)
            rows.advance(row + 1)

    @app.job(resumable=True)
    def job() -> None:
        try:
            steps.step("copy", copy)
        except ConnectionError:
            steps.step("copy", copy)

    job.dispatch()
    jobs.drain()
    jobs.assert_succeeded(job)
    assert done == ["prepared", 0, 1, 2, 3]


def test_a_step_that_asyncio_timed_out_can_be_called_again(app, jobs):
    async def fetch(seconds: int) -> int:
        await asyncio.sleep(seconds)
        return seconds

    @app.job(resumable=True, result=True)
    async def job() -> int:
        with suppress(TimeoutError):
            async with asyncio.timeout(0):
                return await steps.step("fetch", fetch, 60)
        return await steps.step("fetch", fetch, 0)

    job_id = job.dispatch()
    jobs.drain()
    assert job.result(job_id) == 0


@pytest.mark.parametrize("is_async", [False, True])
def test_a_step_that_is_never_awaited_fails_the_job(app, jobs, is_async):
    async def charge() -> None: ...

    def body() -> None:
        steps.step("charge", charge).close()

    async def async_body() -> None:
        body()

    job = app.job(async_body if is_async else body, name="job", resumable=True)
    job.dispatch()
    jobs.drain()
    jobs.assert_failed(job, error="The step 'charge' has an async function, and was never awaited")
