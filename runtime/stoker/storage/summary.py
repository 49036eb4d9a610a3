"""What can be known of a large call without fetching its payload.

A summary is kept beside the payload's token, in the message or the row. With it, a job whose
payload crashes every worker can still be failed, and its chain or batch notified.
"""

from msgspec.structs import replace

from stoker.model.errors import InvalidMessage, UnknownName
from stoker.model.plans import context_of, restore_slot
from stoker.model.quotas import CONTEXT_BYTES
from stoker.registry import DecodedMessage, Registry
from stoker.serialization import message as messages
from stoker.serialization import wire
from stoker.serialization.message import Message
from stoker.serialization.workflow_checks import check_workflow

SUMMARY_BYTES = 4 * CONTEXT_BYTES
"""More than a summary can take, with its context and its chain's catch."""
_FINGERPRINT = "fingerprint"
"""An argument that a summary has if it includes everything needed to handle the job's failure."""
_LAST = "last"
"""An argument that a summary has if no link of a chain follows its job."""


def summarize(message: Message, fingerprint: str, payload: str | None = None) -> str:
    """The message without its arguments and the rest of its chain."""
    workflow = replace(message.workflow, rest=(), payload=payload)
    args = {_FINGERPRINT: fingerprint, _LAST: not message.workflow.rest}
    if len(wire.canonical(workflow.catch)) > CONTEXT_BYTES:
        workflow, args = replace(workflow, catch=None), args | {_FINGERPRINT: ""}
    given = {name: value for name, value in args.items() if value}
    context = message.context | context_of(workflow.slot)
    return replace(message, args=given, context=context, workflow=workflow).encode()


def read_summary(registry: Registry, summary: str, job: str) -> DecodedMessage:
    """Decode a summary. If it is incomplete or missing, the result has no fingerprint."""
    try:
        message = messages.parse(messages.unwrap(summary))
        workflow = replace(check_workflow(message.workflow, registry.home), payload=None)
    except InvalidMessage:
        message, workflow = Message(job), Message(job).workflow
    workflow, context = restore_slot(workflow, message.context)
    fingerprint = message.args.get(_FINGERPRINT) if isinstance(message.args, dict) else None
    return DecodedMessage(
        replace(message, workflow=workflow, context=context),
        digests=(fingerprint[:20],) if isinstance(fingerprint, str) else (),
        definition=registry.find(message.job),
        problem=UnknownName("The job's payload could not be opened."),
    )


def is_last_link(summary: DecodedMessage) -> bool:
    """Whether the summary is enough for what follows even a success or a skip."""
    return isinstance(summary.message.args, dict) and _LAST in summary.message.args
