"""Every job of a run, including those that the table has no row for."""

from collections.abc import Iterable

from msgspec.structs import replace

from stoker.admin.display import SuspensionStatus, suspensions
from stoker.backends.base import Backend
from stoker.local import moto_state
from stoker.local.container import Notification
from stoker.local.protocol import Identity
from stoker.model import events
from stoker.model.job import JobRow
from stoker.storage.payloads import Payloads
from stoker.storage.rows import Rows


class JobList:
    """Combines the events of a run with the table's rows."""

    def __init__(self, backend: Backend) -> None:
        self._clock = backend.clock
        self._rows = Rows(backend, Payloads(backend))
        self._observed: dict[str, JobRow] = {}

    def observe(self, notification: Notification) -> None:
        """Update the job that an event is about."""
        if not isinstance(notification, events.JobEvent):
            return
        row = self._row(Identity(notification.job_id, notification.job, notification.queue))
        match notification:
            case events.JobDispatched(not_before=due) if due:
                row = replace(row, not_before=due.timestamp())
            case events.JobStarted():
                row = replace(row, tries=row.tries + 1)
            case events.JobSucceeded():
                row = replace(row, state="succeeded", finished=self._clock.now())
        self._observed[row.id] = row

    def jobs(self, undelivered: Iterable[Identity]) -> list[JobRow]:
        """Return every job, in the order in which each was first seen."""
        for identity in undelivered:
            self._row(identity)
        stored = (seen.row for seen in self._rows.get_many(JobRow, moto_state.job_keys()))
        rows = self._observed | {row.id: row for row in stored if row}
        # Nothing is running now, so a running row is waiting for a dead worker's lease to expire.
        return [row if row.is_finished else replace(row, state="waiting") for row in rows.values()]

    def suspensions(self, jobs: Iterable[JobRow]) -> dict[str, SuspensionStatus]:
        """Return what each suspended job is doing, by id."""
        return suspensions(self._rows, jobs)

    def _row(self, job: Identity) -> JobRow:
        row = JobRow(job.id, self._clock.now(), job.job, job.queue)
        return self._observed.setdefault(job.id, row)
