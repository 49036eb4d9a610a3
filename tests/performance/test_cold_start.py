"""What a fresh process on Lambda imports and requests, in its init phase and for its first job."""

import json
import subprocess
import sys

import pytest

from benchmarks.packages import ROOT, like_lambda
from benchmarks.stub import serving

UNNEEDED = (
    *("asyncio", "boto3", "cronsim", "psycopg", "redis", "sqlite3", "opentelemetry", "sentry_sdk"),
    *(f"stoker.{name}" for name in ("admin", "cli", "integrations", "outbox", "steps", "workers")),
    *(f"stoker.backends.{name}" for name in ("database", "memory", "postgres", "redis", "sqlite")),
    *(f"stoker.execution.{name}" for name in ("leases", "pipeline", "prefetch")),
    *(f"stoker.scheduling.{name}" for name in ("maintenance", "scheduler", "stored")),
    *(f"stoker.features.{name}.feature" for name in ("limits", "steps", "unique")),
    *("stoker.features.workflows", "stoker.features.steps.journals", "stoker.dispatch.bulk"),
    *("stoker.api.schedules", "stoker.testing"),
)

PROGRAM = """
import json, sys
from benchmarks.container import Context, event
from benchmarks.handlers.work import send_invoice
from stoker import App
from stoker.handlers import queue_handler, schedule_handler

app = App()
{setup}
at_init = set(sys.modules)
answer = handler(event(1, "email"), Context()) if {invokes} else None
print(json.dumps([sorted(at_init), sorted(set(sys.modules) - at_init), answer]), file=sys.stderr)
"""
JOB_FIRST = "app.job(send_invoice); handler = queue_handler(app)"
HANDLER_FIRST = "handler = queue_handler(app); app.job(send_invoice)"


@pytest.fixture(scope="module")
def stub():
    with serving() as stub:
        yield stub


@pytest.fixture
def start(stub):
    def start(setup, *, invokes=False, **changes):
        """The modules after init, those that a job added, and the requests that were made."""
        env = {k: v for k, v in (like_lambda(stub.endpoint) | changes).items() if v is not None}
        command = [sys.executable, "-c", PROGRAM.format(setup=setup, invokes=invokes)]
        done = subprocess.run(command, cwd=ROOT, env=env, capture_output=True, check=True)
        at_init, later, answer = json.loads(done.stderr)
        assert answer == ({"batchItemFailures": []} if invokes else None)
        return at_init, later, stub.take_calls()

    return start


def among(modules, packages):
    return [name for name in modules if f"{name}.".startswith(tuple(f"{p}." for p in packages))]


@pytest.mark.parametrize("setup", [JOB_FIRST, HANDLER_FIRST])
def test_a_plain_worker_imports_all_that_it_needs_during_init_and_no_more(start, setup):
    at_init, later, calls = start(setup, invokes=True)

    assert (among(at_init, [*UNNEEDED, "pynamodb"]), later) == ([], [])
    assert calls == {"GetItem": 1, "PutItem": 2}


def test_init_makes_no_request_and_loads_only_the_features_in_use(start):
    at_init, _, calls = start("app.job(send_invoice, unique='all'); queue_handler(app)")

    assert (among(at_init, UNNEEDED), calls) == (["stoker.features.unique.feature"], {})
    assert "pynamodb.models" in at_init


def test_a_scheduler_is_loaded_during_init_without_a_request(start):
    at_init, _, calls = start("schedule_handler(app)")

    assert {"stoker.scheduling.scheduler", "botocore.client"} <= set(at_init)
    assert calls == {}


@pytest.mark.parametrize(
    ("setup", "changes"),
    [
        ("queue_handler(app); app.job(send_invoice, track=False)", {}),
        ("app.job(send_invoice)", {}),
        (JOB_FIRST, {"AWS_LAMBDA_FUNCTION_NAME": None}),
        (JOB_FIRST, {"STOKER_STACK": None}),
    ],
    ids=["only untracked jobs", "no handler", "not on Lambda", "no stack"],
)
def test_no_sdk_is_loaded_where_it_may_not_be_needed(start, setup, changes):
    at_init, _, _ = start(setup, **changes)

    assert among(at_init, ["botocore", "boto3", "pynamodb", "urllib3"]) == []


def test_a_snapshot_has_the_sdk_but_looks_for_credentials_only_once_restored(start):
    setup = f"""
from botocore.credentials import CredentialResolver
lookups, load = [], CredentialResolver.load_credentials
CredentialResolver.load_credentials = lambda self: lookups.append(1) or load(self)
{JOB_FIRST}
assert not lookups
"""
    snapshot = {"AWS_LAMBDA_INITIALIZATION_TYPE": "snap-start"}

    _, later, calls = start(setup, invokes=True, **snapshot)

    assert (later, calls) == ([], {"GetItem": 1, "PutItem": 2})
