"""Plans for work that is not enqueued yet, and the workflow metadata that a message carries."""

from typing import Annotated, Any

from msgspec import Meta, Struct, field
from msgspec.structs import replace

from stoker.model.times import LAST_MOMENT

Context = dict[str, Any]
"""Values, such as a request id, that go with a job and appear in its log lines."""


class _Value(Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """Part of a message. Unknown fields are refused."""


class CallPlan(_Value, frozen=True, tag_field="is", tag="call"):
    """One call of a job, with its arguments as JSON values."""

    job: str
    args: dict[str, Any]
    queue: str
    group: str | None = None
    delay: float = 0
    at: float = 0


class ChainPlan(_Value, frozen=True, tag_field="is", tag="chain"):
    """Steps that run one after another."""

    links: Annotated[tuple["Plan", ...], Meta(min_length=1)]
    catch: CallPlan | None = None


class BatchPlan(_Value, frozen=True, tag_field="is", tag="batch"):
    """Members that run in parallel, and the callbacks that run after them."""

    members: tuple["Plan", ...]
    name: str = ""
    allow_failures: bool = False
    then: CallPlan | None = None
    catch: CallPlan | None = None
    finally_: CallPlan | None = None


Plan = CallPlan | ChainPlan | BatchPlan


class Membership(_Value, frozen=True):
    """Where a member of a batch reports its outcome.

    Each manual retry raises the revision, so that its report replaces the failure.
    """

    batch: str
    node: str
    index: int
    revision: int = 0


class Slot(_Value, frozen=True):
    """One time at which a schedule is due."""

    schedule: str
    at: Annotated[int, Meta(ge=0, le=int(LAST_MOMENT))]


class ExclusiveSlot(Slot, frozen=True):
    """A slot with `overlap=False`, of a schedule that workers cannot look up in the app's code.

    Earlier releases refuse a slot that has another field, so its message has `EXCLUSIVE` in its
    context instead.
    """


EXCLUSIVE = "stoker_exclusive_slot"


class WorkflowMetadata(_Value, frozen=True):
    """Stoker's own part of a message, stored under the field `stoker`."""

    depth: int = 0
    rest: tuple[Plan, ...] = ()
    """The steps of a chain that follow this job."""
    catch: CallPlan | None = None
    membership: Membership | None = field(default=None, name="ticket")
    callback_of: str | None = None
    carried: tuple[int, int, int, int] | None = None
    """Counts to report to the batch, instead of this job's own outcome."""
    slot: Slot | None = None
    payload: str | None = None
    """The token of the stored payload that holds the real message, if that is too large to send."""

    @property
    def is_linked(self) -> bool:
        """Whether a chain or a batch waits for the outcome."""
        return bool(self.rest or self.catch or self.membership)


NO_WORKFLOW = WorkflowMetadata()


def context_of(slot: Slot | None) -> Context:
    """What a slot adds to the context of its message."""
    return {EXCLUSIVE: True} if isinstance(slot, ExclusiveSlot) else {}


def restore_slot(workflow: WorkflowMetadata, context: Context) -> tuple[WorkflowMetadata, Context]:
    """The parts of a received message, with `EXCLUSIVE` moved from its context to its slot."""
    if workflow.slot is None or EXCLUSIVE not in context:
        return workflow, context
    slot = ExclusiveSlot(workflow.slot.schedule, workflow.slot.at)
    return replace(workflow, slot=slot), {k: v for k, v in context.items() if k != EXCLUSIVE}
