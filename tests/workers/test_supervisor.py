"""`stoker work` and its processes."""

import json
import os
import signal
import sys
from pathlib import Path

import pytest

from stoker.backends.base import Depth
from stoker.backends.location import Location
from tests.local.helpers import is_alive
from tests.support.local import eventually
from tests.support.servers import running_redis
from tests.workers import factory
from tests.workers.supervised import on
from tests.workers.test_replacement import on_linux


def children(process):
    listed = Path(f"/proc/{process.pid}/task/{process.pid}/children").read_text()
    return [int(pid) for pid in listed.split()]


@on("aws", "sqlite")
def test_a_pool_runs_jobs_side_by_side_lists_them_and_stops_cleanly(plant):
    ids = {name: factory.hold_the_gil.dispatch(name) for name in "ab"}
    supervisor = plant.work("--processes", "2")
    running = {plant.started(name): job_id for name, job_id in ids.items()}
    eventually(lambda: {it.pid: it.job and it.job.id for it in plant.listed()} == running)
    listing = plant.start("workers", "--json")
    assert listing.wait(60) == 0
    shown = {row["pid"]: (row["id"], row["job"]) for row in json.loads(listing.output())}
    assert shown == {pid: (job_id, "hold_the_gil") for pid, job_id in running.items()}

    supervisor.terminate()
    eventually(lambda: {worker.state for worker in plant.listed()} == {"stopping"})
    factory.quick.dispatch("too late")
    plant.open_gate()
    assert supervisor.wait(60) == 0
    assert {plant.admin.jobs.get(job_id).state for job_id in ids.values()} == {"succeeded"}
    assert (plant.depth("default"), plant.listed()) == (Depth(1, 0, 0), [])
    assert supervisor.output().count("Working on") == 1


def test_a_pool_replaces_workers_that_retire_until_its_queues_are_empty(plant):
    for name in "abcd":
        factory.quick.dispatch(name)
    assert plant.work("--processes", "2", "--max-jobs", "2", "--stop-when-empty").wait(60) == 0
    assert sorted(start.name for start in plant.starts()) == list("abcd")
    assert len({start.pid for start in plant.starts()}) >= 2


def test_a_pool_outlasts_a_spell_in_which_the_app_cannot_be_imported(plant):
    factory.quick.dispatch("before")
    supervisor = plant.work("--processes", "1", "--no-scheduler")
    worker = plant.started("before")
    (plant.folder / "broken-import").touch()
    os.kill(worker, signal.SIGKILL)
    eventually(lambda: "exited with status 1" in supervisor.output())
    (plant.folder / "broken-import").unlink()
    factory.quick.dispatch("after")
    assert plant.started("after") != worker


def test_an_app_that_is_broken_at_the_start_ends_the_command_with_one_error(plant):
    (plant.folder / "broken-import").touch()
    supervisor = plant.work("--processes", "4")
    assert supervisor.wait(60) == 1
    assert supervisor.output().count("RuntimeError: The app is broken.") == 1


def test_a_database_without_its_tables_ends_the_command_with_one_sentence(plant):
    plant.environment["STOKER_BACKEND"] = f"sqlite:///{plant.folder}/other.db"
    supervisor = plant.work("--processes", "4")
    assert supervisor.wait(60) == 1
    [line] = supervisor.output().splitlines()
    assert "stoker migrate" in line


def test_a_worker_and_its_running_job_outlive_a_restart_of_the_server(plant):
    with running_redis("--appendfsync", "always") as server:
        backend = Location.choose(server.url).connect()
        backend.schema.migrate()
        plant.environment["STOKER_BACKEND"] = server.url
        with factory.app._connection.connected(backend) as engine:
            job_id = factory.hold_the_gil.dispatch("during")
            plant.start("work", "--no-scheduler")
            worker = plant.started("during")
            server.kill()
            plant.open_gate()
            server.start()
            eventually(lambda: not server.client().info("persistence")["loading"])
            factory.quick.dispatch("after")
            assert plant.started("after") == worker
            assert engine.admin.jobs.require(job_id).state == "succeeded"


def test_the_back_end_can_be_named_in_the_app_alone(plant):
    url = plant.environment.pop("STOKER_BACKEND")
    (plant.folder / "named.py").write_text(
        f"from stoker import App\napp = App(backend={url!r})\napp.job(lambda: None, name='job')"
    )
    plant.environment["STOKER_APP"] = "named:app"
    job_id = factory.app.call("job").dispatch()
    assert plant.work("--processes", "2", "--stop-when-empty", cwd=plant.folder).wait(60) == 0
    assert plant.admin.jobs.require(job_id).state == "succeeded"


def test_listen_fetches_nothing_ahead_and_leases_a_job_for_its_timeout(plant):
    factory.quick.dispatch("first")
    job_id = factory.hold_the_gil.dispatch("second")
    factory.quick.dispatch("third")
    plant.start("listen", "--max-jobs", "2")
    plant.started("second")
    row = plant.admin.jobs.require(job_id)
    assert plant.depth("default") == Depth(1, 1, 0)
    assert row.lease.until - row.started > 6 * 3600


@on("aws")
def test_a_pool_that_is_to_empty_its_queues_fails_if_there_is_no_stack(plant):
    plant.environment["STOKER_STACK"] = "missing"
    supervisor = plant.work("--processes", "2", "--stop-when-empty")
    assert supervisor.wait(60) == 1
    assert supervisor.output().count("Could not find") == 1


def test_a_restart_ends_a_pool(plant):
    factory.quick.dispatch("first")
    supervisor = plant.work("--processes", "2")
    plant.started("first")
    plant.admin.queues.restart_workers()
    assert supervisor.wait(60) == 0
    assert "A restart was asked for." in supervisor.output()


def test_a_pause_reaches_a_worker_that_starts_during_it(plant):
    factory.quick.dispatch("first")
    supervisor = plant.work("--processes", "1", "--no-scheduler")
    worker = plant.started("first")
    supervisor.send_signal(signal.SIGUSR2)
    eventually(lambda: "Paused" in supervisor.output())
    os.kill(worker, signal.SIGKILL)
    factory.quick.dispatch("second")
    eventually(lambda: supervisor.output().count("Paused") == 2)
    assert plant.depth("default") == Depth(1, 0, 0)
    supervisor.send_signal(signal.SIGCONT)
    plant.started("second")


def test_one_ctrl_c_waits_for_the_job_and_a_second_interrupts_it(plant):
    factory.clean_up_after_ctrl_c.dispatch()
    supervisor = plant.work("--no-scheduler", start_new_session=True)
    plant.started("patient")
    os.killpg(supervisor.pid, signal.SIGINT)
    for _ in range(3):
        seen = plant.admin.workers.live()
        eventually(lambda seen=seen: plant.admin.workers.live() != seen)
    assert [worker.state for worker in plant.listed()] == ["stopping"]
    assert [start.name for start in plant.starts()] == ["patient"]
    os.killpg(supervisor.pid, signal.SIGINT)
    assert supervisor.wait(60) == 1
    assert plant.starts()[-1].name == "cleaned"


def test_without_a_pool_the_command_ends_as_its_worker_does(plant):
    factory.hold_the_gil.dispatch("long")
    supervisor = plant.work()
    os.kill(plant.started("long"), signal.SIGKILL)
    assert supervisor.wait(60) == 128 + signal.SIGKILL


@on_linux
def test_on_a_database_it_keeps_a_scheduler_which_sends_what_is_overdue_at_once(plant):
    plant.admin.queues.pause("default", None)
    job_id = factory.quick.dispatch("held")
    assert plant.work("--stop-when-empty").wait(60) == 0
    plant.admin.queues.resume("default")
    assert plant.admin.jobs.get(job_id).held

    supervisor = plant.work()
    worker = plant.started("held")
    [scheduler] = set(children(supervisor)) - {worker}
    os.kill(scheduler, signal.SIGKILL)
    [successor] = eventually(lambda: set(children(supervisor)) - {worker, scheduler})
    supervisor.terminate()
    assert (supervisor.wait(60), is_alive(successor)) == (0, False)


@on_linux
def test_a_url_is_not_passed_on_in_a_command_line(plant):
    url = plant.environment.pop("STOKER_BACKEND")
    factory.quick.dispatch("first")
    plant.spawn(sys.executable, "-m", "stoker", "--backend", url, "work", "--no-scheduler")
    assert "sqlite" not in Path(f"/proc/{plant.started('first')}/cmdline").read_text()


@on("aws", "sqlite")
def test_a_pool_grows_for_a_backlog_and_shrinks_after_it(plant):
    ids = [factory.hold_the_gil.using(queue="bulk").dispatch(name) for name in "abcde"]
    plant.work("--processes", "1:3", "--no-scheduler")
    eventually(lambda: [worker.state for worker in plant.listed()] == ["running"] * 3)
    assert [worker.queues[0] for worker in plant.listed()] == ["default", "bulk", "bulk"]
    assert len(plant.starts()) <= 3
    plant.open_gate()
    eventually(lambda: len(plant.listed()) == 1)
    assert {(row.state, row.tries) for row in map(plant.finished, ids)} == {("succeeded", 1)}


@pytest.mark.parametrize("given", ["0", "3:2", "1:", "many", "257", "1:2:3"])
def test_a_bad_number_of_processes_is_refused(stoker, given):
    assert "such as 2:16" in stoker("work", "--processes", given, status=2).stderr


def test_once_is_refused_with_processes(stoker):
    assert "Leave out --processes" in stoker("work", "--once", "--processes", "2", status=2).stderr
