"""A new server on loopback for each trial, so that none inherits another's data or upkeep."""

import os
import shutil
import signal
import socket
import subprocess
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from typing import Any

import psycopg
import redis
from msgspec import Struct
from redis.backoff import NoBackoff
from redis.retry import Retry

HOST = "127.0.0.1"
POSTGRESQL, REDIS, SQLITE = "PostgreSQL", "Redis", "SQLite"


class Server(Struct, frozen=True):
    url: str
    pids: tuple[int, ...] = ()
    settle: Callable[[], object] = bool
    """Does the upkeep that a server in long use would have done for a backlog."""


@contextmanager
def _postgresql(folder: Path) -> Iterator[Server]:
    """With its default settings, so every commit waits for `fsync`."""
    data, port = folder / "postgresql", _free_port()
    data.mkdir()
    owner: dict[str, Any] = {"cwd": data}
    if os.geteuid() == 0:  # PostgreSQL refuses to run as root.
        folder.chmod(0o755)
        shutil.chown(data, "nobody")
        owner |= {"user": "nobody", "extra_groups": []}
    create = [program("initdb"), "-D", ".", "-A", "trust", "-U", "postgres", "-E", "UTF8", "-N"]
    subprocess.run(create, check=True, stdout=subprocess.DEVNULL, **owner)
    url = f"postgresql://postgres@{HOST}:{port}/postgres"

    def execute(statement: str) -> None:
        with psycopg.connect(url, autocommit=True) as connection:
            connection.execute(statement.encode())

    command = [program("postgres"), "-D", ".", "-h", HOST, "-p", str(port), "-k", ""]
    with _serving(command, lambda: execute("select 1"), signal.SIGQUIT, **owner) as pid:
        yield Server(url, (pid,), lambda: execute("vacuum analyze"))


@contextmanager
def _redis(folder: Path) -> Iterator[Server]:
    port = _free_port()
    command = [program("redis-server"), "--bind", HOST, "--port", str(port), "--save", ""]
    command += ["--appendonly", "yes", "--appendfsync", "everysec"]
    with (
        redis.Redis(HOST, port, retry=Retry(NoBackoff(), 0)) as client,
        _serving(command, client.ping, signal.SIGTERM, cwd=folder) as pid,
    ):
        yield Server(f"redis://{HOST}:{port}/0", (pid,))


@contextmanager
def _sqlite(folder: Path) -> Iterator[Server]:
    yield Server(f"sqlite:///{folder}/jobs.db?synchronous=normal")


SERVERS: dict[str, Callable[[Path], AbstractContextManager[Server]]] = {
    POSTGRESQL: _postgresql,
    REDIS: _redis,
    SQLITE: _sqlite,
}


def program(name: str) -> str:
    """Debian keeps PostgreSQL's programs off the path."""
    folders = [*os.get_exec_path(), *map(str, Path("/usr/lib/postgresql").glob("*/bin"))]
    if found := shutil.which(name, path=os.pathsep.join(folders)):
        return found
    raise SystemExit(f"{name} was not found. Install the packages postgresql and redis-server.")


@contextmanager
def _serving(
    command: Sequence[str], ping: Callable[[], object], stop: int, **options: Any
) -> Iterator[int]:
    quiet = subprocess.DEVNULL
    with subprocess.Popen(command, stdout=quiet, stderr=quiet, **options) as server:
        try:
            while server.poll() is None:
                with suppress(psycopg.OperationalError, redis.ConnectionError):
                    ping()
                    break
                time.sleep(0.02)
            else:
                raise RuntimeError(f"{command[0]} exited with status {server.returncode}.")
            yield server.pid
        finally:
            server.send_signal(stop)


def _free_port() -> int:
    with socket.create_server((HOST, 0)) as listener:
        return int(listener.getsockname()[1])
