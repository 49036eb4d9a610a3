"""Connecting to PostgreSQL, migrating its schema, and explaining its errors.

Behind a transaction pooler, nothing here relies on the state of a session.
"""

import re
import sys
from typing import Any

import psycopg
from psycopg import errors
from psycopg.conninfo import conninfo_to_dict

from stoker.backends.base import Address
from stoker.backends.database.pool import Pool
from stoker.backends.database.sql import migrations
from stoker.backends.location import Location
from stoker.backends.postgres import connection as connections
from stoker.backends.postgres.connection import Connection, Overdue
from stoker.model.errors import ConfigError, StackError

PORT = 5432

_DEFAULTS = {
    "connect_timeout": 5,
    "fallback_application_name": "stoker",
    # Without these, a request to a server that has vanished would wait for hours.
    "tcp_user_timeout": 10_000,
    "keepalives_idle": 5,
    "keepalives_interval": 2,
}
_SETTINGS = """
    select pg_backend_pid(), current_setting('default_transaction_isolation'),
        current_setting('server_encoding'), current_setting('server_version_num')::integer
"""
_ADVICE = {
    "password": "check the user and the password in the URL",
    "does not exist": "create it, or correct the URL",
    "permission denied": "grant this user the right to it",
    "read-only": "use the URL of the primary server",
    "too many": "close some connections, or use a pooler",
}


class Server:
    """A database's connections and schema."""

    def __init__(self, location: Location) -> None:
        self._location = location
        self._options = _DEFAULTS | _parse(location.url or "") | {"client_encoding": "utf8"}
        self.namespace = location.namespace
        self._migrations = migrations(__package__, f"{self.namespace}.")
        self.is_pooled = False
        """Whether a pooler such as PgBouncer is in between, so that `LISTEN` cannot be used."""
        self.pool = Pool(
            self._connect,
            Connection.close,
            errors=psycopg.Error,
            explain=self._explain,
            is_disconnect=lambda connection, _: connection.broken,
        )

    def query(self, sql: str, *values: object) -> list[Any]:
        """Run one statement within the time limit, and return its rows."""
        return self.pool.run(Connection.limited, _query, sql, values)

    def scan(self, sql: str, *values: object) -> list[Any]:
        """Run a query with no time limit."""
        return self.pool.run(_query, sql, values)

    def call(self, function: str, argument: str, *, limited: bool) -> Any:
        """Call one of the schema's functions, and return its result."""
        sql = f"select {self.namespace}.{function}(%s)"
        if limited:
            return self.pool.run(Connection.limited, _call, sql, argument)
        return self.pool.run(_call, sql, argument)

    def is_at(self, address: Address) -> bool:
        """Whether the URL names this host, port, database and user."""
        host, port, database, user = map(self._options.get, ("host", "port", "dbname", "user"))
        own = host, str(port or PORT), database
        other = address.host, str(address.port or PORT), address.database
        return all(own) and own == other and (user or None) == (address.user or None)

    def time(self) -> float:
        """The server's time."""
        return float(self.query("select extract(epoch from clock_timestamp())")[0][0])

    def script(self) -> str:
        """As `Schema.script`."""
        return "\n".join([f"create schema if not exists {self.namespace};\n", *self._migrations])

    def migrate(self) -> tuple[int, int]:
        """As `Schema.migrate`."""
        try:
            with self._open() as connection, connection.transaction():
                # One lock for every stack, and for whoever else creates the schema `stoker`.
                connection.execute("select pg_advisory_xact_lock(hashtextextended('stoker', 0))")
                # A user who was given the schema may lack the right that even trying would need.
                exists = "select from pg_namespace where nspname = %s"
                if not _query(connection, exists, [self.namespace]):
                    connection.execute(f"create schema {self.namespace}")
                before = self._version(connection)
                for script in self._migrations[before:]:
                    connection.execute(script)
        except psycopg.Error as error:
            raise self._explain(error) from None
        return before, max(before, len(self._migrations))

    def _connect(self) -> Connection:
        connection = self._open()
        try:
            if connection.limited(self._version) < len(self._migrations):
                raise StackError(self._location.needs_migration())
        except BaseException:
            connection.close()
            raise
        return connection

    def _open(self) -> Connection:
        options: dict[str, Any] = self._options
        connection = Connection.connect(autocommit=True, prepare_threshold=None, **options)
        try:
            pid, *settings = connection.limited(_query, _SETTINGS)[0]
            self.is_pooled = pid != connection.info.backend_pid
            # Only calls are prepared. A query's plan could date from when its table was empty.
            connection.prepare_threshold = None if self.is_pooled else sys.maxsize
            if problem := _unsuitable(*settings):
                raise StackError(f"Stoker cannot use {self._location.public_url}: {problem}.")
        except BaseException:
            connection.close()
            raise
        return connection

    def _version(self, connection: Connection) -> int:
        exists = "select from pg_tables where schemaname = %s and tablename = 'migrations'"
        if not _query(connection, exists, [self.namespace]):
            return 0
        return int(
            _query(connection, f"select max(version) from {self.namespace}.migrations")[0][0]
        )

    def _explain(self, error: Exception) -> StackError:
        """Use only an error's first line, since its details can quote a row."""
        assert isinstance(error, psycopg.Error)
        if isinstance(error, errors.UndefinedTable | errors.InvalidSchemaName):
            return StackError(self._location.needs_migration())
        if isinstance(error, Overdue):
            return StackError(
                f"Could not use {self._location.public_url} (no answer in "
                f"{connections.LONGEST_WAIT:g} s): check for a lock on Stoker's tables, such as "
                "that of a migration or VACUUM FULL."
            )
        line = error.diag.message_primary or str(error).partition("\n")[0]
        reason = re.sub(r".*(failed|FATAL): +", "", line).rstrip(".")
        if isinstance(error, psycopg.DataError):
            reason = type(error).__name__
        advice = next((fix for words, fix in _ADVICE.items() if words in reason), None)
        if advice is None and isinstance(error, psycopg.OperationalError) and not error.sqlstate:
            advice = "check that the server is running, and its host and port"
        summary = f"Could not use {self._location.public_url} ({reason})"
        return StackError(f"{summary}: {advice}." if advice else f"{summary}.")


def _query(connection: Connection, sql: str, values: Any = None) -> list[Any]:
    cursor = connection.execute(sql, values or None)
    return cursor.fetchall() if cursor.rownumber is not None else []


def _call(connection: Connection, sql: str, argument: str) -> Any:
    return connection.caller.execute(sql, (argument,), prepare=True).fetchall()[0][0]


def _parse(url: str) -> dict[str, Any]:
    try:
        return dict(conninfo_to_dict(url))
    except (psycopg.Error, UnicodeError) as error:  # Its text can quote the password.
        unknown = re.search(r'invalid URI query parameter: "(\w+)"', str(error))
        raise ConfigError(
            f"PostgreSQL has no connection option {unknown[1]!r}: remove it from the URL."
            if unknown
            else "The PostgreSQL URL is not valid: write each % in it as %25, and a space as %20."
        ) from None


def _unsuitable(isolation: str, encoding: str, version: int) -> str | None:
    if version < 130_000:
        return "it needs PostgreSQL 13 or later"
    if encoding != "UTF8":
        return f"the database's encoding is {encoding}, and must be UTF8"
    if isolation != "read committed":
        return (
            "connect as a user that has "
            "`ALTER ROLE name SET default_transaction_isolation = 'read committed'`"
        )
    return None
