import json
import subprocess
import sys
from types import SimpleNamespace

import pytest
from msgspec.structs import replace

from stoker import ConfigError, Fail, Retry
from stoker.backends.aws.log import CloudWatchLog
from stoker.handlers import queue_handler, schedule_handler
from stoker.testing.driver import HOSTED

SECRET = "4242-4242"


def invoke(app, *bodies, queue="default", seconds=120, groups=None, receives=None):
    records = [
        {
            "messageId": f"m{n}",
            "body": body if isinstance(body, str) else json.dumps(body),
            "eventSourceARN": f"arn:aws:sqs:us-east-1:123456789012:{queue}",
            "attributes": {
                "MessageGroupId": groups and groups[n],
                "ApproximateReceiveCount": receives and receives[n],
            },
        }
        for n, body in enumerate(bodies)
    ]
    lambda_context = SimpleNamespace(get_remaining_time_in_millis=lambda: seconds * 1000)
    reply = queue_handler(app)({"Records": records}, lambda_context)
    return [failure["itemIdentifier"] for failure in reply["batchItemFailures"]]


@pytest.fixture
def work(app, jobs):
    @app.job(retry=Retry(tries=2))
    def work(act: str = "", card: str = "") -> None:
        if act == "slow":
            jobs.stack.clock.sleep(59)
        elif act:
            raise {"raise": ValueError, "fail": Fail}[act](f"bad card {card}")

    return work


def message(act="", **args):
    return {"job": "work", "args": {"act": act, **args}}


def test_every_record_is_run_or_handed_back_and_bad_input_touches_no_neighbour(app, jobs, work):
    assert invoke(app, message(), "hello", message("raise"), message()) == ["m2"]
    assert [jobs.job(f"m{n}").state for n in range(4)] == [
        "succeeded",
        "failed",
        "waiting",
        "succeeded",
    ]


def test_a_further_record_starts_only_if_its_whole_timeout_fits(app, jobs, work):
    assert invoke(app, message("slow"), message(), message()) == ["m1", "m2"]
    jobs.assert_ran(work, times=1)


def test_a_record_that_was_left_before_goes_first_unless_its_queue_is_fifo(app, jobs, work):
    assert invoke(app, message("slow"), message("slow"), receives="12") == ["m0"]

    bodies = ({"id": name, **message("slow")} for name in "ab")
    assert invoke(app, *bodies, queue="orders.fifo", groups="gg", receives="12") == ["m1"]


def test_a_fifo_record_that_waits_holds_back_its_own_group(app, jobs, work):
    bodies = message("raise"), message(), message()
    assert invoke(app, *bodies, queue="orders.fifo", groups="aab") == ["m0", "m1"]
    assert [record.id for record in jobs.ran()] == ["m0", "m2"]


def test_an_event_of_another_kind_is_refused_plainly(app, jobs):
    with pytest.raises(ConfigError, match="takes an SQS event"):
        queue_handler(app)({"job": "work"}, None)


@pytest.fixture
def logs(app, jobs, capfd):
    lines = []

    def read():
        lines.extend(map(json.loads, filter(None, capfd.readouterr().out.splitlines())))
        return lines

    with app._connection.connected(
        replace(jobs.stack.backend, telemetry=CloudWatchLog("shop")), HOSTED
    ):
        yield read


def test_an_outcome_is_one_line_that_carries_its_metrics(app, work, logs):
    invoke(app, message("slow") | {"context": {"tenant": "acme"}})
    [line] = logs()
    assert {key: line[key] for key in ("message", "job_id", "job", "attempt", "context")} == {
        "message": "succeeded",
        "job_id": "m0",
        "job": "work",
        "attempt": 1,
        "context": {"tenant": "acme"},
    }
    [directive] = line["_aws"]["CloudWatchMetrics"]
    assert directive["Dimensions"] == [["stack", "queue"]]
    assert {metric["Name"]: line[metric["Name"]] for metric in directive["Metrics"]} == {
        "Succeeded": 1,
        "RunTime": 59_000,
        "QueueWait": 0,
    }


def test_no_line_quotes_an_argument_even_when_the_error_does(app, jobs, work, logs):
    work.on_failure(lambda failure, act, card: int(card))
    bad_type = {"job": "work", "args": {"card": [SECRET]}}
    invoke(app, message("raise", card=SECRET), message("fail", card=SECRET), bad_type, SECRET)
    assert [(line["message"], line["error"][:10]) for line in logs()] == [
        ("retrying", "ValueError"),
        ("failed", "Fail"),
        ("trouble", "ValueError"),
        ("failed", "The argume"),
        ("failed", "The body i"),
    ]
    assert SECRET not in json.dumps(logs())
    assert "in work" in logs()[0]["stack_frames"][-1]
    assert SECRET in str(jobs.job("m0").fault)


def test_a_tick_leaves_a_heartbeat_metric(app, logs):
    schedule_handler(app)({}, None)
    assert [(line["message"], line["Ticks"]) for line in logs()] == [("tick", 1)]


def test_importing_a_handler_loads_no_tooling_and_no_sdk():
    code = "import sys, functions.worker, functions.scheduler; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    unwanted = ("stoker.cli", "stoker.dashboard", "stoker.local", "stoker.testing", "boto3")
    assert "stoker.handlers" in modules
    assert not [module for module in modules if module.startswith((*unwanted, "pydantic"))]
