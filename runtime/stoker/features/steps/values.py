"""Results, step values, cursors and signals, which are serialized as a job's arguments are."""

import inspect
import re
from collections.abc import Callable, Hashable
from contextlib import suppress
from functools import lru_cache
from typing import Any

from stoker.model import callables
from stoker.model.errors import ConfigError, InvalidCall, InvalidMessage
from stoker.serialization import wire
from stoker.serialization.signature import REQUIRED, Parameter, explain_undefined

_ARGUMENT = re.compile(r"The argument 'value(.*?)'")


class InvalidValue(Exception):
    """A value does not fit its type, or a type cannot be used. The message quotes no value."""

    def __init__(self, problem: object) -> None:
        text = _ARGUMENT.sub(r"The value\1", str(problem)).replace("the parameter's", "its")
        super().__init__(text.replace("the type of 'value'", "Its type"))


class UndefinedHint(InvalidValue):
    """A type hint names something that is not defined, or not yet."""


class ValueType:
    """Converts one type's values to JSON text and back. Each method can raise `InvalidValue`."""

    def __init__(self, hint: Any) -> None:
        try:
            self._parameter = Parameter("value", hint, REQUIRED)
        except ConfigError as error:
            raise InvalidValue(error) from None

    def dump(self, value: object) -> str:
        """Serialize a value, checking that `load` would return an equal one."""
        try:
            return wire.dumps(self._parameter.encode(value))
        except InvalidCall as error:
            raise InvalidValue(error) from None

    def load(self, text: str) -> Any:
        """Build a value from its text."""
        try:
            return self._parameter.build(self._parameter.normalize(wire.loads(text)))
        except InvalidMessage as error:
            raise InvalidValue(error) from None


_cached = lru_cache(maxsize=256)(ValueType)


def type_of(hint: Any) -> ValueType:
    """The converter for a type hint."""
    with suppress(TypeError):  # The metadata in an `Annotated` may be unhashable.
        if isinstance(hint, Hashable):
            return _cached(hint)
    return ValueType(hint)


def return_type_of(function: Callable[..., object]) -> ValueType:
    """The converter for what a function returns. Without a hint, it takes plain JSON values."""
    if inspect.isclass(function):
        return type_of(function)
    try:
        declared = callables.parameters_of(function).return_annotation
    except ConfigError:  # Some built-in functions have no signature.
        return type_of(Any)
    returned = inspect.Parameter("value", inspect.Parameter.KEYWORD_ONLY, annotation=declared)
    try:
        return type_of(callables.hint_of(returned, function))
    except (NameError, AttributeError) as error:
        raise UndefinedHint(explain_undefined("Its return hint", error)) from None
    except (TypeError, SyntaxError) as error:
        raise InvalidValue(f"Its return hint is not valid: {error}.") from None
