"""A job's parameters, and converting its arguments between Python values and JSON.

A producer calls `encode`. A worker calls `normalize`, which runs none of the app's code, and later
`build`, which can.
"""

import inspect
import re
import sys
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from copy import copy
from decimal import Decimal
from functools import cached_property
from typing import TYPE_CHECKING, Any

import msgspec

from stoker.model import callables
from stoker.model.errors import ConfigError, InvalidCall, InvalidMessage, UnknownName, Violation
from stoker.model.names import suggest
from stoker.model.quotas import PAYLOAD_BYTES
from stoker.serialization import encoding, pydantic_models, shapes, type_checks, wire

if TYPE_CHECKING:
    from stoker.serialization.constraints import Constraints

Arguments = dict[str, Any]

REQUIRED = inspect.Parameter.empty

# msgspec's other messages, and those of a class's own checks, can quote the value.
_SAFE_MESSAGE = (
    r"(Expected `[\w| ]+`(, got `\w+`| (of length )?[<>=]* ?-?[\d.]+"
    r"| that's a multiple of [\d.]+| with (a|no) timezone component| matching regex '.*')?"
    r"|Object missing required field `\w+`"
    r"|Invalid (RFC3339 encoded \w+|UUID|decimal string|base64 encoded string|enum value))"
)


class Signature:
    """The parameters of one job, with their types."""

    def __init__(self, job: str, function: Callable[..., object]) -> None:
        self.job = job
        self._function = function
        self._signature = callables.parameters_of(function)
        self._resolved: dict[str, Parameter] = {}
        self.names = tuple(self._signature.parameters)
        kinds = [declared.kind for declared in self._signature.parameters.values()]
        self._positional = kinds.count(inspect.Parameter.POSITIONAL_OR_KEYWORD)
        for declared in self._signature.parameters.values():
            if declared.kind not in (declared.POSITIONAL_OR_KEYWORD, declared.KEYWORD_ONLY):
                raise ConfigError(
                    f"{job}: {declared.name!r} is {declared.kind.description}, "
                    "but a job's arguments are passed by name."
                )
        for name in self.names:
            # A hint may name a class further down its module. It is then checked on first use.
            with suppress(_UndefinedHint):
                self._parameter(name)

    @cached_property
    def parameters(self) -> "dict[str, Parameter]":
        """Each parameter by name. Raises `ConfigError` if a type hint cannot be used."""
        try:
            return {name: self._parameter(name) for name in self.names}
        except _UndefinedHint as error:
            raise ConfigError(str(error)) from None

    @cached_property
    def _defaults(self) -> Arguments:
        return {name: p.default for name, p in self.parameters.items() if p.default is not REQUIRED}

    @cached_property
    def _native_call(self) -> tuple[object, ...]:
        return *self.names, *(parameter.native for parameter in self.parameters.values())

    def _are_native(self, arguments: Arguments) -> bool:
        """Whether every argument is given in order, and each is the same in JSON as in Python."""
        return (*arguments, *map(type, arguments.values())) == self._native_call

    def _parameter(self, name: str) -> "Parameter":
        if name not in self._resolved:
            declared = self._signature.parameters[name]
            subject = f"{self.job}: the type hint of {name!r}"
            try:
                hint = callables.hint_of(declared, self._function)
                self._resolved[name] = Parameter(name, hint, declared.default)
            except (NameError, AttributeError) as error:
                raise _UndefinedHint(explain_undefined(subject, error)) from None
            except (TypeError, SyntaxError) as error:
                raise ConfigError(f"{subject} is not valid: {error}.") from None
            except ConfigError as error:
                raise ConfigError(f"{self.job}: {error}") from None
        return self._resolved[name]

    def encode(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Arguments:
        """Validate a Python call and convert it to JSON. Defaults apply when the job runs."""
        for name in kwargs.keys() - self.names if kwargs else ():
            raise InvalidCall(f"{self.job} has no argument {name!r}.{suggest(name, self.names)}")
        try:
            bound = self._bind(args, kwargs)
            encoded = {name: self.parameters[name].encode(value) for name, value in bound.items()}
        except TypeError as error:
            raise InvalidCall(f"{self.job}: {error}") from None
        if len(encoded) > 1 and (size := len(wire.canonical(encoded))) > PAYLOAD_BYTES:
            raise InvalidCall(f"{self.job} got {size:,} bytes. The limit is {PAYLOAD_BYTES:,}.")
        return encoded

    def _bind(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Mapping[str, Any]:
        """A call's arguments by name, in the declared order."""
        # `inspect` is slow, and is not needed for a call that gives every argument in order.
        if len(args) <= self._positional and (*kwargs,) == self.names[len(args) :]:
            return dict(zip(self.names, (*args, *kwargs.values()), strict=True))
        return self._signature.bind(*args, **kwargs).arguments

    def normalize(self, given: Arguments | list[Any], *, strict: bool = True) -> Arguments:
        """A message's arguments under their declared names, each in its canonical JSON form.

        Returns `given` itself if it needs no change.
        """
        if isinstance(given, list):
            if len(given) > len(self.names):
                most = len(self.names)
                raise UnknownName(f"{self.job} takes {most} arguments, but got {len(given)}.")
            given = dict(zip(self.names, given, strict=False))
        if self._are_native(given):
            return given
        named = shapes.rename(given, self.names, "argument", self.job)
        normalized = {
            name: self.parameters[name].normalize(value, strict=strict)
            for name, value in named.items()
        }
        for name, parameter in self.parameters.items():
            if name not in normalized and parameter.default is REQUIRED:
                raise InvalidMessage(f"{self.job} needs the argument {name!r}.")
        return normalized

    def build(self, normalized: Arguments) -> Arguments:
        """Convert normalized arguments to the Python values that the job receives."""
        if self._are_native(normalized):
            return normalized.copy()
        return {name: self.parameters[name].build(value) for name, value in normalized.items()}

    def decode(self, given: Arguments | list[Any]) -> Arguments:
        """Normalize and build a message's arguments."""
        return self.build(self.normalize(given))

    def as_received(self, given: Arguments | list[Any]) -> Arguments:
        """What the job would be called with, defaults included."""
        return self.with_defaults(self.decode(given))

    def from_body(self, body: str) -> Arguments:
        """A consumed body as the job's one argument. Fields that its type lacks are ignored."""
        name = self.names[0]
        parameter = self.parameters[name]
        if shapes.is_text(parameter.shape):
            return {name: body}
        if parameter.hint is bytes:
            return {name: parameter.encode(body.encode())}
        return self.normalize({name: wire.loads(body)}, strict=False)

    def with_defaults(self, arguments: Arguments) -> Arguments:
        """Add the defaults. A list, dict or set is copied, so that a job cannot change it."""
        if not self._defaults:
            return arguments
        defaults = {
            name: copy(default) if type(default) in (list, dict, set) else default
            for name, default in self._defaults.items()
        }
        return defaults | arguments

    def without_defaults(self, normalized: Arguments) -> Arguments:
        """Leave out the arguments that equal their defaults, so that equal calls compare equal."""
        if not self._defaults:
            return normalized

        def is_default(name: str) -> bool:
            default = self.parameters[name].default
            return type(default) is type(normalized[name]) and default == normalized[name]

        return {name: value for name, value in normalized.items() if not is_default(name)}


class Parameter:
    """A parameter's name, type and default. Raises `ConfigError` if JSON cannot represent it."""

    def __init__(self, name: str, hint: Any, default: Any) -> None:
        self.name = name
        self.hint = hint
        self.default = default
        if pydantic_models.is_field(default):
            raise ConfigError(
                f"{name!r} has Field(...) as its default, where it would not be enforced. "
                f"Write {name}: Annotated[..., Field(...)]."
            )
        self.shape = type_checks.shape_of(name, hint)
        self.constraints = _constraints_of(name, hint)
        self._needs_copy = type_checks.has_untyped_part(self.shape)
        self.native = hint if hint in (int, str, bool) else None
        """The type, if JSON has it too, so that a value of just that type needs no conversion."""

    def normalize(self, value: Any, *, strict: bool = True) -> Any:
        """A JSON value in the canonical form for this parameter's type."""
        if type(value) is self.native or (value is None and self.default is None):
            return value
        return shapes.normalize(value, self.shape, self.name, strict=strict)

    def build(self, normalized: Any) -> Any:
        """The value that the job receives. It shares nothing mutable with `normalized`."""
        if type(normalized) is self.native:
            return normalized
        return self._constrain(self._convert(normalized))

    def encode(self, value: Any) -> Any:
        """Convert a value to JSON, checking that the job would receive an equal one."""
        encoded = encoding.to_json(self.name, value)
        if type(value) is self.native:
            return encoded
        try:
            received = self._convert(self.normalize(encoded))
            difference = encoding.difference(value, received)
            received = self._constrain(received)  # A validator in the hint is meant to change it.
        except InvalidMessage as error:
            raise InvalidCall(str(error)) from None
        if self.constraints and self.constraints.repeats_validators:
            difference = difference or encoding.difference(value, received)
        if difference:
            raise InvalidCall(
                f"The argument {self.name!r} would be changed by serialization: {difference}. "
                "Check it against the parameter's type hint."
            )
        return encoded

    def _convert(self, normalized: Any) -> Any:
        if normalized is None and self.default is None:
            return None
        if self._needs_copy:  # This copies the lists and dicts, and shares the text.
            normalized = msgspec.to_builtins(normalized, builtin_types=(Decimal,))
        try:
            return msgspec.convert(normalized, self.hint, str_keys=True, dec_hook=_load_custom)
        except InvalidMessage as error:
            raise InvalidMessage(f"The argument {self.name!r} {error}.") from None
        except msgspec.ValidationError as error:
            raise self._refusal(str(error)) from None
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

    def _refusal(self, text: str) -> InvalidMessage:
        safe = re.match(_SAFE_MESSAGE, text)
        problem = safe[0] if safe else "its type rejected the value"
        if problem.endswith("encoded date"):
            problem = "it is not a date, or is ambiguous. Write it as YYYY-MM-DD"
        inside = re.search(r" - at `\$((?:\.\w+|\[[\d.]+\])+)`$", text) if safe else None
        return self._invalid(problem, inside[1] if inside else "")


class _UndefinedHint(Exception):
    """A type hint names something that is not defined, or not yet."""


def explain_undefined(subject: str, error: Exception) -> str:
    """The error message for a type hint that names something undefined."""
    return (
        f"{subject} cannot be resolved at run time: {error}. Define or import the type at the top "
        "level of the module, and not under TYPE_CHECKING."
    )


def _load_custom(cls: type, value: Any) -> Any:
    return pydantic_models.load(cls, wire.dumps(value)) if pydantic_models.is_model(cls) else value


def _constraints_of(name: str, hint: Any) -> "Constraints | None":
    """No hint can have constraints from a library that the app has not imported."""
    if "annotated_types" not in sys.modules and "pydantic" not in sys.modules:
        return None
    from stoker.serialization.constraints import Constraints

    try:
        return Constraints(hint)
    except ConfigError as error:
        raise ConfigError(f"in the type of {name!r}, {error}.") from None
