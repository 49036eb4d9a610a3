"""Inspecting, cancelling and pruning batches."""

from decimal import Decimal
from typing import TypeVar

import msgspec
from msgspec.structs import asdict, replace

from stoker.backends.base import Page
from stoker.component import Component
from stoker.features.workflows.batch_rows import (
    BATCHES,
    LATEST,
    SENDING_TIME,
    BatchRow,
    CancelNoticeRow,
    Continuation,
    Counts,
    NodeRow,
    Reports,
    nodes_partition,
)
from stoker.features.workflows.rows import PositionRow
from stoker.model.errors import Refused, StackError
from stoker.model.job import JobRow
from stoker.model.names import quote
from stoker.model.outcome import Outcome, cancelled
from stoker.model.plans import Membership
from stoker.model.progress import BatchState, Progress
from stoker.model.quotas import WORKFLOW_NESTING
from stoker.model.row import StoredText
from stoker.storage.index import just_after
from stoker.storage.payloads import Payloads
from stoker.storage.rows import Rows

T = TypeVar("T")


class Batches(Component):
    """An operator's actions on batches."""

    def progress(self, batch_id: str) -> Progress:
        """A batch's counts. Until it has finished they come from the index, and can lag."""
        batch = self._require(batch_id, self.rows.get(BatchRow, batch_id).row)
        if batch.finished:
            return self._progress(batch, batch.counts.finished, batch.counts)
        total, counts = batch.size, Counts()
        for chunk in self.index.scan(NodeRow, [nodes_partition(batch_id)]):
            for node, marks in ((seen.row, seen.marks) for seen in chunk if seen.row):
                total += node.new_members
                reports = Reports.read(marks)
                if reports.members < node.size or node.parent is None:  # Else its parent has them.
                    counts += node.own + reports.counts
        return self._progress(batch, total, counts)

    def glance(self, batch_id: str) -> Progress:
        """As `progress`, in a fixed number of calls. A giant batch is counted as `page` does."""
        batch = self._require(batch_id, self.rows.get(BatchRow, batch_id).row)
        partition = [nodes_partition(batch_id)]
        if batch.finished or not self.index.page(NodeRow, partition, before=None, size=100).cursor:
            return self.progress(batch_id)
        return self._estimate(batch, self.rows.get(NodeRow, batch_id).marks)

    def page(self, *, before: str | None = None, size: int = 50) -> Page[Progress]:
        """The newest batches, in a fixed number of calls.

        A running batch of over a hundred is counted here in steps of about one per cent.
        """
        page = self.index.page(BatchRow, [BATCHES], before=before, size=size)
        roots = self.index.read(NodeRow, [NodeRow.key(batch.id) for batch in page.items])
        listed = [self._estimate(b, root.marks) for b, root in zip(page.items, roots, strict=True)]
        return Page(listed, page.cursor)

    def cancel(self, batch_id: str) -> None:
        """Cancel a batch. Waiting members are cancelled on delivery, and `finally_` still runs."""

        def cancel(found: BatchRow | None) -> BatchRow:
            batch = self._require(batch_id, found)
            if batch.finished and not batch.is_cancelled:
                raise Refused(f"The batch {quote(batch_id)} has already finished.")
            return replace(batch, is_cancelled=True)

        self.rows.update(BatchRow, batch_id, cancel)
        if any("steps" in job.features for job in self.registry.jobs.values()):
            with self.bus.tolerating("asking a tick to end a batch's suspended members"):
                notice = CancelNoticeRow(self.clock.now())
                self.rows.update(CancelNoticeRow, LATEST, lambda _: notice)

    def prune(self, older_than: float) -> int:
        """Remove old batches that ended with failures, or were never sent whole."""
        pruned = 0
        for chunk in self.index.scan(BatchRow, [BATCHES], before=just_after(older_than)):
            for seen in chunk:
                batch = seen.row
                if batch and (self._is_abandoned(batch) or 0 < batch.finished <= older_than):
                    for nodes in self.index.scan(NodeRow, [nodes_partition(batch.id)]):
                        self.backend.parallel(self.rows.drop, nodes)
                    pruned += self.rows.drop(seen)
        return pruned

    def _is_abandoned(self, batch: BatchRow) -> bool:
        return self._state(replace(batch, is_cancelled=False)) == "incomplete"

    def _estimate(self, batch: BatchRow, root_marks: frozenset[str]) -> Progress:
        if batch.finished:
            return self._progress(batch, 0, batch.counts)
        return self._progress(batch, batch.size, Reports.read(root_marks).counts)

    def _state(self, batch: BatchRow) -> BatchState:
        now = self.clock.now()
        if (state := batch.state(now)) != "incomplete":
            return state
        position = self.rows.get(PositionRow, batch.run_id).row  # It may be slow, and not stuck.
        return "sending" if position and now < position.saved + SENDING_TIME else state

    def _progress(self, batch: BatchRow, total: int, counts: Counts) -> Progress:
        return Progress(
            id=batch.id,
            name=batch.name,
            state=self._state(batch),
            total=max(total, counts.finished),
            created=batch.created,
            finished=batch.finished or None,
            **asdict(counts),
        )

    def _require(self, batch_id: str, batch: BatchRow | None) -> BatchRow:
        if batch is None:
            raise Refused(f"There is no batch {quote(batch_id)}.")
        return batch


def read_part(payloads: Payloads, owner: str, stored: StoredText, kind: type[T]) -> T:
    """Decode a stored part of a workflow straight into its type, as it can be very large."""
    if (text := payloads.open(owner, stored)) is None:
        raise StackError("A workflow's payload is missing from storage.")
    return msgspec.json.Decoder(kind, float_hook=Decimal).decode(text)


def read_continuation(payloads: Payloads, batch_id: str, stored: StoredText) -> Continuation:
    """A batch's callbacks, and the rest of the chain in which it is a link."""
    return read_part(payloads, BatchRow.key(batch_id), stored, Continuation)


def is_batch_cancelled(rows: Rows, job: JobRow) -> bool:
    """Whether a job is a member of a cancelled batch, at any depth."""
    return bool(job.batch and batch_stop(rows, Membership(job.batch, "", 0), spared=True))


def batch_stop(rows: Rows, membership: Membership | None, *, spared: bool) -> Outcome | None:
    """Why a member may not start, going by its batch and the batches around that.

    A failure spares a job that has begun, and whatever follows from a retry by hand.
    """
    for _ in range(WORKFLOW_NESTING):  # Members that keep adding batches can nest further.
        if membership is None or (batch := rows.get(BatchRow, membership.batch).row) is None:
            break
        spared = spared or membership.revision > 0
        if batch.is_cancelled:
            return cancelled("Its batch was cancelled.")
        if batch.has_failed and not (batch.allow_failures or spared):
            return cancelled("Another member of its batch failed.")
        membership = batch.parent
    return None
