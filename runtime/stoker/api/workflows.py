"""Chains and batches."""

from collections.abc import Callable, Iterable, Iterator
from copy import copy
from itertools import islice
from typing import Self

from stoker.api.call import Call, workflow_from_here
from stoker.api.connection import Connection
from stoker.api.dispatchable import Dispatchable, DispatchError
from stoker.api.options import Id, as_text
from stoker.execution.scope import current_context
from stoker.features.workflows.workflows import relay_call
from stoker.model.errors import Contended, InvalidCall, StackError
from stoker.model.names import clip, quote
from stoker.model.plans import BatchPlan, CallPlan, ChainPlan, Context, Plan, WorkflowMetadata
from stoker.model.quotas import BATCH_MEMBERS, CHAIN_LINKS, WORKFLOW_NESTING

EMPTY_LINKS = 10
"""How many empty batches in a row one delivery passes through."""


class Workflow(Dispatchable):
    """A chain or a batch."""

    def __init__(self, link: Connection, plan: Plan, id: Id | None) -> None:
        if _depth(plan) > WORKFLOW_NESTING:
            raise InvalidCall(f"Chains and batches nest at most {WORKFLOW_NESTING} deep.")
        self._connection = link
        self._plan = plan
        self._chosen_id = as_text("id", id)
        self._dispatch: tuple[str, WorkflowMetadata, Context] | None = None
        """The id, the depth and the context of a dispatch that is held, or was not sent whole."""

    def plan(self) -> Plan:
        if self._chosen_id or self._dispatch:
            raise InvalidCall("A chain or a batch within another takes no id.")
        return self._plan

    def outgoing(self) -> Self:
        """A copy with its id and its context fixed, so that sending it again cannot double it."""
        fixed = copy(self)
        fixed._dispatch = self._dispatch or (
            self._chosen_id or self._connection.engine.dispatcher.new_id(),
            workflow_from_here(),
            current_context(),
        )
        return fixed

    def send(self) -> str:
        """Send it now, whatever transaction is open. Returns its id."""
        return self._prepare()[1]()

    def _defer(self, send: Callable[[], str]) -> bool:
        return self._connection.defer(send)

    def _prepare(self) -> tuple[str, Callable[[], str]]:
        fixed, dispatcher = self.outgoing(), self._connection.engine.dispatcher
        assert fixed._dispatch is not None
        name, workflow, context = fixed._dispatch
        start = dispatcher.start_workflow_once if self._chosen_id else dispatcher.start_workflow

        def send() -> str:
            try:
                start(self._plan, name, workflow, context)
            except (StackError, Contended) as error:
                summary = f"The workflow {quote(name)} was not sent whole. {error}"
                raise DispatchError(summary, [fixed]) from error
            return name

        return name, send


class Chain(Workflow):
    """Links that run one after another. Its id is that of its first link."""

    def __init__(
        self,
        link: Connection,
        links: Iterable[Dispatchable],
        catch: Call | None,
        id: Id | None = None,
    ) -> None:
        plans: list[Plan] = []
        for plan in map(plan_of, links):
            if isinstance(plan, ChainPlan) and plan.catch:
                raise InvalidCall("A chain within a chain cannot have a catch of its own.")
            plans += plan.links if isinstance(plan, ChainPlan) else [plan]
        if not 0 < len(plans) <= CHAIN_LINKS:
            raise InvalidCall(f"A chain has 1 to {CHAIN_LINKS:,} links, not {len(plans):,}.")
        super().__init__(
            link, ChainPlan(tuple(_with_relays(plans, link)), _callback("catch", catch)), id
        )


class Batch(Workflow):
    """Members that run side by side, with callbacks for the whole."""

    def __init__(
        self,
        link: Connection,
        members: Iterable[Dispatchable],
        *,
        then: Call | None,
        catch: Call | None,
        finally_: Call | None,
        allow_failures: bool,
        name: str,
        id: Id | None = None,
    ) -> None:
        plans = tuple(map(plan_of, islice(members, BATCH_MEMBERS + 1)))
        if len(plans) > BATCH_MEMBERS:
            raise InvalidCall(f"A batch has at most {BATCH_MEMBERS:,} members.")
        plan = BatchPlan(
            plans,
            name=clip(str(name), 200),
            allow_failures=bool(allow_failures),
            then=_callback("then", then),
            catch=_callback("catch", catch),
            finally_=_callback("finally_", finally_),
        )
        super().__init__(link, plan, id)


def plan_of(step: Dispatchable) -> Plan:
    if not isinstance(step, Dispatchable):
        raise InvalidCall(f"Expected a call, such as job.bind(), but got {type(step).__name__}.")
    return step.plan()


def _callback(name: str, call: Call | None) -> CallPlan | None:
    if call is not None and not isinstance(call, Call):
        raise InvalidCall(f"{name} takes a call, such as job.bind(), not {type(call).__name__}.")
    return call.plan() if call else None


def _with_relays(links: Iterable[Plan], link: Connection) -> Iterator[Plan]:
    """Break up long runs of empty batches, each of which starts the next link as it is sent."""
    empty = 0
    for plan in links:
        empty = 0 if _has_calls(plan) else empty + 1
        if empty > EMPTY_LINKS:
            yield relay_call(link.registry)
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
