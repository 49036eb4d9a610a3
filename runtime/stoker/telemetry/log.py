"""One JSON log line for each event, in Powertools' format.

The text of a job's own exception can quote its arguments. So a line gives only the exception's type
and where it was raised, and the text is stored with the job.
"""

import json
import logging
import time
from collections.abc import Mapping
from contextlib import AbstractContextManager
from datetime import UTC, datetime
from functools import cached_property, lru_cache
from typing import Any

import msgspec
from msgspec import Struct, structs

from stoker.model import events
from stoker.model.errors import JobTimeout, StokerError
from stoker.model.tracebacks import stack_frames
from stoker.telemetry.isolation import Isolation, LogFormats
from stoker.telemetry.output import Output, Streams

LEVELS = {logging.INFO: "INFO", logging.WARNING: "WARNING", logging.ERROR: "ERROR"}

_ENCODER = msgspec.json.Encoder(enc_hook=str)
_KINDS: dict[type[events.Event], tuple[int, str, str | None]] = {
    events.JobSucceeded: (logging.INFO, "succeeded", "Succeeded"),
    events.JobReleased: (logging.INFO, "released", "Released"),
    events.JobSuspended: (logging.INFO, "suspended", None),
    events.JobRetrying: (logging.WARNING, "retrying", "Retried"),
    events.JobSkipped: (logging.INFO, "skipped", "Skipped"),
    events.JobFailed: (logging.ERROR, "failed", "Failed"),
    events.JobCancelled: (logging.INFO, "cancelled", "Cancelled"),
    events.JobDeferred: (logging.INFO, "deferred", None),
    events.JobDuplicate: (logging.INFO, "duplicate", None),
    events.MessageIgnored: (logging.INFO, "ignored", None),
    events.SlotSent: (logging.INFO, "slot sent", None),
    events.SlotSkipped: (logging.WARNING, "slot skipped", None),
    events.TickFinished: (logging.INFO, "tick", "Ticks"),
    events.TickSkipped: (logging.INFO, "tick skipped", None),
    events.QueueBusy: (logging.WARNING, "queue busy", None),
    events.WorkerStopping: (logging.INFO, "worker stopping", None),
    events.Trouble: (logging.ERROR, "trouble", "Trouble"),
}


class Line(Struct, frozen=True):
    """What is logged and measured for one event."""

    level: int
    message: str
    fields: dict[str, Any]
    metrics: dict[str, tuple[float, str]]
    """Each metric's value and unit."""
    measured_at: datetime | None = None
    """The time of the metrics, if it is not the time of the line."""


class JsonLog:
    """Logs events to standard output, and keeps one job's logging state from the next."""

    def __init__(self) -> None:
        self._levels = {level: {"level": name} for level, name in LEVELS.items()}
        self._isolation = Isolation()

    def record(self, event: events.Event) -> None:
        """Write the event's log line, if it has one."""
        if type(event) in _KINDS and (line := line_for(event)):
            fields = self.format(line, _to_datetime(int(time.time() * 1000)))
            self._output.write_line(_encode(fields), critical=line.level >= logging.ERROR)

    def format(self, line: Line, now: datetime) -> dict[str, Any]:
        """Return the JSON fields of a line. A back end extends this to publish its metrics."""
        return {
            **self._levels[line.level],
            "message": line.message,
            "timestamp": _to_text(now),
            "service": "stoker",
            **line.fields,
        }

    def scope(self, keys: Mapping[str, Any]) -> AbstractContextManager[None]:
        """Run the app's code with these keys in its log lines, and clean up after it."""
        return _Scope(self._output, self._isolation, keys)

    @cached_property
    def _output(self) -> Output:
        return Output()  # On first use, so that a producer's streams are left alone.


class _Scope(Struct):
    """Restores the standard streams and Powertools' state after the app's code."""

    output: Output
    isolation: Isolation
    keys: Mapping[str, Any]
    streams: Streams = (None, None)
    formats: LogFormats = {}

    def __enter__(self) -> None:
        self.streams = self.output.save()
        self.formats = self.isolation.begin(self.keys)

    def __exit__(self, *exception: object) -> None:
        try:
            self.isolation.end(self.formats)
        finally:
            self.output.restore(self.streams)


def line_for(event: events.Event) -> Line | None:
    """Describe an event's log line. Returns None for an event that is not logged."""
    if (kind := _KINDS.get(type(event))) is None:
        return None
    level, message, counter = kind
    fields = {name: value for name, value in structs.asdict(event).items() if value is not None}
    if not fields.get("context", True):
        del fields["context"]
    metrics: dict[str, tuple[float, str]] = {counter: (1, "Count")} if counter else {}
    if "duration" in fields:
        metrics["RunTime"] = round(fields.pop("duration") * 10_000) / 10, "Milliseconds"
    if "waited" in fields:
        metrics["QueueWait"] = round(fields.pop("waited") * 10_000) / 10, "Milliseconds"
    line = Line(level, message, fields, metrics)
    return line if type(event) is events.JobSucceeded else _with_details(line, event)


def _with_details(line: Line, event: events.Event) -> Line:
    """Describe the times, the exception and the fault, none of which a success has."""
    fields, metrics = line.fields, line.metrics
    exception, fault = fields.pop("exception", None), fields.pop("fault", None)
    fields |= {name: at.isoformat() for name, at in fields.items() if isinstance(at, datetime)}
    if isinstance(event, events.WorkerStopping) and event.replaced:
        # The alarms subtract this from the errors of the period in which the invocation began.
        metrics["Replaced"] = (1, "Count")
        line = structs.replace(line, measured_at=event.invoked_at)
    if exception is not None:
        ours = isinstance(exception, StokerError | JobTimeout)
        fields["error"] = str(exception) if ours else type(exception).__name__
        fields["stack_frames"] = stack_frames(exception)
    if fault:
        fields |= {"cause": fault.cause, "error": fault.loggable}
        if fault.cause == "timeout":
            metrics["TimedOut"] = (1, "Count")
        if fault.cause == "dead letter":
            metrics["DeadLetters"] = (1, "Count")
    return line


def _encode(fields: dict[str, Any]) -> bytes:
    try:
        return _ENCODER.encode(fields)
    except UnicodeError:  # A lone surrogate, which is written as its escape.
        text = json.dumps(fields, default=str, ensure_ascii=False, separators=(",", ":"))
        return text.encode(errors="backslashreplace")


# A busy worker writes many lines in one millisecond.
@lru_cache(maxsize=1)
def _to_datetime(milliseconds: int) -> datetime:
    return datetime.fromtimestamp(milliseconds / 1000, UTC)


@lru_cache(maxsize=1)
def _to_text(moment: datetime) -> str:
    return moment.isoformat(timespec="milliseconds")
