"""An app for supervised workers. Its jobs log their starts, and wait at a gate that is a lock."""

import ctypes
import fcntl
import os
import time
from pathlib import Path

from stoker import App, Retry, current_attempt, without_overlapping
from stoker.model.times import HOUR

app = App(queues=["default", "bulk"], retry=Retry(tries=2, backoff=0), timeout=6 * HOUR)


def path(name):
    return Path(os.environ["SHOP_FOLDER"], name)


if "SHOP_FOLDER" in os.environ and path("broken-import").exists():
    raise RuntimeError("The app is broken.")


def log(name):
    with path("starts").open("a") as starts:
        starts.write(f"{name} {current_attempt().number} {os.getpid()}\n")


@app.job
def quick(name: str) -> None:
    log(name)


@app.job(track=False)
def untracked(name: str) -> None:
    log(name)


@app.job
def hold_the_gil(name: str, lock: str = "") -> None:
    """Runs no Python until the gate opens, and leaves a mark if it overlaps another attempt."""
    with path(f"{lock or name}.lock").open("w") as mine, path("gate.lock").open() as gate:
        try:
            fcntl.flock(mine, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            path("overlap").touch()
        log(name)
        ctypes.PyDLL(None).flock(gate.fileno(), fcntl.LOCK_SH)


@app.job(middleware=[without_overlapping("ledger")])
def exclusive(name: str) -> None:
    hold_the_gil(name, "ledger")


@app.job
def clean_up_after_ctrl_c() -> None:
    try:
        log("patient")
        time.sleep(600)
    finally:
        log("cleaned")
