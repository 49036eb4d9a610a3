"""Background jobs and scheduled tasks for Python on AWS Lambda."""

from importlib import import_module
from typing import TYPE_CHECKING

from stoker.process.collector import gc_paused

with gc_paused():
    from stoker.api.app import App
    from stoker.api.call import Call
    from stoker.api.dispatchable import DispatchError
    from stoker.api.job import Job
    from stoker.api.resources import Resource
    from stoker.api.workflows import Batch, Chain
    from stoker.execution.runner import Failure
    from stoker.execution.scope import Attempt, context, current_attempt
    from stoker.features.limits.rules import (
        concurrency_limit,
        rate_limit,
        throttle_exceptions,
        without_overlapping,
    )
    from stoker.features.unique.rules import Debounce, Unique
    from stoker.model.errors import (
        ConfigError,
        InvalidCall,
        JobInterrupted,
        JobTimeout,
        Refused,
        StackError,
        StokerError,
    )
    from stoker.model.progress import Progress
    from stoker.model.queue import Queue
    from stoker.model.retry import Retry
    from stoker.model.signals import Fail, Release, Skip
    from stoker.model.status import JobProgress, NoResult, Status

if TYPE_CHECKING:
    from stoker import steps
    from stoker.api.schedules import Schedules, StoredSchedule
else:

    def __getattr__(name: str) -> object:
        """Import on first use the names that most workers never need."""
        if name == "steps":
            return import_module(f"{__name__}.steps")
        if name in ("Schedules", "StoredSchedule"):
            return getattr(import_module(f"{__name__}.api.schedules"), name)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


__all__ = [
    "App",
    "Attempt",
    "Batch",
    "Call",
    "Chain",
    "ConfigError",
    "Debounce",
    "DispatchError",
    "Fail",
    "Failure",
    "InvalidCall",
    "Job",
    "JobInterrupted",
    "JobProgress",
    "JobTimeout",
    "NoResult",
    "Progress",
    "Queue",
    "Refused",
    "Release",
    "Resource",
    "Retry",
    "Schedules",
    "Skip",
    "StackError",
    "Status",
    "StokerError",
    "StoredSchedule",
    "Unique",
    "concurrency_limit",
    "context",
    "current_attempt",
    "rate_limit",
    "steps",
    "throttle_exceptions",
    "without_overlapping",
]
