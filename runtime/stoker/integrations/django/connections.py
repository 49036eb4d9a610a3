"""Cleans Django's database connections around an attempt, as Django does around a request."""

import threading
from collections.abc import Callable
from functools import partial

from asgiref.sync import SyncToAsync
from django.conf import settings
from django.db import connections
from django.db.backends.base.base import BaseDatabaseWrapper

from stoker.execution.libraries import Integration


class DjangoIntegration(Integration):
    """Covers every alias, in the job's thread and in the thread that the async ORM uses."""

    is_database = True

    def __init__(self, *, owns_process: bool) -> None:
        super().__init__(owns_process=owns_process)
        # A transaction that is already open belongs to the test that is running the job.
        self._borrowed = {c: len(c.atomic_blocks) for c in _connections() if c.in_atomic_block}

    @staticmethod
    def is_configured() -> bool:
        """Whether Django's settings are loaded."""
        return settings.configured

    def prepare(self) -> None:
        """Close stale connections, and have the others checked on first use."""
        self._in_both_threads(self._prepare)

    def has_uncommitted_work(self) -> bool:
        """Whether this thread is in an `atomic` block of the job's, or has autocommit off."""
        return any(map(self._is_in_transaction, _connections()))

    def _is_in_transaction(self, connection: BaseDatabaseWrapper) -> bool:
        if connection in self._borrowed:
            return len(connection.atomic_blocks) > self._borrowed[connection]
        is_open = connection.connection is not None
        return connection.in_atomic_block or (is_open and not connection.autocommit)

    def clean_up(self, *, timed_out: bool) -> None:
        """Close the connections that cannot be reused, or all of them after a timeout."""
        self._in_both_threads(partial(_release, discard=timed_out))

    def _prepare(self, connection: BaseDatabaseWrapper) -> None:
        if self.owns_process:  # The test may be counting queries.
            connection.queries_log.clear()
        _release(connection, discard=False)
        # A worker can be idle or frozen for hours, so a kept connection is checked on first use.
        connection.health_check_enabled = True

    def _in_both_threads(self, action: Callable[[BaseDatabaseWrapper], None]) -> None:
        def in_this_thread() -> None:
            for connection in _connections():
                if connection not in self._borrowed:
                    action(connection)

        in_this_thread()
        executor = SyncToAsync.single_thread_executor
        # Submitting would start the thread in an app that never needs it.
        if executor._threads and threading.current_thread() not in executor._threads:
            executor.submit(in_this_thread).result()


def _connections() -> list[BaseDatabaseWrapper]:
    return list(connections.all(initialized_only=True))


def _release(connection: BaseDatabaseWrapper, *, discard: bool) -> None:
    """Close a connection unless it is healthy, idle and within its `CONN_MAX_AGE`."""
    if connection.connection is None:
        return
    had_errors = connection.errors_occurred
    try:
        connection.close_if_unusable_or_obsolete()
    except Exception:
        discard = True
    if discard or connection.in_atomic_block:
        # Closing inside an `atomic` block that was never left would forbid reconnecting.
        connection.in_atomic_block = connection.closed_in_transaction = False
        connection.close()
    if had_errors and (pool := getattr(connection, "pool", None)):
        pool.check()  # If the server dropped one connection, it probably dropped them all.


INTEGRATION = DjangoIntegration
