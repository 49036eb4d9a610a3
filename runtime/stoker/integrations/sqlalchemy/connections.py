"""Gives each attempt working SQLAlchemy connections, and ends the transactions that it leaves."""

import sys
from contextlib import suppress
from contextvars import ContextVar
from functools import cache
from typing import TYPE_CHECKING, Any
from weakref import WeakSet

from sqlalchemy import Connection, Engine, Pool, event
from sqlalchemy.exc import DisconnectionError
from sqlalchemy.pool import ConnectionPoolEntry
from sqlalchemy.util import greenlet_spawn

from stoker.execution.libraries import Integration
from stoker.integrations.statements import is_write

if TYPE_CHECKING:
    from sqlalchemy.orm import Session

_CHECKED_FOR = "stoker.attempt"


class SQLAlchemyIntegration(Integration):
    """Covers every engine and session, sync or async. Its listeners act only inside an attempt."""

    is_database = True

    def __init__(self, *, owns_process: bool) -> None:
        super().__init__(owns_process=owns_process)
        # Weak, so that a session that the job drops still returns its connection to the pool.
        self.sessions: WeakSet[Session] = WeakSet()
        self.connections: WeakSet[Connection] = WeakSet()
        self.writers: WeakSet[Connection] = WeakSet()
        """The connections that have written since their transactions began."""
        _listen_to_engines()
        if "sqlalchemy.orm" in sys.modules:
            _listen_to_sessions()
        _current.set(self)

    def has_uncommitted_work(self) -> bool:
        """Whether the attempt is in an explicit transaction, or has changes still to commit."""
        has_written = any(connection.in_transaction() for connection in list(self.writers))
        return has_written or any(map(_has_pending_work, list(self.sessions)))

    def clean_up(self, *, timed_out: bool) -> None:
        """Roll back the transactions that the attempt left open."""
        if any(one.dialect.is_async and one.in_transaction() for one in self.connections):
            from stoker.process import event_loop

            event_loop.run(greenlet_spawn(self._roll_back))
        else:
            self._roll_back()

    def _roll_back(self) -> None:
        for session in list(self.sessions):
            bind = session.bind
            joined_a_test = isinstance(bind, Connection) and bind not in self.connections
            if session.in_transaction() and not joined_a_test:
                _roll_back_or_invalidate(session)
        for connection in list(self.connections):
            if connection.get_transaction() is not None:
                _roll_back_or_invalidate(connection)


_current: ContextVar[SQLAlchemyIntegration | None] = ContextVar("stoker.sqlalchemy", default=None)


@cache
def _listen_to_engines() -> None:
    event.listen(Pool, "connect", _mark_checked)
    event.listen(Pool, "checkout", _check)
    event.listen(Engine, "begin", _connection_began)
    event.listen(Engine, "before_cursor_execute", _connection_used)


@cache
def _listen_to_sessions() -> None:
    from sqlalchemy.orm import Session

    event.listen(Session, "after_transaction_create", _session_began)
    event.listen(Session, "before_attach", _session_used)
    event.listen(Session, "do_orm_execute", lambda state: _session_used(state.session))


def autocommits(connection: Connection) -> bool:
    """Whether the database commits each of the connection's statements by itself."""
    with suppress(NotImplementedError):
        driver = connection.connection.dbapi_connection
        return driver is not None and connection.dialect.detect_autocommit_setting(driver)
    return False


def _has_pending_work(session: "Session") -> bool:
    root = session.get_transaction()
    is_explicit = root is not None and root.origin.name != "AUTOBEGIN"
    has_changes = session.new or session.deleted or any(map(session.is_modified, session.dirty))
    return is_explicit or session.in_nested_transaction() or bool(has_changes)


def _roll_back_or_invalidate(target: "Session | Connection") -> None:
    try:
        target.rollback()
    except Exception:
        target.invalidate()


def _mark_checked(_: object, entry: ConnectionPoolEntry) -> None:
    entry.info[_CHECKED_FOR] = _current.get()


def _check(driver_connection: Any, entry: ConnectionPoolEntry, proxy: Any) -> None:
    """Ping a pooled connection the first time that an attempt takes it."""
    current, pool = _current.get(), proxy._pool
    if current is None or entry.info.get(_CHECKED_FOR) is current or pool._pre_ping:
        return
    entry.info[_CHECKED_FOR] = current
    # A pool that was made without an engine has no way to ping.
    if ping := getattr(pool._dialect, "do_ping", None):
        try:
            ping(driver_connection)
        except Exception as error:
            raise DisconnectionError from error  # The pool then reconnects.


def _connection_began(connection: Connection) -> None:
    if current := _current.get():
        current.connections.add(connection)
        current.writers.discard(connection)


def _session_began(session: "Session", transaction: Any) -> None:
    if transaction.parent is None and (current := _current.get()):
        current.sessions.add(session)


# A transaction that is older than the attempt is the test's own, or else dates from an import.
def _connection_used(connection: Connection, cursor: object, statement: str, *_: object) -> None:
    if (current := _current.get()) is None:
        return
    if current.owns_process:
        current.connections.add(connection)
    if connection in current.connections and is_write(statement) and not autocommits(connection):
        current.writers.add(connection)


def _session_used(session: "Session", *_: object) -> None:
    if (current := _current.get()) and current.owns_process:
        current.sessions.add(session)


INTEGRATION = SQLAlchemyIntegration
