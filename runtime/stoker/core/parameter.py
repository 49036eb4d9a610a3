"""One parameter of a job: turning its value into JSON, and back."""

import inspect
import math
import re
import sys
from collections.abc import Iterable, Mapping
from datetime import datetime
from decimal import Decimal
from itertools import starmap
from typing import TYPE_CHECKING, Any

import msgspec
from msgspec import inspect as shape

from stoker.core import models, plain, shapes, wire
from stoker.core.errors import ConfigError, InvalidCall, InvalidMessage, Violation
from stoker.core.quotas import PAYLOAD_BYTES

if TYPE_CHECKING:
    from stoker.core.constraints import Constraints

REQUIRED = inspect.Parameter.empty

_ENCODER = msgspec.json.Encoder(enc_hook=plain.simplify)
# msgspec's other messages, and those of a class's own checks, can quote the value.
_SAFE_COMPLAINT = re.compile(
    r"(Expected `[\w| ]+`(, got `\w+`| (of length )?[<>=]* ?-?[\d.]+"
    r"| that's a multiple of [\d.]+| with (a|no) timezone component| matching regex '.*')?"
    r"|Object missing required field `\w+`"
    r"|Invalid (RFC3339 encoded \w+|UUID|decimal string|base64 encoded string|enum value))"
)


class Parameter:
    """A parameter's name, type and default. Raises `ConfigError` if JSON cannot carry it."""

    def __init__(self, name: str, hint: Any, default: Any) -> None:
        self.name = name
        self.hint = hint
        self.default = default
        if models.is_field(default):
            raise ConfigError(
                f"{name!r} has Field(...) as its default, where it would not be enforced. "
                f"Write {name}: Annotated[..., Field(...)]."
            )
        try:
            self.shape = shape.type_info(hint)
            msgspec.json.Decoder(hint)  # Refuses unions and keys that JSON cannot tell apart.
        except TypeError as error:
            raise ConfigError(f"the type of {name!r} cannot travel as JSON: {error}") from None
        if stranger := next(shapes.cannot_travel(self.shape), None):
            raise ConfigError(
                f"the type of {name!r} cannot travel as JSON, because of {stranger}. "
                "Pass an id, or describe the value with a dataclass."
            )
        self.constraints = _constraints_of(name, hint)
        self._needs_copy = shapes.has_untyped_part(self.shape)

    def tidy(self, value: Any, *, strict: bool = True) -> Any:
        if value is None and self.default is None:
            return None
        return shapes.tidy(value, self.shape, self.name, strict=strict)

    def build(self, tidied: Any) -> Any:
        """The value that the job gets. It shares nothing that can be changed with `tidied`."""
        return self._constrain(self._convert(tidied))

    def encode(self, value: Any) -> Any:
        """The value as JSON, having checked that the job would get an equal one."""
        encoded = to_json(self.name, value)
        try:
            arrival = self._convert(self.tidy(encoded))
            difference = _difference(value, arrival)
            arrival = self._constrain(arrival)  # A validator in the hint is meant to change it.
        except InvalidMessage as error:
            raise InvalidCall(str(error)) from None
        if self.constraints and self.constraints.repeats_validators:
            difference = difference or _difference(value, arrival)
        if difference:
            raise InvalidCall(
                f"The argument {self.name!r} would not arrive as it is: {difference}. "
                "Check it against the parameter's type hint."
            )
        return encoded

    def _convert(self, tidied: Any) -> Any:
        if tidied is None and self.default is None:
            return None
        if self._needs_copy:  # This copies the lists and dicts, and shares the text.
            tidied = msgspec.to_builtins(tidied, builtin_types=(Decimal,))
        try:
            return msgspec.convert(tidied, self.hint, str_keys=True, dec_hook=_load_custom)
        except InvalidMessage as error:
            raise InvalidMessage(f"The argument {self.name!r} {error}.") from None
        except msgspec.ValidationError as error:
            raise InvalidMessage(self._complaint(str(error))) from None
        except Exception as error:
            raise self._invalid(f"building it raised {type(error).__name__}") from None

    def _constrain(self, value: Any) -> Any:
        check = self.constraints and self.constraints.check
        if not check or (value is None and self.default is None):
            return value
        try:
            return check.apply(value)
        except Violation as violation:
            raise self._invalid(str(violation), violation.path) from None
        except Exception as error:
            raise self._invalid(f"checking it raised {type(error).__name__}") from None

    def _invalid(self, problem: str, path: str = "") -> InvalidMessage:
        return InvalidMessage(f"The argument '{self.name}{path}' is not valid: {problem}.")

    def _complaint(self, text: str) -> str:
        safe = _SAFE_COMPLAINT.match(text)
        problem = safe[0] if safe else "its type refused it"
        if problem.endswith("encoded date"):
            problem = "it is no date, or could be read as two. Write it as YYYY-MM-DD"
        inside = re.search(r" - at `\$((?:\.\w+|\[[\d.]+\])+)`$", text) if safe else None
        return f"The argument '{self.name}{inside[1] if inside else ''}' is not valid: {problem}."


def to_json(name: str, value: Any) -> Any:
    try:
        encoded = _ENCODER.encode(value)
        if len(encoded) > PAYLOAD_BYTES:
            raise InvalidCall(
                f"The argument {name!r} takes {len(encoded):,} bytes, "
                f"and a call may take {PAYLOAD_BYTES:,}."
            )
        # msgspec writes these as null.
        if b"null" in encoded and _has_nan(msgspec.to_builtins(value, enc_hook=plain.simplify)):
            raise InvalidCall(f"The argument {name!r} holds NaN or infinity, which JSON has not.")
        return wire.loads(encoded.decode())
    except InvalidCall:
        raise
    except RecursionError:
        raise InvalidCall(f"The argument {name!r} {wire.TOO_DEEP}.") from None
    except InvalidMessage as error:
        raise InvalidCall(f"The argument {name!r} cannot be sent. {error}") from None
    except (TypeError, ValueError, OverflowError, msgspec.EncodeError) as error:
        kind = type(value).__name__
        if isinstance(error, plain.Unsupported) and str(error) != kind:
            kind += f", holding a {error}"
        raise InvalidCall(f"The argument {name!r} ({kind}) cannot be encoded as JSON.") from None


def _has_nan(value: Any) -> bool:
    if isinstance(value, dict | list | tuple):
        return any(map(_has_nan, value.values() if isinstance(value, dict) else value))
    return isinstance(value, float) and not math.isfinite(value)


def _load_custom(cls: type, value: Any) -> Any:
    return models.load(cls, wire.dumps(value)) if models.is_model(cls) else value


def _difference(sent: Any, arrival: Any) -> str | None:
    """How a value would change on its way, if at all. A tuple may arrive as a list."""
    if isinstance(sent, Decimal) and not sent.is_finite():
        return "JSON has no NaN or infinity"
    if sent == arrival:
        return None
    if (parts := _paired_parts(sent, arrival)) is not None:
        return next(filter(None, starmap(_difference, parts)), None)
    if isinstance(sent, Mapping) and isinstance(arrival, Mapping):
        changed = (type(key).__name__ for key in sent if key not in arrival)
        if (kind := next(changed, "str")) != "str":
            return f"its {kind} keys would become text, unless the hint is dict[{kind}, ...]"
    return f"this {type(sent).__name__} would become a different {type(arrival).__name__}"


def _paired_parts(sent: Any, arrival: Any) -> Iterable[tuple[Any, Any]] | None:
    """What to compare in place of two values, if their own `==` is missing or too strict."""
    if isinstance(sent, datetime) and isinstance(arrival, datetime):
        # `==` fails in an hour that clocks repeat.
        return () if sent.isoformat() == arrival.isoformat() else None
    if isinstance(sent, list | tuple) and isinstance(arrival, list | tuple):
        return zip(sent, arrival, strict=True) if len(sent) == len(arrival) else None
    if isinstance(sent, Mapping) and isinstance(arrival, Mapping):
        return ((sent[k], arrival[k]) for k in sent) if sent.keys() == arrival.keys() else None
    if type(sent) is not type(arrival):
        return None
    if models.is_model(type(sent)):  # Its own `==` also minds which fields were set.
        return [(dict(sent), dict(arrival))]
    names = getattr(sent, "__struct_fields__", None) or getattr(sent, "__dataclass_fields__", ())
    return [(getattr(sent, name), getattr(arrival, name)) for name in names] or None


def _constraints_of(name: str, hint: Any) -> "Constraints | None":
    """No hint can have constraints from a library that the app has not imported."""
    if "annotated_types" not in sys.modules and "pydantic" not in sys.modules:
        return None
    from stoker.core.constraints import Constraints

    try:
        return Constraints(hint)
    except ConfigError as error:
        raise ConfigError(f"in the type of {name!r}, {error}.") from None
