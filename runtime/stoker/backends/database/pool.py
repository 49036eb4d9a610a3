"""Connections that threads share, and that survive a fork, a timeout and a server's restart.

The drivers' own pools start threads or leave a reply unread when `JobTimeout` interrupts them.
"""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from time import monotonic
from typing import Any, Generic, TypeVar
from weakref import WeakSet, finalize

from stoker.model.errors import StackError

C = TypeVar("C")
T = TypeVar("T")

LONGEST_IDLE = 60
"""A connection that has been unused for this many seconds is closed at the end of a request."""

_pools: "WeakSet[Pool[Any]]" = WeakSet()


class Pool(Generic[C]):
    """Opens a connection for each thread that needs one at the same time, and reuses them."""

    def __init__(
        self,
        connect: Callable[[], C],
        close: Callable[[C], object],
        *,
        errors: type[Exception] | tuple[type[Exception], ...],
        explain: Callable[[Exception], StackError],
        is_disconnect: Callable[[C, Exception], bool] = lambda *_: False,
    ) -> None:
        """`explain` turns each of the driver's `errors` into one sentence."""
        self._connect, self._close = connect, close
        self._errors, self._explain, self._is_disconnect = errors, explain, is_disconnect
        self._idle: list[tuple[C, float]] = []
        """Each with the time of its last use, oldest first."""
        _pools.add(self)
        finalize(self, _close_all, self._idle, close).atexit = False

    def run(self, request: Callable[..., T], /, *arguments: Any) -> T:
        """Call `request(connection, *arguments)`. It is repeated if an idle connection had died."""
        while True:
            connection, was_idle = self._take()
            try:
                result = request(connection, *arguments)
            except self._errors as error:
                has_died = self._is_disconnect(connection, error)
                self._close(connection)
                if not (was_idle and has_died):
                    raise self._explain(error) from None
                self.close_idle()
            except BaseException:
                self._close(connection)
                raise
            else:
                self._put_back(connection)
                return result

    @contextmanager
    def borrowed(self) -> Iterator[C]:
        """A connection for several requests, none of which is repeated."""
        connection, _ = self._take()
        try:
            yield connection
        except BaseException as error:
            self._close(connection)
            if isinstance(error, self._errors):
                raise self._explain(error) from None
            raise
        self._put_back(connection)

    def close_idle(self) -> None:
        """Close the connections that are not in use."""
        _close_all(self._idle, self._close)

    def _take(self) -> tuple[C, bool]:
        try:
            return self._idle.pop()[0], True
        except IndexError:
            pass
        try:
            return self._connect(), False
        except self._errors as error:
            raise self._explain(error) from None

    def _put_back(self, connection: C) -> None:
        idle, now = self._idle, monotonic()
        idle.append((connection, now))
        try:
            while now - idle[0][1] > LONGEST_IDLE:
                self._close(idle.pop(0)[0])
        except IndexError:  # Other threads have taken the rest.
            return


def _close_all(idle: list[tuple[C, float]], close: Callable[[C], object]) -> None:
    with suppress(IndexError):
        while True:
            close(idle.pop()[0])


def _before_fork() -> None:
    # Two processes must not share a socket, and SQLite's locks break if a child inherits them.
    for pool in list(_pools):
        pool.close_idle()


def _in_child() -> None:
    # Another thread returned these during the fork. Closing one would close it for the parent.
    for pool in list(_pools):
        _inherited.extend(pool._idle)
        pool._idle.clear()


_inherited: list[object] = []
os.register_at_fork(before=_before_fork, after_in_child=_in_child)
