"""Dispatches inside Django's `atomic` wait for its commit.

`on_commit` would lose jobs: a hook that raises cancels all those after it, though the data is
committed. It also cannot be reached from `async_to_sync`. So `atomic` itself is wrapped.
"""

from collections.abc import Callable, Iterator
from functools import cache, partial
from typing import Any
from weakref import WeakKeyDictionary

from django.db import connections
from django.db.backends.base.base import BaseDatabaseWrapper
from django.db.transaction import Atomic, get_connection

from stoker.api.app import App, connection_of
from stoker.api.connection import Connection
from stoker.api.transactions import Transaction, TransactionStack, send_each
from stoker.integrations.django import databases as outbox_databases
from stoker.integrations.statements import is_write
from stoker.model.errors import ConfigError, InvalidCall
from stoker.model.names import suggest

_SILENT_ROLLBACK = (
    "an atomic block was rolled back without an exception, or its connection was closed."
)


class _Block(Transaction):
    """An outermost `atomic`."""

    def __init__(self, alias: str) -> None:
        super().__init__()
        self.alias = alias
        self.has_committed = False
        self.ran_a_write = False

    def note_commit(self) -> None:
        self.has_committed = True


_transaction_stack = TransactionStack[_Block]()
_blocks: WeakKeyDictionary[BaseDatabaseWrapper, _Block] = WeakKeyDictionary()
_outboxes: WeakKeyDictionary[Connection, set[str]] = WeakKeyDictionary()
"""The aliases on which each app saves its dispatches."""


def install(app: App, *databases: str, outbox: bool = True) -> None:
    """Hold the app's dispatches inside `atomic`, on the databases named or else on all.

    Args:
        app: The app whose dispatches are held.
        databases: Aliases from `DATABASES`.
        outbox: Write dispatches in the transaction, so that a crash at the commit loses none.
    """
    for alias in databases:
        if alias not in connections:
            raise ConfigError(f"DATABASES has no {alias!r}.{suggest(alias, list(connections))}")

    def open_blocks() -> Iterator[Transaction]:
        for connection in connections.all(initialized_only=True):
            watched = not databases or connection.alias in databases
            if watched and _commits_by_hand(connection) and not connection_of(app).blocks.open():
                raise InvalidCall(
                    f"Autocommit is off for the database {connection.alias!r}, so Stoker cannot "
                    "see its commit. Put the dispatch and the commit in `with app.after_commit():`."
                )
        return (b for b in _transaction_stack.open() if not databases or b.alias in databases)

    _wrap_atomic()
    connection_of(app).deferrers.append(open_blocks)
    if outbox:
        _outboxes.setdefault(connection_of(app), set()).update(databases or connections)
        connection_of(app).outbox.sources.append(partial(outbox_databases.databases, databases))


@cache
def _wrap_atomic() -> None:
    enter, leave = Atomic.__enter__, Atomic.__exit__

    def __enter__(self: Atomic) -> None:
        enter(self)
        if not _is_test_wrapper(self):
            _begin(get_connection(self.using))

    def __exit__(self: Atomic, kind: Any, error: Any, traceback: Any) -> None:
        connection = get_connection(self.using)
        block = _blocks.get(connection)
        if block is None or not block.is_open or _is_test_wrapper(self):
            return leave(self, kind, error, traceback)
        will_roll_back = connection.needs_rollback or connection.closed_in_transaction
        if not (kind or will_roll_back) and _is_outermost(connection):
            try:
                _save(connection, block)
            except BaseException as failure:
                __exit__(self, type(failure), failure, failure.__traceback__)
                raise
        try:
            leave(self, kind, error, traceback)
        except BaseException:
            # The error is the commit's own, or that of a hook which ran after it.
            _end(block, committed=block.has_committed and not block.in_savepoint)
            raise
        return _end(
            block,
            committed=not (kind or will_roll_back),
            surprise=None if kind else _SILENT_ROLLBACK,
        )

    Atomic.__enter__, Atomic.__exit__ = __enter__, __exit__  # type: ignore[method-assign]


def _begin(connection: BaseDatabaseWrapper) -> None:
    if (block := _blocks.get(connection)) and block.is_open:
        block.begin_level()
    else:
        block = _blocks[connection] = _Block(connection.alias)
        if _watch_statement not in connection.execute_wrappers:
            # At the front, since `execute_wrapper` removes whichever is last.
            connection.execute_wrappers.insert(0, _watch_statement)
        if _is_outermost(connection):
            connection.on_commit(block.note_commit)  # The first hook, so none can cancel it.
    _transaction_stack.enter(block)


def _watch_statement(
    execute: Callable[..., Any], statement: Any, parameters: Any, many: bool, context: Any
) -> Any:
    if (block := _blocks.get(context["connection"])) and not block.ran_a_write:
        block.ran_a_write = not isinstance(statement, str) or is_write(statement)
    return execute(statement, parameters, many, context)


def _save(connection: BaseDatabaseWrapper, block: _Block) -> None:
    describe = partial(outbox_databases.committing, connection, ran_a_write=block.ran_a_write)
    with connection.wrap_database_errors:
        for app, aliases in list(_outboxes.items()):
            if connection.alias in aliases:
                app.save(block, describe)


def _end(block: _Block, *, committed: bool, surprise: str | None = None) -> None:
    if committed:
        send_each(block.commit())
    else:
        block.roll_back(surprise)


def _is_outermost(connection: BaseDatabaseWrapper) -> bool:
    """Whether leaving the current block commits."""
    return len(connection.atomic_blocks) == 1 and connection.commit_on_exit


def _is_test_wrapper(atomic: Atomic) -> bool:
    """`TestCase` runs each test in a block that never commits, and the code under test must."""
    return getattr(atomic, "_from_testcase", False)


def _commits_by_hand(connection: BaseDatabaseWrapper) -> bool:
    if connection.in_atomic_block:
        return not connection.commit_on_exit
    return connection.connection is not None and not connection.autocommit
