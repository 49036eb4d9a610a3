"""A soak: `stoker work` and a producer run, while processes and the server are killed."""

import os
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path
from random import Random
from types import SimpleNamespace

from stoker import StackError
from stoker.admin.jobs import Filter
from stoker.backends.location import Location
from stoker.engine import Engine
from stoker.testing.driver import HOSTED
from tests.races.soak.app import app
from tests.races.soak.journal import Journal
from tests.races.soak.servers import children_of, durable_server
from tests.support.local import eventually

ROOT = Path(__file__).parents[3]
WORK = "stoker", "work", "--processes", "3"
VICTIMS = ["worker"] * 6 + ["supervisor"] * 2 + ["server"] * 3
PATIENCE = 300


def soak(kind, folder, seed):
    """Run a soak to its end. Returns its journal, and what the database holds afterwards."""
    (folder / "locks").mkdir()
    with durable_server(kind) as server:
        run = Soak(server, folder, Random(f"{kind} {seed}"))
        try:
            return run.play()
        finally:
            for process in run.processes:
                process.kill()
                process.wait()


class Soak:
    def __init__(self, server, folder, random):
        self._server, self._folder, self._random = server, folder, random
        self._journal = Journal(folder)
        self._backend = Location.choose(server.url).connect()
        self._admin = Engine(app._registry, self._backend, HOSTED).admin
        self.processes = []

    def play(self):
        self._backend.schema.migrate()
        self._supervisor = self._start(*WORK)
        producer = self._start("tests.races.soak.app")
        kills = {"worker": self._kill_worker, "supervisor": self._kill_supervisor}
        for victim in self._random.sample(VICTIMS, len(VICTIMS)):
            self._await_progress()
            time.sleep(self._random.uniform(0, 0.7))
            kills.get(victim, self._kill_server)()
        (self._folder / "enough").touch()
        assert producer.wait(PATIENCE) == 0, f"The producer failed. See {self._folder}."
        eventually(lambda: "long" in self._journal.names("start"), PATIENCE)
        self._kill_server()
        with suppress(AssertionError):  # The tests say what is missing.
            eventually(self._has_ended, PATIENCE)
        self._supervisor.terminate()
        return SimpleNamespace(
            journal=self._journal,
            status=self._supervisor.wait(PATIENCE),
            rows=list(self._admin.jobs.each(Filter())),
            unfinished=self._unfinished(),
            batches=self._admin.batches.page(size=1_000).items,
        )

    def _start(self, *words):
        environment = os.environ | {
            "STOKER_APP": "tests.races.soak.app:app",
            "STOKER_BACKEND": self._server.url,
            "SOAK_FOLDER": f"{self._folder}",
            "PYTHONPATH": f"{ROOT}",
        }
        with (self._folder / f"{len(self.processes)}.log").open("w") as log:
            command = [sys.executable, "-m", *words]
            process = subprocess.Popen(command, env=environment, stdout=log, stderr=log)
        self.processes.append(process)
        return process

    def _await_progress(self):
        """Wait until a live worker starts a job that takes some time, and return its id."""
        path, deadline = self._folder / "journal", time.monotonic() + PATIENCE
        with path.open("a+") as file:
            while time.monotonic() < deadline:
                assert self._supervisor.poll() is None, f"It has exited. See {self._folder}."
                match file.readline().split():
                    case ["start", name, pid] if not name.startswith("untracked"):
                        if int(pid) in children_of(self._supervisor.pid):
                            return int(pid)
                    case []:
                        time.sleep(0.005)
        raise AssertionError(f"No job starts any more. See {self._folder}.")

    def _kill_worker(self):
        pid = self._await_progress()
        time.sleep(self._random.uniform(0, 0.015))
        self._journal.write("killed", pid)
        os.kill(pid, signal.SIGKILL)

    def _kill_supervisor(self):
        """Its workers must die with it, or their jobs could overlap the retries."""
        self._supervisor.send_signal(signal.SIGSTOP)
        workers = children_of(self._supervisor.pid)
        for pid in workers:
            self._journal.write("killed", pid)
        self._supervisor.kill()
        self._supervisor.wait()
        eventually(lambda: not any(map(_is_alive, workers)))
        self._supervisor = self._start(*WORK)

    def _kill_server(self):
        if hasattr(self._server, "kill"):
            self._journal.write("down", "server")
            self._server.kill()
            time.sleep(self._random.uniform(0, 1))
            self._server.start()
            self._journal.write("up", "server")

    def _has_ended(self):
        time.sleep(1)
        with suppress(StackError):  # The server is still loading.
            is_run = self._journal.names("sending") <= self._journal.names("end")
            return is_run and not self._unfinished()
        return False

    def _unfinished(self):
        states = "waiting", "running", "failed"
        rows = [row.id for state in states for row in self._admin.jobs.each(Filter(state=state))]
        depths = {queue: self._backend.queues.depth(queue) for queue in app._registry.queues}
        # A delayed message that is left can only be a waitlist's timer.
        return rows + [queue for queue, depth in depths.items() if depth.waiting or depth.in_flight]


def _is_alive(pid):
    with suppress(FileNotFoundError, ProcessLookupError):
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    return False
