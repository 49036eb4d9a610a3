"""Gives each attempt its own Sentry scope, and reports the exception that it fails with."""

import threading
from contextlib import ExitStack, suppress
from contextvars import copy_context
from typing import TYPE_CHECKING, Any

import sentry_sdk

from stoker.execution.libraries import Integration
from stoker.execution.scope import Attempt

if TYPE_CHECKING:
    from sentry_sdk.types import Event, Hint


class SentryIntegration(Integration):
    """Applies to every event of the attempt, including those that the job captures itself."""

    def __init__(self, *, owns_process: bool) -> None:
        super().__init__(owns_process=owns_process)
        self._has_events = False
        self._exits = ExitStack()
        scope = self._exits.enter_context(sentry_sdk.isolation_scope())
        scope.clear_breadcrumbs()
        scope.add_event_processor(self._process)

    @staticmethod
    def is_configured() -> bool:
        """Whether the app has initialized version 2 or later of the SDK."""
        return hasattr(sentry_sdk, "isolation_scope") and sentry_sdk.is_initialized()

    def describe(self, attempt: Attempt) -> None:
        """Tag every event with the job."""
        scope = sentry_sdk.get_isolation_scope()
        scope.set_tag("stoker.job", attempt.job)
        scope.set_tag("stoker.job_id", attempt.job_id)
        scope.set_tag("stoker.queue", attempt.queue)
        scope.set_tag("stoker.attempt", str(attempt.number))

    def report(self, error: BaseException | None, seconds: float) -> None:
        """Send the error and any other events, waiting at most `seconds`, and close the scope."""
        with self._exits:
            if error is not None or self._has_events:
                # In a thread, because a transport or a `before_send` can ignore a time limit.
                call = (_send, error, seconds)
                sender = threading.Thread(
                    target=copy_context().run, args=call, name="stoker-sentry", daemon=True
                )
                sender.start()
                sender.join(seconds)

    def _process(self, event: "Event", hint: "Hint") -> "Event":
        """Remove frames' variables and queries' parameters, since they hold the job's arguments."""
        self._has_events = True
        parts: Any = event
        exceptions, threads = (parts.get(k, {}).get("values", ()) for k in ("exception", "threads"))
        for part in (parts, *exceptions, *threads):
            for frame in (part.get("stacktrace") or {}).get("frames", ()):
                frame.pop("vars", None)
        for step in (*parts.get("breadcrumbs", {}).get("values", ()), *parts.get("spans", ())):
            (step.get("data") or {}).pop("db.params", None)
        return event


def _send(error: BaseException | None, seconds: float) -> None:
    if error is not None:
        with suppress(Exception):  # The SDK cannot describe every exception class.
            sentry_sdk.capture_exception(error)
    sentry_sdk.flush(seconds)


INTEGRATION = SentryIntegration
