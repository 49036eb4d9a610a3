"""What is logged and measured for each event.

The text of a job's own exception can quote its arguments. So a line gives the exception's type and
where it was raised, and the text stays in the table.
"""

import logging
import traceback
from datetime import datetime
from typing import Any

from msgspec import Struct, structs

from stoker.core import events
from stoker.core.errors import JobTimeout, StokerError
from stoker.core.outcome import users_frames

NAMESPACE = "Stoker"
FRAMES = 12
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


def line_for(event: events.Event) -> Line | None:
    if type(event) not in _KINDS:
        return None
    level, message, counter = _KINDS[type(event)]
    fields: dict[str, Any] = {
        name: value.isoformat() if isinstance(value, datetime) else value
        for name, value in structs.asdict(event).items()
        if value is not None and value != {}
    }
    metrics: dict[str, tuple[float, str]] = {counter: (1, "Count")} if counter else {}
    for field, metric in (("duration", "RunTime"), ("waited", "QueueWait")):
        if field in fields:
            metrics[metric] = (round(fields.pop(field) * 1000, 1), "Milliseconds")
    if isinstance(event, events.WorkerStopping) and event.replaced:
        metrics["Replaced"] = (1, "Count")
    if exception := fields.pop("exception", None):
        ours = isinstance(exception, StokerError | JobTimeout)
        fields["error"] = str(exception) if ours else type(exception).__name__
        fields["stack_frames"] = _frames(exception)
    if fault := fields.pop("fault", None):
        fields |= {"cause": fault.cause, "error": fault.loggable}
        if fault.cause == "timeout":
            metrics["TimedOut"] = (1, "Count")
        if fault.cause == "dead letter":
            metrics["DeadLetters"] = (1, "Count")
    return Line(level, message, fields, metrics)


def embedded_metrics(line: Line, stack: str, now: float, *, by_job: bool) -> dict[str, Any]:
    """The fields that make CloudWatch read a log line as metrics."""
    if not line.metrics:
        return {}
    dimensions = [["stack", "queue"]] if "queue" in line.fields else [["stack"]]
    if by_job and line.fields.get("job"):
        dimensions.append(["stack", "job"])
    metrics = [{"Name": name, "Unit": unit} for name, (_, unit) in line.metrics.items()]
    directives = [{"Namespace": NAMESPACE, "Dimensions": dimensions, "Metrics": metrics}]
    if alarming := [metric for metric in metrics if metric["Name"] in STACK_WIDE]:
        directives.append({"Namespace": NAMESPACE, "Dimensions": [["stack"]], "Metrics": alarming})
    values = {name: value for name, (value, _) in line.metrics.items()}
    header = {"Timestamp": int(now * 1000), "CloudWatchMetrics": directives}
    return {"stack": stack, **values, "_aws": header}


def _frames(exception: BaseException) -> list[str]:
    frames = users_frames(traceback.extract_tb(exception.__traceback__))[-FRAMES:]
    return [f"{frame.filename}:{frame.lineno} in {frame.name}" for frame in frames]
