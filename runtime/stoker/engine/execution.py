"""One run of the app's code: its timeout, and the clean-up that follows it."""

import sys
from collections.abc import Awaitable, Callable
from contextlib import nullcontext, suppress
from functools import partial
from inspect import isawaitable
from time import CLOCK_MONOTONIC, clock_gettime
from typing import Any

from stoker.core import callables
from stoker.core.errors import JobTimeout
from stoker.engine.alarm import Alarm
from stoker.engine.bus import Bus
from stoker.engine.integrations import Integrations
from stoker.engine.scope import Scope, entered
from stoker.engine.statements import Statements

CLOSING = 1
"""The least time that middleware and resources get to close, as after a timeout."""
CANCELLING = 1
"""How long an async job has to act on its cancellation, before `SIGALRM` interrupts it."""


class Execution:
    """Runs a job or a failure hook once. Create it in the context that the code is to run in."""

    def __init__(
        self, scope: Scope, integrations: Integrations, alarm: Alarm, bus: Bus, allowed: float
    ) -> None:
        self._scope = scope
        self._integrations = integrations
        self._alarm = alarm
        self._bus = bus
        self._allowed = allowed
        self._statements = Statements()
        self._has_database = any(integration.is_database for integration in integrations)
        self._deadline = clock_gettime(CLOCK_MONOTONIC) + allowed

    def run(self, action: Callable[[], object]) -> None:
        """Run a sync or async action, close its scope, and clean up after its libraries."""
        with self._alarm.backstop(self._allowed), entered(self._scope):
            try:
                self._run_and_close(action)
            finally:
                self._clean_up(timed_out=isinstance(sys.exception(), JobTimeout))

    def _run_and_close(self, action: Callable[[], object]) -> None:
        try:
            self._call(action)
        except JobTimeout:
            with suppress(Exception):  # A timeout stands, whatever middleware makes of it.
                self._close(*sys.exc_info())
            raise
        except BaseException:
            self._close(*sys.exc_info())
            raise
        self._close(None, None, None)

    def _call(self, action: Callable[[], object]) -> None:
        def prepared() -> object:
            for integration in self._integrations:
                integration.prepare()
            return action()

        result = self._limit(self._allowed, prepared)
        if isawaitable(result):
            result = self._limit(self._left() + CANCELLING, partial(self._await, result))
        callables.require_ran(result)

    def _await(self, awaitable: Awaitable[object]) -> object:
        from stoker.engine import event_loop

        return event_loop.run(
            self._scope.finish(awaitable),
            timeout=self._left(),
            on_timeout=self._statements.cancel,
            on_damage=self._alarm.request_replacement,
        )

    def _close(self, *exception: Any) -> None:
        if self._scope.is_open:
            self._limit(max(self._left(), CLOSING), partial(self._scope.exits.__exit__, *exception))

    def _clean_up(self, *, timed_out: bool) -> None:
        if self._alarm.replacement:  # Exiting closes every connection, even one that is stuck.
            return
        for integration in self._integrations:
            if not integration.is_database:
                continue
            try:
                clean_up = partial(integration.clean_up, timed_out=timed_out)
                self._alarm.limit(max(self._left(), CLOSING), clean_up)
            except (Exception, JobTimeout) as error:
                self._bus.trouble("cleaning up after a job", error, self._scope.attempt.job_id)
                self._alarm.request_replacement("A job's connections could not be cleaned up.")

    def _limit(self, seconds: float, action: Callable[[], object]) -> object:
        """`Alarm.limit`, with the running statements cancelled when the time is up."""

        def cancellable() -> object:
            self._statements.cancel_on_alarm()
            return action()

        with self._statements.cancelled_after(seconds) if self._has_database else nullcontext():
            return self._alarm.limit(seconds, cancellable)

    def _left(self) -> float:
        return max(self._deadline - clock_gettime(CLOCK_MONOTONIC), 0)
