"""One of the app's own databases, as an integration presents it."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import AbstractContextManager
from pathlib import Path
from typing import TypeVar

from msgspec import Struct

from stoker.backends.base import Address
from stoker.model.errors import ConfigError, StackError
from stoker.outbox.dialects import SQLITE, Dialect
from stoker.outbox.sql import Sql
from stoker.outbox.table import State, Table

T = TypeVar("T")

_GRANT = (
    "GRANT USAGE ON SCHEMA stoker and GRANT SELECT, INSERT, UPDATE, DELETE ON stoker.outbox to the "
    "app's role"
)


class Database(ABC):
    """A database that can have an outbox."""

    def __init__(self, name: str, dialect: Dialect, address: Address) -> None:
        self.name = name
        """Identifies it within the process and in reports. It has no password."""
        self.dialect, self.address = dialect, address
        database = address.database or ""
        self._file = database if dialect is SQLITE and not database.startswith("file:") else None

    @abstractmethod
    def connect(self) -> AbstractContextManager[Sql]:
        """Open a connection that is apart from the app's pool, and commits each statement."""

    def run(self, work: Callable[[], T]) -> T:
        """Do work that calls `connect`, in a thread that has no event loop."""
        return work()

    def exists(self) -> bool:
        """False for a SQLite file that connecting would create."""
        return self._file is None or Path(self._file).exists()

    def migrate(self) -> State:
        """Create the outbox table if it is missing, and return the state that it was in."""

        def create() -> State:
            with self.connect() as sql:
                table = Table(sql, self.dialect)
                if (state := table.state()) == "missing":
                    table.create()
                return state

        try:
            return self.run(create)
        except Exception as error:
            reason = summary(error)
            raise StackError(f"Could not create the outbox of {self.name}: {reason}") from error

    def require_table(self, sql: Sql) -> None:
        """See that the transaction on this connection can write to the outbox."""
        state = Table(sql, self.dialect).state()
        if state == "denied":
            raise ConfigError(
                f"Stoker may not write to the outbox of {self.name}, so the transaction was rolled "
                f"back. Run `stoker migrate` as the database's owner, and then {_GRANT}."
            )
        if state == "missing" and self.dialect.creates_in_transaction:
            for statement in self.dialect.create:
                sql.run(statement)
        elif state == "missing":
            self._create_table()

    def _create_table(self) -> None:
        # Not in the caller's transaction: MySQL would commit it, and a lost race would abort it.
        try:
            with self.connect() as sql:
                Table(sql, self.dialect).create()
        except Exception as error:
            raise ConfigError(
                f"The outbox table of {self.name} is missing and could not be created, so the "
                "transaction was rolled back. Run `stoker migrate` as a role that may create "
                f"tables, or pass outbox=False to install(). The database said: {summary(error)}"
            ) from error


class Committing(Struct, frozen=True):
    """A transaction of the app's that is about to commit."""

    database: Database
    sql: Sql
    ran_a_write: bool
    """Whether any of its statements looked like a write."""
    reconnect: Callable[[Callable[[Sql], None]], None]
    """Does work after the commit on one of the app's connections, committing each statement."""

    def has_written(self) -> bool:
        """Whether the commit will store anything."""
        query = self.database.dialect.has_written
        return bool(self.sql.value(query)) if query else self.ran_a_write


def summary(error: BaseException) -> str:
    """The first line of a driver's error."""
    return str(error).strip().partition("\n")[0] or type(error).__name__
