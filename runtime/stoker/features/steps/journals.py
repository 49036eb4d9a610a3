"""Reading and writing journals, and removing each one with its job."""

from collections.abc import Callable, Iterator
from functools import partial

from msgspec.structs import replace

from stoker.component import Component
from stoker.dispatch.parking import Parking
from stoker.execution.job import ClaimedJob
from stoker.features.steps.rows import JOURNALS, REVIEW, JournalRow
from stoker.features.steps.values import InvalidValue
from stoker.features.workflows.batch_rows import LATEST, CancelNoticeRow
from stoker.features.workflows.batches import is_batch_cancelled
from stoker.model.errors import Contended, JobInterrupted
from stoker.model.job import JobRow
from stoker.model.row import StoredText
from stoker.model.times import MINUTE
from stoker.storage.index import just_after
from stoker.storage.rows import RACES, Versioned

Change = Callable[[JournalRow], JournalRow]


class Journals(Component):
    """Keeps each job's journal in step with the job's row."""

    parking: Parking

    def read(self, job: JobRow) -> JournalRow:
        """A job's journal, which is empty if the job has saved nothing."""
        return JournalRow.of(job, self.rows.get(JournalRow, job.id).row)

    def write(
        self, job: ClaimedJob, seen: Versioned[JournalRow], change: Change
    ) -> Versioned[JournalRow]:
        """Change the journal of a running job. Raises `JobInterrupted` if the job must stop.

        The lease is checked after the journal's version is known, and a worker that takes the job
        over changes that version first. So a worker that has lost the job cannot write.
        """
        for _ in range(RACES):
            self.require_lease(job)
            journal = replace(change(JournalRow.of(job.row, seen.row)), updated=self.clock.now())
            if written := self.rows.swap(seen, journal):
                return written
            seen = self.rows.get(JournalRow, job.row.id)
        raise Contended(f"Other writers changed a job's journal {RACES} times in a row.")

    def require_lease(self, job: ClaimedJob) -> None:
        """Raise `JobInterrupted` if a running job has been cancelled, or taken over."""
        row = self.rows.get(JobRow, job.row.id).row
        if row is None or row.lease is None or row.lease.token != job.lease.token:
            raise JobInterrupted("The job's lease has ended, and another worker has taken it over.")
        if row.is_finished:
            raise JobInterrupted("The job was cancelled.")

    def keep(self, journal: JournalRow, text: str) -> StoredText:
        """A value in the form in which a journal holds it: inline, or as a payload."""
        if journal.has_room_for(text):
            return StoredText(text)
        return StoredText(blob=self.payloads.upload(JournalRow.key(journal.id), text))

    def open(self, job_id: str, value: StoredText | None) -> str:
        """The text of a value. Raises `InvalidValue` if it is gone."""
        text = self.payloads.open(JournalRow.key(job_id), value) if value else None
        if text is None:
            raise InvalidValue("Its payload is missing from storage.")
        return text

    def wake(self, journal: JournalRow) -> None:
        """Resume a job that is suspended in a wait whose signal has come."""

        def wake(job: JobRow | None) -> JobRow | None:
            if job is None or job.is_finished:
                return None
            # A running job may be about to record its suspension. A new version of its row makes
            # that write lose, and it then looks at the journal again.
            if job.state == "running":
                return job
            now = self.clock.now()
            is_due = now < job.not_before and journal.is_answered(job.not_before)
            return job.resume(now) if is_due else None

        seen = self.rows.update(JobRow, journal.id, wake, touch=True)
        if seen.row and seen.row.state == "waiting" and not seen.row.held:
            self.parking.release([seen])

    def close(self, job: JobRow) -> None:
        """Drop the saved values of a job that will never run again, and let the rest expire."""

        def close(found: JournalRow | None) -> JournalRow | None:
            return found and JournalRow.of(job, found).closed(job)

        self.rows.update(JournalRow, job.id, close)

    def review(self) -> Iterator[int]:
        """Finish what a crash or an earlier version has left undone, in short steps."""
        for due in self.index.scan(JournalRow, [JOURNALS], before=just_after(self.clock.now())):
            jobs = self._jobs_of(due)
            reviews = [partial(self._review, *pair) for pair in zip(due, jobs, strict=True)]
            yield len(self.backend.parallel(lambda review: review(), reviews))

    def wake_cancelled(self) -> Iterator[int]:
        """If a batch has been cancelled, resume its suspended members so that they can end."""
        notice, began = self.rows.get(CancelNoticeRow, LATEST), self.clock.now()
        if notice.row is None:
            return
        for listed in self.index.scan(JournalRow, [JOURNALS]):
            yield len(self.backend.parallel(self._wake_if_cancelled, self._jobs_of(listed)))
        if began >= notice.row.at + MINUTE:  # Until then, the index may have lacked a member.
            self.rows.drop(notice)

    def _jobs_of(self, journals: list[Versioned[JournalRow]]) -> list[Versioned[JobRow]]:
        return self.index.read(JobRow, [JobRow.key(seen.row.id) for seen in journals if seen.row])

    def _review(self, seen: Versioned[JournalRow], found: Versioned[JobRow]) -> None:
        journal, job = seen.row, found.row
        if journal is None or found.error:
            return
        if job is None or job.created != journal.created:
            self.rows.drop(seen)
        elif job.is_finished and not job.is_in_failed_store:
            self.rows.swap(seen, journal.closed(job))
        else:
            # A running job may have read its journal before the signal, and be about to suspend.
            is_racing = job.state == "running" and journal.answered_waits()
            if is_racing or journal.is_answered(job.not_before):
                self.wake(journal)
            else:
                self._wake_if_cancelled(found)
            self.rows.swap(seen, replace(journal, review_at=self.clock.now() + REVIEW))

    def _wake_if_cancelled(self, found: Versioned[JobRow]) -> None:
        """A member hears that its batch is cancelled only when it is delivered."""
        job, now = found.row, self.clock.now()
        if job and job.is_suspended and now < job.not_before and is_batch_cancelled(self.rows, job):
            resumed = self.rows.swap(found, job.resume(now))
            self.parking.release([resumed] if resumed else [])
