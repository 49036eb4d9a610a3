"""How the command and the dashboard show a job's attempts, progress and suspension."""

from collections.abc import Iterable
from typing import Literal

from msgspec import Struct

from stoker.features.steps.rows import JournalRow
from stoker.model.job import JobRow
from stoker.model.status import JobProgress
from stoker.model.times import LAST_MOMENT
from stoker.storage.rows import Rows


class SuspensionStatus(Struct, frozen=True):
    """What a suspended job is doing."""

    state: Literal["sleeping", "waiting for a signal", "ready to continue"]
    name: str | None = None
    """Of the sleep or the signal."""


def suspensions(rows: Rows, jobs: Iterable[JobRow]) -> dict[str, SuspensionStatus]:
    """What each suspended job among these is doing, by id. The others cost no request."""
    suspended = [job for job in jobs if job.is_suspended]
    journals = rows.get_many(JournalRow, [JournalRow.key(job.id) for job in suspended])
    return {
        job.id: _suspension(job, JournalRow.of(job, journal.row))
        for job, journal in zip(suspended, journals, strict=True)
    }


def _suspension(job: JobRow, journal: JournalRow) -> SuspensionStatus:
    for name, checkpoint in reversed(journal.checkpoints.items()):
        if not checkpoint.ended and checkpoint.until == job.not_before:
            is_sleep = checkpoint.kind == "sleep"
            return SuspensionStatus("sleeping" if is_sleep else "waiting for a signal", name)
    return SuspensionStatus("ready to continue")


def due_time(job: JobRow) -> float | None:
    """When a job is due. None if it was never delayed, or if only a signal can resume it."""
    return job.not_before if 0 < job.not_before < LAST_MOMENT else None


def attempts_used(job: JobRow) -> int:
    """How many tries a job has used. A suspended job is in the middle of one."""
    return job.tries + job.is_suspended


def amount_done(progress: JobProgress) -> str:
    """Such as "250 of 1,000 (25%)", or "250 done". Only complete work is 100%."""
    if progress.total is None or progress.fraction is None:
        return f"{_number(progress.done)} done"
    percent = 100 if progress.done >= progress.total else min(round(progress.fraction * 100), 99)
    return f"{_number(progress.done)} of {_number(progress.total)} ({percent}%)"


def _number(value: float) -> str:
    return f"{value:,}" if isinstance(value, int) else f"{value:,.12g}"
