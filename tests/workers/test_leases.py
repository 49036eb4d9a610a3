"""Renewable leases, with real processes. Each job has a timeout of six hours and holds the GIL."""

import os
import signal
import time
from contextlib import closing

import pytest

from stoker.backends.base import Depth
from tests.local.helpers import is_alive
from tests.support.local import eventually
from tests.workers import factory
from tests.workers.supervised import TERM, on
from tests.workers.test_replacement import on_linux


@on("aws", "postgres")
def test_a_job_keeps_its_lease_its_message_and_its_permit_for_longer_than_a_term(plant):
    first = factory.exclusive.dispatch("first")
    plant.work("--processes", "2")
    plant.started("first")
    plant.await_renewal(first, TERM + 1)
    assert plant.depth("default") == Depth(0, 1, 0)
    second = factory.exclusive.dispatch("second")
    eventually(lambda: (row := plant.admin.jobs.get(second)) and row.is_waitlisted)
    plant.open_gate()
    assert [(row.state, row.tries) for row in map(plant.finished, (first, second))] == [
        ("succeeded", 1)
    ] * 2


@on("aws", "sqlite")
def test_a_killed_workers_job_is_retried_after_one_term(plant):
    job_id = factory.exclusive.dispatch("long")
    supervisor = plant.work("--processes", "1")
    worker = plant.started("long")
    plant.await_renewal(job_id)
    os.kill(worker, signal.SIGKILL)
    killed = time.time()
    plant.open_gate()
    row = plant.finished(job_id)
    assert [attempt.outcome for attempt in row.history] == ["crash", "success"]
    assert row.history[0].ended < killed + TERM + 1
    assert f"The worker {worker} was killed by signal 9." in supervisor.output()


@on_linux
@on("aws", "redis")
def test_a_worker_dies_with_its_supervisor(plant):
    job_id = factory.hold_the_gil.dispatch("long")
    supervisor = plant.work()
    worker = plant.started("long")
    plant.await_renewal(job_id)
    supervisor.kill()
    eventually(lambda: not is_alive(worker))
    assert plant.admin.jobs.get(job_id).is_leased(time.time())


@on("aws", "postgres")
def test_a_worker_that_is_cut_off_is_killed_before_another_can_have_its_job(plant):
    job_id = factory.hold_the_gil.dispatch("long")
    with plant.through_a_line() as line:
        cut_off = plant.work("--no-scheduler")
    with closing(line):
        worker = plant.started("long")
        plant.await_renewal(job_id)
        other = plant.work("--max-jobs", "1")
        line.up.clear()
        plant.started("long", attempt=2)
        assert not is_alive(worker)
        plant.open_gate()
        assert other.wait(60) == 0
        assert "Its job's lease could not be renewed." in cut_off.output()
        line.up.set()
        assert plant.finished(factory.quick.dispatch("later")).state == "succeeded"


@on("postgres")
def test_a_job_survives_a_short_outage_and_its_outcome_a_long_one(plant):
    job_id = factory.hold_the_gil.dispatch("long")
    with plant.through_a_line() as line:
        supervisor = plant.work("--max-jobs", "1", "--no-scheduler")
    with closing(line):
        plant.started("long")
        plant.await_renewal(job_id)
        line.up.clear()
        time.sleep(1)
        line.up.set()
        plant.await_renewal(job_id, 2)
        line.up.clear()
        plant.open_gate()
        eventually(lambda: not plant.admin.jobs.get(job_id).is_leased(time.time()))
        line.up.set()
        assert supervisor.wait(60) == 0
    row = plant.finished(job_id)
    assert (row.state, row.tries) == ("succeeded", 1)


@on("sqlite", "postgres", "redis")
@pytest.mark.parametrize("job", [factory.quick, factory.untracked], ids=["tracked", "untracked"])
def test_what_was_fetched_with_a_slow_job_is_handed_back_and_runs_once(plant, job):
    before, after = ([f"{side}{n}" for n in range(30)] for side in "ab")
    for name in before:
        job.dispatch(name)
    factory.hold_the_gil.dispatch("slow")
    for name in after:
        job.dispatch(name)
    busy = plant.work("--stop-when-empty")
    plant.started("slow")
    eventually(lambda: plant.depth("default") == Depth(len(after), 1, 0), seconds=30)
    assert plant.work("--stop-when-empty").wait(60) == 0
    plant.open_gate()
    assert busy.wait(60) == 0
    assert [start[:2] for start in plant.starts()] == [(n, 1) for n in (*before, "slow", *after)]
    assert plant.depth("default") == Depth(0, 0, 0)
