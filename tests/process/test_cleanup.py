"""What user code can do to signals, threads and child processes, and what is left afterwards."""

import asyncio
import os
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from multiprocessing.pool import ThreadPool

import pytest

from stoker import App, JobTimeout, Retry
from stoker.process.threads import has_working_threads
from stoker.process.timeouts import Timeouts
from stoker.testing import harness
from tests.local.helpers import is_alive
from tests.support.local import eventually

on_linux = pytest.mark.skipif(sys.platform != "linux", reason="Processes are found through /proc.")

TAMPERING = {
    "blocks it": lambda: signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGALRM, signal.SIGTERM}),
    "ignores it": lambda: signal.signal(signal.SIGALRM, signal.SIG_IGN),
    "handles it": lambda: signal.signal(signal.SIGALRM, lambda *_: None),
    "cancels the timer": lambda: signal.alarm(0),
    "sets the timer": lambda: signal.alarm(600),
}


@pytest.fixture
def timeouts():
    return Timeouts(hard_kill=False)


def signal_state():
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, ())
    return mask, signal.getsignal(signal.SIGALRM), signal.getitimer(signal.ITIMER_REAL)


def time_out(timeouts, prepare):
    """Prepare at leisure and then time out, all in one attempt."""
    with pytest.raises(JobTimeout), timeouts.hard_kill(60):  # noqa: PT012
        prepare()
        timeouts.limit(0.01, lambda: time.sleep(60))


@pytest.mark.parametrize("how", TAMPERING)
def test_code_that_tampers_with_sigalrm_still_times_out_and_changes_nothing(timeouts, how):
    before = signal_state()
    timeouts.guard(60, TAMPERING[how])
    assert signal_state() == before
    with pytest.raises(JobTimeout):
        timeouts.guard(0.05, lambda: (TAMPERING[how](), time.sleep(0.1)))
    assert signal_state() == before


def test_code_is_interrupted_even_if_the_app_blocked_sigalrm_at_import(timeouts):
    finished = []
    before = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGALRM})
    try:
        with pytest.raises(JobTimeout):
            timeouts.guard(0.01, lambda: finished.append(time.sleep(5)))
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)
    assert not finished


@pytest.mark.parametrize("then", [lambda: None, lambda: 1 / 0], ids=["returns", "raises"])
def test_an_overrun_off_the_main_thread_is_a_timeout(then):
    app = App(retry=Retry(tries=1))
    late = app.job(lambda: (time.sleep(0.1), then()), name="late", timeout=0.05)
    prompt = app.job(lambda: None, name="prompt")
    with harness(app) as jobs, ThreadPoolExecutor() as pool:
        late_id, prompt_id = late.dispatch(), prompt.dispatch()
        pool.submit(jobs.drain).result()
        assert jobs.job(late_id).fault.cause == "timeout"
        assert jobs.job(prompt_id).state == "succeeded"


@pytest.mark.parametrize(
    ("ending", "status"),
    [
        (lambda: None, 0),
        (sys.exit, 0),
        (lambda: sys.exit(7), 7),
        (lambda: sys.exit("no"), 1),
        (lambda: 1 / 0, 1),
    ],
)
def test_a_forked_child_exits_as_a_script_would(timeouts, ending, status):
    def fork():
        return os.waitpid(pid, 0)[1] if (pid := os.fork()) else ending()

    parent = os.getpid()
    try:
        assert os.waitstatus_to_exitcode(timeouts.guard(60, fork)) == status
    finally:
        if os.getpid() != parent:
            os._exit(99)


def shell(script, **options):
    """Start a script that prints a process id, and return that id."""
    process = subprocess.Popen(script, shell=True, stdout=subprocess.PIPE, **options)
    with process.stdout:
        return int(process.stdout.readline())


def orphan():
    return int(subprocess.check_output("setsid sleep 60 >&- & echo $!", shell=True))


def forked_orphan():
    reader, writer = os.pipe()
    if not (child := os.fork()):
        if grandchild := os.fork():
            os.write(writer, b"%d" % grandchild)
        else:
            time.sleep(60)
        os._exit(0)
    os.waitpid(child, 0)
    os.close(writer)
    with os.fdopen(reader) as pipe:
        return int(os.read(pipe.fileno(), 20))


STARTS = {
    "child": lambda: shell("echo $$; exec sleep 60"),
    "grandchild in a new session": lambda: shell(
        "sleep 60 & echo $!; wait", start_new_session=True, env={}
    ),
    "orphan": orphan,
    "forked orphan": forked_orphan,
}


@on_linux
@pytest.mark.parametrize("kind", STARTS)
def test_a_timeout_kills_the_attempts_processes_and_spares_earlier_ones(timeouts, kind):
    earlier, started = timeouts.guard(60, STARTS[kind]), []
    try:
        time_out(timeouts, lambda: started.append(STARTS[kind]()))
        assert (is_alive(earlier), is_alive(started[0])) == (True, False)
    finally:
        os.kill(earlier, signal.SIGKILL)


@on_linux
def test_what_an_earlier_process_starts_during_the_attempt_is_spared(timeouts):
    timeouts.guard(60, lambda: None)
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
    with subprocess.Popen("read _; sleep 60 & echo $!; wait", shell=True, **pipes) as server:
        started = []
        time_out(
            timeouts, lambda: (server.stdin.write(b"\n"), started.append(server.stdout.read(20)))
        )
        assert is_alive(int(started[0]))
        os.kill(int(started[0]), signal.SIGKILL)


@on_linux
def test_a_grandchild_is_killed_though_the_jobs_cleanup_orphans_it(timeouts):
    command = ["/bin/sh", "-c", "sleep 60 & echo $!; wait"]

    def wait_as_subprocess_run_does():
        try:
            time.sleep(60)
        finally:
            child.kill()
            child.wait()

    with pytest.raises(JobTimeout), timeouts.hard_kill(60):  # noqa: PT012
        child = subprocess.Popen(command, stdout=subprocess.PIPE, env={})
        grandchild = int(child.stdout.readline())
        timeouts.limit(0.05, wait_as_subprocess_run_does)
    child.stdout.close()
    assert not is_alive(grandchild)


@on_linux
def test_processes_are_killed_while_a_job_still_ignores_its_timeout(timeouts):
    alive = []

    def ignore_two_signals():
        for _ in range(2):
            with suppress(JobTimeout):
                time.sleep(60)
            alive.append(is_alive(pid))

    with pytest.raises(JobTimeout), timeouts.hard_kill(60):  # noqa: PT012
        pid = STARTS["child"]()
        timeouts.limit(0.05, ignore_two_signals)
    assert alive[-1] is False


@on_linux
def test_an_async_job_that_times_out_loses_its_processes():
    app, pids = App(), []

    @app.job(timeout=0.5, retry=Retry(tries=1))
    async def convert():
        pids.append(subprocess.Popen(["sleep", "60"]).pid)
        await asyncio.sleep(60)

    with harness(app) as jobs:
        convert.dispatch()
        jobs.drain()
    assert not is_alive(pids[0])


@pytest.mark.parametrize(
    ("kind", "submit"), [(ThreadPoolExecutor, "submit"), (ThreadPool, "apply_async")]
)
def test_a_pools_thread_counts_as_working_only_while_it_runs_a_task(kind, submit):
    began, done = threading.Event(), threading.Event()
    with kind(1) as pool:
        list(pool.map(str, [1]))
        before = threading.enumerate()
        eventually(lambda: not has_working_threads(before))
        getattr(pool, submit)(lambda: (began.set(), done.wait()))
        began.wait()
        is_working = has_working_threads(before)
        done.set()
    assert is_working


def test_a_plain_thread_counts_as_working_only_if_the_attempt_started_it():
    before, done = threading.enumerate(), threading.Event()
    threading.Thread(target=done.wait).start()
    answers = has_working_threads(before), has_working_threads(threading.enumerate())
    done.set()
    assert answers == (True, False)
