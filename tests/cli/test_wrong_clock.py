"""The real command and SDK, from a machine whose clock is two minutes out."""

import sys
import time
from types import ModuleType, SimpleNamespace

import pytest

from stoker.backends import aws, system
from stoker.backends.aws import clock
from stoker.model.times import HOUR
from tests.support.engines import admin_of, engine_of, queues_of
from tests.support.local import local_stack
from tests.support.operations import Command


@pytest.fixture
def services(app, monkeypatch):
    module = ModuleType("operated")
    module.app = app
    monkeypatch.setitem(sys.modules, "operated", module)
    with local_stack(app) as running:
        monkeypatch.setenv("AWS_ENDPOINT_URL", running.endpoint)
        yield running


@pytest.fixture(params=[120, -120], ids=["fast", "slow"])
def machine(request, monkeypatch):
    """The clock that Stoker's adapters read. The services keep the right time."""
    wrong = SimpleNamespace(error=request.param, sleep=time.sleep)
    wrong.time = lambda: time.time() + wrong.error
    monkeypatch.setattr(system, "time", wrong)
    monkeypatch.setattr(clock, "time", wrong)
    return wrong


@pytest.fixture
def stoker(services, machine):
    return Command()


def work(app):
    for delivery in queues_of(app).receive("default", most=10, wait=0, hide=60):
        engine_of(app).executor.execute(delivery)


def test_clear_cancels_the_jobs_before_it_and_none_after(app, stoker, note, ran):
    note.dispatch("before")
    assert "Cancelled 1 job." in stoker("queues", "clear", "default", "--yes").stdout
    note.dispatch("after")
    work(app)
    assert ran == ["after"]


def test_a_pause_and_maintenance_last_as_long_as_asked(app, stoker):
    began = time.time()
    stoker("queues", "pause", "default", "--for", "1m")
    stoker("down", "--for", "1m")
    controls = admin_of(app).controls(fresh=True)
    for until in (controls.paused["default"], controls.down_until):
        assert began + 59 <= until <= time.time() + 60


def test_a_job_that_is_retried_is_due_at_once(app, stoker, flaky):
    job_id = flaky.dispatch()
    work(app)
    began = time.time()
    stoker("failed", "retry", job_id)
    assert began - 30 <= admin_of(app).jobs.require(job_id).not_before <= time.time() + 30


def test_a_delay_counts_from_the_right_time(app, services, machine, note):
    began = time.time()
    with app._connection.connected(aws.connect(services.stack)):
        job_id = note.using(delay=HOUR).dispatch("later")
    assert began - 30 <= admin_of(app).jobs.require(job_id).not_before - HOUR <= time.time() + 30


def test_a_correction_ends_when_the_clock_is_put_right(services, machine):
    backend = aws.connect(services.stack)
    backend.clock.synchronize()
    assert backend.clock.now() == pytest.approx(time.time(), abs=30)
    machine.error = 0
    before = time.time()
    assert before <= backend.clock.now() <= time.time()
