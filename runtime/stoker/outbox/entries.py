"""The outbox's stored format, version 1: dispatches and edits of schedules, as data.

Every id is fixed before it is stored, so a row that is sent twice runs each job once.
"""

import json
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import msgspec
from msgspec import Struct

from stoker.dispatch.dispatcher import Dispatch, OutgoingCall, OutgoingWorkflow, check_size
from stoker.model.errors import InvalidMessage
from stoker.model.plans import NO_WORKFLOW, CallPlan, Context, Plan, WorkflowMetadata
from stoker.scheduling.stored.rows import ScheduleEdit
from stoker.serialization import wire

VERSION = 1
ROW_DISPATCHES = 1_000
ROW_BYTES = 1024 * 1024
"""A row is larger only if a single dispatch is."""

_NOT_ASCII = re.compile(r"[^\x00-\x7f]+")

Entry = Dispatch | ScheduleEdit


class _StoredDispatch(Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    id: str
    plan: Plan
    workflow: WorkflowMetadata = NO_WORKFLOW
    context: Context = {}
    chosen: bool = False


class OutboxRow(Struct, frozen=True):
    """Some of one transaction's dispatches."""

    id: str
    body: str


def pack(name: str, entries: Sequence[Entry]) -> list[tuple[OutboxRow, Sequence[Entry]]]:
    """Divide entries into rows, whose ids begin with `name` and sort in order."""
    packed, first = [], 0
    for number, group in enumerate(_groups(map(_encode, entries))):
        row = OutboxRow(f"{name}-{number:06}", _array(group))
        packed.append((row, entries[first : first + len(group)]))
        first += len(group)
    return packed


def divide(entries: Sequence[Entry]) -> tuple[list[ScheduleEdit], list[Dispatch]]:
    """The edits of schedules, and the dispatches."""
    edits = [one for one in entries if isinstance(one, ScheduleEdit)]
    return edits, [one for one in entries if not isinstance(one, ScheduleEdit)]


def encode(entries: Iterable[Entry]) -> str:
    """The body of a row with these entries."""
    return _array(map(_encode, entries))


def decode(body: str) -> list[Entry]:
    """A row's entries. Raises `InvalidMessage`, which never quotes the body."""
    try:
        return [_decode(one) for one in msgspec.convert(wire.loads(body), list[dict[str, Any]])]
    except (msgspec.ValidationError, RecursionError):
        raise InvalidMessage("The row does not hold a list of dispatches.") from None


def _decode(stored: dict[str, Any]) -> Entry:
    if "schedule" in stored:
        return msgspec.convert(stored, ScheduleEdit)
    one = msgspec.convert(stored, _StoredDispatch)
    if isinstance(one.plan, CallPlan):
        return OutgoingCall(one.id, one.plan, one.workflow, one.context)
    return OutgoingWorkflow(one.id, one.plan, one.workflow, one.context, one.chosen)


def _encode(one: Entry) -> str:
    if isinstance(one, ScheduleEdit):
        text = wire.dumps(one)
    elif isinstance(one, OutgoingCall):
        text = wire.dumps(_StoredDispatch(one.id, one.call, one.workflow, one.context))
        check_size(one.call.job, text)
    else:
        text = wire.dumps(
            _StoredDispatch(one.id, one.plan, one.workflow, one.context, one.is_chosen)
        )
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
