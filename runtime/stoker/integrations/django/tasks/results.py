"""Describing a job's record in Django's terms."""

import json
from datetime import datetime
from typing import Any, TypeAlias

from django.conf import settings
from django.tasks import Task, TaskResult, TaskResultStatus
from django.tasks.base import TaskError
from django.utils import timezone
from django.utils.json import normalize_json
from msgspec import Struct

from stoker.model.job import JobRow
from stoker.model.outcome import Fault
from stoker.model.times import to_datetime

AnyTask: TypeAlias = "Task[..., Any]"

_STATUSES = {
    "waiting": TaskResultStatus.READY,
    "running": TaskResultStatus.RUNNING,
    "succeeded": TaskResultStatus.SUCCESSFUL,
}
"""Django has no status for a task that was skipped or cancelled, so that is a failure too."""

_CLASSES = {"timeout": "stoker.JobTimeout", "cancel": "stoker.JobInterrupted"}
"""What stands for an exception when the task raised none. For other causes, `StokerError`."""


class Saved(Struct, frozen=True):
    """The result of a task's job. Django's result includes the arguments."""

    args: list[Any]
    kwargs: dict[str, Any]
    value: Any = None
    version: int = 1


def as_json(value: Any) -> Any:
    """A value as it is after a round trip through JSON. Raises `TypeError` as Django does."""
    return json.loads(json.dumps(normalize_json(value)))


def as_datetime(moment: float) -> datetime | None:
    """A time as Django's `timezone.now` would have given it. None for 0."""
    if not moment:
        return None
    aware = to_datetime(moment)
    return aware if settings.USE_TZ else timezone.make_naive(aware, timezone.get_default_timezone())


def describe(task: AnyTask, row: JobRow, saved: Saved) -> "TaskResult[..., Any]":
    """The `TaskResult` of a task whose job has this record."""
    began = row.history[0].started if row.history else row.started
    result: TaskResult[..., Any] = TaskResult(
        task=task,
        id=row.id,
        status=_STATUSES.get(row.state, TaskResultStatus.FAILED),
        enqueued_at=as_datetime(row.created),
        started_at=as_datetime(min(began, row.started)),
        last_attempted_at=as_datetime(row.started),
        finished_at=as_datetime(row.finished),
        args=saved.args,
        kwargs=saved.kwargs,
        backend=task.backend,
        errors=[_error(row.fault)] if row.fault else [],
        # Django counts these as the attempts. A record does not say which worker made each.
        worker_ids=[f"attempt-{number + 1}" for number in range(row.tries)],
    )
    object.__setattr__(result, "_return_value", saved.value)  # As Django's own back ends do.
    return result


def _error(fault: Fault) -> TaskError:
    path = fault.path or _CLASSES.get(fault.cause, "stoker.StokerError")
    return TaskError(exception_class_path=path, traceback=fault.traceback or str(fault))
