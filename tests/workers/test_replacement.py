"""Replacing a process after a timeout: real processes, signals and sockets on the local stack."""

import json
import os
import signal
import socketserver
import sys
import threading
from contextlib import suppress
from pathlib import Path

import pytest

from stoker.backends.base import Depth
from tests.local.helpers import is_alive
from tests.support.engines import admin_of, queues_of
from tests.support.local import eventually, local_stack
from tests.support.operations import Site
from tests.workers import hazards
from tests.workers.test_processes import logged
from tests.workers.test_recycling import next_event

on_linux = pytest.mark.skipif(sys.platform != "linux", reason="Processes are found through /proc.")

LAMBDA = """
import json, sys
from stoker.handlers import queue_handler
from tests.workers.hazards import app

print(queue_handler(app)(json.loads(sys.argv[1]), None))
"""

SCHEDULES = """
from tests.workers.hazards import app, hang_briefly, mark

app.schedule("stuck", mark.bind("stuck"), every=60, when=hang_briefly)
app.schedule("sound", mark.bind("sound"), every=60)
"""
TICK = f"""{SCHEDULES}
from stoker.handlers import schedule_handler

schedule_handler(app, max_sleep=0)(None, None)
"""
RESIDENT_TICK = f"""{SCHEDULES}
from stoker.scheduling.scheduler import Scheduler
from stoker.workers import ticker

# Tick at once, and do not wait for second zero.
ticker.LEAD, tick = 60, Scheduler.tick
Scheduler.tick = lambda self, max_sleep: tick(self, max_sleep=0)
"""


class Echo(socketserver.StreamRequestHandler):
    """Answers each line with itself, but holds back "slow" until the next line comes."""

    def handle(self):
        held = b""
        with suppress(ConnectionError):
            for line in self.rfile:
                held += line
                if line != b"slow\n":
                    self.wfile.write(held)
                    held = b""


@pytest.fixture
def site(tmp_path):
    with (
        local_stack(hazards.app) as services,
        socketserver.ThreadingTCPServer(("127.0.0.1", 0), Echo) as server,
    ):
        server.daemon_threads = True
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        running = Site(services, tmp_path)
        running.environment |= {
            "STOKER_APP": "tests.workers.hazards:app",
            "ECHO_PORT": str(server.server_address[1]),
        }
        yield running
        running.close()
        server.shutdown()


def read(site, name):
    eventually((site.folder / name).exists)
    return (site.folder / name).read_text()


def cause(job_id):
    return admin_of(hazards.app).jobs.get(job_id).fault.cause


def depth():
    return queues_of(hazards.app).depth("video")


def invoke(site):
    event = next_event(queues_of(hazards.app), "video", most=10, prefix="local-")
    process = site.spawn(sys.executable, "-c", LAMBDA, json.dumps(event))
    process.wait(60)
    return process


def test_on_lambda_a_timeout_is_recorded_and_the_rest_of_the_batch_gets_a_new_process(site):
    hazards.ask.dispatch("before")
    job_id = hazards.ask_too_much.dispatch()
    hazards.ask.dispatch("after")
    first = invoke(site)
    assert (first.returncode, cause(job_id), depth()) == (1, "timeout", Depth(1, 0, 0))
    assert [line["Replaced"] for line in logged(first, "worker stopping")] == [1]
    assert invoke(site).returncode == 0
    assert read(site, "after") == "after"


def test_a_worker_carries_on_in_a_new_process_and_counts_jobs_across_them(site):
    timed_out = [hazards.ask_too_much.dispatch()]
    hazards.ask.dispatch("next")
    timed_out.append(hazards.wait_for_a_thread.dispatch())
    hazards.mark.dispatch("one too many")
    worker = site.start("work", "--max-jobs", "3")
    assert worker.wait(90) == 0
    assert read(site, "next") == "next"
    assert [cause(job_id) for job_id in timed_out] == ["timeout"] * 2
    assert depth() == Depth(1, 0, 0)
    assert worker.output().count("Carrying on in a new process.") == 1
    assert len(list(site.folder.glob("exited-*"))) == 2
    assert "Replaced" not in worker.output()  # It would hide an error of a Lambda function.


def test_the_failure_hook_of_a_timed_out_job_does_not_read_its_reply(site):
    hazards.ask_with_a_hook.dispatch()
    assert site.start("work", "--stop-when-empty").wait(90) == 0
    assert (read(site, "hook"), depth()) == ("hook", Depth(0, 0, 0))


def test_a_listener_that_times_out_has_the_process_replaced(site):
    (site.folder / "hang-in-listener").touch()
    hazards.mark.dispatch("job")
    assert site.start("work", "--once").wait(90) == 0
    assert read(site, "job") != read(site, "listener")


def test_a_pause_outlasts_a_replacement(site):
    hazards.send_a_signal_and_hang.dispatch("SIGUSR2")
    hazards.mark.dispatch("next")
    worker = site.start("work", "--max-jobs", "2")
    eventually(lambda: "Paused" in worker.output().partition("Carrying on")[2].partition("Work")[2])
    assert depth() == Depth(1, 0, 0)
    worker.send_signal(signal.SIGCONT)
    assert (worker.wait(60), depth()) == (0, Depth(0, 0, 0))


def test_a_stop_during_the_timed_out_job_starts_no_new_process(site):
    hazards.send_a_signal_and_hang.dispatch("SIGTERM")
    worker = site.start("work")
    assert worker.wait(60) == 0
    assert "Carrying on" not in worker.output()


def test_sigterm_in_the_middle_of_a_replacement_stops_the_worker_gently(site):
    hazards.hang_after.dispatch("slow import")
    worker = site.start("work")
    eventually(lambda: "Carrying on" in worker.output() and any(site.folder.glob("exited-*")))
    read(site, "importing")
    worker.terminate()
    (site.folder / "slow-import").unlink()
    assert worker.wait(60) == 0


@pytest.mark.parametrize("reason", ["restart", "--max-time"])
def test_a_reason_to_stop_that_arises_during_a_replacement_is_not_lost(site, reason):
    hazards.hang_after.dispatch("slow import")
    hazards.mark.dispatch("next")
    options = ["--max-time", "6"] if reason == "--max-time" else []
    worker = site.start("work", *options)
    eventually(lambda: (site.folder / "importing").exists() or worker.poll() is not None)
    if options:
        threading.Event().wait(6)
    else:
        admin_of(hazards.app).queues.restart_workers()
    (site.folder / "slow-import").unlink(missing_ok=True)
    assert worker.wait(60) == 0
    assert reason in worker.output().rpartition("Stopped.")[2]
    assert not (site.folder / "next").exists()


def test_the_new_process_starts_as_the_first_did_whatever_a_job_changed(site):
    hazards.hang_after.dispatch("surroundings")
    hazards.mark.dispatch("next")
    site.start("work")
    read(site, "next")
    if sys.platform == "linux":
        [[worker]] = eventually(
            lambda: [row.workers for row in admin_of(hazards.app).workers.live()]
        )
        assert Path(f"/proc/{worker.pid}/cwd").readlink() == Path.cwd()


@on_linux
def test_a_replacement_ends_process_pools_and_collects_the_children_that_it_spares(site):
    hazards.start_helpers.dispatch()
    hazards.ask_too_much.dispatch()
    hazards.mark.dispatch("next")
    site.start("work")
    read(site, "next")
    helper = int(read(site, "helper"))
    assert (is_alive(helper), is_alive(read(site, "pool"))) == (True, False)
    os.kill(helper, signal.SIGKILL)
    eventually(lambda: not Path(f"/proc/{helper}").exists())


@on_linux
def test_when_a_worker_is_killed_the_processes_of_its_attempt_die_too(site):
    hazards.start_helpers.dispatch()
    hazards.start_processes_and_hang.dispatch()
    worker = site.start("work")
    own = [int(read(site, name)) for name in ("child", "fork")]
    earlier = [int(read(site, name)) for name in ("helper", "pool")]
    try:
        worker.kill()
        eventually(lambda: not any(map(is_alive, own)))
        assert all(map(is_alive, earlier))
    finally:
        for pid in filter(is_alive, own + earlier):
            os.kill(pid, signal.SIGKILL)


@on_linux
def test_the_hard_kill_ends_the_processes_of_the_attempt_too(site):
    hazards.block_sigalrm_and_hang.dispatch()
    worker = site.start("work")
    assert worker.wait(90) == 1
    assert "in block_sigalrm_and_hang" in worker.output()
    eventually(lambda: not is_alive(read(site, "child")))


def test_a_tick_whose_when_times_out_finishes_before_its_process_is_replaced(site):
    tick = site.spawn(sys.executable, "-c", TICK)
    assert tick.wait(60) == 1
    assert depth() != Depth(0, 0, 0)
    assert [line["Replaced"] for line in logged(tick, "worker stopping")] == [1]


def test_a_resident_scheduler_carries_on_in_a_new_process(site):
    (site.folder / "ticking.py").write_text(RESIDENT_TICK)
    site.environment["STOKER_APP"] = "ticking:app"
    scheduler = site.spawn(sys.executable, "-m", "stoker", "schedule", "work", cwd=site.folder)
    eventually(lambda: scheduler.output().count("Running the schedules") >= 2)
    scheduler.terminate()
    assert scheduler.wait(60) == 0


def test_a_worker_stops_despite_a_fork_a_stolen_sigterm_and_a_non_daemon_thread(site):
    jobs = (hazards.fork_and_exit, hazards.take_over_sigterm, hazards.leave_a_thread)
    job_ids = [job.dispatch() for job in jobs]
    worker = site.start("work")
    eventually(lambda: len(logged(worker, "succeeded")) == 3)
    worker.terminate()
    assert worker.wait(60) == 0
    assert {admin_of(hazards.app).jobs.get(job_id).state for job_id in job_ids} == {"succeeded"}
    assert "Not waiting for these threads: forgotten." in worker.output()
    assert len(list(site.folder.glob("exited-*"))) == 1


def test_stoker_run_shows_a_replacement_and_no_crash(site):
    messages = site.folder / "messages.json"
    calls = [{"job": "ask_too_much"}, {"job": "ask", "args": {"question": "next"}}]
    messages.write_text(json.dumps(calls))
    run = site.start("run", str(messages))
    assert run.wait(90) == 0
    assert read(site, "next") == "next"
    assert "replaced" in run.output()
    assert "crashed" not in run.output()
