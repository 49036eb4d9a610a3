"""Telling the logs and the app's listeners what happened."""

from collections.abc import Awaitable, Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from contextvars import copy_context
from functools import partial
from inspect import isawaitable
from typing import Any, Protocol

from stoker.model import callables
from stoker.model.events import Event, JobDispatched, Trouble
from stoker.process.timeouts import Timeouts
from stoker.registry import Listener, Registry
from stoker.serialization.message import Message

LISTENER_TIMEOUT = 5


class Telemetry(Protocol):
    def record(self, event: Event) -> None: ...

    def scope(self, keys: Mapping[str, Any]) -> AbstractContextManager[None]:
        """Put keys on every log line, and undo what the code inside does to logs and metrics."""


class EventBus:
    def __init__(self, registry: Registry, telemetry: Telemetry, timeouts: Timeouts) -> None:
        self._registry = registry
        self._telemetry = telemetry
        self._timeouts = timeouts
        self.witness: Callable[[str, Message], None] = lambda job_id, message: None
        """Sees each message, arguments and all, which events never hold. For the test harness."""

    def emit(self, event: Event, *, timed: bool = True) -> list[object]:
        """Returns the listeners' answers. A producer's are not timed: it owns its signals."""
        self._telemetry.record(event)
        timed = timed and not isinstance(event, JobDispatched)
        return [
            self._tell(listener, event, timed=timed)
            for kind, listener in self._registry.listeners
            if isinstance(event, kind)
        ]

    def trouble(self, doing: str, exception: BaseException, job_id: str | None = None) -> None:
        self._telemetry.record(Trouble(doing=doing, exception=exception, job_id=job_id))

    @contextmanager
    def tolerating(self, doing: str, job_id: str | None = None) -> Iterator[None]:
        """Log an error and go on, for a step that something else will repeat or outlast."""
        try:
            yield
        except Exception as error:
            self.trouble(doing, error, job_id)

    def _tell(self, listener: Listener, event: Event, *, timed: bool) -> object:
        action = partial(copy_context().run, self._hear, listener, event)
        try:
            if not timed:
                return action()
            with self._telemetry.scope({}):
                return self._timeouts.guard(LISTENER_TIMEOUT, action)
        except KeyboardInterrupt:
            raise
        except BaseException as error:
            if not timed and not isinstance(error, Exception):
                raise  # The timeout of a job that is dispatching is not the listener's error.
            self._report(listener, event, error)
            return None

    def _hear(self, listener: Listener, event: Event) -> object:
        if isawaitable(answer := listener(event)):
            from stoker.process import event_loop

            # Async code that calls `dispatch` cannot wait here, so its loop runs the listener.
            if event_loop.start(partial(self._hear_later, listener, event, answer)):
                return None
            answer = event_loop.run(answer)
        callables.require_ran(answer)
        return answer

    async def _hear_later(
        self, listener: Listener, event: Event, answer: Awaitable[object]
    ) -> None:
        try:
            callables.require_ran(await answer)
        except Exception as error:
            self._report(listener, event, error)

    def _report(self, listener: Listener, event: Event, error: BaseException) -> None:
        name = getattr(listener, "__name__", "a listener")
        self.trouble(f"running the listener {name}", error, getattr(event, "job_id", None))
