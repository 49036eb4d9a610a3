"""What can be known of a large call without fetching its payload.

A summary travels in the pointer message and beside the payload's token in a row. With it, a job
whose payload kills every worker can still be failed, and its chain or batch told.
"""

from msgspec.structs import replace

from stoker.core import message as messages
from stoker.core import wire
from stoker.core.catalog import Catalog
from stoker.core.errors import InvalidMessage, UnknownName
from stoker.core.flows import vet
from stoker.core.message import Message
from stoker.core.quotas import CONTEXT_BYTES
from stoker.core.reading import Reading

_FINGERPRINT = "fingerprint"
"""The argument of a summary that leaves out nothing that follows from a failure."""
_LAST = "last"
"""The argument of a summary whose job is followed by no link of a chain."""


def summarize(message: Message, fingerprint: str, payload: str | None = None) -> str:
    """The message without its arguments and the rest of its chain."""
    flow = replace(message.flow, rest=(), payload=payload)
    args = {_FINGERPRINT: fingerprint, _LAST: not message.flow.rest}
    if len(wire.canonical(flow.catch)) > CONTEXT_BYTES:
        flow, args = replace(flow, catch=None), args | {_FINGERPRINT: ""}
    given = {name: value for name, value in args.items() if value}
    return replace(message, args=given, flow=flow).encode()


def read_summary(catalog: Catalog, summary: str, job: str) -> Reading:
    """It has no fingerprint if it is incomplete, as for a payload stored without a summary."""
    try:
        message = messages.parse(messages.unwrap(summary))
        flow = replace(vet(message.flow, catalog), payload=None)
    except InvalidMessage:
        message, flow = Message(job), Message(job).flow
    fingerprint = message.args.get(_FINGERPRINT) if isinstance(message.args, dict) else None
    return Reading(
        replace(message, flow=flow),
        fingerprints=(fingerprint[:20],) if isinstance(fingerprint, str) else (),
        definition=catalog.find(message.job),
        problem=UnknownName("The job's payload could not be opened."),
    )


def is_last_link(summary: Reading) -> bool:
    """Whether the summary is enough for what follows even a success or a skip."""
    return isinstance(summary.message.args, dict) and _LAST in summary.message.args
