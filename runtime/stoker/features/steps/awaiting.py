"""Async checkpoints that the job does not await to their end, as it forgets or cancels them."""

import inspect
import weakref
from collections.abc import Callable, Coroutine
from contextlib import suppress
from contextvars import copy_context
from types import CoroutineType
from typing import TYPE_CHECKING, Any, TypeVar

from msgspec import Struct

from stoker.features.steps.errors import StepError

if TYPE_CHECKING:
    from asyncio import Task

T = TypeVar("T")


class _Call(Struct):
    """One call of an async checkpoint."""

    name: str
    problem: str
    coroutine: Callable[[], Coroutine[Any, Any, Any] | None] = lambda: None
    """A weak reference, which is dead once the job can no longer await it."""
    has_started: bool = False
    task: "Task[Any] | None" = None
    """The task that runs it, or is about to."""

    @property
    def is_dropped(self) -> bool:
        if self.has_started or self.task:
            return False
        coroutine = self.coroutine()
        return coroutine is None or inspect.getcoroutinestate(coroutine) == inspect.CORO_CLOSED

    def error(self) -> StepError:
        return StepError(f"{self.problem} Await it, in an async job.")


class AsyncCalls:
    """The async checkpoints that one run has called, and that have not ended."""

    def __init__(self) -> None:
        self._open: dict[int, _Call] = {}

    def track(
        self, name: str, problem: str, start: Callable[[], Coroutine[Any, Any, T]]
    ) -> Coroutine[Any, Any, T]:
        """A coroutine that awaits `start()`. `problem` is the error if it is never awaited."""
        import asyncio

        call = _Call(name, problem)

        async def checkpoint() -> T:
            call.has_started, call.task = True, asyncio.current_task()
            try:
                return await start()
            finally:
                self._open.pop(id(call), None)

        coroutine = checkpoint()
        call.coroutine = weakref.ref(coroutine)
        self._open[id(call)] = call
        with suppress(RuntimeError):  # A sync job has no event loop.
            # This comes before the first step of any task that is made for the coroutine.
            asyncio.get_running_loop().call_soon(self._find_tasks)
        return coroutine

    def forget_dropped(self, name: str) -> None:
        """Note that a checkpoint is reached after all, as when its first call was cancelled."""
        for key, call in self._open.copy().items():
            if call.name == name and call.is_dropped:
                self._open.pop(key, None)

    def require_none_dropped(self) -> None:
        """Stop the job before it does the work that follows a skipped checkpoint."""
        for call in self._open.copy().values():
            if call.is_dropped:
                raise call.error()

    def require_all_ended(self) -> None:
        """Refuse a success while a checkpoint has yet to start, or is left running in a task."""
        with suppress(RuntimeError):  # A sync job has no event loop.
            self._find_tasks()
        for call in self._open.copy().values():
            if not (call.task and call.task.cancelling()):
                raise call.error()

    def explain(self, error: BaseException) -> StepError | None:
        """The cause of an error that came from using a coroutine as if it were its value."""
        if isinstance(error, AttributeError) and error.obj is not None:
            for call in self._open.copy().values():
                if call.coroutine() is error.obj:
                    return call.error()
        return None

    def _find_tasks(self) -> None:
        """A task that is cancelled before it starts runs none of its coroutine, yet awaited it."""
        import asyncio

        calls = self._open.copy().values()
        if not (waiting := {call.coroutine(): call for call in calls if not call.task}):
            return
        for task in asyncio.all_tasks():
            if isinstance(coroutine := task.get_coro(), CoroutineType) and coroutine in waiting:
                waiting[coroutine].task = task


async def in_thread(function: Callable[[], T], if_unseen: Callable[[], object] = bool) -> T:
    """Call a function off the event loop.

    A thread cannot be cancelled, so a cancellation waits for it. Otherwise the job would go on
    while the checkpoint was being saved. `if_unseen` is then called, if the function returned.
    """
    import asyncio

    future = asyncio.get_running_loop().run_in_executor(None, copy_context().run, function)
    try:
        await asyncio.wait([future])
    except asyncio.CancelledError:
        await asyncio.wait([future])
        if future.exception() is None:
            if_unseen()
        raise
    return future.result()
