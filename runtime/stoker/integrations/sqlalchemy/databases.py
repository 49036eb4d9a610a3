"""SQLAlchemy's engines, as the outbox sees them."""

import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, contextmanager
from typing import Any, TypeVar

from sqlalchemy import Connection, Engine
from sqlalchemy.exc import DBAPIError
from sqlalchemy.orm import Session, scoped_session, sessionmaker
from sqlalchemy.pool import PoolProxiedConnection
from sqlalchemy.util import greenlet_spawn

from stoker.backends.base import Address
from stoker.outbox.database import Committing, Database
from stoker.outbox.dialects import DIALECTS
from stoker.outbox.outbox import dialect_of
from stoker.outbox.sql import Sql

T = TypeVar("T")

LOOP_WAIT = 30
"""For how many seconds a thread waits for the event loop that owns an engine's connections."""


class EngineDatabase(Database):
    """The database of one engine, sync or async."""

    def __init__(self, engine: Engine) -> None:
        url = engine.url
        # Without the query string, which can hold a password.
        shown = url.set(drivername=url.get_backend_name(), query={}).render_as_string()
        host = url.query.get("host")
        name = f"{shown}?host={host}" if host else shown
        address = Address(url.host, url.port, url.database, url.username)
        super().__init__(name, DIALECTS[engine.dialect.name], address)
        self._engine = engine

    @contextmanager
    def connect(self) -> Iterator[Sql]:
        """Connect through a copy of the engine's pool, which has its arguments and listeners.

        The app's own pool may be exhausted, or its connections may belong to another event loop.
        """
        pool = self._engine.pool.recreate()
        try:
            with closing(pool.connect()) as connection:
                yield _autocommitting(self._engine, connection)
        finally:
            pool.dispose()

    def run(self, work: Callable[[], T]) -> T:
        """Give an async driver an event loop of its own."""
        if self._engine.dialect.is_async:
            import asyncio

            return asyncio.run(greenlet_spawn(work))
        return work()


def databases(engines: Iterable[Engine]) -> Iterator[Database]:
    """The databases of those engines that can have an outbox."""
    for engine in engines:
        if engine.dialect.name in DIALECTS and not _is_in_memory(engine):
            yield EngineDatabase(engine)


def engines_of(source: Any) -> list[Engine]:
    """The engines that an engine, a connection, a session or a factory of sessions stands for."""
    if source is Session:
        return _global_engines()
    source = getattr(source, "session_factory", source)
    source = getattr(source, "sync_engine", None) or getattr(source, "sync_session", source)
    if isinstance(source, Engine | Connection):
        return [source.engine]
    settings = getattr(source, "kw", None) or getattr(source, "__dict__", {})
    binds = [settings.get("bind"), *(settings.get("binds") or {}).values()]
    return [engine for bind in binds if bind is not None for engine in engines_of(bind)]


def committing(connection: Connection, *, ran_a_write: bool) -> Committing | None:
    """The connection's transaction. None if its database cannot have an outbox."""
    engine = connection.engine
    if dialect_of(engine.dialect.name) is None or _is_in_memory(engine):
        return None

    def reconnect(work: Callable[[Sql], None]) -> None:
        if not connection.closed and not connection.in_transaction():  # The session is bound to it.
            work(_autocommitting(engine, connection.connection))
            return
        with closing(engine.raw_connection()) as pooled:
            work(_autocommitting(engine, pooled))

    sql = Sql(connection.connection.cursor, engine.dialect.paramstyle)
    after = _on_this_loop(reconnect) if engine.dialect.is_async else reconnect
    return Committing(EngineDatabase(engine), sql, ran_a_write, after)


@contextmanager
def failing_the_commit(connection: Connection) -> Iterator[None]:
    """Roll back after an error in a `commit` listener, and raise it as SQLAlchemy would.

    SQLAlchemy itself takes the transaction for ended, and would pool the connection with it open.
    """
    dialect = connection.dialect
    try:
        yield
    except Exception as error:
        try:
            dialect.do_rollback(connection.connection)
        except Exception:
            connection.invalidate()
        if isinstance(error, base := dialect.loaded_dbapi.Error):
            lost = connection.invalidated
            raise DBAPIError.instance(
                None, None, error, base, connection_invalidated=lost, dialect=dialect
            ) from error
        raise
    except BaseException:  # A cancellation or a timeout may have interrupted the driver.
        connection.invalidate()
        raise


def _on_this_loop(
    function: Callable[[Callable[[Sql], None]], None],
) -> Callable[[Callable[[Sql], None]], None]:
    """An async session sends from a thread, but its connections work only on its event loop."""
    import asyncio

    loop = asyncio.get_running_loop()

    def call(work: Callable[[Sql], None]) -> None:
        asyncio.run_coroutine_threadsafe(greenlet_spawn(function, work), loop).result(LOOP_WAIT)

    return call


def _global_engines() -> list[Engine]:
    """The engines that modules hold in their globals, directly or in a factory of sessions."""
    kinds: tuple[type, ...] = (Engine, sessionmaker, scoped_session)
    if extension := sys.modules.get("sqlalchemy.ext.asyncio"):
        kinds += (extension.AsyncEngine, extension.async_sessionmaker)
    # `isinstance` would wake lazy objects, by asking for their `__class__`.
    return [
        engine
        for module in list(sys.modules.values())
        if issubclass(type(module), type(sys))
        for value in list(object.__getattribute__(module, "__dict__").values())
        if issubclass(type(value), kinds)
        for engine in engines_of(value)
    ]


def _autocommitting(engine: Engine, connection: PoolProxiedConnection) -> Sql:
    return Sql(connection.cursor, engine.dialect.paramstyle, connection.commit, connection.rollback)


def _is_in_memory(engine: Engine) -> bool:
    """Such a database dies with the process, so an outbox would save nothing."""
    url = engine.url
    in_memory = ":memory:" in (url.database or ":memory:") or url.query.get("mode") == "memory"
    return engine.dialect.name == "sqlite" and in_memory
