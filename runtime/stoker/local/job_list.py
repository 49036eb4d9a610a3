"""Every job of a run, including those that the table has no row for."""

from collections.abc import Iterable

from msgspec.structs import replace

from stoker.backends.base import Backend
from stoker.local import moto_state
from stoker.local.container import News
from stoker.local.protocol import Identity
from stoker.model import events
from stoker.model.job import JobRow
from stoker.storage.payloads import Payloads
from stoker.storage.rows import Rows


class JobList:
    def __init__(self, backend: Backend) -> None:
        self._clock = backend.clock
        self._rows = Rows(backend, Payloads(backend))
        self._heard: dict[str, JobRow] = {}

    def hear(self, news: News) -> None:
        if not isinstance(news, events.JobEvent):
            return
        row = self._meet(Identity(news.job_id, news.job, news.queue))
        match news:
            case events.JobDispatched(not_before=due) if due:
                row = replace(row, not_before=due.timestamp())
            case events.JobStarted():
                row = replace(row, tries=row.tries + 1)
            case events.JobSucceeded():
                row = replace(row, state="succeeded", finished=self._clock.now())
        self._heard[row.id] = row

    def jobs(self, undelivered: Iterable[Identity]) -> list[JobRow]:
        """In the order in which they were first heard of."""
        for identity in undelivered:
            self._meet(identity)
        stored = (seen.row for seen in self._rows.get_many(JobRow, moto_state.job_keys()))
        rows = self._heard | {row.id: row for row in stored if row}
        # Nothing runs any more, so a row that says otherwise is waiting out a dead worker's lease.
        return [row if row.is_finished else replace(row, state="waiting") for row in rows.values()]

    def _meet(self, job: Identity) -> JobRow:
        row = JobRow(job.id, self._clock.now(), job.job, job.queue)
        return self._heard.setdefault(job.id, row)
