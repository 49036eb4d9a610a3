"""Values that stand for a plain one, such as Django's `SafeString` or a NumPy scalar."""

import sys
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from typing import Any

from stoker.serialization import pydantic_models

_NUMPY_KINDS = {"b": bool, "i": int, "u": int, "f": float}


class Unsupported(TypeError):
    """A value has no JSON form. The message is the name of its type."""


def simplify(value: Any) -> Any:
    """The plain equivalent of a value that msgspec cannot encode. This is its `enc_hook`."""
    numpy = sys.modules.get("numpy")
    if pydantic_models.is_model(type(value)):
        return pydantic_models.dump(value)
    if numpy and isinstance(value, numpy.generic) and value.dtype.kind in _NUMPY_KINDS:
        return _NUMPY_KINDS[value.dtype.kind](value)
    # msgspec encodes the exact types itself, so each of these is a subclass or a proxy.
    match value:
        case str() if issubclass(type(value), str):
            return str.__str__(value)  # `str(value)` can return the subclass again.
        case _ if hasattr(value, "casefold") and not isinstance(value, type):
            return str(value)  # A lazy string, such as a translation.
        case int():
            return int(value)
        case float():
            return float(value)
        case bytes():
            return bytes(value)
        case Decimal():
            return Decimal(value)
        case datetime():
            return datetime.combine(value.date(), value.timetz())
        case date() | time():
            return value.isoformat()
        case timedelta():
            return timedelta(value.days, value.seconds, value.microseconds)
    raise Unsupported(type(value).__name__)
