import asyncio
import json
import sys
import time
from contextvars import ContextVar
from io import StringIO

import pytest
from aws_lambda_powertools import Logger, Metrics

from stoker import Retry, Skip, StokerError, context, current_attempt, events
from stoker.model.events import Trouble
from stoker.telemetry import bus
from stoker.testing import harness
from tests.support.meddling import Killed, drain_through_deaths

ONCE = Retry(tries=1)


@pytest.fixture
def story():
    return []


@pytest.fixture
def connection(app, story):
    @app.resource(scope="job")
    def connection():
        story.append("open")
        try:
            yield object()
        except BaseException as error:
            story.append(type(error).__name__)  # And swallows it.
        finally:
            story.append("close")

    return connection


@pytest.mark.parametrize("hangs", [False, True])
def test_nothing_scoped_reaches_the_next_job(app, jobs, connection, story, hangs):
    variable, lines, seen = ContextVar("tenant", default=None), StringIO(), {}
    logger, metrics = Logger(service=f"scope-{hangs}", stream=lines), Metrics(namespace="Shop")
    logger.append_keys(release="1.2")

    @app.job(timeout=0.05, retry=ONCE)
    def first() -> None:
        variable.set("acme")
        logger.append_keys(tenant="acme")
        logger.thread_safe_append_keys(user="ann")
        metrics.add_dimension("tenant", "acme")
        metrics.set_default_dimensions(plan="gold")
        seen["first"] = connection.get()
        time.sleep(60 * hangs)

    @app.job
    def second() -> None:
        logger.info("hello")
        seen.update(variable=variable.get(), dimensions=dict(metrics.dimension_set))
        seen.update(defaults=dict(metrics.default_dimensions), second=connection.get())

    first.dispatch()
    job_id = second.dispatch()
    jobs.drain()

    line = json.loads(lines.getvalue())
    assert not {"tenant", "user"} & line.keys()
    assert (line["release"], line["job_id"], line["attempt"]) == ("1.2", job_id, 1)
    assert (seen["variable"], seen["dimensions"], seen["defaults"]) == (None, {}, {})
    assert seen["first"] is not seen["second"]
    assert story == ["open", *["JobTimeout"] * hangs, "close", "open", "close"]


def test_a_logger_made_inside_a_job_is_reset_too(app, jobs):
    lines = StringIO()

    @app.job
    def lazy(tenant: str | None) -> None:
        logger = Logger(service="made-late", stream=lines)
        if tenant:
            logger.append_keys(tenant=tenant)
        logger.info("hello")

    lazy.dispatch("acme")
    lazy.dispatch(None)
    jobs.drain()
    assert ["tenant" in json.loads(line) for line in lines.getvalue().splitlines()] == [True, False]


def test_a_container_resource_is_made_once(app, jobs):
    pool = app.resource(scope="container")(object)
    seen = set()
    use = app.job(lambda: seen.add(pool.get()), name="use")
    use.dispatch()
    use.dispatch()
    jobs.drain()
    assert seen == {pool.get()}


def test_a_resource_cannot_turn_a_failure_into_a_success(app, jobs, connection, story):
    app.job(lambda: connection.get() and 1 / 0, name="doomed", retry=ONCE).dispatch()
    jobs.drain()
    assert story == ["open", "ZeroDivisionError", "close"]
    jobs.assert_failed("doomed", error="ZeroDivisionError")


def test_a_resource_that_cannot_close_fails_the_attempt(app, jobs):
    @app.resource()
    def transaction():
        yield
        raise OSError("commit failed")

    app.job(lambda: transaction.get(), name="save", retry=ONCE).dispatch()
    jobs.drain()
    jobs.assert_failed("save", error="commit failed")


def test_middleware_wraps_from_the_app_inward_and_may_choose_the_outcome(app, jobs, story):
    @app.middleware
    def outer(attempt):
        story.append(f"outer {attempt.job}")
        try:
            yield
        finally:
            story.append("outer done")

    def inner(attempt):
        story.append("inner")
        try:
            yield
        except KeyError as error:
            raise Skip("gone") from error

    app.job(lambda: {}["x"], name="lookup", middleware=[inner]).dispatch()
    jobs.drain()
    assert story == ["outer lookup", "inner", "outer done"]
    assert [record.error for record in jobs.skipped()] == ["gone"]


def test_async_attempts_share_a_loop_but_not_their_resources(app, jobs, story):
    loops = []

    @app.resource()
    async def client():
        await asyncio.sleep(0)
        story.append("open")
        yield asyncio.get_running_loop()
        story.append("close")

    @app.job
    async def fetch() -> None:
        loops.extend(await asyncio.gather(client.get_async(), client.get_async()))

    fetch.dispatch()
    fetch.dispatch()

    async def as_an_async_test():
        jobs.drain()

    asyncio.run(as_an_async_test())
    assert story == ["open", "close"] * 2
    assert len(set(loops)) == 1


def test_calling_a_job_runs_its_body_with_its_resources(app, connection, story):
    @app.job
    def double(n: int) -> int:
        connection.get()
        return n * 2 * current_attempt().number

    assert double(4) == 8
    assert story == ["open", "close"]
    with pytest.raises(StokerError, match="no job is running"):
        connection.get()


def test_an_override_lasts_as_long_as_the_harness(app, connection):
    get = connection.get
    with harness(app) as jobs:
        jobs.override(connection, "fake")
        assert connection.get() == "fake"
        assert get() == "fake"
    with pytest.raises(StokerError, match="no job is running"):
        get()


@pytest.mark.parametrize("misbehave", [lambda: 1 / 0, lambda: time.sleep(60), sys.exit])
def test_the_outcome_stands_when_a_hook_or_a_listener_misbehaves(app, jobs, monkeypatch, misbehave):
    monkeypatch.setattr(bus, "LISTENER_TIMEOUT", 0.05)
    doomed = app.job(lambda: {}["x"], name="doomed", timeout=0.05, retry=ONCE)
    doomed.on_failure(lambda failure: misbehave())
    app.on(events.JobStarted)(lambda event: misbehave())
    app.on(events.JobFailed)(lambda event: misbehave())

    job_id = doomed.dispatch()
    jobs.drain()

    row = jobs.job(job_id)
    assert (row.state, row.finalized, row.fault.type) == ("failed", True, "KeyError")
    assert [trouble.doing.split()[2] for trouble in jobs.events(Trouble)] == [
        "listener",
        "listener",
        "failure",
    ]


def test_a_hook_that_kills_its_worker_is_given_up_on(app, jobs):
    starts = []
    doomed = app.job(lambda: 1 / 0, name="doomed", retry=ONCE)

    @doomed.on_failure
    def deadly(failure):
        starts.append(failure.error)
        raise Killed

    job_id = doomed.dispatch()
    drain_through_deaths(jobs)
    assert starts == ["ZeroDivisionError: division by zero"] * 3
    assert jobs.job(job_id).finalized


def test_listeners_hear_a_jobs_whole_story(app, jobs, story):
    app.on(events.JobEvent)(lambda event: story.append((type(event).__name__, event.attempt)))

    @app.job(timeout=0.05)
    def second_time_lucky() -> None:
        time.sleep(60 * (current_attempt().number == 1))

    second_time_lucky.dispatch()
    jobs.finish()
    assert story == [
        ("JobDispatched", 0),
        ("JobStarted", 1),
        ("JobTimedOut", 1),
        ("JobRetrying", 1),
        ("JobStarted", 2),
        ("JobSucceeded", 2),
    ]


@pytest.mark.parametrize("hangs", ["opening", "closing"])
def test_the_timeout_covers_middleware_and_later_ones_still_close(
    app, jobs, connection, story, hangs
):
    def slow(attempt):
        connection.get()
        time.sleep(60 * (hangs == "opening"))
        yield
        time.sleep(60)

    app.job(lambda: None, name="job", middleware=[slow], timeout=0.05, retry=ONCE).dispatch()
    jobs.drain()
    jobs.assert_failed("job", error="ran past its timeout")
    assert story == ["open", "JobTimeout", "close"]


def test_middleware_cannot_turn_a_timeout_into_a_skip(app, jobs):
    def forgiving(attempt):
        try:
            yield
        except BaseException as error:
            raise Skip from error

    options = {"middleware": [forgiving], "timeout": 0.05, "retry": ONCE}
    app.job(lambda: time.sleep(60), name="job", **options).dispatch()
    jobs.drain()
    jobs.assert_failed("job", error="ran past its timeout")


@pytest.mark.parametrize(
    ("errors", "state", "tries"),
    [([Skip], "skipped", 1), ([KeyError, KeyError], "failed", 1), ([Skip, OSError], "failed", 3)],
)
def test_a_task_groups_errors_decide_if_they_agree(app, jobs, errors, state, tries):
    async def task(error):
        raise error

    @app.job(retry=Retry(never_on=KeyError))
    async def job() -> None:
        async with asyncio.TaskGroup() as group:
            for error in errors:
                group.create_task(task(error))

    job_id = job.dispatch()
    jobs.finish()
    assert (jobs.job(job_id).state, jobs.job(job_id).tries) == (state, tries)


def test_changing_the_context_does_not_reach_the_next_link(app, jobs):
    change = app.job(lambda: current_attempt().context["tags"].append("x"), name="change")
    with context(tags=[]):
        app.chain(change.bind(), change.bind()).dispatch()
    jobs.drain()
    assert [run.context for run in jobs.dispatched()] == [{"tags": []}] * 2
