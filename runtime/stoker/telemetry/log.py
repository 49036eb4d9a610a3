"""One JSON log line for each event, in Powertools' format.

The text of a job's own exception can quote its arguments. So a line gives only the exception's type
and where it was raised, and the text is stored with the job.
"""

import json
import logging
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from datetime import UTC, datetime
from functools import cached_property
from typing import Any

from msgspec import Struct, structs

from stoker.model import events
from stoker.model.errors import JobTimeout, StokerError
from stoker.model.tracebacks import stack_frames
from stoker.telemetry.isolation import Isolation
from stoker.telemetry.output import Output

LEVELS = {logging.INFO: "INFO", logging.WARNING: "WARNING", logging.ERROR: "ERROR"}

_ENCODER = json.JSONEncoder(default=str, ensure_ascii=False, separators=(",", ":"))
_KINDS: dict[type[events.Event], tuple[int, str, str | None]] = {
    events.JobSucceeded: (logging.INFO, "succeeded", "Succeeded"),
    events.JobReleased: (logging.INFO, "released", "Released"),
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
        if line := line_for(event):
            text = _ENCODER.encode(self.format(line, datetime.now(UTC)))
            self._output.write_line(text, critical=line.level >= logging.ERROR)

    def format(self, line: Line, now: datetime) -> dict[str, Any]:
        """Return the JSON fields of a line. A back end extends this to publish its metrics."""
        return {
            **self._levels[line.level],
            "message": line.message,
            "timestamp": now.isoformat(timespec="milliseconds"),
            "service": "stoker",
            **line.fields,
        }

    @contextmanager
    def scope(self, keys: Mapping[str, Any]) -> Iterator[None]:
        """Run the app's code with these keys in its log lines, and clean up after it."""
        with self._output.protected(), self._isolation.scope(keys):
            yield

    @cached_property
    def _output(self) -> Output:
        return Output()  # On first use, so that a producer's streams are left alone.


def line_for(event: events.Event) -> Line | None:
    """Describe an event's log line. Returns None for an event that is not logged."""
    if type(event) not in _KINDS:
        return None
    level, message, counter = _KINDS[type(event)]
    fields: dict[str, Any] = {
        name: value.isoformat() if isinstance(value, datetime) else value
        for name, value in structs.asdict(event).items()
        if name != "exception" and value is not None and value != {}
    }
    metrics: dict[str, tuple[float, str]] = {counter: (1, "Count")} if counter else {}
    for field, metric in (("duration", "RunTime"), ("waited", "QueueWait")):
        if field in fields:
            metrics[metric] = (round(fields.pop(field) * 1000, 1), "Milliseconds")
    measured_at = None
    if isinstance(event, events.WorkerStopping) and event.replaced:
        # The alarms subtract this from the errors of the period in which the invocation began.
        metrics["Replaced"], measured_at = (1, "Count"), event.invoked_at
    if (exception := getattr(event, "exception", None)) is not None:
        ours = isinstance(exception, StokerError | JobTimeout)
        fields["error"] = str(exception) if ours else type(exception).__name__
        fields["stack_frames"] = stack_frames(exception)
    if fault := fields.pop("fault", None):
        fields |= {"cause": fault.cause, "error": fault.loggable}
        if fault.cause == "timeout":
            metrics["TimedOut"] = (1, "Count")
        if fault.cause == "dead letter":
            metrics["DeadLetters"] = (1, "Count")
    return Line(level, message, fields, metrics, measured_at)
