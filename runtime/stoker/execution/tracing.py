"""Carrying a trace from a dispatch to its job, for the tracing libraries that the app uses.

Each has a module under `stoker.integrations`, imported only if the app has that library.
"""

import logging
import sys
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import cache
from importlib import import_module
from time import monotonic
from typing import Self

from stoker.model.plans import Context
from stoker.model.quotas import CONTEXT_BYTES
from stoker.serialization import wire

# OpenTelemetry's API alone records nothing, and web frameworks import it.
TRACING_MODULES = {"opentelemetry.sdk.trace": "opentelemetry", "sentry_sdk": "sentry.attempts"}

FLUSHING = 2
"""The most time that a library gets to send what it has recorded."""

_log = logging.getLogger("stoker.tracing")


class Sending:
    """A context manager around one dispatch. This one records nothing."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        """End the dispatch."""

    def one(self, job_id: str) -> str:
        """Note the id that was dispatched, and return it."""
        return job_id

    def many(self, count: int) -> int:
        """Note how many calls were dispatched, and return that."""
        return count


_UNTRACED = Sending()


class Tracer:
    """What one tracing library does outside an attempt."""

    keys: tuple[str, ...] = ()
    """The keys that it adds to a job's context. The first names the trace and the span."""
    _flusher: threading.Thread | None = None

    def is_configured(self) -> bool:
        """Whether the app uses the library, which another one may only have imported."""
        raise NotImplementedError

    def headers(self) -> Mapping[str, str]:
        """The values of `keys` for a job that is dispatched from here. Empty outside a trace."""
        raise NotImplementedError

    def flush(self) -> None:
        """Send what has been recorded. It may block for any length of time."""
        raise NotImplementedError

    def sending(self, name: str | None, queue: str | None) -> Sending | None:
        """A record of one dispatch, if the library keeps one."""
        return None

    def flush_within(self, seconds: float) -> None:
        """Flush in a thread, because exporters and transports can ignore a time limit."""
        deadline = monotonic() + seconds
        if self._flusher:  # While one is stuck, no others pile up behind it.
            self._flusher.join(seconds)
            if self._flusher.is_alive():
                return
        flush = tolerating("flushing traces")(self.flush)
        flusher = threading.Thread(target=flush, name="stoker-flush", daemon=True)
        flusher.start()
        self._flusher = flusher
        flusher.join(max(deadline - monotonic(), 0))


def sending(name: str | None = None, queue: str | None = None) -> Sending:
    """Wrap the dispatch of one job to a queue, of a chain or a batch, or of many calls."""
    for tracer in _tracers():
        if record := tracer.sending(name, queue):
            return record
    return _UNTRACED


def with_trace(context: Context, inherited: Context) -> Context:
    """A job's context with the current trace in place of the one that its parent job was sent in.

    A trace that the app has put there itself stays, and none is added that would not fit.
    """
    for tracer in _tracers():
        key = tracer.keys[0]
        if context.get(key) not in (None, inherited.get(key)):
            continue
        with tolerating("reading the current trace"):
            if headers := tracer.headers():
                rest = {name: value for name, value in context.items() if name not in tracer.keys}
                choices = (rest | dict(headers), rest | {key: headers[key]})
                context = next(filter(_fits, choices), context)
    return context


def flush_traces(seconds: float = FLUSHING) -> None:
    """Send what each library has recorded, taking at most this long in all."""
    deadline, tracers = monotonic() + min(seconds, FLUSHING), _tracers()
    for position, tracer in enumerate(tracers):
        with tolerating("flushing traces"):
            tracer.flush_within(max(deadline - monotonic(), 0) / (len(tracers) - position))


@contextmanager
def tolerating(doing: str) -> Iterator[None]:
    """Log an error and go on, so that a broken sampler or processor costs no job."""
    try:
        yield
    except Exception as error:
        _log.warning("%s while %s.", type(error).__name__, doing)


def _fits(context: Context) -> bool:
    return len(wire.canonical(context)) <= CONTEXT_BYTES


def _tracers() -> list[Tracer]:
    tracers = []
    for library in TRACING_MODULES:
        if library in sys.modules and (tracer := _load(library)).is_configured():
            tracers.append(tracer)
    return tracers


@cache
def _load(library: str) -> Tracer:
    tracer: Tracer = import_module(f"stoker.integrations.{TRACING_MODULES[library]}").TRACER
    return tracer
