"""How a batch is counted.

Members report to small nodes, and a node whose members have all reported does so to its parent.
A report is a mark added to a set, so it needs no race and counts once however often it is made.
"""

from collections.abc import Iterable, Iterator, Sequence
from typing import Literal

from msgspec import Struct, field
from msgspec.structs import astuple

from stoker.model.job import State
from stoker.model.plans import BatchPlan, Context, Membership, Plan, WorkflowMetadata
from stoker.model.progress import BatchState
from stoker.model.row import Listing, Row, StoredText, blobs_of, digest
from stoker.model.times import MINUTE

FAN_OUT = 100
BATCHES = "batches"
SENDING_TIME = 15 * MINUTE


class Counts(Struct, frozen=True, array_like=True):
    """How many members ended in each state."""

    succeeded: int = 0
    failed: int = 0
    skipped: int = 0
    cancelled: int = 0

    def __add__(self, other: "Counts") -> "Counts":
        return Counts(*(a + b for a, b in zip(astuple(self), astuple(other), strict=True)))

    @property
    def finished(self) -> int:
        """How many members have ended, in any state."""
        return self.succeeded + self.failed + self.skipped + self.cancelled


def mark(membership: Membership, counts: Counts) -> str:
    """Encode a member's report as a mark on its node."""
    return ":".join(map(str, (membership.index, membership.revision, *astuple(counts))))


class Reports(Struct, frozen=True):
    """The latest report of each member of a node, added up."""

    members: int
    revision: int
    counts: Counts

    @classmethod
    def read(cls, marks: Iterable[str]) -> "Reports":
        """Add up a node's marks, using each member's highest revision."""
        ordered = sorted(tuple(map(int, text.split(":"))) for text in marks)
        latest = list({index: rest for index, *rest in ordered}.values())
        revision, *counts = [sum(column) for column in zip(*latest, strict=True)] or [0]
        return cls(len(latest), revision, Counts(*counts))


def nodes_partition(batch: str) -> str:
    """The index partition that holds a batch's nodes."""
    return f"nodes:{batch}"


class NodeRow(Row, frozen=True):
    """A node in a batch's tree, which collects the reports of up to `FAN_OUT` members."""

    kind = "node"

    name: str
    batch: str
    size: int
    parent: Membership | None = None
    new_members: int = 0
    """What this node adds to the batch's total."""
    own: Counts = Counts()
    """The outcome of the member that added this node, which is reported along with it."""
    closed: float = 0
    """When it filled with no failure, after which nothing can change it."""

    @property
    def listing(self) -> Listing:
        """With the other nodes of its batch."""
        return Listing(nodes_partition(self.batch), 0)

    @property
    def retained_from(self) -> float | None:
        """When it was closed."""
        return self.closed or None


Part = NodeRow | tuple[Membership, Plan]
"""A node of a batch's tree, or a member with its position in it."""


def grow(
    name: str,
    batch: str,
    members: Sequence[Plan],
    parent: Membership | None = None,
    revision: int = 0,
    prefix: str | None = None,
) -> Iterator[Part]:
    """The nodes that count these members, the topmost first, and each member's membership.

    The names of the lower nodes start with `prefix`, or else with the topmost node's name.
    """
    if len(members) <= FAN_OUT:
        yield NodeRow(name, batch, len(members), parent)
        yield from ((Membership(batch, name, i, revision), plan) for i, plan in enumerate(members))
        return
    share = FAN_OUT * -(-len(members) // FAN_OUT**2)
    starts = range(0, len(members), share)
    yield NodeRow(name, batch, len(starts), parent)
    for index, first in enumerate(starts):
        part, below = members[first : first + share], f"{prefix or name}.{index}"
        yield from grow(below, batch, part, Membership(batch, name, index), revision)


class Continuation(Struct, frozen=True, omit_defaults=True):
    """What follows a batch: its callbacks, and the chain in which it is a link."""

    plan: BatchPlan
    workflow: WorkflowMetadata = field(name="flow")
    context: Context
    cause: str | None = None
    """What their ids derive from in place of the batch's id, if that has been used before."""


class BatchRow(Row, frozen=True):
    """The state of a batch."""

    kind = "batch"

    id: str
    created: float
    size: int
    continuation: StoredText | None = field(name="sequel")
    name: str = ""
    allow_failures: bool = False
    parent: Membership | None = None
    """Its membership of an enclosing batch."""
    sent: bool = False
    has_failed: bool = False
    is_cancelled: bool = False
    done: frozenset[str] = frozenset()
    """The parts of the continuation that have been sent."""
    finished: float = 0
    revision: int = 0
    counts: Counts = Counts()

    @property
    def result(self) -> Literal["succeeded", "failed", "cancelled"]:
        """How the batch ended, or would if it ended now."""
        if self.is_cancelled:
            return "cancelled"
        stopped_short = self.has_failed and not self.allow_failures and self.counts.cancelled
        return "failed" if self.counts.failed or stopped_short else "succeeded"

    @property
    def state_as_link(self) -> State:
        """Its result, as the chain or the batch around it sees it."""
        return "succeeded" if self.result == "failed" and self.allow_failures else self.result

    @property
    def run_id(self) -> str:
        """Unlike the id, which a user can choose again, this never belongs to two batches."""
        return digest(self.id, self.created)

    def state(self, now: float) -> BatchState:
        """The state that users see."""
        if self.finished or self.is_cancelled:
            return self.result
        if self.sent:
            return "running"
        return "sending" if now < self.created + SENDING_TIME else "incomplete"

    @property
    def listing(self) -> Listing:
        """With the other batches, by creation time."""
        return Listing(BATCHES, self.created)

    @property
    def retained_from(self) -> float | None:
        """When it finished, unless it still has work to send."""
        return None if self.continuation else self.finished

    @property
    def blobs(self) -> set[str]:
        """The stored payload of its continuation, if it has one."""
        return blobs_of(self.continuation)


LATEST = "latest"
"""The name of the one `CancelNoticeRow`."""


class CancelNoticeRow(Row, frozen=True):
    """Tells the ticks that some batch was cancelled, whose members may be suspended."""

    kind = "batch-cancelled"

    at: float

    @property
    def retained_from(self) -> float:
        """A tick deletes it. This is for an app whose ticks do not look for it."""
        return self.at
