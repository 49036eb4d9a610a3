"""An app whose jobs do their worst to the process that runs them."""

import os
import signal
import subprocess
import sys
import time
from contextlib import suppress
from datetime import timedelta
from decimal import Decimal
from pathlib import Path

import boto3

from stoker import App, Retry, current_attempt, steps

print("printed at import")

app = App(queues=["default", "other", "uploads", "orders.fifo"])


@app.job
def echo(value: str = "", amount: Decimal | None = None):
    print(f"echo {value} {amount}", end="")
    os.write(1, b" by descriptor\n")


@app.job(resumable=True)
def nap_and_wait(nap: timedelta = timedelta(days=30), days: int | None = None):
    steps.sleep("nap", nap)
    print("answered", steps.wait_for("go", timeout=days and timedelta(days=days)))


@app.job(retry=Retry(tries=2))
def be_killed():
    os.kill(os.getpid(), signal.SIGKILL)


@app.job
def exit_once():
    if current_attempt().number == 1:
        os._exit(3)


@app.job(timeout=0.1, retry=Retry(tries=1))
def swallow_the_timeout():
    while True:
        with suppress(BaseException):
            while True:
                time.sleep(60)


@app.job(queue="orders.fifo", retry=Retry(backoff=timedelta(hours=7)))
def in_order(name: str, fails: int = 0):
    if current_attempt().number <= fails:
        raise OSError(f"{name} is not ready")
    print(f"done {name}")


@app.job(retry=Retry(backoff=timedelta(hours=3)))
def flaky():
    if current_attempt().number == 1:
        raise OSError("not yet")


@app.job(track=False)
def untracked():
    pass


@app.job
def plan_ahead():
    echo.using(id="tomorrow", delay=timedelta(hours=20)).dispatch()
    echo.using(id="next-week", delay=timedelta(days=7)).dispatch()


@app.job
def for_ever():
    for_ever.dispatch()


@app.job(consumes="uploads")
def take_upload(body: str):
    print(f"upload {body}")


@app.job
def call_aws():
    sqs = boto3.client("sqs")
    print("sqs at", sqs.meta.endpoint_url)
    print("signed by", *boto3.Session().get_credentials().get_frozen_credentials()[:3])
    print("queues", len(sqs.list_queues()["QueueUrls"]))


@app.job(queue="other", timeout=300)
def hang(pids: str):
    helper = subprocess.Popen([sys.executable, "-c", "import time; time.sleep(300)"])
    Path(f"{pids}.part").write_text(f"{os.getpid()} {helper.pid}")
    Path(f"{pids}.part").rename(pids)
    time.sleep(300)


app.schedule("each-minute", echo.bind("scheduled"), cron="* * * * *")
