"""Checkpoints for a job that is defined with `resumable=True`.

The job's body runs again from the top after each suspension, crash or retry. A checkpoint is known
by its name, and one that an earlier run has passed returns what that run saved.
"""

from collections.abc import Awaitable, Callable, Coroutine
from functools import partial, wraps
from inspect import isawaitable
from typing import Any, ParamSpec, TypeVar, cast, overload

from stoker.execution.scope import current_scope
from stoker.features.steps import checkpoints
from stoker.features.steps.awaiting import in_thread
from stoker.features.steps.checkpoints import Cursor, Step
from stoker.features.steps.errors import StepError, Suspended
from stoker.features.steps.resumable import ResumableRun
from stoker.model import callables
from stoker.model.errors import ConfigError
from stoker.model.names import quote
from stoker.model.times import LAST_MOMENT, Duration, seconds

__all__ = [
    "Cursor",
    "StepError",
    "Suspended",
    "cursor",
    "cursor_async",
    "sleep",
    "sleep_async",
    "step",
    "step_async",
    "wait_for",
    "wait_for_async",
]

P = ParamSpec("P")
T = TypeVar("T")
F = TypeVar("F", bound=Callable[..., Coroutine[Any, Any, Any]])


def _must_be_awaited(function: F) -> F:
    """Have the run note each call at once. An `async def` runs nothing until it is awaited."""

    @wraps(function)
    def call(name: str, /, *args: Any, **kwargs: Any) -> Coroutine[Any, Any, Any]:
        calls = _current_run(function.__name__).async_calls
        problem = f"steps.{function.__name__}({quote(str(name))}) was never awaited."
        return calls.track(name, problem, partial(function, name, *args, **kwargs))

    return cast(F, call)


def step(name: str, function: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T:
    """Call a function once for the job, and save its value, which is typed by its return hint.

    Later runs return the saved value. If the function is an `async def`, await the step.

    Raises:
        StepError: The name is repeated, a transaction is open, or the value does not fit its type.
    """
    run = _current_run("step")
    if callable(function) and callables.is_async(function):
        problem = f"The step {quote(str(name))} has an async function, and was never awaited."
        start = partial(step_async, name, function, *args, **kwargs)
        return cast(T, run.async_calls.track(name, problem, start))
    checkpoint = Step(run, name, function)
    if checkpoint.saved:
        return cast(T, checkpoint.replay())
    checkpoint.begin()
    with checkpoint.running():
        value = function(*args, **kwargs)
    if isawaitable(value):
        getattr(value, "close", bool)()
        raise StepError(f"The step {quote(name)} returned an awaitable. Use steps.step_async.")
    return cast(T, checkpoint.finish(value))


@overload
async def step_async(
    name: str, function: Callable[P, Awaitable[T]], /, *args: P.args, **kwargs: P.kwargs
) -> T: ...
@overload
async def step_async(
    name: str, function: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs
) -> T: ...
@_must_be_awaited
async def step_async(name: str, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Do the same as `step` for any function, and await what it returns if that is awaitable."""
    checkpoint = Step(_current_run("step"), name, function)
    if checkpoint.saved:
        return await _in_thread(name, checkpoint.replay)
    checkpoint.begin()  # Not awaited, or a second step could begin beside this one.
    with checkpoint.running():
        value = function(*args, **kwargs)
        value = await value if isawaitable(value) else value
    return await _in_thread(name, partial(checkpoint.finish, value))


@overload
def cursor(name: str, initial: T, /) -> Cursor[T]: ...
@overload
def cursor(name: str, initial: T | None, hint: type[T], /) -> Cursor[T | None]: ...
@overload
def cursor(name: str, initial: object, hint: object, /) -> Cursor[Any]: ...
def cursor(name: str, initial: object, hint: Any = None, /) -> Cursor[Any]:
    """Return a position in a loop, which starts at `initial` and is kept between runs.

    Its values have the class of `initial`. Give a `hint` if that does not say enough, as in
    `cursor("page", None, UUID)` or `cursor("seen", (), tuple[date, ...])`.
    """
    if hint is None:
        hint = Any if initial is None else type(initial)
    elif initial is None:
        hint = hint | None
    return Cursor(_current_run("cursor"), name, initial, hint)


@overload
async def cursor_async(name: str, initial: T, /) -> Cursor[T]: ...
@overload
async def cursor_async(name: str, initial: T | None, hint: type[T], /) -> Cursor[T | None]: ...
@overload
async def cursor_async(name: str, initial: object, hint: object, /) -> Cursor[Any]: ...
@_must_be_awaited
async def cursor_async(name: str, initial: object, hint: Any = None, /) -> Cursor[Any]:
    """Do the same as `cursor`, without blocking the event loop."""
    return await _in_thread(name, partial(cursor, name, initial, hint))


def sleep(name: str, duration: Duration, /) -> None:
    """Suspend the job until this long after it first got here. It holds no worker meanwhile."""
    checkpoints.sleep(_current_run("sleep"), name, _seconds(duration, "A sleep's duration"))


@_must_be_awaited
async def sleep_async(name: str, duration: Duration, /) -> None:
    """Do the same as `sleep`, without blocking the event loop."""
    await _in_thread(name, partial(sleep, name, duration))


@overload
def wait_for(name: str, hint: type[T], /, *, timeout: None = None) -> T: ...
@overload
def wait_for(name: str, hint: type[T], /, *, timeout: Duration | None) -> T | None: ...
@overload
def wait_for(name: str, hint: object = ..., /, *, timeout: Duration | None = None) -> Any: ...
def wait_for(name: str, hint: object = Any, /, *, timeout: Duration | None = None) -> Any:
    """Suspend the job until `App.signal` sends it this signal, and return the signal's value.

    Args:
        name: The signal's name. A signal that was sent before the wait began is kept for it.
        hint: The type of its value.
        timeout: How long to wait before returning None. By default, for ever.
    """
    run = _current_run("wait_for")
    until = LAST_MOMENT if timeout is None else run.now() + _seconds(timeout, "A wait's timeout")
    return checkpoints.wait_for(run, name, hint, until)


@overload
async def wait_for_async(name: str, hint: type[T], /, *, timeout: None = None) -> T: ...
@overload
async def wait_for_async(name: str, hint: type[T], /, *, timeout: Duration | None) -> T | None: ...
@overload
async def wait_for_async(
    name: str, hint: object = ..., /, *, timeout: Duration | None = None
) -> Any: ...
@_must_be_awaited
async def wait_for_async(
    name: str, hint: object = Any, /, *, timeout: Duration | None = None
) -> Any:
    """Do the same as `wait_for`, without blocking the event loop."""
    return await _in_thread(name, partial(wait_for, name, hint, timeout=timeout))


def _current_run(function: str) -> ResumableRun:
    scope = current_scope()
    monitor = scope.monitor if scope else None
    if monitor and isinstance(monitor.run, ResumableRun):
        return monitor.run
    if scope is None:
        where = "No job is running here"
    elif monitor and monitor.job:
        where = f"{scope.attempt.job} is not defined with resumable=True"
    else:
        where = "This is a direct call, a failure hook or an untracked job"
    raise StepError(f"steps.{function} works only in a resumable job that a worker runs. {where}.")


def _seconds(duration: Duration, name: str) -> float:
    try:
        return seconds(duration, name)
    except ConfigError as error:
        raise StepError(str(error)) from None


async def _in_thread(name: str, checkpoint: Callable[[], T]) -> T:
    return await in_thread(checkpoint, partial(_current_run("step").free, name))
