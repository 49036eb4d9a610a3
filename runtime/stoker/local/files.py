"""Reading event and message files. A body keeps its exact text: only a worker validates it."""

import json
import re
import sys
from collections.abc import Iterable, Iterator, Sequence
from io import StringIO
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Raw, Struct

from stoker.backends.aws.limits import MESSAGE_BYTES
from stoker.model.errors import ConfigError
from stoker.model.names import match
from stoker.serialization import wire

SUFFIXES = (".json", ".jsonl", ".ndjson")
FILE_BYTES = 64 * 1024 * 1024
MAX_MESSAGES = 10_000

_BLANK = "\ufeff \t\r\n"
_LOOKS_LIKE_AN_EVENT = re.compile(
    r'(\[\s*)?\{\s*"Records"\s*:|(?!.*"job").*"Scheduled Event"', re.DOTALL | re.IGNORECASE
)
_RECORD_FIELDS = ("messageId", "body", "attributes", "messageAttributes", "eventSourceARN")
_SYSTEM_ATTRIBUTES = ("SentTimestamp", "ApproximateReceiveCount", "MessageGroupId")


class Body(Struct, frozen=True):
    """The body of one message."""

    text: str


class SqsEvent(Struct, frozen=True):
    """A saved SQS event, as Lambda passes it to a handler."""

    records: list[dict[str, Any]]


class Tick(Struct, frozen=True):
    """A saved schedule event."""

    event: Any


Item = Body | SqsEvent | Tick


class File(Struct, frozen=True):
    """The items of one input file."""

    name: str
    items: list[Item]


class _Attribute(Struct, rename="camel"):
    string_value: str | None = None


class _SystemAttributes(Struct, rename="pascal"):
    sent_timestamp: int = 0
    approximate_receive_count: int = 1
    message_group_id: str | int = ""


class _Record(Struct, rename="camel"):
    message_id: str
    body: str
    attributes: _SystemAttributes | None = None
    message_attributes: dict[str, _Attribute] = {}
    source: str = msgspec.field(default="", name="eventSourceARN")


def read(paths: Sequence[str], *, only_bodies: bool = False) -> list[File]:
    """Read files and folders. With `only_bodies`, every item but an SQS event is a body."""
    files, remaining = [], MAX_MESSAGES
    for name in (name for path in paths for name in _names(path)):
        files.append(file := File("standard input" if name == "-" else name, []))
        for number, text in enumerate(_documents(_text(name)), 1):
            try:
                file.items.append(item := _item(text, only_bodies))
            except ConfigError as error:
                location = f"{file.name}, item {number}" if number > 1 else file.name
                raise ConfigError(f"{location}: {error}") from None
            remaining -= len(item.records) if isinstance(item, SqsEvent) else 1
            if remaining < 0:
                raise ConfigError(f"One run takes at most {MAX_MESSAGES:,} messages.")
    return files


def _names(path: str) -> list[str]:
    if path == "-" or not Path(path).is_dir():
        return [path]
    found = [
        file
        for file in Path(path).iterdir()
        if file.suffix.lower() in SUFFIXES and file.is_file() and not file.name.startswith(".")
    ]
    if not found:
        raise ConfigError(f"The folder {path} has no file ending in {', '.join(SUFFIXES)}.")
    return [str(file) for file in sorted(found, key=lambda file: (file.stem, file.suffix))]


def _text(name: str) -> str:
    try:
        with sys.stdin.buffer if name == "-" else Path(name).open("rb") as source:
            data = source.read(FILE_BYTES + 1)
        if len(data) > FILE_BYTES:
            raise ConfigError(f"{name} is larger than {FILE_BYTES:,} bytes.")
        return data.decode("utf-8-sig")
    except OSError as error:
        raise ConfigError(f"{name} cannot be read: {error.strerror}.") from None
    except UnicodeDecodeError as error:
        raise ConfigError(
            f"{name} is not UTF-8 (see byte {error.start}). Save it as UTF-8."
        ) from None


def _documents(text: str) -> Iterable[str]:
    if (elements := _parsed(text, list[Raw])) is not None:
        return (bytes(element).decode() for element in elements)
    pieces = _pieces(text) if _parsed(text, Raw) is None else [text]
    return filter(None, (piece.strip(_BLANK) for piece in pieces))


def _pieces(text: str) -> Iterator[str]:
    """Yield each line, or the lines that one value spans, whether or not it is valid JSON."""
    spread: list[str] = []
    for line in StringIO(text, newline=""):
        if spread and line.startswith(("{", "\ufeff")):
            yield "".join(spread)
            spread = []
        if spread or line.rstrip().endswith(("{", "[", ",")):
            spread.append(line)
        else:
            yield line
        if spread and line.rstrip() in ("}", "]"):
            yield "".join(spread)
            spread = []
    yield "".join(spread)


def _item(text: str, only_bodies: bool) -> Item:
    fields = _parsed(text, dict[str, Raw])
    if fields is None and _LOOKS_LIKE_AN_EVENT.match(text):
        raise ConfigError(f"this looks like a Lambda event, but is not JSON: {_syntax_error(text)}")
    if fields and (key := match("Records", fields)) and not match("job", fields):
        records = _parsed(fields[key], list[dict[str, Any]])
        if not only_bodies or (records and match("messageId", records[0])):
            return _sqs_event(records)
    if fields and not only_bodies and _is_tick(event := _parsed(text, dict) or {}):
        return Tick(event)
    return Body(_check_size(text))


def _is_tick(event: dict[str, Any]) -> bool:
    kind = str(event.get("detail-type")).casefold().split()
    return kind == ["scheduled", "event"] or event.get("source") == "aws.scheduler"


def _sqs_event(given: list[dict[str, Any]] | None) -> SqsEvent:
    if not given:
        raise ConfigError("an SQS event's Records must be an array of one or more objects.")
    records = [_normalize_record(record) for record in given]
    for number, record in enumerate(records, 1):
        try:
            _check_size(msgspec.convert(record, _Record, strict=False).body)
        except msgspec.ValidationError as error:
            raise ConfigError(
                f"record {number} is not an SQS record: {error}. "
                "If the whole of this is a message's body, name its queue with --queue."
            ) from None
    return SqsEvent(records)


def _normalize_record(given: dict[str, Any]) -> dict[str, Any]:
    """Return a record as Lambda writes it, whichever language saved it."""
    record: dict[str, Any] = _normalize(given, _RECORD_FIELDS)
    if "attributes" in record:
        record["attributes"] = _normalize(record["attributes"], _SYSTEM_ATTRIBUTES)
    if isinstance(attributes := _normalize(record.get("messageAttributes"), ()), dict):
        record["messageAttributes"] = {
            name: _normalize(value, ("stringValue",)) for name, value in attributes.items()
        }
    return record


def _normalize(fields: Any, names: Sequence[str]) -> Any:
    """Respell an object's keys, and drop its empty values: PHP writes an empty object as `[]`."""
    if not isinstance(fields, dict):
        return fields
    return {match(k, names) or k: v for k, v in fields.items() if v not in (None, [], {})}


def _check_size(body: str) -> str:
    if (size := wire.size(body)) > MESSAGE_BYTES:
        raise ConfigError(f"a body has {size:,} bytes, and SQS takes at most {MESSAGE_BYTES:,}.")
    return body


def _parsed(text: str | Raw, kind: Any) -> Any:
    try:
        return msgspec.json.decode(text, type=kind)
    except (msgspec.DecodeError, RecursionError):
        return None


def _syntax_error(text: str) -> str:
    try:
        json.loads(text)
    except (ValueError, RecursionError) as error:
        return f"{error}."
    return "it is not an object, or holds NaN or half of a surrogate pair."
