"""Listing, retrying, forgetting and cancelling jobs."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from itertools import takewhile

from msgspec import Struct
from msgspec.structs import replace

from stoker.admin.cancellation import Cancellation, as_cancelled
from stoker.admin.status import StatusAdmin
from stoker.backends.base import Page
from stoker.component import Component
from stoker.dispatch.parking import Parking
from stoker.features.workflows.batch_rows import BatchRow
from stoker.features.workflows.batches import is_batch_cancelled
from stoker.model.errors import Refused
from stoker.model.job import FAILED, PARKED, RECENT, WAITING, JobRow, State
from stoker.model.names import quote
from stoker.model.quotas import PAYLOAD_BYTES
from stoker.model.times import MINUTE
from stoker.storage.index import chunks, just_after
from stoker.storage.rows import Versioned

STEP = 100
"""How many jobs are changed in parallel."""

Change = Callable[[JobRow], JobRow]
OnRefusal = Callable[[Refused], object]


class Filter(Struct, frozen=True, kw_only=True):
    """Which jobs to list. A field that is None matches every job."""

    state: State | None = None
    queue: str | None = None
    job: str | None = None
    batch: str | None = None
    finished_after: float | None = None
    finished_before: float | None = None
    since: float = 0
    """How far back in the index to look. A job is listed by its failure, start or dispatch."""

    def reaches(self, row: JobRow) -> bool:
        """Whether a job is listed no earlier than `since`."""
        return row.listing is not None and row.listing.at >= self.since

    def admits(self, row: JobRow) -> bool:
        """Whether a job matches."""
        return (
            self.reaches(row)
            and self.state in (None, row.state)
            and self.queue in (None, row.queue)
            and self.job in (None, row.job)
            and self.batch in (None, row.batch)
            and (self.finished_after is None or row.finished >= self.finished_after)
            and (self.finished_before is None or 0 < row.finished <= self.finished_before)
        )


class JobAdmin(Component):
    """An operator's actions on jobs."""

    parking: Parking
    cancellation: Cancellation
    status: StatusAdmin

    def get(self, job_id: str) -> JobRow | None:
        """A job's row, or None if it has none."""
        return self.rows.get(JobRow, job_id).row

    def require(self, job_id: str) -> JobRow:
        """A job's row. Raises `Refused` if it has none."""
        return _required(job_id, self.get(job_id))

    def body(self, row: JobRow, *, most: int = PAYLOAD_BYTES + 1) -> str | None:
        """The message of a failed or parked job, exactly as it came."""
        return self.payloads.open(JobRow.key(row.id), row.body, most) if row.body else None

    def page(self, wanted: Filter, *, before: str | None = None, size: int = 50) -> Page[JobRow]:
        """The newest jobs, in a fixed number of calls. A filter can leave a page short.

        Jobs that are due later are on the pages of waiting jobs only.
        """
        if before is None and wanted.state != "waiting":
            before = just_after(self._present())
        page = self.index.page(JobRow, self._partitions(wanted), before=before, size=size)
        return Page([row for row in page.items if wanted.admits(row)], page.cursor)

    def each(self, wanted: Filter, *, newest_first: bool = True) -> Iterator[JobRow]:
        """The matching jobs in order of time, followed by those that are due later."""
        present, partitions = self._present(), self._partitions(wanted)
        cutoff = wanted.finished_before if wanted.state == "failed" else None
        before = None if PARKED not in partitions else just_after(present)
        before = before if cutoff is None else just_after(max(cutoff, 0))
        rows = self.index.each(JobRow, partitions, before=before, newest_first=newest_first)
        yield from filter(wanted.admits, takewhile(wanted.reaches, rows) if newest_first else rows)
        if PARKED in partitions:
            parked = [name for name in partitions if name not in (RECENT, FAILED, WAITING)]
            later = self.index.each(JobRow, parked, newest_first=True)
            for row in takewhile(lambda row: (row.parked or 0) > present, later):
                if wanted.admits(row) and max(row.created, row.started) >= wanted.since:
                    yield row

    def count_parked(self, most: int = 1_000) -> tuple[Counter[str], bool]:
        """The parked and held jobs of each queue, and whether that is all of them."""
        page = self.index.page(JobRow, self._parked_partitions(None), before=None, size=most)
        return Counter(row.queue for row in page.items if not row.sent), page.cursor is None

    def retry(self, job_id: str) -> None:
        """Retry a failed job. One write parks it, so an interruption loses nothing."""
        self._change(job_id, self._revived)

    def retry_each(
        self, rows: Iterable[JobRow], refused: OnRefusal | None = None
    ) -> Iterator[JobRow]:
        """Retry failed jobs, yielding each that was. One that fails again meanwhile is left."""
        began = self.clock.now()

        def retry(row: JobRow) -> JobRow:
            if row.generation and row.finished > began:
                raise Refused(f"The job {quote(row.id)} has just been retried, and failed again.")
            return self._revived(row)

        return self._change_each(rows, retry, refused)

    def forget(self, job_id: str) -> None:
        """Drop a failed job's body and errors. Its id stays known, so no duplicate can run it."""
        self._change(job_id, _forgotten)

    def forget_each(
        self, rows: Iterable[JobRow], refused: OnRefusal | None = None
    ) -> Iterator[JobRow]:
        """Forget failed jobs, yielding each that was."""
        return self._change_each(rows, _forgotten, refused)

    def cancel(self, job_id: str, reason: str = "It was cancelled.") -> JobRow | BatchRow:
        """Keep a job from starting again, or stop a chain. Returns the job or link cancelled.

        An attempt that is under way stops at its next report or checkpoint, if it makes any.
        """
        return self.cancellation.cancel(job_id, reason)

    def cancel_each(self, rows: Iterable[JobRow], reason: str) -> Iterator[JobRow]:
        """Cancel jobs, yielding each that was. One that has started meanwhile is left."""
        return self._change_each(rows, lambda row: as_cancelled(row, reason, self.clock.now()))

    def _revived(self, row: JobRow) -> JobRow:
        _require_failed(row)
        # It would be cancelled on arrival, and its payload dropped.
        if is_batch_cancelled(self.rows, row):
            raise Refused(f"The batch of the job {quote(row.id)} was cancelled, so it cannot run.")
        return row.revive(self.clock.now())

    def _change(self, job_id: str, change: Change) -> None:
        seen = self.rows.get(JobRow, job_id)
        first = _required(job_id, seen.row)
        # A write that seems to be refused may have landed, and the job may have failed again since.
        seen = self.rows.update(JobRow, job_id, lambda row: change(_as(first, row)), guess=seen)
        self.parking.release([seen])
        self._empty_journal(seen)

    def _empty_journal(self, seen: Versioned[JobRow]) -> None:
        """Drop what a forgotten job has saved. A review does it if this fails."""
        if seen.row and seen.row.forgotten:
            with self.bus.tolerating("emptying a forgotten job's journal", seen.row.id):
                self.status.journals.close(seen.row)

    def _change_each(
        self, rows: Iterable[JobRow], change: Change, refused: OnRefusal | None = None
    ) -> Iterator[JobRow]:
        def attempt(listed: JobRow) -> Versioned[JobRow] | Refused:
            try:
                seen = self.rows.update(JobRow, listed.id, lambda row: change(_as(listed, row)))
            except Refused as refusal:
                return refusal
            self._empty_journal(seen)
            return seen

        for step in chunks(rows, STEP):
            results = self.backend.parallel(attempt, step)
            self.parking.release([seen for seen in results if isinstance(seen, Versioned)])
            for listed, result in zip(step, results, strict=True):
                if isinstance(result, Versioned):
                    yield listed
                elif refused:
                    refused(result)

    def _present(self) -> float:
        """Parked jobs sort by when they are due, so next week's would crowd out today's."""
        return self.clock.now() + MINUTE

    def _partitions(self, wanted: Filter) -> list[str]:
        match wanted.state:
            case None:
                return [RECENT, FAILED, WAITING, *self._parked_partitions(wanted.queue)]
            case "waiting":
                return [WAITING, *self._parked_partitions(wanted.queue)]
            case "failed":
                return [FAILED]
            case "running":
                return [RECENT, PARKED]
        return [RECENT]

    def _parked_partitions(self, queue: str | None) -> list[str]:
        return [PARKED, *self.parking.held_partitions(queue)]


def _required(job_id: str, row: JobRow | None) -> JobRow:
    if row is None:
        raise Refused(f"There is no job {quote(job_id)}. A job is known from its first delivery.")
    return row


def _as(listed: JobRow, found: JobRow | None) -> JobRow:
    row = _required(listed.id, found)
    if (row.state, row.generation) != (listed.state, listed.generation):
        raise Refused(f"The job {quote(row.id)} has changed meanwhile: its state is {row.state}.")
    return row


def _forgotten(row: JobRow) -> JobRow:
    _require_failed(row)
    return replace(row, forgotten=True, body=None, fault=None, history=())


def _require_failed(row: JobRow) -> None:
    if not row.is_in_failed_store:
        state = "forgotten" if row.forgotten else row.state
        raise Refused(f"The job {quote(row.id)} is not in the failed store: its state is {state}.")
    if not row.finalized:
        raise Refused(
            f"The failure hook or workflow of the job {quote(row.id)} is yet to run. "
            "Try again once a worker has run it."
        )
