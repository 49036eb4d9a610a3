"""Runs jobs inside the transaction that `TestCase` or `django_db` has opened for a test."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import TypeVar

from asgiref.sync import AsyncToSync, SyncToAsync, sync_to_async
from django.db import connections
from django.db.backends.base.base import BaseDatabaseWrapper

from stoker.process import event_loop

T = TypeVar("T")

_SAVEPOINT = "stoker_delivery"


@contextmanager
def sharing_transactions(*, is_async_test: bool) -> Iterator[list[BaseDatabaseWrapper]]:
    """Have this thread and the async ORM's thread both use the test's connections."""
    owner, borrower = (_in_orm_thread, _here) if is_async_test else (_here, _in_orm_thread)
    shared = owner(lambda: [c for c in connections.all(initialized_only=True) if c.in_atomic_block])
    if not shared and not is_async_test:
        yield []
        return
    with ExitStack() as exits:
        if is_async_test:
            exits.callback(_in_orm_thread, lambda: None)  # The jobs' own calls need undoing too.
        else:
            # Under `sync_to_async(jobs.drain)`, the ORM's calls would be sent to this busy thread.
            executors = AsyncToSync.executors
            exits.callback(setattr, executors, "current", getattr(executors, "current", None))
            executors.current = None
        own = borrower(lambda: _install(shared))
        exits.callback(borrower, lambda: _install(own))
        for connection in shared:
            connection.inc_thread_sharing()
            exits.callback(connection.dec_thread_sharing)
        yield shared


@contextmanager
def savepoints(shared: list[BaseDatabaseWrapper]) -> Iterator[None]:
    """Undo a delivery if it breaks the test's transaction, as a failed or cancelled query does."""
    with ExitStack() as exits:
        for connection in shared:
            if connection.features.uses_savepoints and not connection.needs_rollback:
                _execute(connection, "SAVEPOINT")
                exits.callback(_end_savepoint, connection)
        yield


def _end_savepoint(connection: BaseDatabaseWrapper) -> None:
    if connection.closed_in_transaction:
        return
    if libpq := getattr(connection.connection, "pgconn", None):
        while libpq.get_result() is not None:  # A timeout leaves psycopg's last result unread.
            pass
    if not connection.needs_rollback:
        with suppress(connection.Database.Error):  # type: ignore[attr-defined]
            _execute(connection, "RELEASE SAVEPOINT")
            return
    _execute(connection, "ROLLBACK TO SAVEPOINT")
    connection.needs_rollback = False


def _execute(connection: BaseDatabaseWrapper, command: str) -> None:
    """On the driver's own cursor, which `assertNumQueries` does not count."""
    cursor = connection.connection.cursor()
    cursor.execute(f"{command} {_SAVEPOINT}")
    cursor.close()


def _install(wanted: list[BaseDatabaseWrapper]) -> list[BaseDatabaseWrapper]:
    """Make these the calling thread's connections, and return those that they replace."""
    replaced = [connections[connection.alias] for connection in wanted]
    for connection in wanted:
        connections[connection.alias] = connection
    return replaced


def _here(function: Callable[[], T]) -> T:
    return function()


def _in_orm_thread(function: Callable[[], T]) -> T:
    def call() -> T:
        # Or a later `async_to_sync` in that thread would wait for Stoker's loop, which is stopped.
        SyncToAsync.threadlocal.main_event_loop = None
        return function()

    return event_loop.run(sync_to_async(call)())
