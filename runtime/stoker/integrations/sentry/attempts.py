"""Gives each attempt its own Sentry scope, in its dispatch's trace, and reports its exception."""

import threading
from collections.abc import Mapping
from contextlib import ExitStack, suppress
from contextvars import copy_context
from typing import TYPE_CHECKING, Any

import sentry_sdk

from stoker.execution.libraries import Integration
from stoker.execution.scope import Attempt, Scope
from stoker.execution.tracing import FLUSHING, Tracer, tolerating
from stoker.model.outcome import Outcome

if TYPE_CHECKING:
    from sentry_sdk.types import Event, Hint

_HEADERS = {"sentry-trace": "sentry-trace", "sentry-baggage": "baggage"}
"""The HTTP header that each key of a job's context stands for."""


class SentryTracer(Tracer):
    """Passes Sentry's trace on to jobs."""

    keys = tuple(_HEADERS)

    def is_configured(self) -> bool:
        """Whether the SDK has somewhere to send events."""
        return SentryIntegration.is_configured() and sentry_sdk.get_client().transport is not None

    def headers(self) -> Mapping[str, str]:
        """The current trace, and Sentry's own part of the baggage, which decides sampling."""
        values = sentry_sdk.get_traceparent(), sentry_sdk.get_baggage()
        return {key: value for key, value in zip(self.keys, values, strict=True) if value}

    def flush(self) -> None:
        """Send the spans, check-ins and events that are waiting."""
        sentry_sdk.flush(FLUSHING)


class SentryIntegration(Integration):
    """Applies to every event of the attempt, including those that the job captures itself."""

    def __init__(self, *, owns_process: bool) -> None:
        super().__init__(owns_process=owns_process)
        self._has_events = False
        self._span: Any = None
        self._exits = ExitStack()
        scope = self._exits.enter_context(sentry_sdk.isolation_scope())
        scope.clear_breadcrumbs()
        scope.add_event_processor(self._process)

    @staticmethod
    def is_configured() -> bool:
        """Whether the app has initialized version 2 or later of the SDK."""
        return hasattr(sentry_sdk, "isolation_scope") and sentry_sdk.is_initialized()

    def describe(self, scope: Scope) -> None:
        """Tag every event with the job, and continue the trace that dispatched it."""
        attempt, tags = scope.attempt, sentry_sdk.get_isolation_scope()
        tags.set_tag("stoker.job", attempt.job)
        tags.set_tag("stoker.job_id", attempt.job_id)
        tags.set_tag("stoker.queue", attempt.queue)
        tags.set_tag("stoker.attempt", str(attempt.number))
        with tolerating("starting a span"):
            self._span = _start_span(attempt, "function" if scope.is_hook else "queue.process")

    def report(self, outcome: Outcome, seconds: float) -> None:
        """Send the error and any other events, waiting at most `seconds`, and close the scope."""
        error = outcome.exception if outcome.is_error else None
        with self._exits:
            try:
                self._send_events(error, seconds)
            finally:
                if self._span is not None:
                    _end_span(self._span, has_failed=outcome.is_error)

    def _send_events(self, error: BaseException | None, seconds: float) -> None:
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


def _start_span(attempt: Attempt, operation: str) -> Any:
    """Start the root span of an attempt. The SDK records it only if tracing is turned on."""
    given = {header: attempt.context.get(key) for key, header in _HEADERS.items()}
    headers = {header: value for header, value in given.items() if isinstance(value, str)}
    details: dict[str, Any] = {
        "messaging.system": "stoker",
        "messaging.destination.name": attempt.queue,
        "messaging.message.id": attempt.job_id,
        "messaging.message.retry.count": max(attempt.number - 1, 0),
    }
    sdk: Any = sentry_sdk
    if not _has_transactions():
        sdk.traces.continue_trace(headers)
        details |= {"sentry.op": operation, "sentry.segment.name.source": "task"}
        return sdk.traces.start_span(name=attempt.job, attributes=details, parent_span=None)
    sdk.get_isolation_scope().set_new_propagation_context()  # Without headers, it keeps the last.
    continued = sdk.continue_trace(headers, op=operation, name=attempt.job, source="task")
    transaction = sdk.start_transaction(continued).__enter__()
    for key, value in details.items():
        transaction.set_data(key, value)
    return transaction


def _end_span(span: Any, *, has_failed: bool) -> None:
    if _has_transactions():
        span.set_status("internal_error" if has_failed else "ok")
    else:
        span.status = "error" if has_failed else "ok"
    span.__exit__(None, None, None)


def _has_transactions() -> bool:
    """Version 2 of the SDK has, unless it is told to stream spans as version 3 always does."""
    options = sentry_sdk.get_client().options
    streams = "stream" in (
        options.get("trace_lifecycle"),
        (options.get("_experiments") or {}).get("trace_lifecycle"),
    )
    return hasattr(sentry_sdk, "start_transaction") and not streams


def _send(error: BaseException | None, seconds: float) -> None:
    if error is not None:
        with suppress(Exception):  # The SDK cannot describe every exception class.
            sentry_sdk.capture_exception(error)
    sentry_sdk.flush(seconds)


INTEGRATION = SentryIntegration
TRACER = SentryTracer()
