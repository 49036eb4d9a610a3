"""Resident workers as real processes, with real signals, on the local stack."""

import json
import os
import re
import signal
import sys
from pathlib import Path

from stoker.backends.base import Depth
from tests.support import shop
from tests.support.engines import admin_of, queues_of
from tests.support.local import eventually

MANUAL = Path(__file__).parents[2] / "docs" / "process-managers.md"
BIN = Path(sys.executable).parent


def depth():
    return queues_of(shop.app).depth("video")


def logged(process, message):
    lines = [json.loads(line) for line in process.output().splitlines() if line.startswith("{")]
    return [line for line in lines if line["message"] == message]


def test_sigterm_in_the_middle_of_a_job_lets_it_finish(site):
    job_id = shop.wait_at_gate.dispatch("started")
    worker = site.start("work")
    site.pid_of("started")
    shop.mark.dispatch("next")
    worker.terminate()
    site.open_gate()
    assert worker.wait(30) == 0
    assert site.state(job_id) == "succeeded"
    assert depth() == Depth(1, 0, 0)
    assert [line["reason"] for line in logged(worker, "worker stopping")] == [
        "It received SIGTERM."
    ]


def test_restart_reaches_every_worker_busy_idle_or_paused(site):
    job_id = shop.wait_at_gate.dispatch("busy")
    busy = site.start("work")
    site.pid_of("busy")
    shop.mark.dispatch("paused")
    paused = site.start("work")
    site.pid_of("paused")
    paused.send_signal(signal.SIGUSR2)
    shop.mark.using(queue="default").dispatch("idle")
    idle = site.start("work", "--queue", "default")
    site.pid_of("idle")

    assert site.start("restart").wait(30) == 0
    assert (idle.wait(30), paused.wait(30), busy.poll()) == (0, 0, None)
    site.open_gate()
    assert busy.wait(30) == 0
    assert site.state(job_id) == "succeeded"
    assert all("A restart was asked for." in worker.output() for worker in (busy, idle, paused))


def test_a_worker_that_passes_its_memory_exits_12_after_the_job(site):
    small, large = shop.leak.dispatch(1), shop.leak.dispatch(250)
    shop.mark.dispatch("next")
    assert site.start("work", "--memory", "250").wait(60) == 12
    assert [site.state(small), site.state(large)] == ["succeeded"] * 2
    assert depth() == Depth(1, 0, 0)


def test_a_job_can_terminate_a_process_that_it_forked(site):
    job_id = shop.end_a_child.dispatch()
    assert site.start("work", "--once").wait(60) == 0
    assert site.state(job_id) == "succeeded"


def test_listen_gives_each_job_a_process_and_outlives_a_crash_and_ctrl_c(site):
    shop.mark.dispatch("first"), shop.crash.dispatch()
    job_id = shop.wait_at_gate.dispatch("second")
    listener = site.spawn(BIN / "stoker", "listen", start_new_session=True)
    assert len({site.pid_of("first"), site.pid_of("second"), listener.pid}) == 3
    os.killpg(listener.pid, signal.SIGINT)
    site.open_gate()
    assert listener.wait(30) == 0
    assert site.state(job_id) == "succeeded"
    assert "status 9" in logged(listener, "trouble")[0]["error"]
    assert depth() == Depth(0, 1, 0)  # The job that crashed comes back when its lease ends.


def test_the_manuals_supervisor_file_restarts_workers_and_stops_them_gently(site):
    program = re.search(r"```ini\n(.*?)```", MANUAL.read_text(), re.S)[1]
    for theirs, ours in {
        "/srv/shop/.venv/bin": f"{BIN}",
        "/srv/shop": f"{site.folder}",
        "/var/log/shop": f"{site.folder}",
        "--stack shop": "--stack local",
    }.items():
        program = program.replace(theirs, ours)
    config = site.folder / "supervisord.conf"
    config.write_text(f"[supervisord]\nnodaemon=true\nchildlogdir=%(here)s\n\n{program}")
    supervisor = site.spawn(BIN / "supervisord", "-c", config, cwd=site.folder)

    def occupy_both_workers(*names):
        job_ids = [shop.wait_at_gate.dispatch(name) for name in names]
        return job_ids, {site.pid_of(name) for name in names}

    before, old = occupy_both_workers("a", "b")
    admin_of(shop.app).queues.restart_workers()
    site.open_gate()
    eventually(lambda: "(exit status 0; expected)" in supervisor.output())
    (site.folder / "gate").unlink()
    after, new = occupy_both_workers("c", "d")
    supervisor.terminate()
    eventually(lambda: "waiting for" in supervisor.output())
    site.open_gate()

    assert supervisor.wait(60) == 0
    assert len(old | new) == 4
    assert {site.state(job_id) for job_id in before + after} == {"succeeded"}
    assert "It received SIGTERM." in (site.folder / "stoker.log").read_text()


def test_listen_hands_messages_back_while_the_app_cannot_be_imported(site):
    module = site.folder / "editable.py"
    module.write_text(good := "from tests.support.shop import app\n")
    site.environment |= {"STOKER_APP": "editable:app", "PYTHONDONTWRITEBYTECODE": "1"}
    listener = site.spawn(BIN / "stoker", "listen", "--max-jobs", "1", cwd=site.folder)
    eventually(lambda: "Working on" in listener.output())
    module.write_text("def broken(")
    job_id = shop.mark.dispatch("first")
    eventually(lambda: "cannot be imported" in listener.output())
    module.write_text(good)
    assert listener.wait(60) == 0
    assert site.state(job_id) == "succeeded"
