"""Log lines as Lambda and CloudWatch read them, with metrics in the embedded metric format."""

import logging
import os
from datetime import datetime
from typing import Any

from stoker.telemetry.log import LEVELS, JsonLog, Line

NAMESPACE = "Stoker"
STACK_WIDE = ("Failed", "DeadLetters")
"""Also counted for the whole stack, so that one alarm covers every queue."""

_LAMBDA_LEVELS = {"WARN": logging.WARNING, "ERROR": logging.ERROR, "FATAL": logging.CRITICAL}


class CloudWatchLog(JsonLog):
    """A JSON log whose lines also carry their metrics and the X-Ray trace id."""

    def __init__(self, stack: str) -> None:
        super().__init__()
        self._stack = stack
        self._by_job = os.environ.get("STOKER_METRICS_BY_JOB", "").lower() in ("1", "true", "yes")
        self._levels = _level_fields()

    def format(self, line: Line, now: datetime) -> dict[str, Any]:
        """Return the JSON fields of a line, followed by those that AWS reads."""
        if "Replaced" in line.metrics and (function := os.environ.get("AWS_LAMBDA_FUNCTION_NAME")):
            line.fields["function"] = function
        fields = super().format(line, now)
        fields |= embedded_metrics(line, self._stack, now.timestamp(), by_job=self._by_job)
        if trace := os.environ.get("_X_AMZN_TRACE_ID"):
            fields["xray_trace_id"] = trace.partition(";")[0].removeprefix("Root=")
        return fields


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


def _level_fields() -> dict[int, dict[str, str]]:
    """The fields that state each level.

    With the JSON log format, Lambda drops a line whose `level` is below the function's application
    log level, and its metrics with it. Such a line states Lambda's level, and its own separately.
    """
    is_filtered = os.environ.get("AWS_LAMBDA_LOG_FORMAT", "").upper() == "JSON"
    lowest = os.environ.get("AWS_LAMBDA_LOG_LEVEL", "").upper() if is_filtered else ""
    return {
        level: {"level": lowest, "original_level": name}
        if level <= _LAMBDA_LEVELS.get(lowest, 0) and name != lowest
        else {"level": name}
        for level, name in LEVELS.items()
    }
