"""Reading and writing JSON text. A fraction is read as a `Decimal`, so it loses no digits."""

import json
from decimal import Decimal
from typing import Any, NoReturn, TypeVar

import msgspec

from stoker.model.errors import InvalidMessage
from stoker.model.quotas import NESTING

T = TypeVar("T")

TOO_DEEP = f"is nested more than {NESTING} levels deep"

_SHORT = 64 * 1024
"""Longer text is parsed only once, as each copy of it takes memory."""
_ENCODER = msgspec.json.Encoder(decimal_format="number")
_SORTING_ENCODER = msgspec.json.Encoder(decimal_format="number", order="deterministic")


def loads(text: str) -> Any:
    """Parse JSON strictly. Raises `InvalidMessage`, which never quotes the text."""
    try:
        value = _DECODER.decode(text.removeprefix("\ufeff"))
        _ENCODER.encode(value)  # Finds lone surrogates, which JSON can spell and UTF-8 cannot.
    except json.JSONDecodeError as error:
        where = f"line {error.lineno}, column {error.colno}"
        found = _name_lookalike(error.doc[error.pos : error.pos + 1])
        raise InvalidMessage(f"The body is not valid JSON: {error.msg} ({where}).{found}") from None
    except RecursionError:
        raise InvalidMessage(f"The body {TOO_DEEP}.") from None
    except UnicodeError:
        raise InvalidMessage("The body's JSON contains an unpaired surrogate.") from None
    except (ValueError, ArithmeticError):
        raise InvalidMessage("The body's JSON contains a number that is too large.") from None
    return value


def loads_exact(decoder: "msgspec.json.Decoder[T]", text: str) -> T | None:
    """Parse JSON quickly, if writing the value gives the very same text. Otherwise None.

    That comparison rules out all that `loads` refuses and msgspec lets by, such as a repeated key.
    """
    if len(text) > _SHORT:
        return None
    try:
        value = decoder.decode(text)
        return value if _ENCODER.encode(value) == text.encode() else None
    except (msgspec.DecodeError, ValueError, ArithmeticError, RecursionError):
        return None


def dumps(value: object) -> str:
    """Write a value as compact JSON."""
    # The format escapes these two noncharacters, because any transport based on XML refuses them.
    text = _ENCODER.encode(value).decode()
    return text.replace("\ufffe", r"\ufffe").replace("\uffff", r"\uffff")


def canonical(value: object) -> bytes:
    """The same bytes for equal JSON values, whatever the order of their keys."""
    return _SORTING_ENCODER.encode(value)


def size(text: str) -> int:
    """The length of text in UTF-8 bytes."""
    return len(text) if text.isascii() else len(text.encode(errors="replace"))


def _name_lookalike(character: str) -> str:
    """A sentence that names a character that is invisible, or is easily taken for JSON's own."""
    import unicodedata

    if not character or " " <= character <= "~" or unicodedata.category(character)[0] not in "CPZ":
        return ""
    name = unicodedata.name(character, "a control character").lower()
    return f" The character there is U+{ord(character):04X} ({name})."


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    fields = dict(pairs)
    if len(fields) < len(pairs):
        raise InvalidMessage("The body's JSON has the same key twice in the same object.")
    return fields


def _constant(name: str) -> NoReturn:
    raise InvalidMessage(f"The body is not valid JSON: {name} is not allowed.")


_DECODER = json.JSONDecoder(
    parse_float=Decimal, parse_constant=_constant, object_pairs_hook=_object
)
