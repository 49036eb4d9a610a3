"""Throw-away Redis and PgBouncer servers on loopback, from the binaries on this machine."""

import os
import shutil
import socket
import subprocess
import tempfile
import time
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path

import pytest
import redis

from stoker.backends.location import Location

HOST = "127.0.0.1"
UNPRIVILEGED = {"user": "nobody", "extra_groups": []} if os.geteuid() == 0 else {}
"""PostgreSQL and PgBouncer refuse to run as root."""


class Redis:
    """A server that can be killed, and started again on the same port and files."""

    def __init__(self, folder, options):
        self.port = free_port()
        self.url = f"redis://{HOST}:{self.port}/0"
        self._command = [
            *(_find("redis-server"), "--bind", HOST, "--port", f"{self.port}", "--dir", folder),
            *("--save", "", "--appendonly", "yes", *options),
        ]

    def start(self):
        self.process = subprocess.Popen(self._command, stdout=subprocess.DEVNULL)
        _await_port(self.process, self.port)
        with socket.create_connection((HOST, self.port)) as connection:
            while connection.send(b"PING\r\n") and connection.recv(200).startswith(b"-LOADING"):
                time.sleep(0.01)

    def kill(self):
        self.process.kill()
        self.process.wait()

    def client(self):
        return redis.Redis(HOST, self.port)


@contextmanager
def running_redis(*options):
    with tempfile.TemporaryDirectory(prefix="stoker-redis-") as folder:
        server = Redis(folder, options)
        server.start()
        try:
            yield server
        finally:
            server.kill()


@contextmanager
def running_pgbouncer(postgres_port, pool_size=20):
    """PgBouncer in transaction mode, which changes server connection as often as it can."""
    port = free_port()
    with tempfile.TemporaryDirectory(prefix="stoker-pgbouncer-") as folder:
        Path(folder).chmod(0o755)
        Path(folder, "users").write_text('"postgres" ""\n')
        Path(folder, "pgbouncer.ini").write_text(
            f"[databases]\n* = host={HOST} port={postgres_port}\n[pgbouncer]\n"
            f"listen_addr = {HOST}\nlisten_port = {port}\nunix_socket_dir =\n"
            f"auth_type = trust\nauth_file = {folder}/users\npool_mode = transaction\n"
            "server_reset_query_always = 1\nserver_idle_timeout = 1\n"
            f"default_pool_size = {pool_size}\n"
        )
        command = [_find("pgbouncer"), "--quiet", f"{folder}/pgbouncer.ini"]
        with subprocess.Popen(command, **UNPRIVILEGED) as process:
            try:
                _await_port(process, port)
                yield port
            finally:
                process.kill()


def connect_with(clock, url, stack=None):
    """A database's back end, on a clock of the test's own."""
    location = Location.choose(url, stack)
    return import_module(f"stoker.backends.{location.kind}").connect(location, clock)


def free_port():
    with socket.create_server((HOST, 0)) as server:
        return server.getsockname()[1]


def missing_tool(name):
    give_up = pytest.fail if os.environ.get("STOKER_REQUIRE_TOOLS") else pytest.skip
    give_up(f"{name} is not installed.")


def _find(program):
    return shutil.which(program, path=f"{os.environ['PATH']}:/usr/sbin") or missing_tool(program)


def _await_port(process, port):
    while process.poll() is None:
        try:
            return socket.create_connection((HOST, port)).close()
        except ConnectionRefusedError:
            time.sleep(0.01)
    raise RuntimeError(f"{process.args[0]} exited with status {process.returncode}.")
