"""Cancelling by id: one job, or a chain at whichever link it has reached."""

from contextlib import suppress
from typing import NoReturn

from msgspec.structs import replace

from stoker.backends.base import Delivery
from stoker.component import Component
from stoker.dispatch.parking import Parking
from stoker.execution.feature import Features
from stoker.execution.job import IncomingJob
from stoker.features.workflows.batch_rows import BatchRow
from stoker.features.workflows.batches import Batches, read_continuation
from stoker.features.workflows.chains import MOST_LINKS, ChainLink, Chains, is_placeholder
from stoker.model.errors import Contended, Refused
from stoker.model.job import JobRow
from stoker.model.names import quote
from stoker.model.outcome import cancelled
from stoker.registry import DecodedMessage
from stoker.serialization.message import Message


class Cancellation(Component):
    """Cancels jobs and chains."""

    features: Features
    parking: Parking
    batches: Batches
    chains: Chains

    def cancel(self, name: str, reason: str) -> JobRow | BatchRow:
        """Cancel the job with this id, or its chain's current link. Returns what was cancelled."""
        link = self.chains.reached(name) or ChainLink(name, None)
        for _ in range(2 * MOST_LINKS):
            if link.id == name and self._is_lone_batch(link):
                raise Refused(f"{quote(name)} is a batch: use cancel_batch, or `batches cancel`.")
            if _has_ended(link.row):
                link = self._unrecorded_next(link, reason) or _refuse(name, link)
                continue
            with suppress(Refused):  # The link has just finished, and the chain may have moved on.
                if stopped := self._stop(link, reason):
                    return stopped
            link = self.chains.reached(link.id, link.left) or link
        raise Contended(f"The chain {quote(name)} kept moving while it was being cancelled.")

    def _stop(self, link: ChainLink, reason: str) -> JobRow | BatchRow | None:
        """Cancel a link. None if it had no row, and has turned out to be a batch."""
        if isinstance(link.row, BatchRow):
            self.batches.cancel(link.id)
            return replace(link.row, is_cancelled=True)
        row = self._cancel_job(JobRow(link.id, self.clock.now()), reason)
        # A batch writes its row and then looks for this one, so one side always sees the other.
        return None if is_placeholder(row) and self.rows.get(BatchRow, link.id).row else row

    def _cancel_job(self, placeholder: JobRow, reason: str) -> JobRow:
        """Cancel a job. An id with no row is recorded too, as its message may yet arrive."""
        seen = self.rows.update(
            JobRow,
            placeholder.id,
            lambda found: as_cancelled(found or placeholder, reason, self.clock.now()),
        )
        self.parking.release([seen])
        assert seen.row is not None
        return seen.row

    def _unrecorded_next(self, link: ChainLink, reason: str) -> ChainLink | None:
        """Look past a finished link that has no recorded successor.

        A worker may be about to record the next link, or may be running a version that records
        none. So that link's id is cancelled as a precaution, in a row that is not listed.
        """
        if not link.may_have_next:
            return None
        next_id, goes_on = self.chains.next_id(link), self._is_in_chain(link)
        with suppress(Refused):
            self._cancel_job(JobRow(next_id, self.clock.now(), forgotten=True), reason)
        onward = self.chains.reached(next_id if goes_on else link.id)
        return onward if onward and onward.id != link.id else None

    def _is_lone_batch(self, link: ChainLink) -> bool:
        is_running = isinstance(link.row, BatchRow) and not link.row.finished
        return is_running and not self._is_in_chain(link)

    def _is_in_chain(self, link: ChainLink) -> bool:
        """Whether a row shows that its chain has more links to run."""
        if isinstance(link.row, BatchRow):
            workflow = (
                link.row.continuation
                and read_continuation(self.payloads, link.id, link.row.continuation).workflow
            )
            return bool(workflow and (workflow.rest or workflow.catch) and not workflow.membership)
        return not (link.row is None or link.row.finalized or self._has_own_follow_up(link.row))

    def _has_own_follow_up(self, row: JobRow) -> bool:
        """Whether a feature would follow this job up even if it had been sent alone."""
        decoded = DecodedMessage(Message(row.job), self.registry.find(row.job))
        delivery = Delivery(queue=row.queue, message_id=row.id, body="", sent=row.created)
        alone = IncomingJob(id=row.id, delivery=delivery, decoded=decoded, queue=row.queue)
        return any(feature.has_follow_up(alone) for feature in self.features.of(decoded))


def as_cancelled(row: JobRow, reason: str, now: float) -> JobRow:
    """The row of a job that is now cancelled. Raises `Refused` if it has ended another way."""
    if _has_ended(row):
        raise Refused(_already_finished(row))
    return row.finish(cancelled(reason), now)


def _has_ended(row: JobRow | BatchRow | None) -> bool:
    if isinstance(row, BatchRow):
        return bool(row.finished) and not row.is_cancelled
    return row is not None and row.is_finished and row.state != "cancelled"


def _refuse(name: str, link: ChainLink) -> NoReturn:
    if link.id != name:
        reason = f"The chain {quote(name)} has already finished."
    elif isinstance(link.row, JobRow):
        reason = _already_finished(link.row)
    else:
        reason = f"The batch {quote(name)} has already finished."
    if link.may_have_next:
        reason += " If a later link was still queued, it will not run."
    raise Refused(reason)


def _already_finished(row: JobRow) -> str:
    ending = "been skipped" if row.state == "skipped" else row.state
    return f"The job {quote(row.id)} has already {ending}."
