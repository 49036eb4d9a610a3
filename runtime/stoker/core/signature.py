"""A job's parameters: checking a call at the producer, and decoding it at the worker."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from copy import copy
from functools import cached_property
from typing import Any

from stoker.core import callables, shapes, wire
from stoker.core.errors import ConfigError, InvalidCall, InvalidMessage, UnknownName
from stoker.core.names import suggest
from stoker.core.parameter import REQUIRED, Parameter
from stoker.core.quotas import PAYLOAD_BYTES

Arguments = dict[str, Any]


class Signature:
    """The parameters of one job, with their types."""

    def __init__(self, job: str, function: Callable[..., object]) -> None:
        self.job = job
        self._function = function
        self._signature = callables.parameters_of(function)
        self._resolved: dict[str, Parameter] = {}
        self.names = tuple(self._signature.parameters)
        for declared in self._signature.parameters.values():
            if declared.kind not in (declared.POSITIONAL_OR_KEYWORD, declared.KEYWORD_ONLY):
                raise ConfigError(
                    f"{job}: {declared.name!r} is {declared.kind.description}, "
                    "but a job's arguments travel by name."
                )
        for name in self.names:
            # A hint may name a class further down its module. It is then checked on first use.
            with suppress(_UndefinedHint):
                self._parameter(name)

    @cached_property
    def parameters(self) -> dict[str, Parameter]:
        """Each parameter by name. Raises `ConfigError` if a type hint cannot be used."""
        try:
            return {name: self._parameter(name) for name in self.names}
        except _UndefinedHint as error:
            raise ConfigError(str(error)) from None

    def _parameter(self, name: str) -> Parameter:
        if name not in self._resolved:
            declared = self._signature.parameters[name]
            subject = f"{self.job}: the type hint of {name!r}"
            try:
                hint = callables.hint_of(declared, self._function)
                self._resolved[name] = Parameter(name, hint, declared.default)
            except (NameError, AttributeError) as error:
                raise _UndefinedHint(
                    f"{subject} cannot be resolved at run time: {error}. Define or import the "
                    "type at the top level of the module, and not under TYPE_CHECKING."
                ) from None
            except (TypeError, SyntaxError) as error:
                raise ConfigError(f"{subject} is not valid: {error}.") from None
            except ConfigError as error:
                raise ConfigError(f"{self.job}: {error}") from None
        return self._resolved[name]

    def encode(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Arguments:
        """A Python call as JSON. Defaults are left out: they apply when the job runs."""
        for name in kwargs.keys() - self.names:
            raise InvalidCall(f"{self.job} has no argument {name!r}.{suggest(name, self.names)}")
        try:
            bound = self._signature.bind(*args, **kwargs).arguments
            encoded = {name: self.parameters[name].encode(value) for name, value in bound.items()}
        except TypeError as error:
            raise InvalidCall(f"{self.job}: {error}") from None
        if len(encoded) > 1 and (size := len(wire.canonical(encoded))) > PAYLOAD_BYTES:
            raise InvalidCall(
                f"{self.job} takes {size:,} bytes; a call may take {PAYLOAD_BYTES:,}."
            )
        return encoded

    def tidy(self, given: Arguments | list[Any], *, strict: bool = True) -> Arguments:
        """A message's arguments by their proper names, each in its one JSON form."""
        if isinstance(given, list):
            if len(given) > len(self.names):
                most = len(self.names)
                raise UnknownName(f"{self.job} takes {most} arguments, but got {len(given)}.")
            given = dict(zip(self.names, given, strict=False))
        named = shapes.rename(given, self.names, "argument", self.job)
        tidied = {
            name: self.parameters[name].tidy(value, strict=strict) for name, value in named.items()
        }
        for name, parameter in self.parameters.items():
            if name not in tidied and parameter.default is REQUIRED:
                raise InvalidMessage(f"{self.job} needs the argument {name!r}.")
        return tidied

    def build(self, tidied: Arguments) -> Arguments:
        return {name: self.parameters[name].build(value) for name, value in tidied.items()}

    def decode(self, given: Arguments | list[Any]) -> Arguments:
        return self.build(self.tidy(given))

    def as_received(self, given: Arguments | list[Any]) -> Arguments:
        """What the job would be called with, defaults included."""
        return self.with_defaults(self.decode(given))

    def from_body(self, body: str) -> Arguments:
        """A foreign body as the job's one argument. Fields that its type lacks are ignored."""
        name = self.names[0]
        parameter = self.parameters[name]
        if shapes.is_text(parameter.shape):
            return {name: body}
        if parameter.hint is bytes:
            return {name: parameter.encode(body.encode())}
        return self.tidy({name: wire.loads(body)}, strict=False)

    def with_defaults(self, arguments: Arguments) -> Arguments:
        """Add the defaults. A list, dict or set is copied, so that a job cannot change it."""
        defaults = {
            name: copy(p.default) if type(p.default) in (list, dict, set) else p.default
            for name, p in self.parameters.items()
            if p.default is not REQUIRED
        }
        return defaults | arguments

    def without_defaults(self, tidied: Arguments) -> Arguments:
        def is_default(name: str) -> bool:
            default = self.parameters[name].default
            return type(default) is type(tidied[name]) and default == tidied[name]

        return {name: value for name, value in tidied.items() if not is_default(name)}


class _UndefinedHint(Exception):
    """A type hint names something that is not defined, or not yet."""
