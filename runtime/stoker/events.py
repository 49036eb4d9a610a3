"""The events that `@app.on` can listen for."""

# ruff: noqa: F403, F405
from stoker.model.events import *

__all__ = [
    "Event",
    "JobCancelled",
    "JobDeferred",
    "JobDispatched",
    "JobDuplicate",
    "JobEvent",
    "JobFailed",
    "JobOutcome",
    "JobReleased",
    "JobRetrying",
    "JobSetback",
    "JobSkipped",
    "JobStarted",
    "JobSucceeded",
    "JobSuspended",
    "JobTimedOut",
    "Looping",
    "MessageIgnored",
    "QueueBusy",
    "SlotEvent",
    "SlotSent",
    "SlotSkipped",
    "TickFinished",
    "TickSkipped",
    "TickStarted",
    "WorkerStopping",
]
