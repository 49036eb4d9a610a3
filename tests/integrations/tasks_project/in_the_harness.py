"""Run by test_django_tasks.py, under pytest-django."""

import asyncio
from datetime import datetime, timedelta

import pytest
from django.contrib.contenttypes.models import ContentType
from django.core import checks
from django.db import transaction
from django.tasks import TaskResultStatus as Status
from django.tasks import default_task_backend, signals, task, task_backends
from django.tasks.exceptions import (
    InvalidTask,
    InvalidTaskBackend,
    TaskResultDoesNotExist,
    TaskResultMismatch,
)
from django.utils.safestring import mark_safe

from stoker import App, ConfigError, JobTimeout
from stoker.integrations.django.tasks import StokerBackend, serve
from stoker.testing import harness
from tests.integrations.tasks_project import models, tasks
from tests.integrations.tasks_project.jobs import app

CARD = "4242-4242-4242"
BACKEND = {"BACKEND": "stoker.integrations.django.tasks.StokerBackend"}


@pytest.fixture
def jobs():
    with harness(app) as running:
        yield running


@pytest.fixture
def heard():
    """Each signal, with the status that it gave and the one that the back end had by then."""
    heard, names = [], ["task_enqueued", "task_started", "task_finished"]

    def receiver(signal, sender, task_result, **_):
        [name] = [name for name in names if getattr(signals, name) is signal]
        stored = task_result.task.get_result(task_result.id)
        heard.append((name, sender, task_result.status, stored.status))

    for name in names:
        getattr(signals, name).connect(receiver)
    yield heard
    for name in names:
        getattr(signals, name).disconnect(receiver)


def finished(jobs, result):
    jobs.finish()
    result.refresh()
    return result


def plain():
    pass


@pytest.mark.parametrize(
    ("name", "args", "kwargs"),
    [
        ("echo", (1, 0.1, 1.0, 10**30, None, True, "é", b"bytes", (1, [2])), {"a": {"b": []}}),
        ("echo", (mark_safe("<b>"), Status.READY, "2027-01-01"), {"args": 1, "kwargs": 2}),
        ("echo", ("x" * 2_000_000,), {}),
        ("echo_async", (), {"value": None}),
        ("echo_async", (1, 2), {}),
        ("charge", (CARD,), {}),
        ("unserializable", (), {}),
    ],
    ids=range(7),
)
def test_a_task_ends_as_it_does_on_djangos_own_back_end(jobs, name, args, kwargs):
    def facts(result):
        value = result.return_value if result.status == Status.SUCCESSFUL else None
        errors = [error.exception_class for error in result.errors]
        return result.status, value, errors, result.args, result.kwargs, result.attempts

    ours = getattr(tasks, name)
    expected = ours.using(backend="immediate", queue_name="default").enqueue(*args, **kwargs)
    result = finished(jobs, ours.enqueue(*args, **kwargs))
    assert facts(result) == facts(ours.get_result(result.id)) == facts(expected)


def test_values_keep_their_json_types(jobs):
    result = finished(jobs, tasks.echo.enqueue(1, 1.0, 0.1, {1: 2}))
    assert repr(result.return_value) == "[[1, 1.0, 0.1, {'1': 2}], {}]"


def test_a_result_can_be_read_at_once_and_follows_a_deferred_task(jobs):
    began, due = jobs.now, jobs.now + timedelta(days=40)
    result = tasks.echo.using(run_after=due, queue_name="mail").enqueue(1, b=2)
    assert (result.status, result.enqueued_at, result.attempts) == (Status.READY, began, 0)
    assert tasks.echo.get_result(result.id) == result
    jobs.advance(timedelta(days=39))
    result.refresh()
    assert (result.status, result.started_at, result.finished_at) == (Status.READY, None, None)
    finished(jobs, result)
    assert result.enqueued_at == began
    assert due <= result.started_at == result.last_attempted_at <= result.finished_at
    assert [record.queue for record in jobs.succeeded()] == ["mail"]


def test_without_time_zones_times_are_local(jobs, settings):
    settings.USE_TZ, settings.TIME_ZONE = False, "Asia/Tokyo"
    due = datetime.fromisoformat("2031-01-01T09:00")
    result = finished(jobs, tasks.echo.using(run_after=due).enqueue())
    assert timedelta(0) <= result.started_at - due < timedelta(seconds=2)
    assert jobs.now.isoformat().startswith("2031-01-01T00:00")


def test_the_async_api(jobs):
    result = asyncio.run(tasks.introspect_async.aenqueue())
    jobs.drain()
    asyncio.run(result.arefresh())
    assert result.return_value == 1
    assert asyncio.run(tasks.introspect_async.aget_result(result.id)) == result


def test_a_task_is_given_its_context_and_cannot_change_its_recorded_arguments(jobs):
    result = finished(jobs, tasks.introspect.enqueue([]))
    assert result.return_value == [result.id, "RUNNING", 1, "RUNNING"]
    assert tasks.introspect.get_result(result.id).args == [[]]


def test_a_failure_has_one_try_and_keeps_its_arguments_out_of_the_logs(jobs, caplog, capfd):
    result = finished(jobs, tasks.charge.enqueue(CARD))
    [error] = result.errors
    assert error.exception_class is tasks.Declined
    assert "in charge" in error.traceback
    assert len(jobs.ran()) == 1
    assert "state=FAILED" in caplog.text
    assert CARD not in caplog.text + "".join(capfd.readouterr())


def test_a_back_end_can_have_retries_and_a_timeout(jobs):
    result = finished(jobs, tasks.flaky.using(backend="patient").enqueue())
    assert (result.return_value, result.attempts, result.backend) == (2, 2, "patient")
    assert result.started_at < result.last_attempted_at
    result = finished(jobs, tasks.stall.using(backend="patient").enqueue())
    assert (result.status, result.errors[0].exception_class) == (Status.FAILED, JobTimeout)


def test_a_cancelled_task_has_failed(jobs, heard):
    result = tasks.echo.enqueue()
    app.cancel(result.id)
    assert finished(jobs, result).status == Status.FAILED
    assert issubclass(result.errors[0].exception_class, BaseException)
    assert [name for name, *_ in heard] == ["task_enqueued", "task_finished"]


@pytest.mark.parametrize(
    ("name", "ending"),
    [("echo", Status.SUCCESSFUL), ("echo_async", Status.SUCCESSFUL), ("charge", Status.FAILED)],
)
def test_each_signal_is_sent_once_its_state_is_stored(jobs, heard, name, ending):
    finished(jobs, getattr(tasks, name).enqueue(1))
    assert heard == [
        ("task_enqueued", StokerBackend, Status.READY, Status.READY),
        ("task_started", StokerBackend, Status.RUNNING, Status.RUNNING),
        ("task_finished", StokerBackend, ending, ending),
    ]


@pytest.mark.parametrize("signal", [signals.task_started, signals.task_finished], ids=range(2))
def test_a_receivers_error_does_not_fail_the_task(jobs, signal):
    def broken(**_):
        raise KeyError

    signal.connect(broken)
    assert finished(jobs, tasks.echo.enqueue()).status == Status.SUCCESSFUL
    assert signal.disconnect(broken)


@pytest.mark.django_db(transaction=True)
@pytest.mark.parametrize("commits", [True, False])
def test_a_task_waits_for_its_transaction(jobs, commits):
    with transaction.atomic():
        result = tasks.count_types.enqueue()
        result.refresh()
        assert result.status == Status.READY
        jobs.assert_not_dispatched()
        ContentType.objects.create(app_label="shop", model="order")
        transaction.set_rollback(not commits)
    if commits:
        assert finished(jobs, result).return_value == ContentType.objects.count()
    else:
        with pytest.raises(TaskResultDoesNotExist):
            finished(jobs, result)


@pytest.mark.django_db(transaction=True)
def test_enqueueing_on_commit_as_djangos_manual_advises(jobs):
    with transaction.atomic():
        transaction.on_commit(lambda: tasks.echo.enqueue().refresh())
    jobs.drain()
    assert len(jobs.succeeded()) == 1


def test_a_task_that_was_defined_before_serve_runs(jobs):
    assert finished(jobs, models.early.enqueue()).return_value == "early"


def test_only_a_known_tasks_own_result_is_found(jobs):
    others = ["nonsense", "", "x" * 5_000, app.job(plain).dispatch()]
    for job_id in others:
        with pytest.raises(TaskResultDoesNotExist):
            default_task_backend.get_result(job_id)
    with pytest.raises(TaskResultMismatch):
        tasks.charge.get_result(tasks.echo.enqueue().id)


def test_a_message_cannot_name_a_function_to_import(jobs, tmp_path):
    made = tmp_path / "made"
    jobs.send({"job": "os.mkdir", "args": {"args": [str(made)], "kwargs": {}}})
    jobs.finish()
    assert "There is no job" in jobs.failed()[0].error
    assert not made.exists()


def test_what_cannot_be_enqueued_is_refused(jobs):
    with pytest.raises(InvalidTask, match="priority"):
        task(plain, priority=1)
    with pytest.raises(InvalidTask, match="Queue 'other'"):
        tasks.echo.using(queue_name="other")
    with pytest.raises(TypeError, match="Unsupported type"):
        tasks.echo.enqueue(object())
    with pytest.raises(InvalidTask, match="NaN"):
        tasks.echo.enqueue(float("nan"))
    jobs.assert_not_dispatched()


def test_a_back_end_without_an_app_says_what_to_do(settings):
    assert checks.run_checks() == []
    settings.TASKS = {**settings.TASKS, "new": BACKEND}
    [problem] = checks.run_checks()
    assert "call serve(app, 'new')" in problem.msg
    with pytest.raises(InvalidTaskBackend, match="has no Stoker app"):
        tasks.echo.using(backend="new").enqueue()


def test_settings_that_do_not_fit_are_refused(settings):
    settings.TASKS = {
        "default": BACKEND,
        "queues": BACKEND | {"QUEUES": ["mial"]},
        "plain": BACKEND,
        "options": BACKEND | {"OPTIONS": {"timeout": 5}},
    }
    with pytest.raises(ConfigError, match="Did you mean 'mail'"):
        serve(app, "queues")
    with pytest.raises(ConfigError, match="Did you mean 'plain'"):
        serve(app, "plian")
    with pytest.raises(ConfigError, match="no option 'timeuot'"):
        serve(app, "plain", timeuot=5)
    with pytest.raises(ConfigError, match="Another app"):
        serve(App())
    with pytest.raises(InvalidTaskBackend, match="takes no OPTIONS"):
        task_backends["options"]
