"""Cancelling the database statements that a timed-out attempt is waiting for.

A server goes on executing a statement after its client has gone, and can still commit it.

The connections are found on the threads' stacks. That costs nothing until a timeout, and works
even if the job was the first to import its database library. Async drivers are not on any stack,
but they cancel their statement themselves when their task is cancelled.
"""

import os
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from math import inf
from time import CLOCK_MONOTONIC, clock_gettime
from traceback import walk_stack
from typing import Any

_CANCEL_TIMEOUT = 0.5
_SIGNAL_DELAY = 0.05
_REPEAT = 1
_IDLE = 30

_EXECUTORS: dict[tuple[str, str], Callable[[Any], Any]] = {
    ("psycopg.connection", "Connection"): lambda connection: connection,
    ("django.db.backends.utils", "CursorWrapper"): lambda cursor: cursor.db.connection,
    ("django.db.backends.base.base", "BaseDatabaseWrapper"): lambda wrapper: wrapper.connection,
    ("sqlalchemy.engine.base", "Connection"): lambda connection: (
        None if connection.invalidated else connection.connection.dbapi_connection
    ),
}
"""The classes whose methods execute statements, and how each leads to its driver's connection."""


class Statements:
    """The statements of one attempt, given its thread and those that existed before it."""

    def __init__(self, earlier_threads: list[threading.Thread], own_thread: int) -> None:
        self._other_threads = {thread.ident for thread in earlier_threads} - {own_thread}
        self._cancelled_by_signal = False

    def cancel(self) -> None:
        """Ask the servers to cancel every statement that is executing now."""
        for connection in {id(one): one for one in self._connections()}.values():
            with suppress(Exception):  # It has closed, or its server is unreachable.
                if hasattr(connection, "cancel_safe"):  # psycopg
                    connection.cancel_safe(timeout=_CANCEL_TIMEOUT)
                elif hasattr(connection, "interrupt"):  # sqlite3
                    connection.interrupt()
                else:  # psycopg2
                    connection.cancel()

    def cancel_before_interrupt(self) -> None:
        """Cancel just before `JobTimeout` is raised.

        Any later is too late: libraries close a connection that an exception has interrupted.
        """
        self._cancelled_by_signal = True
        self.cancel()

    @contextmanager
    def cancelled_after(self, seconds: float) -> Iterator[None]:
        """Also cancel from a thread: psycopg2 and sqlite3 delay signals while they execute."""
        self._cancelled_by_signal = False

        def cancel_unless_just_done() -> None:
            if not self._cancelled_by_signal:  # Or this would hit the job's own clean-up.
                self.cancel()
            self._cancelled_by_signal = False

        timer = _timer_of(os.getpid())
        timer.start(cancel_unless_just_done, seconds + _SIGNAL_DELAY)
        try:
            yield
        finally:
            timer.stop(cancel_unless_just_done)

    def _connections(self) -> Iterator[Any]:
        for thread, top in sys._current_frames().items():
            stack = [(frame.f_globals.get("__name__"), frame) for frame, _ in walk_stack(top)]
            is_pooled = any(module == "concurrent.futures.thread" for module, _ in stack)
            if thread in self._other_threads and not is_pooled:
                continue
            for module, frame in stack:
                kind = frame.f_code.co_qualname.partition(".")[0]
                if connection_of := _EXECUTORS.get((str(module), kind)):
                    with suppress(Exception):  # It is still connecting, or has closed.
                        yield connection_of(frame.f_locals["self"])


class _Timer:
    """Calls a function after a delay, and then each second until it is stopped.

    One thread serves every attempt, since starting one for each costs more than a short job does.
    """

    def __init__(self) -> None:
        self._due: dict[Callable[[], None], float] = {}
        self._wakes_at = inf
        self._changed = threading.Condition()
        threading.Thread(target=self._run, name="stoker-statements", daemon=True).start()

    def start(self, function: Callable[[], None], delay: float) -> None:
        with self._changed:
            self._due[function] = clock_gettime(CLOCK_MONOTONIC) + delay
            if self._due[function] < self._wakes_at:
                self._changed.notify()

    def stop(self, function: Callable[[], None]) -> None:
        """Once this returns, the function is not running and will not be called."""
        with self._changed:
            del self._due[function]

    def _run(self) -> None:
        with self._changed:
            while True:
                for function, at in self._due.items():
                    if at <= clock_gettime(CLOCK_MONOTONIC):
                        function()
                        self._due[function] = clock_gettime(CLOCK_MONOTONIC) + _REPEAT
                now = clock_gettime(CLOCK_MONOTONIC)
                self._wakes_at = min(self._due.values(), default=now + _IDLE)
                self._changed.wait(self._wakes_at - now)


@cache
def _timer_of(pid: int) -> _Timer:
    """Each process has its own, because a fork does not inherit threads."""
    return _Timer()
