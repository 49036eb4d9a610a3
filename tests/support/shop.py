"""An app for real processes. Its jobs leave marks in a folder."""

import multiprocessing
import os
import time
from pathlib import Path

from stoker import App, Retry

app = App(queues=["default", "video"], resident=["video"], routes={"*": "video"})

hoard = []


def folder():
    return Path(os.environ["SHOP_FOLDER"])


@app.job
def mark(name: str) -> None:
    (folder() / name).write_text(str(os.getpid()))


@app.job(timeout=300, retry=Retry(tries=1))
def wait_at_gate(name: str) -> None:
    mark(name)
    while not (folder() / "gate").exists():
        time.sleep(0.02)


@app.job
def leak(megabytes: int) -> None:
    hoard.append(b"x" * megabytes * 2**20)


@app.job(timeout=20, retry=Retry(tries=1))
def end_a_child() -> None:
    forking = multiprocessing.get_context("fork")
    ready = forking.Event()
    child = forking.Process(target=lambda: (ready.set(), time.sleep(30)))
    child.start()
    ready.wait()
    child.terminate()
    child.join()


@app.job
def crash() -> None:
    os._exit(9)
