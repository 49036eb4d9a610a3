"""One JSON log line for each outcome, in Powertools' format, which also carries its metrics."""

import json
import logging
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from datetime import UTC, datetime
from functools import cached_property
from typing import Any

from stoker.model.events import Event
from stoker.telemetry.isolation import Isolation
from stoker.telemetry.lines import embedded_metrics, line_for
from stoker.telemetry.output import Output

_ENCODER = json.JSONEncoder(default=str, ensure_ascii=False, separators=(",", ":"))
_LEVELS = {logging.INFO: "INFO", logging.WARNING: "WARNING", logging.ERROR: "ERROR"}
_LAMBDA_LEVELS = {"WARN": logging.WARNING, "ERROR": logging.ERROR, "FATAL": logging.CRITICAL}


class JsonLog:
    """Logs events to standard output, and keeps one job's logging state from the next."""

    def __init__(self, stack: str) -> None:
        self._stack = stack
        self._by_job = os.environ.get("STOKER_METRICS_BY_JOB", "").lower() in ("1", "true", "yes")
        self._levels = _level_fields()
        self._isolation = Isolation()

    def record(self, event: Event) -> None:
        """Write the event's log line, if it has one."""
        if not (line := line_for(event)):
            return
        now = datetime.now(UTC)
        fields = {
            **self._levels[line.level],
            "message": line.message,
            "timestamp": now.isoformat(timespec="milliseconds"),
            "service": "stoker",
            **line.fields,
            **embedded_metrics(line, self._stack, now.timestamp(), by_job=self._by_job),
        }
        if trace := os.environ.get("_X_AMZN_TRACE_ID"):
            fields["xray_trace_id"] = trace.partition(";")[0].removeprefix("Root=")
        self._output.write_line(_ENCODER.encode(fields), critical=line.level >= logging.ERROR)

    @contextmanager
    def scope(self, keys: Mapping[str, Any]) -> Iterator[None]:
        """Run the app's code with these keys in its log lines, and clean up after it."""
        with self._output.protected(), self._isolation.scope(keys):
            yield

    @cached_property
    def _output(self) -> Output:
        return Output()  # On first use, so that a producer's streams are left alone.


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
        for level, name in _LEVELS.items()
    }
