"""Reading what a job has saved in its journal: its progress, its result and its timeline."""

from collections.abc import Iterable, Iterator
from typing import Any, Literal

from msgspec import Struct
from msgspec.structs import replace

from stoker.admin.display import SuspensionStatus, attempts_used, suspensions
from stoker.component import Component
from stoker.features.steps.journals import Journals
from stoker.features.steps.rows import Checkpoint, JournalRow, Kind
from stoker.features.steps.rules import SavesResult
from stoker.features.steps.values import InvalidValue
from stoker.model.job import JobRow
from stoker.model.names import quote
from stoker.model.status import JobProgress, NoResult, Status
from stoker.model.times import LAST_MOMENT

_FIRST_PAUSE, _LONGEST_PAUSE = 0.02, 1.0


class TimelineEntry(Struct, frozen=True):
    """One checkpoint of a resumable job, or a signal that the job has yet to take."""

    name: str
    kind: Kind | Literal["signal"]
    state: Literal[
        "done", "moved", "sleeping", "waiting", "timed out", "stopped", "unread", "rejected"
    ]
    """A sleep or a wait is `stopped` if its job has ended for good without passing it."""
    started: float
    ended: float | None = None
    """For a cursor, when it last moved."""
    until: float | None = None
    """When a sleep ends or a wait times out, if it does."""
    moves: int = 0
    """How often a cursor has been advanced."""


class JobDetails(Struct, frozen=True):
    """What an operator is shown of a job's journal."""

    progress: JobProgress | None
    result: str | None
    """As JSON text, which may have been cut short."""
    timeline: list[TimelineEntry]


class StatusAdmin(Component):
    """Answers questions about one job."""

    journals: Journals

    def status(self, job_id: str) -> Status:
        """A job's status. An id that has no record is `unknown`."""
        row = self.rows.get(JobRow, job_id).row
        return _status(row, self.journals.read(row)) if row else Status(job_id, "unknown")

    def details(self, row: JobRow, *, most: int = 64 * 1024) -> JobDetails:
        """A job's progress, timeline, and at most this many bytes of its result."""
        journal, result = self.journals.read(row), None
        if stored := journal.result_of(row):
            result = self.payloads.open(JournalRow.key(row.id), stored, most)
        return JobDetails(journal.progress, result, _timeline(row, journal))

    def suspensions(self, jobs: Iterable[JobRow]) -> dict[str, SuspensionStatus]:
        """What each suspended job among these is doing, by id."""
        return suspensions(self.rows, jobs)

    def pauses_until_finished(self, job_id: str, wait: float) -> Iterator[float]:
        """Poll a job for up to `wait` seconds. Yields each pause that the caller is to make."""
        deadline, pause = self.clock.now() + wait, _FIRST_PAUSE
        while self.clock.now() < deadline:
            if (row := self.rows.get(JobRow, job_id).row) and row.is_finished:
                return
            yield max(min(pause, deadline - self.clock.now()), 0)
            pause = min(pause * 1.5, _LONGEST_PAUSE)

    def result(self, job_id: str, job: str, rule: SavesResult) -> Any:
        """The result of a call of this job. Raises `NoResult` if there is none."""
        subject = f"The job {quote(job_id)}"
        if (row := self.rows.get(JobRow, job_id).row) is None:
            raise NoResult(f"{subject} has no record.", Status(job_id, "unknown"))
        journal = self.journals.read(row)
        status, known = _status(row, journal), self.registry.find(row.job)
        if row.job and (known.name if known else row.job) != job:
            raise NoResult(f"{subject} is a call of {quote(row.job)}, not of {job}.", status)
        if row.state != "succeeded":
            raise NoResult(f"{subject} has no result: its state is {row.state}.", status)
        if (stored := journal.result_of(row)) is None:
            raise NoResult(f"{subject} was run by a version without result=True.", status)
        try:
            return rule.type.load(self.journals.open(job_id, stored))
        except InvalidValue as error:
            raise NoResult(f"{subject} has a result that cannot be read. {error}", status) from None


def _status(row: JobRow, journal: JournalRow) -> Status:
    error = str(row.fault) if row.fault else None
    return Status(row.id, row.state, attempts_used(row), error, journal.progress)


def _timeline(row: JobRow, journal: JournalRow) -> list[TimelineEntry]:
    entries = [_entry(row, name, checkpoint) for name, checkpoint in journal.checkpoints.items()]
    entries += [
        TimelineEntry(name, "signal", "rejected" if signal.is_rejected else "unread", signal.sent)
        for name, signal in journal.signals.items()
    ]
    return sorted(entries, key=lambda entry: entry.started)


def _entry(row: JobRow, name: str, it: Checkpoint) -> TimelineEntry:
    until = it.until if 0 < it.until < LAST_MOMENT else None
    entry = TimelineEntry(name, it.kind, "done", it.started, it.ended or None, until, it.moves)
    if it.kind == "cursor":
        return replace(entry, state="moved")
    if not it.ended and row.is_finished and not row.is_in_failed_store:
        return replace(entry, state="stopped")
    if not it.ended:
        return replace(entry, state="sleeping" if it.kind == "sleep" else "waiting")
    return replace(entry, state="timed out") if it.kind == "wait" and not it.signal else entry
