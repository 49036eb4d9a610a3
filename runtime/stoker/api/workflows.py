"""Chains and batches."""

from collections.abc import Iterable, Iterator
from itertools import islice

from stoker.api.call import Call, workflow_from_here
from stoker.api.connection import Connection
from stoker.api.dispatchable import Dispatchable, DispatchError
from stoker.api.options import Id, as_text
from stoker.dispatch.dispatcher import OutgoingWorkflow
from stoker.execution.child_ids import child_id
from stoker.execution.scope import current_context
from stoker.execution.tracing import Sending, sending
from stoker.model.errors import InvalidCall, StackError
from stoker.model.names import clip
from stoker.model.plans import BatchPlan, CallPlan, ChainPlan, Plan
from stoker.model.quotas import BATCH_MEMBERS, CHAIN_LINKS, WORKFLOW_NESTING

EMPTY_LINKS = 10
"""How many empty batches in a row one delivery passes through."""


class Workflow(Dispatchable):
    """The base of `Chain` and `Batch`."""

    def __init__(self, connection: Connection, plan: Plan, id: Id | None) -> None:
        if _depth(plan) > WORKFLOW_NESTING:
            raise InvalidCall(f"Chains and batches nest at most {WORKFLOW_NESTING} deep.")
        self._connection, self._defer = connection, connection.defer
        self._plan = plan
        self._chosen_id = as_text("id", id)
        self._fixed: OutgoingWorkflow | None = None
        """Set in the copy that stands for a dispatch which was not sent whole."""

    def plan(self) -> Plan:
        """Describe it as a part of another workflow. For Stoker's own use."""
        if self._chosen_id or self._fixed:
            raise InvalidCall("A chain or a batch within another takes no id.")
        return self._plan

    def outgoing(self) -> OutgoingWorkflow:
        """Fix the id, context and depth that it is sent with. For Stoker's own use."""
        if self._fixed:
            return self._fixed
        chosen = self._chosen_id or child_id(self._plan)
        name = chosen or self._connection.engine.dispatcher.new_id()
        workflow, context = workflow_from_here(), current_context()
        return OutgoingWorkflow(name, self._plan, workflow, context, is_chosen=bool(chosen))

    def _sending(self) -> Sending:
        return sending("chain" if isinstance(self._plan, ChainPlan) else "batch")

    def _send(self, outgoing: OutgoingWorkflow) -> str:
        try:
            return self._connection.engine.dispatcher.send_workflow(outgoing)
        except StackError as error:
            raise DispatchError(str(error), [workflow_of(self._connection, outgoing)]) from error


class Chain(Workflow):
    """Calls and batches that run one after another. Make one with `App.chain`.

    A chain's id is that of its first link.
    """

    def __init__(
        self,
        connection: Connection,
        links: Iterable[Dispatchable],
        catch: Call | None,
        id: Id | None,
    ) -> None:
        plans: list[Plan] = []
        for plan in map(plan_of, links):
            if isinstance(plan, ChainPlan) and plan.catch:
                raise InvalidCall("A chain within a chain cannot have a catch of its own.")
            plans += plan.links if isinstance(plan, ChainPlan) else [plan]
        if not 0 < len(plans) <= CHAIN_LINKS:
            raise InvalidCall(f"A chain has 1 to {CHAIN_LINKS:,} links, not {len(plans):,}.")
        chain = ChainPlan(tuple(_with_relays(plans, connection)), _callback("catch", catch))
        super().__init__(connection, chain, id)


class Batch(Workflow):
    """Calls and chains that run in parallel, with callbacks. Make one with `App.batch`."""

    def __init__(
        self,
        connection: Connection,
        members: Iterable[Dispatchable],
        *,
        then: Call | None,
        catch: Call | None,
        finally_: Call | None,
        allow_failures: bool,
        name: str,
        id: Id | None,
    ) -> None:
        plans = tuple(map(plan_of, islice(members, BATCH_MEMBERS + 1)))
        if len(plans) > BATCH_MEMBERS:
            raise InvalidCall(f"A batch has at most {BATCH_MEMBERS:,} members.")
        callbacks = (
            _callback("then", then),
            _callback("catch", catch),
            _callback("finally_", finally_),
        )
        plan = BatchPlan(plans, clip(str(name), 200), bool(allow_failures), *callbacks)
        super().__init__(connection, plan, id)


def workflow_of(connection: Connection, outgoing: OutgoingWorkflow) -> Workflow:
    """Rebuild a chain or a batch that was not sent whole, keeping its id and context."""
    workflow = Workflow.__new__(Chain if isinstance(outgoing.plan, ChainPlan) else Batch)
    Workflow.__init__(workflow, connection, outgoing.plan, None)
    workflow._fixed = outgoing
    return workflow


def plan_of(step: Dispatchable) -> Plan:
    """The plan of a link or a member. Raises `InvalidCall` for anything else."""
    if not isinstance(step, Dispatchable):
        raise not_a_call(step)
    return step.plan()


def not_a_call(value: object) -> InvalidCall:
    """The error for something that was given in place of a call, a chain or a batch."""
    return InvalidCall(f"Expected a call, such as job.bind(), but got {type(value).__name__}.")


def _callback(name: str, call: Call | None) -> CallPlan | None:
    if call is not None and not isinstance(call, Call):
        raise InvalidCall(f"{name} takes a call, such as job.bind(), not {type(call).__name__}.")
    return call.plan() if call else None


def _with_relays(links: Iterable[Plan], connection: Connection) -> Iterator[Plan]:
    """Break up long runs of empty batches, each of which starts the next link as it is sent."""
    empty = 0
    for plan in links:
        empty = 0 if _has_calls(plan) else empty + 1
        if empty > EMPTY_LINKS:
            yield connection.registry.relay_call()
            empty = 1
        yield plan


def _has_calls(plan: Plan) -> bool:
    return isinstance(plan, CallPlan) or any(map(_has_calls, _parts(plan)))


def _parts(plan: ChainPlan | BatchPlan) -> tuple[Plan, ...]:
    return plan.links if isinstance(plan, ChainPlan) else plan.members


def _depth(plan: Plan) -> int:
    if isinstance(plan, CallPlan):
        return 0
    return 1 + max(map(_depth, _parts(plan)), default=0)
