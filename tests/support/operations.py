"""Fixtures for the tests of the command, the admin operations and the workers."""

import json
import os
import subprocess
import sys
from contextlib import suppress
from importlib import import_module
from pathlib import Path
from types import ModuleType

import click
import pytest
from click.testing import CliRunner
from msgspec.structs import replace

from stoker import App, Fail
from stoker.backends import aws
from stoker.cli import work
from stoker.cli.root import stoker as root
from stoker.cli.session import Session
from stoker.testing.driver import HOSTED
from stoker.workers.assignment import Assignment
from stoker.workers.shared_state import SharedState
from tests.support import shop as shop_module
from tests.support.engines import admin_of
from tests.support.local import eventually, local_stack

ROOT = Path(__file__).parents[2]


@pytest.fixture
def app():
    return App(queues=["high", "default", "low", "orders.fifo"])


@pytest.fixture
def ran():
    return []


@pytest.fixture
def note(app, ran):
    @app.job
    def note(text: str) -> None:
        ran.append(text)

    return note


@pytest.fixture
def broken():
    """While this holds anything, `flaky` fails."""
    return {"the bank"}


@pytest.fixture
def flaky(app, ran, broken):
    @app.job
    def flaky(text: str = "") -> None:
        if broken:
            raise Fail(f"No answer about {text}")
        ran.append(text)

    return flaky


class Command:
    """The real command, in this process, on the harness's memory stack."""

    def __call__(self, *words, status=0, typed=None):
        result = CliRunner().invoke(
            root, ["--app", "operated:app", *words], input=typed, catch_exceptions=False
        )
        assert result.exit_code == status, result.output
        return result

    def json(self, *words, status=0):
        return json.loads(self(*words, "--json", status=status).stdout)


def shared_state():
    descriptor = SharedState.allocate()
    state = SharedState(descriptor)
    os.close(descriptor)
    return state


class InProcess:
    """Stands in for the supervisor, and is its one worker. Nothing renews that worker's leases."""

    def __init__(self, launch, settings, pool, *, with_scheduler):
        self._launch, self._assignment = launch, Assignment(settings=settings, is_first=True)

    def run(self):
        state, signals = shared_state(), self._launch.progress.signals
        state.is_aborting = lambda: signals.stop == "SIGINT"
        session = click.get_current_context().find_object(Session)
        work._do_assignment(session, self._launch, self._assignment, state)


@pytest.fixture
def stoker(app, jobs, monkeypatch):
    module = ModuleType("operated")
    module.app = app
    monkeypatch.setitem(sys.modules, "operated", module)
    monkeypatch.setattr(aws, "connect", lambda *_: jobs.stack.backend)
    # The command runs inside pytest, whose process it must neither watch nor end.
    connect = Session.connect

    def connect_hosted(session, backend, options=HOSTED):
        return connect(session, backend, replace(options, hard_kill=False))

    monkeypatch.setattr(Session, "connect", connect_hosted)
    monkeypatch.setattr(work, "Supervisor", InProcess)
    for command in ("work", "schedule"):
        monkeypatch.setattr(
            import_module(f"stoker.cli.{command}"), "start_watchdog", lambda _: None
        )
    return Command()


class Site:
    """The shop on the local stack, and the real processes that a test starts on it."""

    def __init__(self, services, folder):
        self.services = services
        self.folder = folder
        self.processes = []
        self.environment = services.environment() | {
            "STOKER_APP": "tests.support.shop:app",
            "PYTHONPATH": f"{ROOT}",
            "SHOP_FOLDER": f"{folder}",
        }

    def start(self, *words):
        return self.spawn(sys.executable, "-m", "stoker", *words)

    def spawn(self, *command, **options):
        log = self.folder / f"{len(self.processes)}.log"
        with log.open("w") as output:
            process = subprocess.Popen(
                command, env=self.environment, stdout=output, stderr=output, **options
            )
        process.output = log.read_text
        self.processes.append(process)
        return process

    def pid_of(self, mark):
        """Wait until a job has left this mark, and return its process's id."""
        path = self.folder / mark
        return int(eventually(lambda: path.exists() and path.read_text()))

    def open_gate(self):
        (self.folder / "gate").touch()

    def state(self, job_id):
        row = admin_of(shop_module.app).jobs.get(job_id)
        return row and row.state

    def close(self):
        self.open_gate()
        for process in self.processes:
            process.terminate()
            with suppress(subprocess.TimeoutExpired):
                process.wait(20)
            process.kill()


@pytest.fixture
def site(tmp_path):
    with local_stack(shop_module.app) as services:
        running = Site(services, tmp_path)
        yield running
        running.close()
