"""Keeping the state of the app's libraries from passing between attempts.

Each has a module under `stoker.integrations`, imported only if the app has that library.
"""

import sys
from collections.abc import Callable
from functools import cache
from importlib import import_module
from typing import TypeVar

from msgspec import Struct

from stoker.execution.scope import Scope
from stoker.execution.tracing import TRACING_MODULES
from stoker.model.errors import JobTimeout
from stoker.model.outcome import Outcome

T = TypeVar("T")

_MODULES = {
    **TRACING_MODULES,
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

    def describe(self, scope: Scope) -> None:
        """Receive the attempt's details. Not called for a listener or a schedule's `when`."""

    def prepare(self) -> None:
        """Run before the middleware, under the job's timeout."""

    def has_uncommitted_work(self) -> bool:
        """Whether the attempt is inside a transaction, or has written without committing."""
        return False

    def clean_up(self, *, timed_out: bool) -> None:
        """Run after middleware and resources have closed. An error does not change the outcome."""

    def report(self, outcome: Outcome, seconds: float) -> None:
        """Run last, with the outcome that is to be recorded, for at most this long."""


class Integrations(Struct):
    """The integrations of one attempt."""

    scope: Scope
    owns_process: bool
    active: list[Integration] = []
    has_database: bool = False
    started: list[str] = []
    """The library of each active integration."""

    def find(self) -> None:
        """Start one for each library that is in use. Repeat it to find any that a job imported."""
        for library in _MODULES:
            if library in sys.modules and library not in self.started:
                kind = _load(library)
                if kind.is_configured():
                    integration = kind(owns_process=self.owns_process)
                    self.started.append(library)
                    self.active.append(integration)
                    self.has_database |= kind.is_database
                    integration.describe(self.scope)


def with_clean_connections(action: Callable[[], T], *, owns_process: bool) -> T:
    """Run the app's code outside an attempt, and clean up its database connections."""
    kinds = (_load(library) for library in _MODULES if library in sys.modules)
    databases = [k(owns_process=owns_process) for k in kinds if k.is_database and k.is_configured()]
    for database in databases:
        database.prepare()
    try:
        return action()
    finally:
        for database in databases:
            database.clean_up(timed_out=isinstance(sys.exception(), JobTimeout))


@cache
def _load(library: str) -> type[Integration]:
    kind: type[Integration] = import_module(f"stoker.integrations.{_MODULES[library]}").INTEGRATION
    return kind
