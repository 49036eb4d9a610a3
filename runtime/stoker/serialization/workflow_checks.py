"""Checking the workflow in a message, which anyone who can send to the queue could have written.

Its steps are sent after the job has run, when it is too late to refuse them.
"""

from collections.abc import Callable

from msgspec.structs import replace

from stoker.model.errors import InvalidMessage
from stoker.model.plans import BatchPlan, CallPlan, ChainPlan, Plan, WorkflowMetadata
from stoker.model.quotas import ID_LENGTH, NESTING
from stoker.model.times import LAST_MOMENT, LONGEST
from stoker.serialization import shapes
from stoker.serialization.message import INVALID_WORKFLOW

_LARGEST_COUNT = 2**53


def check_workflow(workflow: WorkflowMetadata, home: Callable[[str, str], str]) -> WorkflowMetadata:
    """Validate workflow metadata, and reroute any step whose queue a deploy has removed."""

    def call(plan: CallPlan) -> CallPlan:
        _require(0 <= plan.delay <= LONGEST and 0 <= plan.at <= LAST_MOMENT)
        _require(0 < len(plan.job) <= ID_LENGTH)
        for value in plan.args.values():
            shapes.normalize(value, shapes.ANY, "stoker")
        return replace(plan, queue=home(plan.queue, plan.job))

    def step(plan: Plan, depth: int = 0) -> Plan:
        _require(depth <= NESTING)
        match plan:
            case CallPlan():
                return call(plan)
            case ChainPlan():
                steps = tuple(step(one, depth + 1) for one in plan.links)
                return ChainPlan(steps, plan.catch and call(plan.catch))
            case BatchPlan():
                _require(len(plan.name) <= ID_LENGTH)
                return replace(
                    plan,
                    members=tuple(step(member, depth + 1) for member in plan.members),
                    then=plan.then and call(plan.then),
                    catch=plan.catch and call(plan.catch),
                    finally_=plan.finally_ and call(plan.finally_),
                )

    counts = [workflow.depth, *(workflow.carried or ())]
    names = [workflow.callback_of, workflow.payload]
    if membership := workflow.membership:
        counts += [membership.index, membership.revision]
        names += [membership.batch, membership.node]
    if workflow.slot:
        names.append(workflow.slot.schedule)
    _require(all(0 <= count <= _LARGEST_COUNT for count in counts))
    _require(all(len(name or "") <= ID_LENGTH for name in names))
    rest = tuple(map(step, workflow.rest))
    return replace(workflow, rest=rest, catch=workflow.catch and call(workflow.catch))


def _require(condition: bool) -> None:
    if not condition:
        raise InvalidMessage(INVALID_WORKFLOW)
