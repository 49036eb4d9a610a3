"""Opening a SQLite file, migrating its tables, and explaining its errors."""

import sqlite3
import time
from collections.abc import Iterator
from contextlib import closing
from functools import partial
from pathlib import Path
from urllib.parse import parse_qsl, unquote, urlsplit

from stoker.backends.database.pool import Pool
from stoker.backends.database.sql import migrations
from stoker.backends.location import Location
from stoker.model.errors import ConfigError, StackError
from stoker.model.names import quote

BUSY_TIMEOUT = 10
OLDEST_VERSION = (3, 38)


class DatabaseFile:
    """A file's connections and schema."""

    def __init__(self, location: Location) -> None:
        if sqlite3.sqlite_version_info < OLDEST_VERSION:
            raise ConfigError(
                f"Stoker needs SQLite 3.38 or later, and this Python has {sqlite3.sqlite_version}."
            )
        url, self._location = urlsplit(location.url or ""), location
        self.path = Path(unquote(url.path[1:]))
        self.prefix = f"{location.namespace}_"
        self._migrations = migrations(__package__, self.prefix)
        self.durable = self._pool(_synchronous(url.query))
        """For writes that must survive a power cut, such as a dispatch."""
        self.quick = self._pool("normal")
        """For a worker's exchanges. If a power cut undoes the last ones, their jobs run again."""

    def script(self) -> str:
        """As `Schema.script`."""
        return "\n".join(["pragma journal_mode = wal;\n", *self._migrations])

    def migrate(self) -> tuple[int, int]:
        """As `Schema.migrate`."""
        try:
            with closing(self._open("rwc")) as connection:
                _use_write_ahead_log(connection)
                connection.execute("begin immediate")  # Another migration waits here.
                before = self._version(connection)
                for statement in _statements("".join(self._migrations[before:])):
                    connection.execute(statement)
                connection.execute("commit")
        except sqlite3.Error as error:
            raise self._explain(error) from None
        return before, max(before, len(self._migrations))

    def _pool(self, synchronous: str) -> Pool[sqlite3.Connection]:
        connect = partial(self._connect, synchronous)
        return Pool(connect, sqlite3.Connection.close, errors=sqlite3.Error, explain=self._explain)

    def _connect(self, synchronous: str) -> sqlite3.Connection:
        if not self.path.exists():
            raise StackError(
                f"There is no file {self.path}: check the path, or create it with `stoker migrate`."
            )
        connection = self._open("rw")
        try:
            if self._version(connection) < len(self._migrations):
                raise StackError(self._location.needs_migration())
            connection.execute(f"pragma synchronous = {synchronous}")
        except BaseException:
            connection.close()
            raise
        return connection

    def _open(self, mode: str) -> sqlite3.Connection:
        connection = sqlite3.connect(
            f"{self.path.as_uri()}?mode={mode}",
            uri=True,
            timeout=BUSY_TIMEOUT,
            isolation_level=None,
            check_same_thread=False,
        )
        # Another program's invalid text then fails its own job, and not every fetch.
        connection.text_factory = partial(str, encoding="utf-8", errors="surrogateescape")
        return connection

    def _version(self, connection: sqlite3.Connection) -> int:
        table = f"{self.prefix}migrations"
        if not connection.execute("select 1 from sqlite_master where name = ?", [table]).fetchall():
            return 0
        return int(connection.execute(f"select max(version) from {table}").fetchall()[0][0])

    def _explain(self, error: Exception) -> StackError:
        advice = {
            "SQLITE_BUSY": f"another connection has been writing for over {BUSY_TIMEOUT} s",
            "SQLITE_CANTOPEN": "check that its folder exists, and that this user can write there",
            "SQLITE_READONLY": "this user must be able to write to the file and to its folder",
            "SQLITE_NOTADB": "check the path",
        }.get("_".join(getattr(error, "sqlite_errorname", "").split("_")[:2]))
        return StackError(f"Could not use {self.path} ({error}){f': {advice}' if advice else ''}.")


def _synchronous(query: str) -> str:
    options = dict(parse_qsl(query.lower()))
    level = options.pop("synchronous", "full")
    if options or level not in ("full", "normal"):
        raise ConfigError(
            f"{quote(query)} is not valid in a SQLite URL: its only option is synchronous=normal."
        )
    return level


def _use_write_ahead_log(connection: sqlite3.Connection) -> None:
    # When two connections switch at once, one fails without waiting for the busy timeout.
    deadline = time.monotonic() + BUSY_TIMEOUT
    while True:
        try:
            connection.execute("pragma journal_mode = wal").fetchall()
            return
        except sqlite3.OperationalError as error:
            if error.sqlite_errorcode != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                raise
        time.sleep(0.01)


def _statements(script: str) -> Iterator[str]:
    """Split a script, since `executescript` would commit the transaction that it is in."""
    statement = ""
    for line in script.splitlines(keepends=True):
        statement += line
        if sqlite3.complete_statement(statement):
            yield statement
            statement = ""
