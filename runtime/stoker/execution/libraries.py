"""Keeping the state of the app's libraries from passing between attempts.

Each has a module under `stoker.integrations`, imported only if the app has that library.
"""

import sys
from collections.abc import Callable, Iterator
from functools import cache
from importlib import import_module
from typing import TypeVar

from stoker.execution.scope import Attempt
from stoker.model.errors import JobTimeout

T = TypeVar("T")

_MODULES = {
    "sentry_sdk": "sentry",
    "django.db": "django.connections",
    "sqlalchemy": "sqlalchemy.connections",
    "asyncio": "asyncio",
}


class Integration:
    """What one library needs around one attempt. It is created in the attempt's context."""

    is_database = False
    """Whether the library has statements to cancel at a timeout, and connections to clean up."""

    def __init__(self, *, owns_process: bool) -> None:
        self.owns_process = owns_process
        """False if a host, such as a test runner, has connections of its own in this process."""

    @staticmethod
    def is_configured() -> bool:
        """Whether the app uses the library, which another one may only have imported."""
        return True

    def describe(self, attempt: Attempt) -> None:
        """Receive the attempt's details. Not called for a listener or a schedule's `when`."""

    def prepare(self) -> None:
        """Run before the middleware, under the job's timeout."""

    def clean_up(self, *, timed_out: bool) -> None:
        """Run after middleware and resources have closed. An error does not change the outcome."""

    def report(self, error: BaseException | None, seconds: float) -> None:
        """Run last, with the error that the attempt failed with, for at most this long."""


class Integrations:
    """The integrations of one attempt. Iterating also finds a library that the job imported."""

    def __init__(self, attempt: Attempt, *, owns_process: bool) -> None:
        self._attempt = attempt
        self._owns_process = owns_process
        self._active: dict[str, Integration] = {}

    def __iter__(self) -> Iterator[Integration]:
        for library, name in _MODULES.items():
            if library in sys.modules and name not in self._active:
                kind = _load(name)
                if kind.is_configured():
                    self._active[name] = kind(owns_process=self._owns_process)
                    self._active[name].describe(self._attempt)
        return iter(self._active.values())


def with_clean_connections(action: Callable[[], T], *, owns_process: bool) -> T:
    """Run the app's code outside an attempt, and clean up its database connections."""
    kinds = (_load(name) for library, name in _MODULES.items() if library in sys.modules)
    databases = [k(owns_process=owns_process) for k in kinds if k.is_database and k.is_configured()]
    for database in databases:
        database.prepare()
    try:
        return action()
    finally:
        for database in databases:
            database.clean_up(timed_out=isinstance(sys.exception(), JobTimeout))


@cache
def _load(name: str) -> type[Integration]:
    kind: type[Integration] = import_module(f"stoker.integrations.{name}").INTEGRATION
    return kind
