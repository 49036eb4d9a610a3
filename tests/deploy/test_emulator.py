"""Both built handlers, under Lambda's own emulator and runtime client, without Docker."""

import json
import platform
import time
import uuid
from contextlib import ExitStack
from http.client import HTTPConnection

import pytest

from functions.app import app
from tests.deploy.support import background, free_port, is_listening, log_lines, tool
from tests.support.local import eventually, local_stack

DONE = {"batchItemFailures": []}


class Emulator:
    def __init__(self, folder):
        self.folder, self.port, self.log = folder, free_port(), folder / "log"
        (folder / "skipped").write_text("0")

    def invoke(self, event):
        connection = HTTPConnection("127.0.0.1", self.port, timeout=120)
        connection.request("POST", "/2015-03-31/functions/function/invocations", json.dumps(event))
        return json.loads(connection.getresponse().read())

    def deliver(self, how, job_id=None):
        record = {
            "messageId": job_id or how,
            "receiptHandle": "made-up",
            "body": json.dumps({"job": "misbehave", "args": {"how": how}}),
            "eventSourceARN": "arn:aws:sqs:us-east-1:123456789012:local-default",
        }
        return self.invoke({"Records": [record]})

    def tick(self, how):
        (self.folder / "how").write_text(how)
        return self.invoke({})

    def skip(self, seconds):
        skipped = self.folder / "skipped"
        skipped.write_text(f"{float(skipped.read_text()) + seconds}")

    def logged(self, message, field, count):
        def found():
            lines = log_lines(self.log.read_text())
            about = [line for line in lines if "how" in line or line.get("job") == "misbehave"]
            values = [line[field] for line in about if line["message"] == message]
            return len(values) >= count and values

        return eventually(found, 10)

    def processes(self, starts):
        return len(set(self.logged("started", "pid", starts)))


@pytest.fixture
def start(built, tmp_path):
    machine = {"aarch64": "arm64"}.get(platform.machine(), platform.machine())
    [emulator] = tool("sam", "sam").parents[1].glob(f"lib/*/*/samcli/*/rapid/*-rie-{machine}")
    with local_stack(app) as services, ExitStack() as running:

        def start(function, handler, timeout=120):
            it = Emulator(tmp_path)
            variables = {
                "AWS_LAMBDA_FUNCTION_NAME": "function",
                "AWS_LAMBDA_FUNCTION_TIMEOUT": f"{timeout}",
                "UNRULY_STEERING": f"{tmp_path}",
            }
            process = background(
                emulator,
                *("--runtime-interface-emulator-address", f"127.0.0.1:{it.port}"),
                *("--runtime-api-address", f"127.0.0.1:{free_port()}"),
                *(tool("runtime", "python"), "-m", "awslambdaric", handler),
                log=it.log,
                cwd=built / ".aws-sam/build" / function,
                env=services.environment() | variables,
            )
            running.enter_context(process)
            eventually(lambda: is_listening(it.port))
            return it

        yield start


@pytest.fixture
def worker(start):
    return start("Worker", "functions.worker.handler")


@pytest.fixture
def scheduler(start):
    emulator = start("Scheduler", "functions.scheduler.handler", timeout=180)
    emulator.skip(61 - time.time() % 60)  # No test then straddles a minute that it did not skip.
    return emulator


def test_a_warm_worker_runs_one_job_after_another(worker):
    assert [worker.deliver("well", uuid.uuid4().hex) for _ in range(3)] == [DONE] * 3
    assert worker.processes(starts=3) == 1


def test_a_job_that_exits_is_retried_by_the_same_process(worker):
    assert worker.deliver("exit") == {"batchItemFailures": [{"itemIdentifier": "exit"}]}
    assert "SystemExit" in worker.logged("retrying", "error", 1)[0]
    worker.skip(2)
    assert worker.deliver("exit") == DONE
    assert worker.processes(starts=2) == 1


def test_a_job_that_hangs_is_recorded_and_retried_by_a_new_process(worker):
    assert worker.deliver("hang")["errorType"] == "Runtime.ExitError"
    assert "timeout of 2 s" in worker.logged("retrying", "error", 1)[0]
    worker.skip(2)
    assert worker.deliver("hang") == DONE
    assert worker.processes(starts=2) == 2
    assert sum(line.get("Replaced", 0) for line in log_lines(worker.log.read_text())) == 1


def test_a_job_is_stopped_in_time_for_the_functions_own_limit(start):
    worker = start("Worker", "functions.worker.handler", timeout=6)
    body = json.dumps({"job": "outstay"})

    worker.invoke({"Records": [{"messageId": "slow", "body": body}]})

    assert "by the time limit of the function" in str(
        app._connection.engine.admin.jobs.require("slow").fault
    )


def test_a_crashed_worker_is_restarted_and_its_job_runs_again(worker):
    assert worker.deliver("crash")["errorType"] == "Runtime.ExitError"

    assert worker.deliver("well") == DONE
    worker.skip(120)
    worker.deliver("crash")
    assert worker.logged("retrying", "cause", 1) == ["crash"]
    assert worker.deliver("crash") == DONE

    row = app._connection.engine.admin.jobs.require("crash")
    assert (row.state, row.tries) == ("succeeded", 2)
    assert worker.processes(starts=3) == 2


def test_a_scheduler_is_replaced_after_an_inline_job_hangs_but_not_after_one_exits(scheduler):
    answers = [scheduler.tick(how) for how in ("well", "hang", "exit", "well")]
    assert [it.get("errorType") for it in answers] == [None, "Runtime.ExitError", None, None]

    assert scheduler.logged("retrying", "cause", 2) == ["timeout", "exception"]
    assert len(scheduler.logged("succeeded", "job", 2)) == 2
    assert scheduler.processes(starts=4) == 2


def test_a_crashed_scheduler_is_restarted_and_has_left_its_job_on_the_queue(scheduler):
    assert scheduler.tick("crash")["errorType"] == "Runtime.ExitError"
    assert scheduler.tick("well") == {}
    assert scheduler.processes(starts=2) == 2

    queues = app._connection.engine._backend.queues
    app._connection.engine._backend.clock.skip(900)
    messages = queues.receive("default", most=10, wait=0, hide=30)
    assert any(json.loads(it.body)["id"].startswith("crash@") for it in messages)
