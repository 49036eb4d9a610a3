"""Cancelling the database statements that a timed-out attempt is waiting for.

A server goes on executing a statement after its client has gone, and can still commit it.

The connections are found on the threads' stacks. That costs nothing until a timeout, and works
even if the job was the first to import its database library. Async drivers are not on any stack,
but they cancel their statement themselves when their task is cancelled.
"""

import signal
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from traceback import walk_stack
from types import FrameType
from typing import Any

_CANCEL_TIMEOUT = 0.5
_SIGNAL_DELAY = 0.05
_REPEAT = 1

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
    """The statements of one attempt. Create it in the attempt's thread, as the attempt begins."""

    def __init__(self) -> None:
        self._other_threads = {t.ident for t in threading.enumerate()} - {threading.get_ident()}
        self._cancelled_on_alarm = False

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

    def cancel_on_alarm(self) -> None:
        """Cancel just before `JobTimeout` is raised. Call it inside `Alarm.limit`, which undoes it.

        Any later is too late: libraries close a connection that an exception has interrupted.
        """
        if threading.current_thread() is not threading.main_thread():
            return
        interrupt = signal.getsignal(signal.SIGALRM)

        def cancel_first(number: int, frame: FrameType | None) -> None:
            signal.signal(signal.SIGALRM, interrupt)
            self._cancelled_on_alarm = True
            self.cancel()
            if callable(interrupt):
                interrupt(number, frame)

        signal.signal(signal.SIGALRM, cancel_first)

    @contextmanager
    def cancelled_after(self, seconds: float) -> Iterator[None]:
        """Also cancel from a thread: psycopg2 and sqlite3 hold signals back while they execute."""
        done, self._cancelled_on_alarm = threading.Event(), False

        def watch() -> None:
            if not done.wait(seconds + _SIGNAL_DELAY) and not self._cancelled_on_alarm:
                self.cancel()
            while not done.wait(_REPEAT):
                self.cancel()

        threading.Thread(target=watch, name="stoker-statements", daemon=True).start()
        try:
            yield
        finally:
            done.set()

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
