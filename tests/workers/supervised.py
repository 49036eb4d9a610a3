"""Running `stoker work` on any back end, with leases of seconds, and a line that can be cut."""

import fcntl
import socket
import sys
import threading
from collections import namedtuple
from contextlib import ExitStack, contextmanager, suppress
from types import SimpleNamespace
from urllib.parse import urlsplit

import pytest

from stoker.backends.location import Location
from tests.support.engines import admin_of, queues_of
from tests.support.local import eventually, local_stack
from tests.support.operations import Site
from tests.workers import factory

TERM = 6
HURRIED = f"""
from stoker.cli import main
from stoker.execution import leases
from stoker.workers import heartbeat, scaler, scaling

leases.TERM, leases.RENEW_EVERY, leases.RETRY_AFTER, leases.KILL_MARGIN = {TERM}, 0.5, 0.2, 1
heartbeat.EVERY = heartbeat.SOONEST = scaler.EVERY = 0.2
scaling.TARGET = scaling.COOL_DOWN = 1
main()
"""

Start = namedtuple("Start", "name attempt pid")


def on(*backends):
    return pytest.mark.parametrize("plant", backends, indirect=True)


class Plant(Site):
    def __init__(self, services, folder):
        super().__init__(services, folder)
        self.environment["STOKER_APP"] = "tests.workers.factory:app"
        self.admin, self.depth = admin_of(factory.app), queues_of(factory.app).depth
        self._gate = (folder / "gate.lock").open("w")
        fcntl.flock(self._gate, fcntl.LOCK_EX)
        (folder / "starts").touch()

    def work(self, *words, **options):
        return self.spawn(sys.executable, "-c", HURRIED, "work", *words, **options)

    def open_gate(self):
        self._gate.close()

    def starts(self):
        lines = map(str.split, (self.folder / "starts").read_text().splitlines())
        return [Start(name, int(attempt), int(pid)) for name, attempt, pid in lines]

    def started(self, name, attempt=1):
        """Wait for an attempt to begin, and return its process's id."""
        return eventually(lambda: [s.pid for s in self.starts() if s[:2] == (name, attempt)])[0]

    def finished(self, job_id):
        eventually(lambda: (row := self.admin.jobs.get(job_id)) and row.finalized)
        return self.admin.jobs.get(job_id)

    def await_renewal(self, job_id, seconds=1):
        """Wait until the job's lease has been extended by this much, and return its row."""
        first = self.admin.jobs.get(job_id).lease.until
        eventually(lambda: self.admin.jobs.get(job_id).lease.until >= first + seconds)
        return self.admin.jobs.get(job_id)

    def listed(self):
        return [worker for row in self.admin.workers.live() for worker in row.workers]

    @contextmanager
    def through_a_line(self):
        """Processes that start in this block reach the back end through a `Line`."""
        name = "AWS_ENDPOINT_URL" if "STOKER_STACK" in self.environment else "STOKER_BACKEND"
        url = self.environment[name]
        line = Line(port := urlsplit(url).port)
        self.environment[name] = url.replace(f":{port}", f":{line.port}")
        yield line
        self.environment[name] = url


@pytest.fixture
def plant(request, tmp_path):
    with ExitStack() as stack:
        if (kind := getattr(request, "param", "sqlite")) == "aws":
            services = stack.enter_context(local_stack(factory.app))
        else:
            url = request.getfixturevalue(f"{kind}_url")
            stack.enter_context(factory.app._connection.connected(Location.choose(url).connect()))
            services = SimpleNamespace(environment=lambda: {"STOKER_BACKEND": url})
        running = Plant(services, tmp_path)
        stack.callback(running.close)
        yield running
    assert not (tmp_path / "overlap").exists()


class Line:
    """A proxy on loopback. While it is down it passes nothing on, and closes nothing."""

    def __init__(self, target):
        self.up = threading.Event()
        self.up.set()
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.port = self._listener.getsockname()[1]
        threading.Thread(target=self._accept, args=[target], daemon=True).start()

    def close(self):
        self.up.set()
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    def _accept(self, target):
        with suppress(OSError):
            while True:
                near, far = (
                    self._listener.accept()[0],
                    socket.create_connection(("127.0.0.1", target)),
                )
                for ends in ((near, far), (far, near)):
                    threading.Thread(target=self._pump, args=ends, daemon=True).start()

    def _pump(self, source, sink):
        with source, suppress(OSError):
            while data := source.recv(65536):
                self.up.wait()
                sink.sendall(data)
            sink.shutdown(socket.SHUT_RDWR)
