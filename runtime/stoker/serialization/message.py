"""The message format, version 1: encoding it, and parsing what any producer may have sent."""

from datetime import datetime
from decimal import Decimal
from hashlib import sha256
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, Struct

from stoker.model.errors import ConfigError, InvalidMessage, UnknownName
from stoker.model.names import match
from stoker.model.plans import NO_WORKFLOW, Context, WorkflowMetadata
from stoker.model.quotas import CONTEXT_BYTES, ID_LENGTH, PAYLOAD_BYTES
from stoker.model.times import moment, rfc3339
from stoker.serialization import shapes, wire

VERSION = 1
FIELDS = ("v", "id", "job", "args", "at", "context", "stoker")
INVALID_WORKFLOW = "The field 'stoker' is not valid. It is reserved for Stoker's own use."


class Message(Struct, frozen=True):
    """One call of a job, as it is sent to a queue."""

    job: str
    args: dict[str, Any] | list[Any] = {}
    id: str | None = None
    at: float = 0
    context: Context = {}
    workflow: WorkflowMetadata = NO_WORKFLOW

    def encode(self) -> str:
        """The message as a JSON body."""
        fields: dict[str, Any] = {"v": VERSION, "id": self.id, "job": self.job, "args": self.args}
        if self.at:
            fields["at"] = rfc3339(self.at)
        if self.context:
            fields["context"] = self.context
        if self.workflow is not NO_WORKFLOW and self.workflow != NO_WORKFLOW:
            fields["stoker"] = self.workflow
        return wire.dumps(fields)


class _Encoded(Struct, omit_defaults=True, forbid_unknown_fields=True):
    """The fields that `Message.encode` writes, in the same order."""

    v: Literal[1]
    id: Annotated[str, Meta(min_length=1, max_length=ID_LENGTH)]
    job: Annotated[str, Meta(min_length=1, max_length=ID_LENGTH)]
    args: dict[str, Any]
    at: str = ""
    context: dict[str, Any] | None = None
    stoker: dict[str, Any] | None = None


_ENCODED = msgspec.json.Decoder(_Encoded, float_hook=Decimal)


class Envelope(Struct, frozen=True):
    """The fields of a body, taken out of any wrapper but not yet validated."""

    fields: dict[str, Any]
    wrapper_id: str | None = None

    def peek(self, field: str) -> str | None:
        """The id or the job's name, if it can be read even though the rest may not."""
        given = field if field in self.fields else match(field, self.fields)
        value = shapes.to_text(self.fields[given]) if given else None
        return value if isinstance(value, str) and 0 < len(value) <= ID_LENGTH else None

    @property
    def is_test_event(self) -> bool:
        """Whether this is the test event that S3 sends when a notification is set up."""
        return self.fields.get("Event") == "s3:TestEvent" and "Bucket" in self.fields


def fingerprint(job: str, args: object) -> str:
    """A short digest of a call, which tells a duplicate from another call with the same id."""
    return sha256(wire.canonical([job, args])).hexdigest()[:20]


def parse_encoded(body: str) -> Message | None:
    """Parse a valid body that is spelled just as `Message.encode` would. Otherwise None.

    This is several times faster than `unwrap` and `parse`, which give the same message.
    """
    if (fields := wire.loads_exact(_ENCODED, body)) is None:
        return None
    try:
        return Message(
            fields.job,
            fields.args,
            fields.id,
            _at(fields.at) if fields.at else 0,
            check_context(fields.context) if fields.context else {},
            NO_WORKFLOW if fields.stoker is None else _workflow(fields.stoker),
        )
    except (InvalidMessage, RecursionError):
        return None


def unwrap(body: str) -> Envelope:
    """Parse a body as JSON, and remove any SNS or EventBridge wrapper."""
    if wire.size(body) > PAYLOAD_BYTES:
        raise InvalidMessage(f"The body is larger than {PAYLOAD_BYTES:,} bytes.")
    fields, wrapper_id = _object(body), None
    # EventBridge can target a topic, so one wrapper may hold the other.
    if fields.get("Type") == "Notification" and isinstance(fields.get("Message"), str):
        fields, wrapper_id = _object(fields["Message"]), fields.get("MessageId")
    if "detail-type" in fields and isinstance(fields.get("detail"), dict):
        fields, wrapper_id = fields["detail"], fields.get("id")
    usable = isinstance(wrapper_id, str) and 0 < len(wrapper_id) <= ID_LENGTH
    return Envelope(fields, wrapper_id if usable else None)


def parse(envelope: Envelope) -> Message:
    """Validate an envelope's fields. Raises `InvalidMessage` if they are not a message."""
    _check_version(envelope.fields)
    try:
        given = shapes.rename(envelope.fields, FIELDS, "field", "A message")
    except UnknownName as error:
        raise InvalidMessage(f"{error} Its fields are job, args, id, at, context and v.") from None
    fields = {name: value for name, value in given.items() if value is not None}
    job, args = envelope.peek("job"), fields.get("args", {})
    if job is None:
        raise InvalidMessage("A message needs the field 'job', with the job's name as text.")
    if not isinstance(args, dict | list):
        raise InvalidMessage("The field 'args' must be an object or an array.")
    # Go and .NET write an unset string as "".
    if fields.get("id", "") != "" and envelope.peek("id") is None:
        raise InvalidMessage(f"The field 'id' must be text of at most {ID_LENGTH} characters.")
    return Message(
        job,
        args or {},
        envelope.peek("id"),
        _at(fields.get("at", "")),
        check_context(fields.get("context", {})),
        _workflow(fields["stoker"]) if "stoker" in fields else NO_WORKFLOW,
    )


def check_context(context: object) -> Context:
    """Validate a job's context, and return it normalized."""
    if context in ([], {}):
        return {}
    if not isinstance(context, dict):
        raise InvalidMessage("The field 'context' must be an object.")
    if len(wire.canonical(context)) > CONTEXT_BYTES:
        raise InvalidMessage(f"The context is larger than {CONTEXT_BYTES:,} bytes.")
    return dict(shapes.normalize(context, shapes.ANY, "context"))


def _object(text: str) -> dict[str, Any]:
    value = wire.loads(text)
    if isinstance(value, str) and value.lstrip("\ufeff \t\r\n").startswith("{"):
        value = wire.loads(value)  # Stringified twice.
    if not isinstance(value, dict):
        raise InvalidMessage('The body must be a JSON object, such as {"job": "ping"}.')
    return value


def _check_version(fields: dict[str, Any]) -> None:
    given = fields.get("v", fields.get("V"))
    version = VERSION if given is None else shapes.to_int(given)
    if type(version) is not int or version < 0:
        raise InvalidMessage("The field 'v' must be the format's version, as a whole number.")
    if version > VERSION:
        raise UnknownName(
            f"The message has format version {version}, and this worker reads up to {VERSION}."
        )


def _at(value: object) -> float:
    if value == "":
        return 0
    try:
        when = msgspec.convert(shapes.to_timestamp(value), datetime)
        # .NET writes an unset time as the year 1, with no zone.
        return 0 if when.year == 1 else moment(when, "The field 'at'")
    except ConfigError as error:
        raise InvalidMessage(f"{error} End it with Z or an offset.") from None
    except msgspec.ValidationError:
        example = "a time with its zone, such as 2027-01-04T09:00:00Z"
        raise InvalidMessage(f"The field 'at' must be {example}.") from None


def _workflow(value: object) -> WorkflowMetadata:
    try:
        return msgspec.convert(value, WorkflowMetadata)
    except (msgspec.ValidationError, RecursionError):
        raise InvalidMessage(INVALID_WORKFLOW) from None
