"""Publishing events to the log and to the app's listeners."""

from collections.abc import Awaitable, Callable, Mapping
from contextlib import AbstractContextManager
from contextvars import copy_context
from functools import partial
from inspect import isawaitable
from typing import Any, Protocol

from msgspec import Struct

from stoker.model import callables
from stoker.model.events import Event, JobDispatched, Trouble
from stoker.process.timeouts import Timeouts
from stoker.registry import Listener, Registry

LISTENER_TIMEOUT = 5

Around = Callable[[Callable[[], object]], object]
"""Calls a function of the app's, with whatever its libraries need before and after."""


class Telemetry(Protocol):
    """Where a back end sends log lines and metrics."""

    def record(self, event: Event) -> None:
        """Log an event and count its metrics."""

    def scope(self, keys: Mapping[str, Any]) -> AbstractContextManager[None]:
        """Put keys on every log line, and undo what the code inside does to logs and metrics."""


class EventBus:
    """Records each event, and calls its listeners. A listener's error never affects a job."""

    def __init__(
        self, registry: Registry, telemetry: Telemetry, timeouts: Timeouts, around: Around
    ) -> None:
        self._registry = registry
        self._telemetry = telemetry
        self._timeouts = timeouts
        self._around = around

    def emit(self, event: Event, *, timed: bool = True) -> list[object]:
        """Publish an event, and return what its listeners returned.

        A listener has no timeout in a producer, where the signal handlers belong to the app.
        """
        self._telemetry.record(event)
        if not self._registry.listeners:
            return []
        timed = timed and not isinstance(event, JobDispatched)
        return [
            self._notify(listener, event, timed=timed)
            for kind, listener in self._registry.listeners
            if isinstance(event, kind)
        ]

    def trouble(self, doing: str, exception: BaseException, job_id: str | None = None) -> None:
        """Log an error that happened outside a job's own code. Listeners are not called."""
        self._telemetry.record(Trouble(doing=doing, exception=exception, job_id=job_id))

    def tolerating(self, doing: str, job_id: str | None = None) -> "_Tolerating":
        """Log any error and continue. Use this for a step that is optional, or is retried later."""
        return _Tolerating(self, doing, job_id)

    def call_app(self, action: Callable[[], object]) -> object:
        """Run a listener or a schedule's `when` under a timeout, in a context of its own."""
        with self._telemetry.scope({}):
            run = partial(copy_context().run, self._around, action)
            return self._timeouts.guard(LISTENER_TIMEOUT, run)

    def _notify(self, listener: Listener, event: Event, *, timed: bool) -> object:
        action = partial(self._call, listener, event)
        try:
            return self.call_app(action) if timed else copy_context().run(action)
        except KeyboardInterrupt:
            raise
        except BaseException as error:
            if not timed and not isinstance(error, Exception):
                raise  # The timeout of a job that is dispatching is not the listener's error.
            self._report(listener, event, error)
            return None

    def _call(self, listener: Listener, event: Event) -> object:
        if isawaitable(result := listener(event)):
            from stoker.process import event_loop

            # Async code that calls `dispatch` cannot wait here, so its loop runs the listener.
            if event_loop.start(partial(self._await, listener, event, result)):
                return None
            result = event_loop.run(result)
        callables.require_ran(result)
        return result

    async def _await(self, listener: Listener, event: Event, result: Awaitable[object]) -> None:
        try:
            callables.require_ran(await result)
        except Exception as error:
            self._report(listener, event, error)

    def _report(self, listener: Listener, event: Event, error: BaseException) -> None:
        name = getattr(listener, "__name__", "a listener")
        self.trouble(f"running the listener {name}", error, getattr(event, "job_id", None))


class _Tolerating(Struct):
    bus: EventBus
    doing: str
    job_id: str | None

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> bool:
        if isinstance(error, Exception):
            self.bus.trouble(self.doing, error, self.job_id)
        return isinstance(error, Exception)
