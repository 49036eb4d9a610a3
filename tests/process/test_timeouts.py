"""Timeouts and crashes, in real processes with real signals."""

import json
import subprocess
import sys
import textwrap
from types import SimpleNamespace

import pytest

from stoker import App
from stoker.backends.base import Depth
from stoker.process.timeouts import HARD_KILL
from tests.support.engines import admin_of, queues_of
from tests.support.local import local_stack

PROGRAM = """
import asyncio, json, os, re, signal, socket, sys, threading, time
from types import SimpleNamespace
from stoker import App, Retry
from stoker.handlers import queue_handler

app = App()

@app.job({options})
{job}

context = SimpleNamespace(function_name="Worker", get_remaining_time_in_millis=lambda: {left})
print(json.dumps({{"reply": queue_handler(app)(json.load(sys.stdin), context)}}))
"""

HANGS = {
    "sleeps": "def job(): time.sleep(600)",
    "loops": "def job():\n    while True: pass",
    "waits on a socket": "def job(): a, b = socket.socketpair(); a.recv(1)",
    "waits on a lock": "def job(): threading.Event().wait()",
    "backtracks in a pattern": "def job(): re.match('(a+)+$', 'a' * 99 + 'b')",
    "catches Exception": """
        def job():
            while True:
                try: time.sleep(600)
                except Exception: pass""",
    "swallows the timeout and returns": """
        def job():
            try: time.sleep(600)
            except BaseException: pass""",
    "hangs again in finally": """
        def job():
            try: time.sleep(600)
            finally: time.sleep(600)""",
    "awaits": "async def job(): await asyncio.sleep(600)",
    "blocks its event loop": "async def job(): time.sleep(600)",
}


@pytest.fixture
def invoke():
    """Send one message and hand it to the real handler, in a process of its own."""
    app = App()
    with local_stack(app) as services:
        queues = queues_of(app)

        def invoke(job, options="timeout=0.2", left=120_000):
            app.call("job").using(id="a").dispatch()
            [delivery] = queues.receive("default", most=1, wait=0, hide=720)
            record = {
                "messageId": delivery.message_id,
                "body": delivery.body,
                "receiptHandle": delivery.receipt,
                "eventSourceARN": "arn:aws:sqs:us-east-1:123456789012:local-default",
            }
            code = PROGRAM.format(job=textwrap.dedent(job).strip(), options=options, left=left)
            process = subprocess.run(
                [sys.executable, "-c", code],
                input=json.dumps({"Records": [record]}),
                env=services.environment(),
                capture_output=True,
                text=True,
                timeout=90,
                check=False,
            )
            lines = [json.loads(line) for line in process.stdout.splitlines() if line]
            return SimpleNamespace(
                process=process,
                lines=lines,
                row=admin_of(app).jobs.get("a"),
                depth=queues.depth("default"),
            )

        yield invoke


@pytest.mark.parametrize("hang", HANGS)
def test_a_job_that_hangs_is_stopped_and_retried_after_its_back_off(invoke, hang):
    result = invoke(HANGS[hang])
    row, [attempt] = result.row, result.row.history
    assert (row.state, str(row.fault)) == ("waiting", "job ran past its timeout of 0.2 s.")
    assert row.not_before == attempt.ended + 10
    assert result.depth.in_flight == 1
    if hang != "awaits":  # Cancellation can stop that one, which leaves the process fit.
        assert (result.process.returncode, result.lines[-1]["Replaced"]) == (1, 1)


def test_with_on_timeout_false_it_fails_at_once(invoke):
    result = invoke(HANGS["sleeps"], "timeout=0.2, retry=Retry(on_timeout=False)")
    assert (result.row.state, result.row.tries) == ("failed", 1)
    assert "in job" in result.row.fault.traceback
    assert result.depth == Depth(0, 0, 0)


def test_the_functions_limit_stops_a_job_in_time_to_record_it(invoke):
    result = invoke(HANGS["sleeps"], "timeout=300", left=5_000)
    assert "timeout=300" in str(result.row.fault)
    assert "the function Worker" in str(result.row.fault)


def test_with_no_time_left_the_job_does_not_start(invoke):
    result = invoke("def job(): os._exit(9)", left=1_000)
    assert result.row is None
    assert len(result.lines[-1]["reply"]["batchItemFailures"]) == 1


def test_the_hard_kill_ends_a_job_that_ignores_every_signal_before_its_lease_ends(invoke):
    result = invoke("def job(): signal.signal(signal.SIGALRM, signal.SIG_IGN); time.sleep(600)")
    assert result.process.returncode == 1
    assert "in job" in result.process.stderr
    assert result.row.state == "running"
    assert result.row.lease.until > result.row.started + 0.2 + HARD_KILL


def test_a_timeout_that_leaves_threads_is_recorded_and_ends_the_process(invoke):
    job = "def job(): t = threading.Thread(target=time.sleep, args=[600]); t.start(); t.join()"
    result = invoke(job, "timeout=0.2, retry=Retry(tries=1)")
    assert result.process.returncode == 1
    assert [line["message"] for line in result.lines] == ["failed", "worker stopping"]
    assert (result.row.state, result.depth.in_flight) == ("failed", 0)


def test_a_killed_process_has_spent_its_try_and_kept_its_message(invoke):
    result = invoke("def job(): os.kill(os.getpid(), signal.SIGKILL)")
    assert (result.row.state, result.row.tries, result.depth.in_flight) == ("running", 1, 1)
