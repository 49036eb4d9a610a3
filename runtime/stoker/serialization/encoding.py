"""Encoding a Python value as JSON at dispatch, and checking that nothing is lost."""

import math
import sys
from collections.abc import Iterable, Mapping
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from itertools import starmap
from typing import Any

import msgspec

from stoker.model.errors import InvalidCall, InvalidMessage
from stoker.model.quotas import PAYLOAD_BYTES
from stoker.serialization import pydantic_models, wire

_NUMPY_KINDS = {"b": bool, "i": int, "u": int, "f": float}
_BASES: tuple[type, ...] = (int, float, bytes, Decimal)


class _Unsupported(TypeError):
    """A value has no JSON form. The message is the name of its type."""


def to_json(name: str, value: Any) -> Any:
    """Convert the argument `name` to plain JSON values. Raises `InvalidCall` if that fails."""
    if _is_plainly_valid(value):
        return value
    try:
        encoded = _ENCODER.encode(value)
        if len(encoded) > PAYLOAD_BYTES:
            size = f"{len(encoded):,} bytes"
            raise InvalidCall(f"The argument {name!r} is {size}. The limit is {PAYLOAD_BYTES:,}.")
        # msgspec writes NaN and infinity as null.
        if b"null" in encoded and _has_nan(msgspec.to_builtins(value, enc_hook=simplify)):
            raise InvalidCall(f"The argument {name!r} contains NaN or infinity, which JSON lacks.")
        return wire.loads(encoded.decode())
    except InvalidCall:
        raise
    except RecursionError:
        raise InvalidCall(f"The argument {name!r} {wire.TOO_DEEP}.") from None
    except InvalidMessage as error:
        raise InvalidCall(f"The argument {name!r} cannot be sent. {error}") from None
    except (TypeError, ValueError, OverflowError, msgspec.EncodeError) as error:
        kind = type(value).__name__
        if isinstance(error, _Unsupported) and str(error) != kind:
            kind += f", containing a {error}"
        raise InvalidCall(f"The argument {name!r} ({kind}) cannot be encoded as JSON.") from None


def difference(sent: Any, received: Any) -> str | None:
    """Describe how serialization changed a value, or return None. A tuple may become a list."""
    if isinstance(sent, Decimal) and not sent.is_finite():
        return "JSON has no NaN or infinity"
    if sent == received:
        return None
    if (parts := _paired_parts(sent, received)) is not None:
        return next(filter(None, starmap(difference, parts)), None)
    if isinstance(sent, Mapping) and isinstance(received, Mapping):
        changed = (type(key).__name__ for key in sent if key not in received)
        if (kind := next(changed, "str")) != "str":
            return f"its {kind} keys would become text, unless the hint is dict[{kind}, ...]"
    return f"this {type(sent).__name__} would become a different {type(received).__name__}"


def simplify(value: Any) -> Any:
    """The plain equivalent of a value such as a `SafeString` or a NumPy scalar, for msgspec."""
    numpy = sys.modules.get("numpy")
    if pydantic_models.is_model(type(value)):
        return pydantic_models.dump(value)
    if numpy and isinstance(value, numpy.generic) and value.dtype.kind in _NUMPY_KINDS:
        return _NUMPY_KINDS[value.dtype.kind](value)
    # msgspec encodes the exact types itself, so each of these is a subclass or a proxy.
    if issubclass(type(value), str):
        return str.__str__(value)  # `str(value)` can return the subclass again.
    if hasattr(value, "casefold") and not isinstance(value, type):
        return str(value)  # A lazy string, such as a translation.
    for base in _BASES:
        if isinstance(value, base):
            return base(value)
    match value:
        case datetime():
            return datetime.combine(value.date(), value.timetz())
        case date() | time():
            return value.isoformat()
        case timedelta():
            return timedelta(value.days, value.seconds, value.microseconds)
    raise _Unsupported(type(value).__name__)


_ENCODER = msgspec.json.Encoder(enc_hook=simplify)


def _is_plainly_valid(value: Any) -> bool:
    if type(value) is str:
        return value.isascii() and len(value) < 1_000
    return type(value) is bool or (type(value) is int and value.bit_length() <= 64)


def _has_nan(value: Any) -> bool:
    if isinstance(value, dict | list | tuple):
        return any(map(_has_nan, value.values() if isinstance(value, dict) else value))
    return isinstance(value, float) and not math.isfinite(value)


def _paired_parts(sent: Any, received: Any) -> Iterable[tuple[Any, Any]] | None:
    """What to compare in place of two values, if their own `==` is missing or too strict."""
    if isinstance(sent, datetime) and isinstance(received, datetime):
        # `==` fails in an hour that clocks repeat.
        return () if sent.isoformat() == received.isoformat() else None
    if isinstance(sent, list | tuple) and isinstance(received, list | tuple):
        return zip(sent, received, strict=True) if len(sent) == len(received) else None
    if isinstance(sent, Mapping) and isinstance(received, Mapping):
        return ((sent[k], received[k]) for k in sent) if sent.keys() == received.keys() else None
    if type(sent) is not type(received):
        return None
    if pydantic_models.is_model(type(sent)):  # Its own `==` also minds which fields were set.
        return [(dict(sent), dict(received))]
    names = getattr(sent, "__struct_fields__", None) or getattr(sent, "__dataclass_fields__", ())
    return [(getattr(sent, name), getattr(received, name)) for name in names] or None
