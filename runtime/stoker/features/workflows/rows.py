"""Rows that support chains and batches: send positions, chosen ids, and the links of a chain."""

from collections.abc import Iterable

from stoker.model.plans import CallPlan, ChainPlan, Plan
from stoker.model.row import Row, digest
from stoker.model.times import DAY
from stoker.serialization.message import fingerprint

OVERRUN = 90 * DAY
"""How long after its last job is due a workflow can still be found by its id."""


class PositionRow(Row, frozen=True):
    """How far the sending of a batch's rows and members has got. It is deleted at the end."""

    kind = "position"

    saved: float
    first: int
    """The first step that is not done."""
    ahead: frozenset[int] = frozenset()
    """Later steps that are done, since steps do not finish in order."""

    @property
    def done(self) -> int:
        """The number of steps that are done."""
        return self.first + len(self.ahead)

    def if_ahead_of(self, other: "PositionRow | None") -> "PositionRow | None":
        """This position, or None if the other has got as far."""
        return None if other and other.done >= self.done else self

    @property
    def retained_from(self) -> float:
        """When it was last saved."""
        return self.saved


class WorkflowIdRow(Row, frozen=True):
    """An id that the user gave to a chain or a batch, and the workflow that it stands for."""

    kind = "workflow"

    created: float
    keep_until: float
    fingerprint: str
    unordered_fingerprint: str
    """The same for workflows that differ only in the order of a batch's members."""
    cause: str | None = None
    """Set if the id has been used before. Ids that derive from a batch's id derive from this."""
    sent: bool = False

    @property
    def expires(self) -> float:
        """`OVERRUN` after the workflow's last job is due."""
        return self.keep_until


class NextLinkRow(Row, frozen=True):
    """The link that followed another. It outlasts both, so that a long chain can be followed."""

    kind = "next"

    next: str
    left: int
    """How many links come after that one."""
    sent: float
    keep_until: float

    @property
    def expires(self) -> float:
        """`OVERRUN` after the chain's last job is due."""
        return self.keep_until


def keep_until(links: Iterable[Plan], now: float) -> float:
    """When to forget a workflow that starts now."""
    return _last_due(ChainPlan(tuple(links)), now) + OVERRUN


def workflow_fingerprint(plan: Plan | None, *, ordered: bool) -> str:
    """A digest of a workflow's jobs and arguments. As for a job, queues and delays do not count."""
    if plan is None:
        return ""
    if isinstance(plan, CallPlan):
        return fingerprint(plan.job, plan.args)
    is_chain = isinstance(plan, ChainPlan)
    if isinstance(plan, ChainPlan):
        steps, callbacks = plan.links, [plan.catch]
    else:
        steps, callbacks = plan.members, [plan.then, plan.catch, plan.finally_]
    parts = [workflow_fingerprint(step, ordered=ordered) for step in steps]
    return digest(
        parts if ordered or is_chain else sorted(parts),
        [workflow_fingerprint(call, ordered=ordered) for call in callbacks],
    )


def _last_due(plan: Plan, start: float) -> float:
    if isinstance(plan, CallPlan):
        return max(plan.at, start + plan.delay)
    if isinstance(plan, ChainPlan):
        for link in plan.links:
            start = _last_due(link, start)
        return start
    return max((_last_due(member, start) for member in plan.members), default=start)
