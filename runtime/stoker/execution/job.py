"""A job as a worker sees it: when it is delivered, and once it is claimed."""

from collections.abc import Callable
from enum import Enum
from functools import partial
from math import inf
from typing import Any, Protocol, TypeVar

from msgspec import Struct
from msgspec.structs import replace

from stoker.backends.base import Delivery
from stoker.component import Component
from stoker.model.errors import Contended, InvalidMessage, StokerError
from stoker.model.job import JobRow, Lease
from stoker.model.names import clip, quote
from stoker.model.outcome import Outcome
from stoker.model.plans import Context, WorkflowMetadata
from stoker.model.row import StoredText
from stoker.process.timeouts import Deadline
from stoker.registry import DecodedMessage, FeatureSet
from stoker.serialization.message import Message
from stoker.storage.rows import BRIEFLY, RACES, Put, Versioned, persist

T = TypeVar("T")

HOOK_STARTS = 3
"""The most times that a failure hook is started, if its worker keeps dying."""


class Reply(Enum):
    """What to do with a delivery's message."""

    ACKNOWLEDGE = "acknowledge"
    """The message is no longer needed."""
    KEEP = "keep"
    """The message must be delivered again."""


class Timer(Struct, frozen=True):
    """A message that triggers a feature's `on_timer` instead of running a job."""

    feature: str
    subject: str
    at: float
    job_id: str


class IncomingJob(Struct, kw_only=True):
    """A delivery, and the job that it carries."""

    id: str
    delivery: Delivery
    decoded: DecodedMessage
    queue: str
    body: str = ""
    stored: StoredText | None = None
    foreign: bool = False
    traceparent: str | None = None
    generation: int = 0
    seen: Versioned[JobRow] | None = None
    """The row, if it had to be read to open the delivery."""
    is_unopened: bool = False
    """Its payload has not been fetched, so `decoded` is only its summary."""
    put_last: Put | None = None
    """Makes the write that finalizes the job, and acknowledges the delivery with it."""

    @property
    def message(self) -> Message:
        """The message, with the job's current name and its normalized arguments."""
        message, normalized = self.decoded.message, self.decoded.normalized
        return replace(message, job=self.decoded.job, args=normalized or message.args)

    @property
    def workflow(self) -> WorkflowMetadata:
        """The job's part in a chain, a batch or a schedule."""
        return self.decoded.message.workflow

    @property
    def context(self) -> Context:
        """The context that the job was dispatched with, including any trace header."""
        context = self.decoded.message.context
        return {"traceparent": self.traceparent} | context if self.traceparent else context

    @property
    def blob(self) -> str | None:
        """The token of the job's payload, if it has one."""
        return self.stored.blob if self.stored else None

    def facts(self, attempt: int) -> dict[str, Any]:
        """The fields that every event about this job has."""
        return {
            "job_id": self.id,
            "job": self.decoded.job,
            "queue": self.queue,
            "attempt": attempt,
            "context": self.context,
            "schedule": self.workflow.slot.schedule if self.workflow.slot else None,
        }

    def clashes_with(self, row: JobRow) -> bool:
        """Whether the row belongs to a different call that has the same id."""
        mine = self.decoded.fingerprints
        known = self.seen is None and bool(mine and row.fingerprints)
        return known and not self._shares_payload(row) and set(mine).isdisjoint(row.fingerprints)

    def may_clash_with(self, row: JobRow) -> bool:
        """Whether only the payload could tell if this is the row's call, or another with its id."""
        is_same = self._shares_payload(row) or set(self.decoded.fingerprints) & {*row.fingerprints}
        return self.is_unopened and self.seen is None and bool(row.queue) and not is_same

    def as_clash(self) -> "IncomingJob":
        """This call with a new id, marked as invalid so that it ends in the failed store."""
        problem = InvalidMessage(
            f"The id {quote(self.id)} belongs to another job, or to other arguments. "
            "Retry this one to run it anyway."
        )
        name = f"{self.id}~{self.decoded.fingerprints[0]}"
        return replace(self, id=name, decoded=replace(self.decoded, problem=problem), stored=None)

    def describe(self, row: JobRow | None) -> JobRow:
        """Create the job's row, or update the given one, from this message."""
        due = 0 if self.decoded.is_hopeless else self.decoded.message.at
        if row and row.queue:  # A row made by cancelling has only an id.
            row = row.unpark() if row.sent else row
            if self._shares_payload(row) and not self.is_unopened:  # It may know only the summary.
                row = replace(row, fingerprints=self.decoded.fingerprints or row.fingerprints)
            return replace(row, not_before=due) if due > row.not_before else row
        return replace(
            row or JobRow(self.id, self.delivery.sent),
            job=self.decoded.job if self.decoded.definition else clip(self.decoded.job, 200),
            queue=self.queue,
            group=self.delivery.group,
            batch=self.workflow.membership.batch if self.workflow.membership else None,
            fingerprints=self.decoded.fingerprints,
            first_due=max(due, self.delivery.sent),
            not_before=due,
            body=self.stored,
        )

    def needs_hook(self, row: JobRow) -> bool:
        """Whether the job has failed, and its failure hook has yet to run."""
        job = self.decoded.definition
        has_hook = bool(job and job.on_failure) and self.decoded.problem is None
        return has_hook and row.state == "failed" and row.hook_starts < HOOK_STARTS

    def _shares_payload(self, row: JobRow) -> bool:
        return self.blob in row.blobs


class LeaseLost(StokerError):
    """Another worker has taken over a job, because this one outlasted its lease."""


class Permit(Protocol):
    """Something that a feature has granted to one attempt."""

    def release(self, outcome: Outcome | None, *, is_still_working: bool) -> None:
        """Release the permit. There is no outcome if the attempt did not start.

        `is_still_working` says that threads have outlived the attempt's timeout.
        """

    def hand_over(self) -> None:
        """Offer what was released to the jobs that wait for it."""


class ClaimedJob:
    """A job whose lease this worker holds, and its row as the worker last saw it."""

    def __init__(
        self, owner: Component, incoming: IncomingJob, row: JobRow, lease: Lease, deadline: Deadline
    ) -> None:
        self.incoming = incoming
        self.row = replace(row, lease=lease)
        self.seen: Versioned[JobRow] = Versioned(JobRow.key(row.id))
        self.lease = lease
        """As it was when any permits were taken, since a renewal may have left those out."""
        self.deadline = deadline
        self.permits: list[Permit] = []
        self.retry_until = deadline.last_claim(lease, owner.clock.now() + BRIEFLY)
        """Until when a write that fails is repeated."""
        self._backend, self._rows = owner.backend, owner.rows
        self._expiring: tuple[str, ...] = ()

    def confirm(self, seen: Versioned[JobRow]) -> bool:
        """Adopt a newer version of the row. False if it does not have this worker's lease."""
        if seen.row is None or seen.row.lease is None or seen.row.lease.token != self.lease.token:
            return False
        self.seen, self.row = seen, seen.row
        self.report_lease()
        return True

    def report_lease(self) -> None:
        """Tell whoever renews the lease what there is to renew, and when the first of it ends."""
        self.deadline.hold(self.row.id, self.lease if self.row.lease else None, self._expiring)

    def renew_with_lease(self, permits: tuple[str, ...]) -> None:
        """Name the permits that end with the lease as it is now, unless they are renewed too."""
        if self._expiring:
            self.lease = self.row.lease or self.lease
        self._expiring = permits
        self.report_lease()

    def has_lapsed(self) -> bool:
        """Whether a resident worker took so long to claim the job that it could not run now."""
        deadline, now = self.deadline, self._backend.clock.now()
        return deadline.at == inf and deadline.allowance(inf, self.lease, now) <= 0

    def release_lease(self) -> None:
        """Let another delivery take the job."""
        self.change(lambda row: replace(row, lease=None))

    def keep_trying(self) -> None:
        """From now on, repeat a write that fails while the lease and the deadline allow."""
        self.retry_until = self.deadline.last_write(self.lease)

    def persist(self, request: Callable[[], T]) -> T:
        """Make a request, repeating it through an outage."""
        return persist(self._backend, self.retry_until, request)

    def change(self, change: Callable[[JobRow], JobRow]) -> JobRow:
        """Apply a change to the row, and again if someone parks or cancels the job meanwhile.

        Raises `LeaseLost` if the row no longer has this worker's lease.
        """
        for _ in range(RACES):
            row = self.persist(lambda: change(self.row))  # It may upload a payload.
            if row.lease and self.row.lease and row.lease.until < self.row.lease.until:
                row = replace(row, lease=self.row.lease)  # It has been renewed meanwhile.
            is_last = row.finalized and not (self.permits or row.keys)
            put = self.incoming.put_last if is_last else None
            swap = partial(self._rows.swap, self.seen, row, retry_until=self.retry_until, put=put)
            if written := self.seen if row == self.row else swap():
                self.seen, self.row = written, row
                if row.lease and not self._expiring:
                    self.lease = row.lease
                self.report_lease()
                return row
            if not self.confirm(self.persist(partial(self._rows.get, JobRow, row.id))):
                raise LeaseLost("The job's lease has ended, and its row has moved on.")
        raise Contended(f"Other writers changed a leased job's row {RACES} times in a row.")


class _FreesKeys(Protocol):
    def free_keys(self, row: JobRow, keys: tuple[str, ...]) -> None: ...


def free_keys(features: FeatureSet[_FreesKeys], row: JobRow | None) -> None:
    """Delete the keys that a finalized success names, before deleting any message of that job.

    Nothing sends a finalized job again, so that message may be the last chance to do it.
    """
    if row and row.keys:
        features.named("unique").free_keys(row, row.keys)
