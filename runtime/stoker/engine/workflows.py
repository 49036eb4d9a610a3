"""Starting chains and batches, and moving them on.

Every step here can be repeated. Each job and row that it makes has an id derived from its cause,
so a repeat is a duplicate.
"""

from collections.abc import Sequence
from functools import partial

from msgspec import Struct, field
from msgspec.structs import astuple, replace

from stoker.core import wire
from stoker.core.batches import BatchRow, Counts, NodeRow, Reports, Sequel, grow, mark
from stoker.core.catalog import RELAY, Catalog
from stoker.core.errors import InvalidCall
from stoker.core.job_row import JobRow, State
from stoker.core.message import Context
from stoker.core.names import digest
from stoker.core.plans import BatchPlan, CallPlan, ChainPlan, Flow, Plan, Ticket
from stoker.core.quotas import PAYLOAD_BYTES
from stoker.core.row import Kept
from stoker.core.workflow_rows import WorkflowIdRow
from stoker.engine.batches import read_part, read_sequel
from stoker.engine.chains import Chains, cause_of, is_placeholder, next_link_id
from stoker.engine.deadline import Deadline
from stoker.engine.fan_out import FanOut, Step, Steps, create
from stoker.engine.payloads import Payloads
from stoker.engine.rows import Rows
from stoker.engine.screen import stop_of
from stoker.engine.sender import Outbound, Sender
from stoker.ports import Ports

CLIMB = 25
"""The levels of a batch that one invocation reports through, before a relay job takes over."""


class Workflows(Struct):
    catalog: Catalog
    ports: Ports
    rows: Rows
    payloads: Payloads
    sender: Sender
    fan_out: FanOut
    chains: Chains
    deadline: Deadline = field(default_factory=Deadline)

    def until(self, moment: float) -> "Workflows":
        """The same, but raising `OutOfTime` rather than going on past this moment."""
        return replace(self, deadline=Deadline(moment))

    def start(
        self,
        plan: Plan,
        name: str,
        flow: Flow,
        context: Context,
        chosen: WorkflowIdRow | None = None,
    ) -> None:
        """Send a plan's first call, or its batch, with `name` for an id.

        `chosen` is the record of an id that the user gave.
        """
        plan, flow = _first(plan, flow)
        if isinstance(plan, BatchPlan):
            self._start_batch(plan, name, flow, context, chosen)
        else:
            self.sender.send(self._outbound(name, plan, flow, context))

    def follow(self, job: JobRow, flow: Flow, context: Context) -> None:
        """Do what follows from the end of a job that is a link or a member."""
        additions: Sequence[Plan] = ()
        if job.additions:
            additions = read_part(self.payloads, JobRow.key(job.id), job.additions, list[Plan])
        flow = revised(flow, job.generation)
        self._proceed(job.id, cause_of(job), job.state, flow, context, additions)

    def _proceed(
        self,
        ended: str,
        cause: str,
        state: State,
        flow: Flow,
        context: Context,
        additions: Sequence[Plan] = (),
    ) -> None:
        """Do what follows from a job or a batch, with the id `ended`, ending in this state."""
        ticket, goes_on = flow.ticket, state in ("succeeded", "skipped")
        if ticket and flow.carried:
            self._report(ticket, Counts(*flow.carried))
        elif ticket and additions:
            self._extend(digest(cause, "added"), ticket, flow, context, additions)
        elif goes_on and flow.rest:
            onward = Flow(flow.depth, flow.rest[1:], flow.catch, ticket)
            if ticket is None:
                self.chains.record_next(ended, next_link_id(cause), flow.rest)
            self.start(flow.rest[0], next_link_id(cause), onward, context)
        else:
            if state == "failed" and flow.catch:
                self.start(flow.catch, digest(cause, "catch"), Flow(flow.depth), context)
            if ticket and state == "failed":
                self._note_failure(ticket.batch)
            if ticket:
                self._report(ticket, Counts.of(state))

    def keep(self, owner: str, value: object) -> Kept:
        text = wire.dumps(value)
        if wire.size(text) > PAYLOAD_BYTES:
            raise InvalidCall(f"This part of the workflow takes over {PAYLOAD_BYTES:,} bytes.")
        return self.payloads.keep(owner, text)

    def _start_batch(
        self,
        plan: BatchPlan,
        batch_id: str,
        flow: Flow,
        context: Context,
        chosen: WorkflowIdRow | None = None,
    ) -> None:
        sequel = Sequel(replace(plan, members=()), flow, context, chosen.cause if chosen else None)
        kept = self.keep(BatchRow.key(batch_id), sequel)
        new = BatchRow(
            batch_id,
            self.ports.clock.now(),
            len(plan.members),
            kept,
            plan.name,
            plan.allow_failures,
            flow.ticket,
        )
        batch, is_new = create(self.rows, batch_id, new)
        if kept.blob and kept != batch.sequel:
            self.payloads.discard(BatchRow.key(batch_id), kept.blob)
        if batch.sent:
            return
        # A chain that was cancelled just before this link left a job's row under the link's id.
        job = None if flow.ticket else self.rows.get(JobRow, batch_id).row
        if job and is_placeholder(job):
            self.rows.update(BatchRow, batch_id, lambda b: b and replace(b, is_cancelled=True))

        def mark_sent() -> None:
            self.rows.update(BatchRow, batch_id, lambda found: found and replace(found, sent=True))

        if not plan.members:
            self._finish(batch_id, Reports.read(()))
            mark_sent()
            return
        # A chosen id can be long, can look like a node's name, and can be used again later.
        salt = batch.run_id if chosen else None
        tree = list(grow(batch_id, batch_id, plan.members, prefix=salt))
        steps = self._steps(batch.run_id, tree, flow.depth, context, salt)
        self.fan_out.run(steps, self.deadline, is_resumed=not is_new, finish=mark_sent)

    def _extend(
        self, name: str, ticket: Ticket, flow: Flow, context: Context, additions: Sequence[Plan]
    ) -> None:
        """Hand a member's ticket to a new node, which reports once all that it added has ended."""
        rest = [ChainPlan(flow.rest, flow.catch)] if flow.rest else []
        top, *below = grow(name, ticket.batch, [*additions, *rest], ticket, min(ticket.revision, 1))
        assert isinstance(top, NodeRow)
        own = Counts() if rest else Counts.of("succeeded")
        top = replace(top, new_members=len(additions), own=own)
        _, is_new = create(self.rows, name, top)
        steps = self._steps(name, below, flow.depth + 1, context)
        self.fan_out.run(steps, self.deadline, is_resumed=not is_new)

    def _steps(
        self,
        name: str,
        tree: Sequence[NodeRow | tuple[Ticket, Plan]],
        depth: int,
        context: Context,
        salt: str | None = None,
    ) -> Steps:
        # Every node comes before any member, so a batch cannot look complete when half sent.
        parts = sorted(tree, key=lambda part: not isinstance(part, NodeRow))

        def build(index: int) -> Step:
            if isinstance(part := parts[index], NodeRow):
                return part
            ticket, member = part
            member_id = digest(ticket.node, ticket.index, *([salt] if salt else []))
            plan, flow = _first(member, Flow(depth, ticket=ticket))
            if isinstance(plan, BatchPlan):
                return partial(self._start_batch, plan, member_id, flow, context)
            return self._outbound(member_id, plan, flow, context)

        return Steps(name, len(parts), build)

    def _outbound(self, name: str, call: CallPlan, flow: Flow, context: Context) -> Outbound:
        # A deploy may have removed the queue since this call was stored.
        call = replace(call, queue=self.catalog.home(call.queue, call.job))
        return Outbound(name, call, flow, context)

    def _report(self, ticket: Ticket, counts: Counts) -> None:
        for _ in range(CLIMB):
            seen = self.rows.mark(NodeRow, ticket.node, mark(ticket, counts))
            node, reports = seen.row, Reports.read(seen.marks)
            if node is None or reports.members < node.size:
                return None
            counts = node.own + reports.counts
            if not counts.failed and not node.closed:
                self.rows.swap(seen, replace(node, closed=self.ports.clock.now()))
            if node.parent is None:
                return self._finish(node.batch, reports)
            ticket = replace(node.parent, revision=node.parent.revision + reports.revision)
            if self.deadline.is_near(self.ports.clock.now()):
                break
        relay = relay_call(self.catalog)
        self.start(relay, digest(ticket, "relay"), Flow(ticket=ticket, carried=astuple(counts)), {})
        return None

    def _note_failure(self, batch_id: str) -> None:
        failed = self.rows.update(BatchRow, batch_id, lambda b: b and replace(b, has_failed=True))
        if (batch := failed.row) and batch.sequel and "catch" not in batch.done:
            sequel = read_sequel(self.payloads, batch_id, batch.sequel)
            self._call_back(batch, "catch", sequel.plan.catch, sequel)
            self._record(batch_id, {"catch"}, is_over=False)

    def _finish(self, batch_id: str, reports: Reports) -> None:
        def finish(batch: BatchRow | None) -> BatchRow | None:
            if batch is None or reports.revision < batch.revision:
                return None
            spared = bool(reports.counts.failed or not reports.counts.cancelled)
            if not batch.finished and stop_of(self.rows, batch.parent, spared=spared):
                batch = replace(batch, is_cancelled=True)
            is_repeat = batch.finished and reports.revision == batch.revision
            finished = batch.finished if is_repeat else self.ports.clock.now()
            return replace(
                batch, finished=finished, revision=reports.revision, counts=reports.counts
            )

        batch = self.rows.update(BatchRow, batch_id, finish).row
        if batch is None or batch.sequel is None:
            return
        sequel, done = read_sequel(self.payloads, batch_id, batch.sequel), {"finally"}
        if batch.result == "succeeded":
            self._call_back(batch, "then", sequel.plan.then, sequel)
            done.add("then")
        self._call_back(batch, "finally", sequel.plan.finally_, sequel)
        state = batch.state_as_link
        if state not in batch.done:
            flow = revised(sequel.flow, batch.revision)
            self._proceed(batch_id, sequel.cause or batch_id, state, flow, sequel.context)
        # While a member has failed, a retry can still bring `then` and the rest of the chain.
        self._record(batch_id, done | {state}, is_over=not batch.counts.failed)

    def _call_back(self, batch: BatchRow, name: str, call: CallPlan | None, sequel: Sequel) -> None:
        if call and name not in batch.done:
            flow = Flow(sequel.flow.depth, callback_of=batch.id)
            self.start(
                call, digest(sequel.cause or batch.id, "callback", name), flow, sequel.context
            )

    def _record(self, batch_id: str, done: set[str], *, is_over: bool) -> None:
        def record(batch: BatchRow | None) -> BatchRow | None:
            if batch is None:
                return None
            return replace(batch, done=batch.done | done, sequel=None if is_over else batch.sequel)

        self.rows.update(BatchRow, batch_id, record)


def relay_call(catalog: Catalog) -> CallPlan:
    """A job that does nothing, so that what follows it is done by another delivery."""
    return CallPlan(RELAY.name, {}, catalog.home("default", RELAY.name))


def revised(flow: Flow, retries: int) -> Flow:
    """The flow of a job that has been retried by hand, whose report must replace its last."""
    if flow.ticket is None or flow.carried or not retries:  # A relay has nothing new to say.
        return flow
    return replace(flow, ticket=replace(flow.ticket, revision=flow.ticket.revision + retries))


def _first(plan: Plan, flow: Flow) -> tuple[CallPlan | BatchPlan, Flow]:
    """A plan's first step, with the rest of any chain moved into the flow."""
    while isinstance(plan, ChainPlan):
        rest, catch = (*plan.links[1:], *flow.rest), plan.catch or flow.catch
        plan, flow = plan.links[0], replace(flow, rest=rest, catch=catch)
    return plan, flow
