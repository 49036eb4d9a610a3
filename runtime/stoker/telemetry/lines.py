"""What is logged and measured for each event.

The text of a job's own exception can quote its arguments. So a line gives the exception's type and
where it was raised, and the text stays in the table.
"""

import logging
import os
from datetime import datetime
from typing import Any

from msgspec import Struct, structs

from stoker.model import events
from stoker.model.errors import JobTimeout, StokerError
from stoker.telemetry.frames import stack_frames

NAMESPACE = "Stoker"
STACK_WIDE = ("Failed", "DeadLetters")
"""Also counted for the whole stack, so that one alarm covers every queue."""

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
    level: int
    message: str
    fields: dict[str, Any]
    metrics: dict[str, tuple[float, str]]
    """Each metric's value and unit."""
    measured_at: datetime | None = None
    """The time of the metrics, if it is not the time of the line."""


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
        # The alarms subtract this from one function's Errors, in the period that Lambda used.
        metrics["Replaced"], measured_at = (1, "Count"), event.invoked_at
        if function := os.environ.get("AWS_LAMBDA_FUNCTION_NAME"):
            fields["function"] = function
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


def embedded_metrics(line: Line, stack: str, now: float, *, by_job: bool) -> dict[str, Any]:
    """The fields that make CloudWatch read a log line as metrics."""
    if not line.metrics:
        return {}
    dimensions = [["stack", "queue"]] if "queue" in line.fields else [["stack"]]
    if "function" in line.fields:
        dimensions.append(["stack", "function"])
    if by_job and line.fields.get("job"):
        dimensions.append(["stack", "job"])
    metrics = [{"Name": name, "Unit": unit} for name, (_, unit) in line.metrics.items()]
    directives = [{"Namespace": NAMESPACE, "Dimensions": dimensions, "Metrics": metrics}]
    if alarming := [metric for metric in metrics if metric["Name"] in STACK_WIDE]:
        directives.append({"Namespace": NAMESPACE, "Dimensions": [["stack"]], "Metrics": alarming})
    values = {name: value for name, (value, _) in line.metrics.items()}
    moment = line.measured_at.timestamp() if line.measured_at else now
    header = {"Timestamp": int(moment * 1000), "CloudWatchMetrics": directives}
    return {"stack": stack, **values, "_aws": header}
