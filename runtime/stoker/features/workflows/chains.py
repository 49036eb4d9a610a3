"""Finding the link that a chain has reached, given the id of its first link.

A message does not name its chain. But each link's id derives from the row of the link before it,
and a `NextLinkRow` records the same id for the time after that row has expired.
"""

from collections.abc import Sequence

from msgspec import Struct

from stoker.component import Component
from stoker.features.workflows.batch_rows import BatchRow
from stoker.features.workflows.rows import NextLinkRow, WorkflowIdRow, keep_until
from stoker.model.job import JobRow
from stoker.model.plans import Plan
from stoker.model.quotas import CHAIN_LINKS
from stoker.model.row import digest

MOST_LINKS = 2 * CHAIN_LINKS
"""More than a chain can have, counting the relay jobs that are added to it."""


class ChainLink(Struct, frozen=True):
    """One link of a chain. A job or a batch that is in no chain looks like a first link."""

    id: str
    row: JobRow | BatchRow | None
    """None while the link's message is in its queue, or has yet to be sent."""
    left: int | None = None
    """How many links follow it, if that is known."""
    sent: float | None = None

    @property
    def has_passed(self) -> bool:
        """Whether it ended in a way that lets its chain go on."""
        if isinstance(self.row, BatchRow):
            return bool(self.row.finished) and self.row.state_as_link == "succeeded"
        return self.row is not None and self.row.state in ("succeeded", "skipped")

    @property
    def is_in_batch(self) -> bool:
        """Whether it belongs to a batch. A chain in a batch has no id, and is not recorded."""
        if isinstance(self.row, BatchRow):
            return self.row.parent is not None
        return self.row is not None and self.row.batch is not None

    @property
    def may_have_next(self) -> bool:
        """Whether it has passed, and nothing says if another link follows."""
        return self.has_passed and self.left is None and not self.is_in_batch


class Chains(Component):
    """Records which link follows which, and finds a chain's current link."""

    def record_next(self, link_id: str, next_id: str, rest: Sequence[Plan]) -> None:
        """Record that a link has ended, and that the first of `rest` is about to be sent."""
        now = self.clock.now()
        row = NextLinkRow(next_id, len(rest) - 1, now, keep_until(rest, now))
        self.rows.put(link_id, row, overwrite=True)

    def has_next(self, row: JobRow) -> bool:
        """Whether a chain is recorded to have gone on from this job."""
        link = ChainLink(row.id, row)
        trail = self.rows.get(NextLinkRow, row.id).row if link.has_passed else None
        return trail is not None and trail.next == self.next_id(link)

    def reached(self, link_id: str, left: int | None = None) -> ChainLink | None:
        """The furthest link from this one on, or None if the table knows of none."""
        link = ChainLink(link_id, self._row(link_id), left)
        for _ in range(MOST_LINKS):
            if (following := self._after(link)) is None:
                break
            link = following
        if link.row is not None:
            return link
        # No message lives this long, so the link has run and its row has expired.
        oldest = self.clock.now() - self.limits.message_lifetime
        is_forgotten = link.sent is not None and link.sent < oldest
        return None if is_forgotten or link.left is None else link

    def next_id(self, link: ChainLink) -> str:
        """The id that the next link has, if there is one, after a link that has passed."""
        if isinstance(link.row, JobRow):
            return next_link_id(cause_of(link.row))
        named = self.rows.get(WorkflowIdRow, link.id).row
        return next_link_id((named and named.cause) or link.id)

    def _after(self, link: ChainLink) -> ChainLink | None:
        if link.row and (not link.has_passed or link.is_in_batch):
            return None
        trail = self.rows.get(NextLinkRow, link.id).row
        if link.row:
            next_id = self.next_id(link)
        elif trail:
            next_id = trail.next
        else:
            return None
        row = self._row(next_id)
        if trail and trail.next == next_id:
            return ChainLink(next_id, row, trail.left, trail.sent)
        if link.left:
            return ChainLink(next_id, row, link.left - 1)
        # An unlisted placeholder is a precaution against a next link, and no evidence of one.
        is_precaution = isinstance(row, JobRow) and is_placeholder(row) and row.forgotten
        return None if row is None or is_precaution else ChainLink(next_id, row)

    def _row(self, link_id: str) -> JobRow | BatchRow | None:
        job = self.rows.get(JobRow, link_id).row
        if job and not job.is_finished:
            return job
        # A job and a batch can have the same id. A batch outranks a job that cannot be cancelled.
        return self.rows.get(BatchRow, link_id).row or job


def cause_of(row: JobRow) -> str:
    """What the ids of a finished job's follow-ups derive from."""
    # An id can be used again once its row has expired, so the cause includes its creation time.
    return digest(row.id, row.created, row.generation, row.state)


def next_link_id(cause: str) -> str:
    """The id of the link after a job or a batch."""
    return digest(cause, "next")


def is_placeholder(row: JobRow) -> bool:
    """Whether the row only says that an id was cancelled before any message with it arrived."""
    return not row.queue
