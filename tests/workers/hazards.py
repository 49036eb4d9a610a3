"""An app whose jobs leave their process unfit for the next. They write what they see to files."""

import atexit
import os
import secrets
import signal
import socket
import subprocess
import sys
import threading
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from stoker import App, Retry
from stoker.events import Looping

app = App(queues=["video"], routes={"*": "video"}, retry=Retry(tries=1))

IMPORT = secrets.token_hex(4)
"""Tells one process from the next, which has the same id."""


def path(name):
    return Path(os.environ["SHOP_FOLDER"], name)


def write(name, value):
    path(f"{name}.part").write_text(str(value))
    path(f"{name}.part").rename(path(name))


if port := os.environ.get("ECHO_PORT"):
    connection = socket.create_connection(("127.0.0.1", int(port))).makefile("rw", buffering=1)
    atexit.register(lambda: path(f"exited-{IMPORT}").touch())
    if path("slow-import").exists():
        write("importing", os.getpid())
        while path("slow-import").exists():
            time.sleep(0.02)


@app.job
def ask(question: str) -> None:
    print(question, file=connection, flush=True)
    write(question, connection.readline().strip())


@app.job(timeout=0.2)
def ask_too_much() -> None:
    ask("slow")


@app.job(timeout=1)
def ask_with_a_hook() -> None:
    ask("slow")


@ask_with_a_hook.on_failure
def report(failure) -> None:
    ask("hook")


@app.job
def mark(name: str) -> None:
    write(name, IMPORT)


@app.job(timeout=0.2)
def send_a_signal_and_hang(name: str) -> None:
    os.kill(os.getpid(), signal.Signals[name])
    time.sleep(600)


@app.job(timeout=0.2)
def hang_after(change: str) -> None:
    if change == "restart":
        app._connection.engine.admin.queues.restart_workers()
    elif change == "slow import":
        path("slow-import").touch()
    elif change == "surroundings":
        os.chdir("/")
        os.environ["STOKER_APP"] = "nowhere:app"
        sys.stderr.close()
    time.sleep(600)


@app.job(timeout=0.2)
def wait_for_a_thread() -> None:
    thread = threading.Thread(target=time.sleep, args=(600,))
    thread.start()
    thread.join()


@app.job
def leave_a_thread() -> None:
    threading.Thread(target=time.sleep, args=(600,), name="forgotten").start()


@app.job
def take_over_sigterm() -> None:
    signal.signal(signal.SIGTERM, signal.SIG_IGN)


@app.job
def fork_and_exit() -> None:
    if not (pid := os.fork()):
        sys.exit(0)
    assert os.waitpid(pid, 0)[1] == 0


@app.job
def start_helpers() -> None:
    global pool
    pool = ProcessPoolExecutor(1)
    write("pool", pool.submit(os.getpid).result())
    write("helper", subprocess.Popen(["sleep", "600"]).pid)


@app.job(timeout=600)
def start_processes_and_hang() -> None:
    if not (fork := os.fork()):
        time.sleep(600)
    write("fork", fork)
    write("child", subprocess.Popen(["sleep", "600"], start_new_session=True).pid)
    time.sleep(600)


@app.job(timeout=1)
def block_sigalrm_and_hang() -> None:
    signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGALRM})
    write("child", subprocess.Popen(["sleep", "600"], start_new_session=True).pid)
    time.sleep(600)


def hang_briefly():
    """Hang, but bring the timeout forward, as those of listeners and `when` are fixed."""
    signal.setitimer(signal.ITIMER_REAL, 0.01)
    time.sleep(600)


@app.on(Looping)
def hang_once(event) -> None:
    if path("hang-in-listener").exists():
        path("hang-in-listener").unlink()
        write("listener", IMPORT)
        hang_briefly()
