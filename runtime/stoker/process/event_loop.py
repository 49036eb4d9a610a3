"""The one event loop on which a process runs its async jobs, hooks and listeners.

The loop runs only while one of those does. When it ends, so do the tasks that it started, except
for persistent tasks: those of container resources and connection pools, and their descendants.
"""

import asyncio
import atexit
import gc
import os
import threading
from collections.abc import Awaitable, Callable, Coroutine, Iterator
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar, copy_context
from math import inf
from time import CLOCK_MONOTONIC, clock_gettime
from typing import Any, TypeVar, TypeVarTuple
from weakref import WeakSet

from stoker.model.errors import JobTimeout
from stoker.model.signals import Fail, Release, Skip

T = TypeVar("T")
Ts = TypeVarTuple("Ts")

_GRACE = 0.5
"""How long cancelled tasks, and threads whose statements were cancelled, get to finish."""
_POLL = 0.002
_POOLS = ("psycopg_pool.",)
"""Packages that start maintenance tasks in whichever job first uses them."""

_is_persistent = ContextVar("stoker.persistent", default=False)
_loop_of_context: ContextVar["_Loop | None"] = ContextVar("stoker.loop", default=None)


def run(
    awaitable: Awaitable[T],
    *,
    timeout: float = inf,
    on_timeout: Callable[[], None] = lambda: None,
    on_damage: Callable[[str], None] = lambda reason: None,
) -> T:
    """Run an awaitable on the process's loop, and then end the tasks that it leaves.

    After `timeout` seconds, this calls `on_timeout`, cancels it and raises `JobTimeout`.
    `on_damage` is told why, if the loop is no longer fit to run another job.
    """
    with _borrowed_loop() as loop:
        suspects = WeakSet(loop.cancelled)

        def time_out() -> None:
            if any(map(_is_on_raw_socket, loop.leftovers())):
                on_damage("A job timed out on a socket, where the next job could read its reply.")
            on_timeout()

        try:
            return loop.supervise(awaitable, _now() + timeout, time_out)
        except (Fail, Release, Skip):
            raise
        except BaseException:
            if suspects:
                gc.collect()  # A cancelled task that is still referred to may be some pool's.
            if suspects:
                on_damage("A job failed after an earlier job's background tasks were cancelled.")
            raise
        finally:
            if loop.leftovers():
                on_damage("A job left a task that ignores cancellation.")


def start(function: Callable[[], Coroutine[Any, Any, object]]) -> bool:
    """Start an async function on the caller's running loop. False if the caller has none.

    It finishes before the job ends, or before the caller's `asyncio.run` returns.
    """
    try:
        loop = asyncio.get_running_loop()
    except RuntimeError:
        jobs_loop = _loop_of_context.get()  # This may be a thread that an async job is awaiting.
        if jobs_loop is None or not jobs_loop.is_running():
            return False
        jobs_loop.call_soon_threadsafe(start, function)
    else:
        _Finishing(function(), loop=loop)
    return True


@contextmanager
def persistent_tasks() -> Iterator[None]:
    """Let the tasks that are started inside outlive the attempt."""
    token = _is_persistent.set(True)
    try:
        yield
    finally:
        _is_persistent.reset(token)


class _Finishing(asyncio.Task[object]):
    """A task that `asyncio.run` waits for as it shuts down, when it would cancel any other."""

    unfinished: "set[_Finishing]" = set()

    def __init__(
        self, coroutine: Coroutine[Any, Any, object], *, loop: asyncio.AbstractEventLoop
    ) -> None:
        super().__init__(coroutine, loop=loop)
        self.unfinished.add(self)  # A loop refers to its tasks only weakly.
        self.add_done_callback(self.unfinished.discard)

    def cancel(self, msg: object = None) -> bool:
        return self.get_loop().is_running() and super().cancel(msg)


class _Loop(asyncio.SelectorEventLoop):
    """A loop that knows which tasks and thread calls have to end with the attempt."""

    def __init__(self) -> None:
        super().__init__()
        self.cancelled: WeakSet[asyncio.Task[Any]] = WeakSet()
        """The tasks that earlier attempts left running."""
        self._persistent: WeakSet[asyncio.Task[Any]] = WeakSet()
        self._thread_calls: set[Future[Any]] = set()
        self._executor: ThreadPoolExecutor | None = None

    def create_task(self, coro: Any, **options: Any) -> asyncio.Task[Any]:
        context = options.get("context")
        is_persistent = _is_persistent.get() if context is None else context.get(_is_persistent)
        if not is_persistent and _is_pool_maintenance(coro):
            is_persistent = True
            options["context"] = copy_context()
            options["context"].run(_is_persistent.set, True)
        task = super().create_task(coro, **options)
        if is_persistent:
            self._persistent.add(task)
        return task

    def set_default_executor(self, executor: Any) -> None:
        self._executor = executor

    def run_in_executor(
        self, executor: Executor | None, func: Callable[[*Ts], T], *args: *Ts
    ) -> asyncio.Future[T]:
        if executor is None:
            executor = self._executor = self._executor or ThreadPoolExecutor(None, "asyncio")
        call = executor.submit(func, *args)
        if not _is_persistent.get():
            self._thread_calls.add(call)
            call.add_done_callback(self._thread_calls.discard)
        return asyncio.wrap_future(call, loop=self)

    def leftovers(self) -> set[asyncio.Task[Any]]:
        """The unfinished tasks that have to end with the attempt."""
        return {task for task in asyncio.all_tasks(self) if task not in self._persistent}

    def supervise(
        self, awaitable: Awaitable[T], deadline: float, on_timeout: Callable[[], None]
    ) -> T:
        """Run an awaitable until the deadline, and then cancel it and raise `JobTimeout`."""

        async def in_context() -> T:
            _loop_of_context.set(self)
            return await awaitable

        main: asyncio.Task[T] = self.create_task(in_context())
        try:
            in_time = self._finish(main, deadline)
            if not in_time:
                on_timeout()
                self._cancel(main)
        except BaseException:  # A signal interrupted the loop, or a task called `sys.exit`.
            self._end(self.leftovers())
            raise
        finally:
            self._release_threads()
            if main.done() and not main.cancelled():
                main.exception()  # Or asyncio would log it, and its text can quote arguments.
        if in_time:
            return main.result()
        timeout = JobTimeout("cancelled at its timeout")
        try:
            main.result()
        except BaseException as error:
            timeout.__traceback__ = error.__traceback__  # It shows where the job was waiting.
        raise timeout

    def shut_down(self) -> None:
        """Cancel every task, including the persistent ones, and close the loop."""
        self._persistent.clear()
        self._end(self.leftovers())
        self.close()

    def _finish(self, main: asyncio.Task[Any], deadline: float) -> bool:
        """Run a task and what it leaves to their end. False if the deadline comes first."""
        timeout = None if deadline == inf else deadline - _now()
        self.run_until_complete(asyncio.wait([main], timeout=timeout))
        if not main.done() or _now() >= deadline:
            return False
        self._run_while(lambda: any(map(_must_finish, self.leftovers())), deadline)
        self._end(self.leftovers())
        return self._run_while(lambda: self._thread_calls, deadline)

    def _cancel(self, main: asyncio.Task[Any]) -> None:
        # The job goes first, so that it can cancel its own tasks in its own order.
        started, deadline = self.leftovers(), _now() + _GRACE
        if main.cancel():
            self.run_until_complete(asyncio.wait([main]))
        self._end(started)
        self._run_while(lambda: self._thread_calls, deadline)

    def _end(self, tasks: set[asyncio.Task[Any]]) -> None:
        """Cancel tasks, and wait for them and for any that they start in order to clean up."""
        for grace in (_GRACE, _GRACE / 5):
            for task in tasks:
                if asyncio.Task.cancel(task):
                    self.cancelled.add(task)
            if self._run_while(self.leftovers, _now() + grace):
                return
            tasks = self.leftovers()

    def _run_while(self, condition: Callable[[], object], deadline: float) -> bool:
        pause = 0.0
        while condition():
            if _now() >= deadline:
                return False
            self.run_until_complete(asyncio.sleep(pause))
            pause = _POLL
        return True

    def _release_threads(self) -> None:
        """Let the default executor's threads exit, and their thread-local connections with them."""
        self._thread_calls.clear()
        if self._executor:
            self._executor.shutdown(wait=False)
            self._executor = None


_loops: dict[int, tuple[_Loop, threading.Lock]] = {}
"""By process id. A fork shares its parent's selector, so it must not use or close that loop."""


@contextmanager
def _borrowed_loop() -> Iterator[_Loop]:
    """The process's loop, or a temporary one while another thread is running that."""
    pid = os.getpid()
    loop, lock = _loops.get(pid) or _loops.setdefault(pid, (_Loop(), threading.Lock()))
    if lock.acquire(blocking=False):
        try:
            yield loop
        finally:
            lock.release()
    else:
        temporary = _Loop()
        try:
            yield temporary
        finally:
            temporary.shut_down()


@atexit.register
def _shut_down() -> None:
    if os.getpid() in _loops:
        with _borrowed_loop() as loop:
            loop.shut_down()
        del _loops[os.getpid()]


def _is_pool_maintenance(coroutine: Any) -> bool:
    frame = getattr(coroutine, "cr_frame", None)
    return frame is not None and frame.f_globals.get("__name__", "").startswith(_POOLS)


def _is_on_raw_socket(task: asyncio.Task[Any]) -> bool:
    """Whether a task waits on a stream or a socket, which a cancellation leaves open."""
    awaited: Any = task.get_coro()
    while frame := getattr(awaited, "cr_frame", None):
        if frame.f_globals.get("__name__") in ("asyncio.streams", "asyncio.selector_events"):
            return True
        awaited = awaited.cr_await
    return False


def _must_finish(task: asyncio.Task[Any]) -> bool:
    """True for a listener, and for the closing of an async generator that the job abandoned."""
    closes_generator = type(task.get_coro()).__name__ == "async_generator_athrow"
    return closes_generator or isinstance(task, _Finishing)


def _now() -> float:
    return clock_gettime(CLOCK_MONOTONIC)  # Libraries that freeze time replace `time.monotonic`.
