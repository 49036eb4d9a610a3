"""Starting chains and batches, and advancing them as their jobs end.

Every step here can be repeated. Each job and row that it makes has an id derived from its cause,
so a repeat is a duplicate.
"""

from collections.abc import Sequence
from functools import partial

from msgspec import field
from msgspec.structs import astuple, replace

from stoker.component import Component
from stoker.dispatch.dispatcher import Dispatcher, OutgoingCall
from stoker.features.workflows.batch_rows import (
    BatchRow,
    Continuation,
    Counts,
    NodeRow,
    Part,
    Reports,
    grow,
    mark,
)
from stoker.features.workflows.batches import batch_stop, read_continuation, read_part
from stoker.features.workflows.chains import Chains, cause_of, is_placeholder, next_link_id
from stoker.features.workflows.fan_out import FanOut, Step, Steps, create
from stoker.features.workflows.rows import WorkflowIdRow
from stoker.model.cutoff import Cutoff
from stoker.model.errors import InvalidCall
from stoker.model.job import JobRow, State
from stoker.model.plans import (
    BatchPlan,
    CallPlan,
    ChainPlan,
    Context,
    Membership,
    Plan,
    WorkflowMetadata,
)
from stoker.model.quotas import PAYLOAD_BYTES
from stoker.model.row import StoredText, digest
from stoker.serialization import wire

CLIMB = 25
"""The levels of a batch that one invocation reports through, before a relay job takes over."""
ROUND = 2
"""The seconds that a round of requests is assumed to take, until a slower one has been seen."""
RESERVE = 3
"""The rounds that must still fit: the next one, and two for saving the position."""


class Workflows(Component):
    """Sends a workflow's first jobs, and whatever follows when one of its jobs ends."""

    dispatcher: Dispatcher
    fan_out: FanOut
    chains: Chains
    cutoff: Cutoff = field(default_factory=Cutoff)

    def until(self, moment: float) -> "Workflows":
        """The same, but raising `OutOfTime` rather than going on past this moment."""
        return replace(self, cutoff=Cutoff(moment, step=ROUND, reserve=RESERVE))

    def start(
        self,
        plan: Plan,
        name: str,
        workflow: WorkflowMetadata,
        context: Context,
        chosen: WorkflowIdRow | None = None,
    ) -> None:
        """Send a plan's first call, or its batch, with `name` for an id.

        `chosen` is the record of an id that the user gave.
        """
        plan, workflow = _first(plan, workflow)
        if isinstance(plan, BatchPlan):
            self._start_batch(plan, name, workflow, context, chosen)
        else:
            self.dispatcher.send(self._outbound(name, plan, workflow, context))

    def follow(self, job: JobRow, workflow: WorkflowMetadata, context: Context) -> None:
        """Do what follows from the end of a job that is a link or a member."""
        additions: Sequence[Plan] = ()
        if job.additions:
            additions = read_part(self.payloads, JobRow.key(job.id), job.additions, list[Plan])
        workflow = revised(workflow, job.generation)
        if workflow.membership and workflow.carried:
            self._report(workflow.membership, Counts(*workflow.carried))
        elif workflow.membership and additions:
            self._extend(digest(cause_of(job), "added"), workflow, context, additions)
        else:
            self._proceed(job.id, cause_of(job), job.state, workflow, context)

    def _proceed(
        self, ended: str, cause: str, state: State, workflow: WorkflowMetadata, context: Context
    ) -> None:
        """Do what follows from a job or a batch, with the id `ended`, ending in this state."""
        membership = workflow.membership
        if state in ("succeeded", "skipped") and workflow.rest:
            onward = WorkflowMetadata(workflow.depth, workflow.rest[1:], workflow.catch, membership)
            if membership is None:
                self.chains.record_next(ended, next_link_id(cause), workflow.rest)
            self.start(workflow.rest[0], next_link_id(cause), onward, context)
        else:
            if state == "failed" and workflow.catch:
                fresh = WorkflowMetadata(workflow.depth)
                self.start(workflow.catch, digest(cause, "catch"), fresh, context)
            if membership and state == "failed":
                self._note_failure(membership.batch)
            if membership:
                self._report(membership, Counts(**{state: 1}))

    def keep(self, owner: str, value: object) -> StoredText:
        """Serialize and store part of a workflow. Raises `InvalidCall` if it is too large."""
        text = wire.dumps(value)
        if wire.size(text) > PAYLOAD_BYTES:
            raise InvalidCall(f"This part of the workflow takes over {PAYLOAD_BYTES:,} bytes.")
        return self.payloads.keep(owner, text)

    def _start_batch(
        self,
        plan: BatchPlan,
        batch_id: str,
        workflow: WorkflowMetadata,
        context: Context,
        chosen: WorkflowIdRow | None = None,
    ) -> None:
        cause = chosen.cause if chosen else None
        continuation = Continuation(replace(plan, members=()), workflow, context, cause)
        stored, now = self.keep(BatchRow.key(batch_id), continuation), self.clock.now()
        size, parent = len(plan.members), workflow.membership
        new = BatchRow(batch_id, now, size, stored, plan.name, plan.allow_failures, parent)
        batch, is_new = create(self.rows, batch_id, new)
        if stored.blob and stored != batch.continuation:
            self.payloads.discard(BatchRow.key(batch_id), stored.blob)
        if batch.sent:
            return
        # A chain that was cancelled just before this link left a job's row under the link's id.
        job = None if workflow.membership else self.rows.get(JobRow, batch_id).row
        if job and is_placeholder(job):
            self._update(batch_id, is_cancelled=True)
        mark_sent = partial(self._update, batch_id, sent=True)
        if not plan.members:
            self._finish(batch_id, Reports.read(()))
            mark_sent()
            return
        # A chosen id can be long, can look like a node's name, and can be used again later.
        salt = batch.run_id if chosen else None
        tree = list(grow(batch_id, batch_id, plan.members, prefix=salt))
        steps = self._steps(batch.run_id, tree, workflow.depth, context, salt)
        self.fan_out.run(steps, self.cutoff, is_resumed=not is_new, finish=mark_sent)

    def _extend(
        self, name: str, workflow: WorkflowMetadata, context: Context, additions: Sequence[Plan]
    ) -> None:
        """Replace a member with a new node, which reports once all that it added has ended."""
        membership = workflow.membership
        assert membership is not None
        rest = [ChainPlan(workflow.rest, workflow.catch)] if workflow.rest else []
        members, revision = [*additions, *rest], min(membership.revision, 1)
        top, *below = grow(name, membership.batch, members, membership, revision)
        assert isinstance(top, NodeRow)
        own = Counts() if rest else Counts(succeeded=1)
        top = replace(top, new_members=len(additions), own=own)
        _, is_new = create(self.rows, name, top)
        steps = self._steps(name, below, workflow.depth + 1, context)
        self.fan_out.run(steps, self.cutoff, is_resumed=not is_new)

    def _steps(
        self, name: str, tree: Sequence[Part], depth: int, context: Context, salt: str | None = None
    ) -> Steps:
        # Every node comes before any member, so a batch cannot look complete when half sent.
        parts = sorted(tree, key=lambda part: not isinstance(part, NodeRow))

        def build(index: int) -> Step:
            if isinstance(part := parts[index], NodeRow):
                return part
            membership, member = part
            member_id = digest(membership.node, membership.index, *([salt] if salt else []))
            plan, workflow = _first(member, WorkflowMetadata(depth, membership=membership))
            if isinstance(plan, BatchPlan):
                return partial(self._start_batch, plan, member_id, workflow, context)
            return self._outbound(member_id, plan, workflow, context)

        return Steps(name, len(parts), build)

    def _outbound(
        self, name: str, call: CallPlan, workflow: WorkflowMetadata, context: Context
    ) -> OutgoingCall:
        # A deploy may have removed the queue since this call was stored.
        call = replace(call, queue=self.registry.home(call.queue, call.job))
        return OutgoingCall(name, call, workflow, context)

    def _report(self, membership: Membership, counts: Counts) -> None:
        for _ in range(CLIMB):
            seen = self.rows.mark(NodeRow, membership.node, mark(membership, counts))
            node, reports = seen.row, Reports.read(seen.marks)
            if node is None or reports.members < node.size:
                return None
            counts = node.own + reports.counts
            if not counts.failed and not node.closed:
                self.rows.swap(seen, replace(node, closed=self.clock.now()))
            if node.parent is None:
                return self._finish(node.batch, reports)
            membership = replace(node.parent, revision=node.parent.revision + reports.revision)
            if self.cutoff.is_near(self.clock.now()):
                break
        workflow = WorkflowMetadata(membership=membership, carried=astuple(counts))
        self.start(self.registry.relay_call(), digest(astuple(membership), "relay"), workflow, {})
        return None

    def _note_failure(self, batch_id: str) -> None:
        batch = self._update(batch_id, has_failed=True)
        if batch and batch.continuation and "catch" not in batch.done:
            continuation = read_continuation(self.payloads, batch_id, batch.continuation)
            self._call_back(batch, "catch", continuation.plan.catch, continuation)
            self._record(batch_id, {"catch"}, is_over=False)

    def _finish(self, batch_id: str, reports: Reports) -> None:
        def finish(batch: BatchRow | None) -> BatchRow | None:
            if batch is None or reports.revision < batch.revision:
                return None
            spared = bool(reports.counts.failed or not reports.counts.cancelled)
            if not batch.finished and batch_stop(self.rows, batch.parent, spared=spared):
                batch = replace(batch, is_cancelled=True)
            is_repeat = batch.finished and reports.revision == batch.revision
            at = batch.finished if is_repeat else self.clock.now()
            return replace(batch, finished=at, revision=reports.revision, counts=reports.counts)

        batch = self.rows.update(BatchRow, batch_id, finish).row
        if batch is None or batch.continuation is None:
            return
        continuation = read_continuation(self.payloads, batch_id, batch.continuation)
        state = batch.state_as_link
        done = {"finally", state}
        if batch.result == "succeeded":
            self._call_back(batch, "then", continuation.plan.then, continuation)
            done.add("then")
        self._call_back(batch, "finally", continuation.plan.finally_, continuation)
        if state not in batch.done:
            workflow = revised(continuation.workflow, batch.revision)
            cause = continuation.cause or batch_id
            self._proceed(batch_id, cause, state, workflow, continuation.context)
        # While a member has failed, a retry can still bring `then` and the rest of the chain.
        self._record(batch_id, done, is_over=not batch.counts.failed)

    def _call_back(
        self, batch: BatchRow, name: str, call: CallPlan | None, continuation: Continuation
    ) -> None:
        if call and name not in batch.done:
            workflow = WorkflowMetadata(continuation.workflow.depth, callback_of=batch.id)
            job_id = digest(continuation.cause or batch.id, "callback", name)
            self.start(call, job_id, workflow, continuation.context)

    def _record(self, batch_id: str, done: set[str], *, is_over: bool) -> None:
        def record(batch: BatchRow) -> BatchRow:
            continuation = None if is_over else batch.continuation
            return replace(batch, done=batch.done | done, continuation=continuation)

        self.rows.update(BatchRow, batch_id, lambda batch: batch and record(batch))

    def _update(self, batch_id: str, **fields: bool) -> BatchRow | None:
        return self.rows.update(BatchRow, batch_id, lambda b: b and replace(b, **fields)).row


def revised(workflow: WorkflowMetadata, retries: int) -> WorkflowMetadata:
    """The metadata of a job that has been retried by hand, whose report must replace its last."""
    membership = workflow.membership
    if membership is None or workflow.carried or not retries:  # A relay has nothing new to say.
        return workflow
    return replace(workflow, membership=replace(membership, revision=membership.revision + retries))


def _first(plan: Plan, workflow: WorkflowMetadata) -> tuple[CallPlan | BatchPlan, WorkflowMetadata]:
    """A plan's first step, with the rest of any chain moved into the metadata."""
    while isinstance(plan, ChainPlan):
        rest, catch = (*plan.links[1:], *workflow.rest), plan.catch or workflow.catch
        plan, workflow = plan.links[0], replace(workflow, rest=rest, catch=catch)
    return plan, workflow
