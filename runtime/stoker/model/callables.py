"""Inspecting the app's callables: functions, partials, callable objects and decorated ones."""

import inspect
import sys
from collections.abc import Callable, Iterator
from functools import partial
from types import AsyncGeneratorType, CoroutineType, GeneratorType, SimpleNamespace
from typing import Any, get_type_hints

from stoker.model.errors import ConfigError
from stoker.model.signals import Fail

Function = Callable[..., Any]


def parameters_of(function: Function) -> inspect.Signature:
    """The parameters that a caller supplies. Keywords fixed by a `partial` are left out."""
    options: dict[str, Any] = {}
    if sys.version_info >= (3, 14):  # Otherwise a hint that is not defined yet raises here.
        from annotationlib import Format

        options["annotation_format"] = Format.FORWARDREF
    try:
        signature = inspect.signature(function, **options)
    except (TypeError, ValueError):
        raise ConfigError("its parameters cannot be inspected. Wrap it in a function.") from None
    fixed = {
        name for layer in _layers(function) if isinstance(layer, partial) for name in layer.keywords
    }
    free = [parameter for name, parameter in signature.parameters.items() if name not in fixed]
    return signature.replace(parameters=free)


def hint_of(parameter: inspect.Parameter, function: Function) -> Any:
    """Resolve one parameter's type hint, without evaluating the function's other hints."""
    if parameter.annotation is parameter.empty:
        return Any
    body = innermost(function)
    module = sys.modules.get(getattr(body, "__module__", ""))
    names = getattr(body, "__globals__", None) or getattr(module, "__dict__", {})
    generics = {variable.__name__: variable for variable in getattr(body, "__type_params__", ())}
    holder = SimpleNamespace(__annotations__={"hint": parameter.annotation})
    return get_type_hints(holder, names, generics or None, include_extras=True)["hint"]


def innermost(function: Function) -> Function:
    """The function that holds the code, inside any decorators, partials and callable objects."""
    *_, body = _layers(function)
    return body


def is_async(function: Function) -> bool:
    """Whether calling this is certain to return a coroutine."""
    return any(map(inspect.iscoroutinefunction, _layers(function, unwrap=False)))


def refuse_generator(function: Function, noun: str) -> None:
    """Raise `ConfigError` if calling this is certain to return a generator.

    A decorator may iterate the generator that it wraps, so that case is left to `require_ran`.
    """
    for layer in _layers(function, unwrap=False):
        if inspect.isgeneratorfunction(layer) or inspect.isasyncgenfunction(layer):
            raise ConfigError(
                f"{noun} cannot yield, because nothing iterates it and its body would never run."
            )


def require_ran(result: object) -> None:
    """Raise `Fail` if a function returned work that nothing will run, such as a generator."""
    if result is None:
        return
    if type(result).__module__ == "contextlib":  # From a function under `@contextmanager`.
        result = getattr(result, "gen", None)
    # `type` and not `isinstance`, which would evaluate a lazy object.
    if type(result) is CoroutineType and result.cr_frame:
        result.close()
        raise Fail("The function returned a coroutine that was never awaited. Add `await`.")
    if (type(result) is GeneratorType and result.gi_frame) or (
        type(result) is AsyncGeneratorType and result.ag_frame
    ):
        raise Fail(
            f"The function returned the generator {result.__qualname__}, which nothing iterates, "
            "so its body did not run. Remove `yield`, or iterate the generator in the function."
        )


def _layers(function: Function, *, unwrap: bool = True) -> Iterator[Function]:
    """A callable, and then each one that it passes the call on to."""
    yield function
    if isinstance(function, partial):
        yield from _layers(function.func, unwrap=unwrap)
    elif unwrap and hasattr(function, "__wrapped__"):
        yield from _layers(function.__wrapped__)
    elif not (inspect.isroutine(function) or inspect.isclass(function)):
        yield from _layers(type(function).__call__, unwrap=unwrap)
