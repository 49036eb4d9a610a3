"""A throw-away PostgreSQL on loopback, from the binaries on this machine."""

import shutil
import subprocess
import tempfile
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from uuid import uuid4

import psycopg

from tests.support.servers import HOST, UNPRIVILEGED, free_port, missing_tool

USER = "postgres"


@dataclass(frozen=True)
class Database:
    port: int
    name: str = "postgres"

    def url(self, scheme="postgresql"):
        return f"{scheme}://{USER}@{HOST}:{self.port}/{self.name}"

    def query(self, statement, *values):
        with psycopg.connect(self.url(), autocommit=True) as connection:
            cursor = connection.execute(statement, values or None)
            return cursor.fetchall() if cursor.description else []

    def drop_connections(self):
        """End every other session on this database, as a failover does. Returns how many."""
        ended = self.query(
            "select pg_terminate_backend(pid, 5000) from pg_stat_activity"
            " where datname = current_database() and pid <> pg_backend_pid()"
            " and backend_type = 'client backend'"
        )
        return len(ended)

    def sibling(self):
        """A new, empty database on the same server."""
        name = f"test_{uuid4().hex}"
        self.query(f"create database {name}")
        return Database(self.port, name)


@contextmanager
def running_postgres():
    binaries = _find_binaries()
    owner = UNPRIVILEGED
    with tempfile.TemporaryDirectory(prefix="stoker-postgres-") as folder:
        if owner:
            shutil.chown(folder, owner["user"])

        def run(program, *arguments):
            command = [binaries / program, "--pgdata", f"{folder}/data", *arguments]
            subprocess.run(command, cwd=folder, check=True, stdout=subprocess.DEVNULL, **owner)

        port = free_port()
        options = f"-h {HOST} -p {port} -k '' -F"
        run("initdb", "--auth=trust", f"--username={USER}", "--encoding=UTF8", "--no-sync")
        run("pg_ctl", "start", "--wait", "--log", f"{folder}/log", "--options", options)
        try:
            yield Database(port)
        finally:
            run("pg_ctl", "stop", "--mode=immediate")


def _find_binaries():
    on_path = shutil.which("initdb")
    found = [Path(on_path)] if on_path else sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"))
    if not found:
        missing_tool("PostgreSQL")
    return found[-1].parent
