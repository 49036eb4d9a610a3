"""The real Sentry SDK, with a transport that sends nothing until it is flushed."""

import json
import logging
import subprocess
import sys
import textwrap
import threading
import time
from copy import copy
from pathlib import Path

import pytest
import sentry_sdk
from sentry_sdk.integrations.dedupe import DedupeIntegration
from sentry_sdk.integrations.logging import LoggingIntegration
from sentry_sdk.transport import Transport

from stoker import Fail, Release, Retry, Skip
from stoker.events import JobFailed
from stoker.execution import runner

CARD = "4242" * 4


class Buffered(Transport):
    def __init__(self):
        super().__init__()
        self.waiting, self.sent = [], []

    def capture_envelope(self, envelope):
        self.waiting += filter(None, [envelope.get_event()])

    def flush(self, timeout, callback=None):
        self.sent += self.waiting
        self.waiting = []


@pytest.fixture
def sentry():
    transport = Buffered()
    # Only two of the default integrations: the others patch this process for good.
    sentry_sdk.init(
        "http://key@127.0.0.1:9/1",
        transport=transport,
        default_integrations=False,
        integrations=[DedupeIntegration(), LoggingIntegration()],
    )
    yield transport
    sentry_sdk.get_client().close()
    sentry_sdk.get_global_scope().set_client(None)


def errors(transport):
    return [event["exception"]["values"][-1]["type"] for event in transport.sent]


def sign_in():
    sentry_sdk.set_user({"id": "ann"})
    sentry_sdk.set_tag("tenant", "acme")
    sentry_sdk.get_current_scope().set_extra("plan", "gold")
    sentry_sdk.add_breadcrumb(message="signed in")


@pytest.mark.parametrize("is_async", [False, True])
def test_an_event_has_its_own_attempts_scope_and_no_other(run, sentry, is_async):
    def fails():
        sentry_sdk.set_tag("step", "two")
        raise KeyError

    async def fails_async():
        fails()

    run(sign_in, fails_async if is_async else fails)
    [event] = sentry.sent
    assert not event.get("user")
    assert not event["breadcrumbs"]["values"]
    assert "plan" not in event.get("extra", {})
    assert event["tags"].pop("stoker.job_id")
    assert event["tags"] == {
        "step": "two",
        "stoker.job": "job1",
        "stoker.queue": "default",
        "stoker.attempt": "1",
    }


@pytest.mark.parametrize("logs_it", [False, True])
def test_an_exception_is_sent_once_and_without_arguments(app, jobs, sentry, logs_it):
    app.on(JobFailed)(lambda event: sentry_sdk.capture_exception(event.exception))

    @app.job
    def charge(number: str) -> None:
        try:
            raise KeyError
        except KeyError:
            if logs_it:
                logging.getLogger("shop").exception("declined")
            raise

    charge.dispatch(CARD)
    jobs.drain()
    sentry_sdk.flush()
    assert errors(sentry) == ["KeyError"]
    assert CARD not in json.dumps(sentry.sent, default=str)


@pytest.mark.parametrize(
    ("raised", "expected"),
    [
        (Release(1), []),
        (Skip(), []),
        (FileNotFoundError(), []),
        (Fail("no"), ["Fail"]),
        (KeyError(), ["KeyError", "KeyError"]),
    ],
    ids=repr,
)
def test_each_attempt_that_is_an_error_is_reported(run, jobs, sentry, raised, expected):
    def job():
        raise copy(raised)  # Sentry drops an exception object that it has already seen.

    run(job, retry=Retry(tries=2, discard_on=FileNotFoundError))
    jobs.finish()
    assert errors(sentry) == expected


def test_a_timeout_and_a_failure_hooks_error_are_reported(app, jobs, sentry):
    job = app.job(lambda: time.sleep(60), name="job", timeout=0.2)
    job.on_failure(lambda failure: 1 / 0)
    job.dispatch()
    jobs.drain()
    assert errors(sentry) == ["JobTimeout", "ZeroDivisionError"]


def test_what_a_successful_job_captures_is_flushed(run, sentry):
    run(lambda: sentry_sdk.capture_message("odd"))
    assert [event["message"] for event in sentry.sent] == ["odd"]


def test_a_transport_that_hangs_does_not_hold_up_the_outcome(run, jobs, sentry, monkeypatch):
    flushing, released, returned = threading.Event(), threading.Event(), []

    def hang(*_, **__):
        flushing.set()
        returned.append(released.wait(30))

    monkeypatch.setattr(runner, "REPORTING", 0.05)
    monkeypatch.setattr(sentry, "flush", hang)
    run(lambda: 1 / 0)
    jobs.assert_failed("job0", error="ZeroDivisionError")
    assert flushing.wait(30)
    assert not returned
    released.set()


def test_with_the_sdks_defaults_which_import_django_without_configuring_it():
    program = """
        import sys
        import sentry_sdk
        from stoker import App, Retry
        from stoker.model.events import Trouble
        from stoker.testing import harness
        from tests.integrations.test_sentry import Buffered, errors

        transport = Buffered()
        sentry_sdk.init("http://key@127.0.0.1:9/1", transport=transport)
        assert "django.db" in sys.modules
        app = App(retry=Retry(tries=1))
        with harness(app) as jobs:
            app.job(lambda: 1 / 0, name="job").dispatch()
            jobs.drain()
            assert not jobs.events(Trouble)
        assert errors(transport) == ["ZeroDivisionError"]
    """
    command = [sys.executable, "-c", textwrap.dedent(program)]
    subprocess.run(command, cwd=Path(__file__).parents[2], check=True, timeout=300)


def test_a_querys_parameters_are_not_sent(run, sentry):
    def queries_and_fails():
        data = {"db.params": [CARD], "db.paramstyle": "format"}
        sentry_sdk.add_breadcrumb(category="query", message="select %s", data=data)
        raise KeyError

    run(queries_and_fails)
    [crumb] = sentry.sent[0]["breadcrumbs"]["values"]
    assert (crumb["message"], crumb["data"]) == ("select %s", {"db.paramstyle": "format"})
