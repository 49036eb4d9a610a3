"""Servers that sync every write to disk, and that can be killed and started again."""

import os
import shutil
import signal
import subprocess
import tempfile
from contextlib import contextmanager, suppress
from pathlib import Path
from types import SimpleNamespace

import psycopg

from tests.support.local import eventually
from tests.support.postgres import USER, Database, _find_binaries
from tests.support.servers import HOST, UNPRIVILEGED, free_port, running_redis


def children_of(pid):
    lists = Path(f"/proc/{pid}/task").glob("*/children")
    found = []
    for children in lists:
        with suppress(FileNotFoundError, ProcessLookupError):  # The thread has ended.
            found += map(int, children.read_text().split())
    return found


class Postgres:
    def __init__(self, folder):
        self._binaries, self._folder, self._port = _find_binaries(), folder, free_port()
        self.url = Database(self._port).url()
        options = "--auth=trust", f"--username={USER}", "--encoding=UTF8", "--no-sync"
        assert self._spawn("initdb", *options).wait() == 0
        self._process = None

    def start(self):
        eventually(self._is_ready)

    def kill(self):
        """Kill every process of the server, so that none of them can finish a write."""
        self._process.send_signal(signal.SIGSTOP)
        for pid in children_of(self._process.pid):
            os.kill(pid, signal.SIGKILL)
        self._process.kill()
        self._process.wait()

    def _is_ready(self):
        # It refuses to start while a process of the last server is still dying.
        if self._process is None or self._process.poll() is not None:
            address = "-h", HOST, "-p", f"{self._port}", "-k", ""
            self._process = self._spawn("postgres", *address, "-c", "fsync=on")
        with suppress(psycopg.OperationalError), psycopg.connect(self.url):
            return True
        return False

    def _spawn(self, program, *arguments):
        command = [self._binaries / program, "-D", f"{self._folder}/data", *arguments]
        quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        return subprocess.Popen(command, cwd=self._folder, **quiet, **UNPRIVILEGED)


@contextmanager
def durable_server(kind):
    """Something with a `url` and, unless it is a SQLite file, with `kill` and `start`."""
    with tempfile.TemporaryDirectory(prefix="stoker-soak-") as folder:
        if kind == "sqlite":
            yield SimpleNamespace(url=f"sqlite:///{folder}/jobs.db")
        elif kind == "redis":
            with running_redis("--appendfsync", "always") as server:
                yield server
        else:
            if UNPRIVILEGED:
                shutil.chown(folder, UNPRIVILEGED["user"])
            server = Postgres(folder)
            try:
                server.start()
                yield server
            finally:
                server.kill()
