"""Outcome lines, and later jobs' output, survive what a job does to logging and to stdout."""

import json
import os
import subprocess
import sys

import pytest

WORKER = """
import codecs, io, json, logging, logging.config, os, subprocess, sys, time
from stoker import App, Fail
from stoker.handlers import queue_handler

app = App()
log = logging.getLogger("shop")
log.addHandler(logging.StreamHandler(sys.stdout))

@app.job(track=False)
def run(code: str) -> None:
    exec(code)

if "--fail" in sys.argv:  # A failure is stored, so it needs a table.
    from msgspec.structs import replace
    from stoker.backends.aws.log import CloudWatchLog
    from stoker.backends.memory import MemoryStack
    stack = MemoryStack(["default"], time.time())
    backend = replace(stack.backend, telemetry=CloudWatchLog("shop"))
    connection = app._connection.connected(backend)
    connection.__enter__()

for number, code in enumerate(json.loads(sys.argv[1])):
    body = json.dumps({"job": "run", "args": {"code": code}})
    answer = queue_handler(app)({"Records": [{"messageId": str(number), "body": body}]}, None)
    assert answer == {"batchItemFailures": []}
"""
SPEAK = "print('printed'); print('complained', file=sys.stderr); os.system('echo child')"


def run_jobs(*jobs, options=(), **environment):
    """Run each piece of code as a job. Returns the lines of both streams, as Lambda joins them."""
    done = subprocess.run(
        [sys.executable, "-c", WORKER, json.dumps(jobs), *options],
        env=os.environ | {"STOKER_STACK": "shop", "PYTHONUNBUFFERED": ""} | environment,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )
    assert done.returncode == 0, done.stdout
    return done.stdout.splitlines()


def outcomes(lines):
    return [json.loads(line)["message"] for line in lines if '"_aws"' in line]


@pytest.mark.parametrize("unbuffered", ["", "1"])
def test_each_outcome_is_logged_and_the_next_job_can_print(unbuffered):
    damage = [
        "logging.config.dictConfig({'version': 1})",
        "logging.disable()",
        "logging.shutdown()",
        "print('50%', end='')",
        "print('50%', end='', file=sys.stderr)",
        "sys.stdout.buffer.write(b'50%')",
        "subprocess.run(['printf', 'half'])",
        "sys.stdout.close()",
        "sys.stderr.close()",
        "print('50%', end=''); sys.stdout.close()",
        "sys.stdout = io.StringIO()",
        "sys.stdout = None",
        "sys.stdout = io.TextIOWrapper(sys.stdout.buffer)",
        "sys.stdout = codecs.getwriter('utf-8')(sys.stdout.detach())",
        "sys.stdout = open(1, 'w')",
        "os.close(1)",
        "os.close(2)",
        "os.dup2(os.open(os.devnull, os.O_WRONLY), 1)",
        "os.set_blocking(1, False)",
    ]
    jobs = [job for code in damage for job in (code, SPEAK)]
    lines = run_jobs(*jobs, PYTHONUNBUFFERED=unbuffered)
    assert outcomes(lines) == ["succeeded"] * len(jobs)
    assert [lines.count(word) for word in ("printed", "complained", "child")] == [len(damage)] * 3


def test_a_log_handler_of_the_app_works_after_stdout_was_closed():
    assert "logged" in run_jobs("sys.stdout.close()", "log.error('logged')")


def test_a_failure_has_a_line_of_its_own_after_a_write_that_python_cannot_see():
    lines = run_jobs("pass", "os.write(1, b'50%'); raise Fail('no')", options=["--fail"])
    assert outcomes(lines) == ["succeeded", "failed"]


def test_lambdas_log_level_does_not_silence_successes():
    assert outcomes(run_jobs("pass", AWS_LAMBDA_LOG_LEVEL="WARN")) == ["succeeded"]


def test_tidy_jobs_get_no_blank_lines_and_their_output_comes_before_their_outcome():
    lines = run_jobs("pass", "print('printed')", "pass")[1:]
    assert [line[:7] for line in lines] == ['{"level', "printed", '{"level', '{"level']


def test_powertools_is_imported_only_by_the_app_and_then_has_the_keys_of_the_job():
    absent = "assert 'aws_lambda_powertools' not in sys.modules"
    make = "from aws_lambda_powertools import Logger; logger = Logger(service='mail'); "
    tenant = "logger.append_keys(tenant='acme'); "
    lines = run_jobs(absent, f"{make}{tenant}logger.info('a')", f"{make}logger.info('b')")
    logged = [json.loads(line) for line in lines if '"mail"' in line]
    assert outcomes(lines) == ["succeeded"] * 3
    assert [(line["job_id"], line.get("tenant")) for line in logged] == [("1", "acme"), ("2", None)]
