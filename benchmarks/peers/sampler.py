"""Noting which part of Stoker a worker is in, at regular intervals of its CPU time."""

import os
import signal
from functools import cache
from traceback import walk_stack
from types import FrameType

# A sample belongs to the innermost frame that is in one of these modules. The first match counts.
PARTS = {
    "Decoding and checking the message": ("serialization", "registry", "execution.decoder"),
    "The job's own context, and its libraries": (
        "execution.runner",
        "execution.scope",
        "execution.libraries",
        "integrations",
    ),
    "Timeouts and the hard kill": ("process", "workers.watchdog"),
    "The log line and metrics": ("telemetry.log", "telemetry.bus", "backends.database.metrics"),
    "Writing the line, and restoring streams and loggers": ("telemetry",),
    "The worker's loop, and reports to its supervisor": (
        "workers",
        "execution.pipeline",
        "execution.prefetch",
        "execution.leases",
    ),
    "Claiming, recording and the rest of the engine": ("execution", "storage", "model"),
    "The back end and its driver": ("backends",),
}


@cache
def start(path: str) -> None:
    """Write the part of each sample to a file. Later calls do nothing."""
    file = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND)

    def sample(number: int, frame: FrameType | None) -> None:
        parts = (_part_of(inner.f_globals.get("__name__", "")) for inner, _ in walk_stack(frame))
        # Unbuffered, since the next signal can interrupt this handler.
        os.write(file, f"{next(filter(None, parts), '')}\n".encode())

    signal.signal(signal.SIGPROF, sample)
    signal.setitimer(signal.ITIMER_PROF, 0.002, 0.002)


@cache
def _part_of(module: str) -> str | None:
    for part, names in PARTS.items():
        if module.startswith(tuple(f"stoker.{name}" for name in names)):
            return part
    return None
