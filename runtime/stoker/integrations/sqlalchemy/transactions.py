"""Dispatches inside a SQLAlchemy session's transaction wait for its commit."""

import sys
from collections.abc import Iterable, Iterator, Sequence
from contextvars import ContextVar
from functools import partial
from typing import TYPE_CHECKING, Any
from weakref import WeakKeyDictionary, WeakSet

from sqlalchemy import Connection, Engine, event
from sqlalchemy.exc import InvalidRequestError
from sqlalchemy.orm import InstanceState, ORMExecuteState, Session, SessionTransaction
from sqlalchemy.util import concurrency

from stoker.api.app import App, connection_of
from stoker.api.transactions import Send, TransactionStack, send_each
from stoker.integrations import alembic
from stoker.integrations.sqlalchemy import databases
from stoker.integrations.sqlalchemy.session_transaction import SessionTransactionState
from stoker.model.errors import ConfigError
from stoker.outbox.database import Database

if TYPE_CHECKING:
    from sqlalchemy.ext.asyncio import AsyncEngine, AsyncSession, async_sessionmaker
    from sqlalchemy.orm import scoped_session, sessionmaker

    Sessions = (
        type[Session]
        | Session
        | sessionmaker[Any]
        | scoped_session[Any]
        | AsyncSession
        | async_sessionmaker[Any]
    )


def install(
    app: App,
    sessions: "Sessions" = Session,
    *,
    outbox: bool = True,
    engines: "Iterable[Engine | AsyncEngine]" = (),
) -> None:
    """Hold the app's dispatches in these sessions' transactions: by default, in every session's.

    Args:
        app: The app whose dispatches are held.
        sessions: A session, or a factory of sessions.
        outbox: Write dispatches in the transaction, so that a crash at the commit loses none.
        engines: The engines whose outboxes the scheduler sweeps. The default is those that
            `sessions` is bound to, or without it, those in the globals of any module.
    """
    sources = _checked(engines) or [sessions]
    watcher = _Watcher(app if outbox else None)
    try:
        watcher.listen(_event_target(sessions))
    except (InvalidRequestError, AttributeError):
        kind = type(sessions).__name__
        raise ConfigError(f"install needs a sessionmaker or a session, not {kind}.") from None
    connection_of(app).deferrers.append(watcher.holding)
    connection_of(app).registry.middleware.insert(0, watcher.around_attempt)
    if outbox:
        connection_of(app).outbox.sources.append(partial(watcher.databases, sources))
    if "alembic" in sys.modules:
        alembic.hide_tables()


class _Watcher:
    """Follows sessions' transactions through SQLAlchemy's events."""

    def __init__(self, saving: App | None) -> None:
        self._saving = saving
        self._engines: WeakSet[Engine] = WeakSet()
        self._transaction_stack = TransactionStack[SessionTransactionState]()
        # A mutable collection, since an async job runs in a copy of the middleware's context.
        self._joined: ContextVar[dict[SessionTransactionState, None]] = ContextVar("stoker.joined")
        self._states: WeakKeyDictionary[Session | Connection, SessionTransactionState] = (
            WeakKeyDictionary()
        )
        self._queried: WeakSet[Session] = WeakSet()
        self._committed: WeakSet[SessionTransaction] = WeakSet()
        self._undecided: WeakSet[SessionTransaction] = WeakSet()

    def listen(self, target: object) -> None:
        event.listen(target, "after_transaction_create", self._created)
        event.listen(target, "after_begin", self._connected)
        event.listen(target, "do_orm_execute", self._executing)
        event.listen(target, "transient_to_pending", self._touched)
        event.listen(target, "before_flush", self._touched)
        event.listen(target, "pending_to_transient", self._discarded, raw=True)
        event.listen(target, "persistent_to_detached", self._discarded, raw=True)
        # Ahead of the user's listeners, which may dispatch or raise.
        event.listen(target, "after_commit", self._committing, insert=True)
        event.listen(target, "after_rollback", self._rolled_back, insert=True)
        event.listen(target, "after_transaction_end", self._ended)

    def holding(self) -> list[SessionTransactionState]:
        return [state for state in self._transaction_stack.open() if state.holds_dispatches]

    def databases(self, sources: Sequence[object]) -> Iterator[Database]:
        engines = [engine for source in sources for engine in databases.engines_of(source)]
        return databases.databases([*engines, *self._engines])

    def around_attempt(self, attempt: object) -> Iterator[None]:
        """A session may outlive an attempt, but the process may be frozen and never run again."""
        self._transaction_stack.leave_all()
        joined: dict[SessionTransactionState, None] = {}
        self._joined.set(joined)
        yield
        send_each([send for one in list(joined) if one.is_open for send in one.stop_waiting()])

    def _created(self, session: Session, transaction: SessionTransaction) -> None:
        if transaction.parent is None:
            self._states[session] = SessionTransactionState(session, transaction)
        elif transaction.nested and (state := self._join(session, using=True)):
            state.begin_level()
        else:
            return
        self._undecided.add(transaction)
        self._join(session, using=session in self._queried)
        self._queried.discard(session)

    def _connected(self, session: Session, _: SessionTransaction, connection: Connection) -> None:
        if state := self._join(session, using=False):
            self._states[connection] = state
            event.listen(connection, "before_cursor_execute", self._running)
            # These come after the last flush, whose hooks may dispatch.
            event.listen(connection, "commit", self._save)
            event.listen(connection, "prepare_twophase", self._save)

    def _save(self, connection: Connection, *_: object) -> None:
        state = self._states[connection]
        ran_a_write = connection in state.writers
        state.writers.discard(connection)
        # A session commits its databases one by one, and the last to have written decides.
        if self._saving and state.is_open and not state.writers:
            describe = partial(databases.committing, connection, ran_a_write=ran_a_write)
            with databases.failing_the_commit(connection):
                if connection_of(self._saving).save(state, describe):
                    self._engines.add(connection.engine)

    def _running(self, connection: Connection, cursor: object, statement: str, *_: object) -> None:
        if (state := self._states[connection]).is_open:
            self._enter(state)
            state.note_statement(connection, statement)

    def _executing(self, query: ORMExecuteState) -> None:
        is_reload = query.is_select and (query.is_column_load or query.is_relationship_load)
        if self._join(query.session, using=not is_reload) is None and not is_reload:
            self._queried.add(query.session)  # Its transaction is about to begin.

    def _touched(self, session: Session, *_: object) -> None:
        self._join(session, using=True)

    def _discarded(self, session: Session, row: InstanceState[Any]) -> None:
        if (row.modified or not row.has_identity) and (state := self._states.get(session)):
            state.has_changes = True

    def _committing(self, session: Session) -> None:
        if transaction := _innermost(session):
            self._committed.add(transaction)

    def _rolled_back(self, session: Session) -> None:
        # After a failed flush it stays open but dead, and a dispatch made then is not part of it.
        if (transaction := _innermost(session)) and (state := self._decide(session, transaction)):
            state.rolled_back()

    def _ended(self, session: Session, transaction: SessionTransaction) -> None:
        if state := self._decide(session, transaction):
            committed = transaction in self._committed
            _send(state.commit(stored=state.has_changes) if committed else state.closed())

    def _decide(
        self, session: Session, transaction: SessionTransaction
    ) -> SessionTransactionState | None:
        if transaction not in self._undecided:
            return None
        self._undecided.remove(transaction)
        state = self._states[session]
        if transaction.parent is None:
            state.forget_session()
        return state if state.is_open else None

    def _join(self, session: Session, *, using: bool) -> SessionTransactionState | None:
        """Code is in a transaction once it uses its session, whichever thread or task began it."""
        state = self._states.get(session)
        if state is None or not state.is_open:
            return None
        state.is_used |= using
        self._enter(state)
        return state

    def _enter(self, state: SessionTransactionState) -> None:
        self._transaction_stack.enter(state)
        if (joined := self._joined.get(None)) is not None and state not in joined:
            for ended in [other for other in list(joined) if not other.is_open]:
                joined.pop(ended, None)
            joined[state] = None


def _checked(engines: object) -> list[object]:
    listed = list(engines) if isinstance(engines, Iterable) else None
    if listed is None or not all(map(databases.engines_of, listed)):
        raise ConfigError("engines must be a list of SQLAlchemy engines, such as [engine].")
    return listed


def _innermost(session: Session) -> SessionTransaction | None:
    return session.get_nested_transaction() or session.get_transaction()


def _event_target(sessions: Any) -> object:
    """Only synchronous sessions have events, and an asynchronous one wraps such a session."""
    extension = sys.modules.get("sqlalchemy.ext.asyncio")
    if extension and isinstance(sessions, extension.async_sessionmaker):
        base = sessions.kw.get("sync_session_class") or sessions.class_.sync_session_class
        own = type(base.__name__, (base,), {})
        sessions.configure(sync_session_class=own)
        return own
    return getattr(sessions, "sync_session", sessions)


def _send(sends: Sequence[Send]) -> None:
    if sends and "sqlalchemy.ext.asyncio" in sys.modules and concurrency.in_greenlet():
        import asyncio

        # Off the event loop, and shielded: a request that is cancelled now has still committed.
        concurrency.await_only(asyncio.shield(asyncio.to_thread(send_each, sends)))
    else:
        send_each(sends)
