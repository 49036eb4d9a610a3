"""OpenTelemetry: a producer span for each dispatch, and a consumer span for each attempt.

No span holds an argument, or an exception's text, which can quote one.
"""

import atexit
import re
from collections.abc import Mapping
from contextlib import ExitStack
from functools import cache
from typing import Self

from opentelemetry import context as contexts
from opentelemetry import trace
from opentelemetry.trace import Link, SpanContext, SpanKind, StatusCode, TraceFlags
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from stoker.execution.libraries import Integration
from stoker.execution.scope import Scope
from stoker.execution.tracing import FLUSHING, Sending, Tracer, flush_traces, tolerating
from stoker.model.outcome import Outcome
from stoker.model.plans import Context

# Not the app's own propagator: every worker must read the format, and baggage would be logged.
_W3C = TraceContextTextMapPropagator()
_X_RAY_ROOT = re.compile(r"Root=1-([0-9a-f]{8})-([0-9a-f]{24})\b")
_X_RAY_PARENT = re.compile(r"Parent=([0-9a-f]{16})\b")


class _Span:
    """A span that is current from `start` until `end`, neither of which raises."""

    def __init__(self, operation: str, queue: str | None) -> None:
        self.attributes: dict[str, str | int | None] = {
            "messaging.system": "stoker",
            "messaging.operation.name": operation,
            "messaging.operation.type": operation,
            "messaging.destination.name": queue,
        }
        self._name = f"{operation} {queue}" if queue else operation
        self._span: trace.Span = trace.INVALID_SPAN
        self._exits = ExitStack()

    def start(self, kind: SpanKind, parent: SpanContext, links: list[SpanContext]) -> None:
        with tolerating("starting a span"):
            within = trace.set_span_in_context(trace.NonRecordingSpan(parent))
            linked = [Link(other) for other in links if other.is_valid]
            tracer = _tracer_of(trace.get_tracer_provider())
            self._span = tracer.start_span(self._name, within, kind, self._known(), linked)
            token = contexts.attach(trace.set_span_in_context(self._span))
            self._exits.callback(contexts.detach, token)

    def end(self, error_type: str | None) -> None:
        with tolerating("ending a span"), self._exits:
            self.attributes["error.type"] = error_type
            self._span.set_attributes(self._known())
            if error_type:
                self._span.set_status(StatusCode.ERROR)
            self._span.end()

    def _known(self) -> dict[str, str | int]:
        return {key: value for key, value in self.attributes.items() if value is not None}


class _Send(Sending):
    def __init__(self, name: str | None, queue: str | None) -> None:
        self._span = _Span("send", queue)
        self._span.attributes["stoker.job" if queue else "stoker.workflow"] = name

    def __enter__(self) -> Self:
        self._span.start(SpanKind.PRODUCER, _current(), [])
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self._span.end(None if error is None else type(error).__name__)

    def one(self, job_id: str) -> str:
        self._span.attributes["messaging.message.id"] = job_id
        return job_id

    def many(self, count: int) -> int:
        self._span.attributes["messaging.batch.message_count"] = count
        return count


class OpenTelemetryTracer(Tracer):
    """Uses the global tracer provider."""

    keys = ("traceparent", "tracestate")

    def is_configured(self) -> bool:
        """Whether the app has set a provider."""
        unset = (trace.ProxyTracerProvider, trace.NoOpTracerProvider)
        return not isinstance(trace.get_tracer_provider(), unset)

    def headers(self) -> Mapping[str, str]:
        """The W3C trace context of the current span."""
        carrier: dict[str, str] = {}
        _W3C.inject(carrier)
        return carrier

    def sending(self, name: str | None, queue: str | None) -> Sending:
        """The producer span of a dispatch."""
        return _Send(name, queue)

    def flush(self) -> None:
        """Export the spans that have ended."""
        if force_flush := getattr(trace.get_tracer_provider(), "force_flush", None):
            force_flush(FLUSHING * 1000)


TRACER = OpenTelemetryTracer()


class OpenTelemetryIntegration(Integration):
    """Puts an attempt or a failure hook in a span, in the trace that dispatched its job."""

    is_configured = staticmethod(TRACER.is_configured)

    def describe(self, scope: Scope) -> None:
        """Start the span. It is linked to the dispatch, and to the invocation's span if any."""
        attempt = scope.attempt
        self._span = _Span("on_failure" if scope.is_hook else "process", attempt.queue)
        self._span.attributes |= {
            "messaging.operation.type": "process",
            "messaging.message.id": attempt.job_id,
            "stoker.job": attempt.job,
            "stoker.attempt": attempt.number,
            "stoker.schedule": attempt.schedule,
            "stoker.batch": attempt.batch.id if attempt.batch else None,
        }
        sender, ambient = _sender(attempt.context), _current()
        # Never the parent: Lambda marks its header as not sampled unless X-Ray is turned on.
        x_ray = _x_ray(scope.attributes.get("AWSTraceHeader", ""))
        if sender.is_valid:
            self._span.start(SpanKind.CONSUMER, sender, [sender, ambient, x_ray])
        else:
            self._span.start(SpanKind.CONSUMER, ambient, [x_ray])

    def report(self, outcome: Outcome, seconds: float) -> None:
        """End the span. The provider's processors decide when it is exported."""
        fault, otherwise = outcome.fault, "suspended" if outcome.suspension else "success"
        self._span.attributes["stoker.outcome"] = fault.cause if fault else otherwise
        self._span.end((fault.type or fault.cause) if fault and outcome.is_error else None)


@cache
def _tracer_of(provider: trace.TracerProvider) -> trace.Tracer:
    # The provider's own exit handler is optional, and runs after this one.
    atexit.register(flush_traces)
    return provider.get_tracer("stoker")


def _current() -> SpanContext:
    return trace.get_current_span().get_span_context()


def _sender(context: Context) -> SpanContext:
    carrier = {key: value for key in TRACER.keys if isinstance(value := context.get(key), str)}
    return trace.get_current_span(_W3C.extract(carrier, contexts.Context())).get_span_context()


def _x_ray(header: str) -> SpanContext:
    root, parent = _X_RAY_ROOT.search(header), _X_RAY_PARENT.search(header)
    if not (root and parent):
        return trace.INVALID_SPAN_CONTEXT
    flags = TraceFlags(TraceFlags.SAMPLED if "Sampled=1" in header else TraceFlags.DEFAULT)
    return SpanContext(int(root[1] + root[2], 16), int(parent[1], 16), True, flags)


INTEGRATION = OpenTelemetryIntegration
