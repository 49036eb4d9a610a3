"""All that the table knows about one job."""

from typing import Literal

from msgspec import Struct

from stoker.core.outcome import Fault
from stoker.core.quotas import MEMORY
from stoker.core.row import Kept, Listing, Row, blobs_of

State = Literal["waiting", "running", "succeeded", "failed", "skipped", "cancelled"]

RECENT, WAITING, PARKED, FAILED = "recent", "waiting", "parked", "failed"


def held_shelf(queue: str) -> str:
    return f"held:{queue}"


class Lease(Struct, frozen=True):
    token: str
    until: float


class PastAttempt(Struct, frozen=True, omit_defaults=True):
    number: int
    started: float
    ended: float
    outcome: str
    error: str | None = None


class JobRow(Row, frozen=True):
    kind = "job"

    id: str
    created: float
    job: str = ""
    queue: str = ""
    group: str | None = None
    batch: str | None = None
    fingerprints: tuple[str, ...] = ()
    """Of the call as it was spelt, and as it was understood. Either one marks a duplicate."""

    state: State = "waiting"
    generation: int = 0
    """How often the job was retried by hand."""
    tries: int = 0
    exceptions: int = 0
    first_due: float = 0
    not_before: float = 0
    started: float = 0
    finished: float = 0
    fault: Fault | None = None
    history: tuple[PastAttempt, ...] = ()

    lease: Lease | None = None
    parked: float | None = None
    """The row owes its queue a message, at this moment."""
    held: bool = False
    """The message is owed only once the queue is resumed."""
    settled: bool = False
    """Whatever follows from the outcome has been done."""
    hook_starts: int = 0
    keyed: bool = False
    """The job has taken its unique keys."""
    booked: str | None = None
    """Empty text while the job is on a waitlist, and then the limit that has woken it."""
    forgotten: bool = False

    body: Kept | None = None
    foreign: bool = False
    """The body is no Stoker message, but the argument of the job that consumes the queue."""
    traceparent: str | None = None
    additions: Kept | None = None

    @property
    def is_finished(self) -> bool:
        return self.state not in ("waiting", "running")

    @property
    def is_in_failed_store(self) -> bool:
        return self.state == "failed" and not self.forgotten

    @property
    def is_waitlisted(self) -> bool:
        return self.state == "waiting" and self.booked == ""

    @property
    def is_woken(self) -> bool:
        return bool(self.booked)

    @property
    def due(self) -> float:
        """When the next attempt, or the one under way, became due."""
        return max(self.first_due, self.not_before)

    def is_leased(self, now: float) -> bool:
        return self.lease is not None and now < self.lease.until

    @property
    def touched(self) -> float:
        return max(self.created, self.started, self.finished or self.not_before)

    @property
    def listing(self) -> Listing | None:
        if self.parked is not None:
            return Listing(held_shelf(self.queue) if self.held else PARKED, self.parked)
        if self.forgotten:
            return None
        if self.state == "failed":
            return Listing(FAILED, self.finished)
        if self.state == "waiting":
            return Listing(WAITING, self.created)
        # A success keeps the place that its claim took, which saves two index writes.
        return Listing(RECENT, self.started or self.finished)

    @property
    def expires(self) -> float | None:
        if self.body or self.additions or self.parked is not None:
            return None
        return max(self.touched, self.lease.until if self.lease else 0) + MEMORY

    @property
    def blobs(self) -> set[str]:
        return blobs_of(self.body, self.additions)
