"""Django's databases, as the outbox sees them."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TypeVar

from django.db import connections
from django.db.backends.base.base import BaseDatabaseWrapper

from stoker.backends.base import Address
from stoker.outbox.database import Committing, Database
from stoker.outbox.dialects import DIALECTS
from stoker.outbox.outbox import dialect_of
from stoker.outbox.sql import Sql

T = TypeVar("T")


class DjangoDatabase(Database):
    """One alias of `DATABASES`."""

    def __init__(self, connection: BaseDatabaseWrapper) -> None:
        name, dialect = f"the Django database {connection.alias!r}", DIALECTS[connection.vendor]
        settings = connection.settings_dict
        host, port, user = map(settings.get, ("HOST", "PORT", "USER"))
        address = Address(host, port, str(settings["NAME"]), user)
        super().__init__(name, dialect, address)
        self._kind, self._alias = type(connection), connection.alias
        self._settings = settings

    @contextmanager
    def connect(self) -> Iterator[Sql]:
        """Open a connection with the alias's settings."""
        options = {key: one for key, one in self._settings["OPTIONS"].items() if key != "pool"}
        settings = self._settings | {"OPTIONS": options, "AUTOCOMMIT": True}
        connection = self._kind(settings, self._alias)
        try:
            connection.ensure_connection()
            yield _sql(connection)
        finally:
            connection.close()

    def run(self, work: Callable[[], T]) -> T:
        """Close whatever connections listeners and signals open in this thread meanwhile."""
        try:
            return work()
        finally:
            connections.close_all()


def databases(aliases: Sequence[str]) -> Iterator[Database]:
    """The databases with these aliases, or else all, if they can have an outbox."""
    for alias in aliases or connections:
        if connections[alias].vendor in DIALECTS and not _is_in_memory(connections[alias]):
            yield DjangoDatabase(connections[alias])


def committing(connection: BaseDatabaseWrapper, *, ran_a_write: bool) -> Committing | None:
    """The connection's transaction. None if its database cannot have an outbox."""
    if dialect_of(connection.vendor) is None or _is_in_memory(connection):
        return None

    def reconnect(work: Callable[[Sql], None]) -> None:
        connection.ensure_connection()  # A commit hook may have closed it.
        with connection.wrap_database_errors:
            work(_sql(connection))

    return Committing(DjangoDatabase(connection), _sql(connection), ran_a_write, reconnect)


def _sql(connection: Any) -> Sql:
    return Sql(connection.connection.cursor, connection.Database.paramstyle)


def _is_in_memory(connection: Any) -> bool:
    """Such a database dies with the process, so an outbox would save nothing."""
    return bool(connection.vendor == "sqlite" and connection.is_in_memory_db())
