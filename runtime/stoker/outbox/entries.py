"""The outbox's stored format, version 1: dispatches as data.

Every id is fixed before it is stored, so a row that is sent twice runs each job once.
"""

import json
import re
from collections.abc import Iterable, Iterator, Sequence

import msgspec
from msgspec import Struct

from stoker.dispatch.dispatcher import Dispatch, OutgoingCall, OutgoingWorkflow, check_size
from stoker.model.errors import InvalidMessage
from stoker.model.plans import NO_WORKFLOW, CallPlan, Context, Plan, WorkflowMetadata
from stoker.serialization import wire

VERSION = 1
ROW_DISPATCHES = 1_000
ROW_BYTES = 1024 * 1024
"""A row is larger only if a single dispatch is."""

_NOT_ASCII = re.compile(r"[^\x00-\x7f]+")


class _Entry(Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    id: str
    plan: Plan
    workflow: WorkflowMetadata = NO_WORKFLOW
    context: Context = {}
    chosen: bool = False


class OutboxRow(Struct, frozen=True):
    """Some of one transaction's dispatches."""

    id: str
    body: str


def pack(name: str, dispatches: Sequence[Dispatch]) -> list[tuple[OutboxRow, Sequence[Dispatch]]]:
    """Divide dispatches into rows, whose ids begin with `name` and sort in order."""
    packed, first = [], 0
    for number, entries in enumerate(_groups(map(_encode, dispatches))):
        row = OutboxRow(f"{name}-{number:06}", _array(entries))
        packed.append((row, dispatches[first : first + len(entries)]))
        first += len(entries)
    return packed


def encode(dispatches: Iterable[Dispatch]) -> str:
    """The body of a row with these dispatches."""
    return _array(map(_encode, dispatches))


def decode(body: str) -> list[Dispatch]:
    """A row's dispatches. Raises `InvalidMessage`, which never quotes the body."""
    try:
        entries = msgspec.convert(wire.loads(body), list[_Entry])
    except (msgspec.ValidationError, RecursionError):
        raise InvalidMessage("The row does not hold a list of dispatches.") from None
    return [
        OutgoingCall(entry.id, entry.plan, entry.workflow, entry.context)
        if isinstance(entry.plan, CallPlan)
        else OutgoingWorkflow(entry.id, entry.plan, entry.workflow, entry.context, entry.chosen)
        for entry in entries
    ]


def _encode(one: Dispatch) -> str:
    if isinstance(one, OutgoingCall):
        text = wire.dumps(_Entry(one.id, one.call, one.workflow, one.context))
        check_size(one.call.job, text)
    else:
        text = wire.dumps(_Entry(one.id, one.plan, one.workflow, one.context, one.is_chosen))
    # ASCII survives whatever character set the app's database and connection use.
    return _NOT_ASCII.sub(lambda found: json.dumps(found[0])[1:-1], text)


def _array(entries: Iterable[str]) -> str:
    return f"[{','.join(entries)}]"


def _groups(entries: Iterable[str]) -> Iterator[list[str]]:
    group: list[str] = []
    size = 0
    for entry in entries:
        if group and (len(group) == ROW_DISPATCHES or size + len(entry) > ROW_BYTES):
            yield group
            group, size = [], 0
        group.append(entry)
        size += len(entry)
    if group:
        yield group
