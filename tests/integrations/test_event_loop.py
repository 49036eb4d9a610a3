"""What async jobs, hooks and listeners share, and what they must not leave to each other."""

import asyncio
import gc
import socket
import sys
import threading
import time
from contextlib import closing, suppress

import pytest
from psycopg_pool import AsyncConnectionPool

from stoker import Release
from stoker.events import JobDispatched, JobFailed
from stoker.model.events import Trouble


@pytest.fixture
def story():
    return []


@pytest.fixture
def replacements(jobs, monkeypatch):
    """The reasons for which a worker would have replaced its process."""
    reasons = []
    monkeypatch.setattr(jobs.engine._timeouts, "request_replacement", reasons.append)
    return reasons


async def nothing():
    await asyncio.sleep(0.02)


def test_a_module_level_semaphore_serves_jobs_hooks_and_listeners(app, jobs, story):
    one_at_a_time = asyncio.Semaphore(1)

    async def contend(who):
        async def step():
            async with one_at_a_time:
                await asyncio.sleep(0)

        await asyncio.gather(step(), step())
        story.append(who)

    @app.job
    async def job() -> None:
        await contend("job")
        raise KeyError

    job.on_failure(lambda failure: contend("hook"))
    app.on(JobFailed)(lambda event: contend("listener"))
    job.dispatch()
    job.dispatch()
    jobs.drain()
    assert sorted(story) == sorted(["job", "hook", "listener"] * 2)


@pytest.mark.filterwarnings("ignore:There is no current event loop")
@pytest.mark.parametrize(
    "earlier",
    [nothing, lambda: asyncio.run(nothing()), lambda: asyncio.get_event_loop().close()],
    ids=["is async", "calls asyncio.run", "closes the loop"],
)
def test_a_sync_job_gets_an_event_loop_as_in_a_new_process(run, jobs, earlier):
    if sys.version_info >= (3, 14):
        pytest.skip("A new process has no current event loop either.")
    run(earlier, lambda: asyncio.get_event_loop().run_until_complete(nothing()))
    assert len(jobs.succeeded()) == 2


def test_a_timeout_cancels_an_async_job_and_keeps_the_process(run, jobs, story, replacements):
    async def waits():
        try:
            await asyncio.sleep(60)
        except asyncio.CancelledError:
            await asyncio.sleep(0)
            story.append("cleaned up")
            raise

    run(waits, timeout=0.2)
    [failed] = jobs.failed()
    assert "ran past its timeout" in failed.error
    assert "in waits" in jobs.job(failed.id).fault.traceback
    assert (story, replacements) == (["cleaned up"], [])


async def swallows():
    with suppress(asyncio.CancelledError):
        await asyncio.sleep(60)


async def ignores():
    await swallows()
    await asyncio.sleep(60)


async def blocks():
    time.sleep(60)


async def overruns():
    time.sleep(0.3)


@pytest.mark.parametrize(
    ("job", "replaced"), [(swallows, False), (overruns, False), (ignores, True), (blocks, True)]
)
def test_a_job_that_resists_cancellation_has_still_timed_out(
    run, jobs, replacements, job, replaced
):
    gc.collect()  # Or pytest may be reporting earlier tests' garbage when the timer fires.
    run(job, timeout=0.2)
    run(nothing)
    jobs.assert_failed("job0", error="ran past its timeout")
    jobs.assert_succeeded("job1")
    assert bool(replacements) == replaced


def test_a_timeout_on_a_raw_stream_costs_the_process(run, jobs, replacements):
    async def ask():
        reader, writer = await asyncio.open_connection(sock=ours)
        with closing(writer):
            await asyncio.wait_for(reader.readline(), 60)

    ours, theirs = socket.socketpair()
    with theirs:
        run(ask, timeout=0.2)
    jobs.assert_failed(None, error="timeout")
    assert ["socket" in reason for reason in replacements] == [True]


def test_a_stray_task_ends_with_its_job(run, jobs, story, replacements):
    async def stray():
        try:
            await asyncio.sleep(0.01)
            story.append("ran in the next job")
        finally:
            story.append("ended")

    async def careless():
        asyncio.ensure_future(stray())  # noqa: RUF006

    run(careless, nothing, fails)
    assert (story, replacements) == (["ended"], [])


async def fails():
    raise KeyError


def test_a_task_that_cannot_be_cancelled_costs_the_process(run, jobs, replacements):
    tasks, stop = [], []

    async def stubborn():
        while not stop:
            await swallows()

    async def careless():
        tasks.append(asyncio.create_task(stubborn()))

    run(careless)
    stop.append(True)
    assert "ignores cancellation" in replacements[0]
    run(nothing)
    assert tasks[0].done()


def test_a_failure_after_a_librarys_task_was_cancelled_costs_the_process(run, jobs, replacements):
    workers = []

    async def opens_a_pool():
        workers.append(asyncio.create_task(asyncio.sleep(60)))

    async def is_released():
        raise Release(after=60)

    run(opens_a_pool, nothing, is_released)
    assert replacements == []
    run(fails)
    assert "background tasks were cancelled" in replacements[0]


def test_a_job_waits_for_its_threads_and_its_abandoned_generators(run, jobs, story):
    async def session():
        try:
            yield
        finally:
            await asyncio.sleep(0.01)
            story.append("generator")

    async def job():
        asyncio.get_running_loop().run_in_executor(
            None, lambda: time.sleep(0.1) or story.append("thread")
        )
        async for _ in session():
            return

    run(job)
    assert sorted(story) == ["generator", "thread"]


def test_a_container_resource_keeps_its_tasks_and_their_descendants(run, app, jobs, story):
    async def serve(requests):
        while await requests.get():
            story.append(asyncio.create_task(asyncio.Event().wait()))

    @app.resource(scope="container")
    async def service():
        requests = asyncio.Queue()
        task = asyncio.create_task(serve(requests))
        yield requests, task

    async def use():
        (requests, _), (same, _) = await asyncio.gather(service.get_async(), service.get_async())
        assert requests is same
        requests.put_nowait("work")
        await nothing()

    async def stop():
        assert [task.done() for task in story] == [False, False]
        for task in (*story, (await service.get_async())[1]):
            task.cancel()

    run(use, use, stop)
    jobs.assert_nothing_failed()


def test_a_direct_call_on_another_loop_gets_a_container_resource_of_that_loop(app):
    @app.resource(scope="container")
    async def loop():
        return asyncio.get_running_loop()

    @app.job
    async def job() -> bool:
        return await loop.get_async() is asyncio.get_running_loop()

    assert [asyncio.run(job()), asyncio.run(job())] == [True, True]


@pytest.mark.parametrize("kept", ["as a resource", "at module level"])
def test_psycopgs_pool_recovers_from_a_dropped_connection(
    run, app, jobs, postgres, replacements, kept
):
    pool = AsyncConnectionPool(postgres.url(), min_size=1, open=False, timeout=10)

    async def opened():
        await pool.open()
        return pool

    get = app.resource(scope="container")(opened).get_async if kept == "as a resource" else opened

    async def query():
        async with (await get()).connection() as connection:
            await connection.execute("select 1")

    run(query)
    assert postgres.drop_connections() == 1
    run(query, query, query, lambda: pool.close())
    assert [record.job for record in jobs.failed()] == ["job1"]
    assert replacements == []


@pytest.mark.parametrize("how", ["dispatch", "dispatch_async"])
@pytest.mark.parametrize("where", ["in a producer", "in a job"])
def test_an_async_listener_hears_a_dispatch_from_async_code(run, app, jobs, story, how, where):
    child = app.job(lambda: None, name="child")

    @app.on(JobDispatched)
    async def listener(event):
        await nothing()
        story.append((event.job, asyncio.get_running_loop()))
        raise KeyError

    async def parent():
        await child.dispatch_async() if how == "dispatch_async" else child.dispatch()

    asyncio.run(parent()) if where == "in a producer" else run(parent)
    assert story[-1][0] == "child"
    assert len({loop for _, loop in story}) == 1
    assert len(jobs.events(Trouble)) == len(story)
    jobs.assert_nothing_failed()


def test_producers_on_several_threads_can_run_async_listeners_at_once(app, jobs, story):
    both = threading.Barrier(2, timeout=30)
    job = app.job(lambda: None, name="job")

    @app.on(JobDispatched)
    async def listener(event):
        story.append(both.wait())

    threads = [threading.Thread(target=job.dispatch) for _ in range(2)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert sorted(story) == [0, 1]
