"""A connection that can give up on a statement.

The limit is kept by the client. Behind a transaction pooler, a `lock_timeout` would either leak
into other clients' sessions or cost each statement a round trip.
"""

from collections.abc import Callable
from contextlib import suppress
from functools import cached_property
from time import monotonic
from typing import Any, TypeVar

import psycopg
from psycopg.abc import PQGen

T = TypeVar("T")

LONGEST_WAIT: float = 10
"""For how many seconds a statement may wait, as for a table that a migration has locked."""
CANCEL_WAIT = 2
"""How long the server then has to accept the cancellation, and again to act on it."""


class Overdue(psycopg.OperationalError):
    """A statement was given up after `LONGEST_WAIT`."""


class Connection(psycopg.Connection[Any]):
    """Adds a time limit, and a cursor for calls, which is much cheaper to reuse than to make."""

    _is_limited = False

    @cached_property
    def caller(self) -> psycopg.Cursor[Any]:
        """The cursor."""
        return self.cursor()

    def limited(self, request: Callable[..., T], *arguments: Any) -> T:
        """Call `request(self, *arguments)`. After `Overdue`, the connection must be closed."""
        self._is_limited = True
        try:
            return request(self, *arguments)
        finally:
            self._is_limited = False

    def wait(self, gen: PQGen[T], *arguments: Any, **options: Any) -> T:
        """Wait for the server. psycopg resumes `gen` ten times a second, even with no answer."""
        return super().wait(self._watched(gen) if self._is_limited else gen, *arguments, **options)

    def _watched(self, gen: PQGen[T]) -> PQGen[T]:
        deadline, is_cancelled = monotonic() + LONGEST_WAIT, False
        try:
            wanted = next(gen)
            while True:
                ready = yield wanted
                if not ready and monotonic() >= deadline:
                    if is_cancelled:
                        raise Overdue
                    # Merely closing would leave the statement to run once it had its lock.
                    with suppress(psycopg.Error):
                        self.cancel_safe(timeout=CANCEL_WAIT)
                    deadline, is_cancelled = monotonic() + CANCEL_WAIT, True
                wanted = gen.send(ready)
        except StopIteration as finished:
            result: T = finished.value
            return result
        except psycopg.Error:
            if is_cancelled:
                raise Overdue from None
            raise
