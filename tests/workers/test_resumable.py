"""A resumable job under real workers, which are stopped and killed while they renew its lease."""

import os
import signal

import pytest

from tests.support.local import eventually
from tests.workers import factory, importer
from tests.workers.supervised import on


@pytest.fixture
def job_id(plant, monkeypatch):
    plant.environment["STOKER_APP"] = "tests.workers.importer:app"
    monkeypatch.setattr(importer.app._connection, "_engine", factory.app._connection.engine)
    return importer.copy_rows.dispatch()


def rows(plant):
    return [int(start.name[4:]) for start in plant.starts() if start.name.startswith("row-")]


def finish(plant, job_id):
    (plant.folder / "last row").touch()
    importer.app.signal(job_id, "review", "ok")
    copied, review = importer.copy_rows.result(job_id, wait=60)
    assert (review, [start.name for start in plant.starts()].count("plan")) == ("ok", 1)
    return copied


@on("aws", "postgres", "redis")
def test_a_stopping_worker_hands_over_at_the_next_item(plant, job_id):
    first = plant.work()
    plant.started("row-3")
    plant.await_renewal(job_id)
    first.terminate()
    assert first.wait(60) == 0
    assert plant.admin.jobs.get(job_id).is_suspended
    plant.work()
    plant.started(f"row-{len(rows(plant)) + 3}")
    assert finish(plant, job_id) == len(rows(plant))
    assert rows(plant) == list(range(len(rows(plant))))


def test_a_killed_worker_is_followed_from_the_last_saved_position(plant, job_id):
    plant.work("--processes", "1")
    worker = plant.started("row-3")
    plant.await_renewal(job_id)
    saved = eventually(lambda: importer.app.status(job_id).progress).done
    os.kill(worker, signal.SIGKILL)
    [resumed, *_] = eventually(lambda: [s for s in plant.starts() if s.pid != worker])
    assert int(resumed.name[4:]) >= saved
    assert finish(plant, job_id) == rows(plant)[-1] + 1
    assert set(rows(plant)) == set(range(max(rows(plant)) + 1))
