"""Resources: objects that jobs use and Stoker opens and closes, such as a connection."""

import inspect
import sys
import threading
from collections.abc import Callable
from contextlib import (
    AbstractContextManager,
    AsyncExitStack,
    ExitStack,
    asynccontextmanager,
    contextmanager,
    nullcontext,
)
from typing import Any, Generic, Literal, TypeVar, cast

from stoker.execution.scope import Scope, as_raised, current_scope
from stoker.model.errors import ConfigError, StokerError

T = TypeVar("T")

Lifetime = Literal["job", "container"]


class _AsyncSlot:
    """Where an async resource is kept once it is made, and what will close it."""

    def __init__(self, exits: AsyncExitStack | None) -> None:
        import asyncio

        self.exits = exits
        self.lock = asyncio.Lock()
        self.made: list[Any] = []


class Resource(Generic[T]):
    """A value that jobs use, such as a database connection. Define one with `@app.resource`.

    It is created on first use, by a function that either returns it, or yields it and then closes
    it.
    """

    def __init__(self, factory: Callable[[], Any], scope: Lifetime) -> None:
        self.name = getattr(factory, "__name__", "a resource")
        self._factory = factory
        self._is_async = inspect.isasyncgenfunction(factory) or inspect.iscoroutinefunction(factory)
        self._scope = scope
        self._lock = threading.RLock()
        self._made: list[T] = []
        self._exits = ExitStack()
        self._slots_by_loop: dict[Any, _AsyncSlot] = {}
        if scope not in ("job", "container"):
            raise ConfigError(f"{self.name}: scope is 'job' or 'container', not {scope!r}.")

    def get(self) -> T:
        """Return the value, creating it if this is its first use.

        Raises:
            StokerError: The resource is async, or it has `scope="job"` and no job is running.
        """
        if self._is_async:
            raise StokerError(f"{self.name} is async: use `await {self.name}.get_async()`.")
        with self._lock:
            if self._scope == "container":
                if not self._made:
                    with self._task_lifetime():
                        self._made.append(self._make(self._exits.enter_context))
                return self._made[0]
            scope = self._current()
            if self not in scope.resources:
                scope.resources[self] = self._make(scope.enter)
            return cast(T, scope.resources[self])

    async def get_async(self) -> T:
        """Do the same as `get`, for a resource that is created by an `async def` function."""
        if not self._is_async:
            return self.get()
        slot = self._container_slot() if self._scope == "container" else self._job_slot()
        async with slot.lock:
            if not slot.made:
                with self._task_lifetime():
                    slot.made.append(await self._make_async(slot.exits))
        return cast(T, slot.made[0])

    def _job_slot(self) -> _AsyncSlot:
        scope = self._current()
        if self not in scope.resources:
            scope.resources[self] = _AsyncSlot(scope.async_exits)
        return cast(_AsyncSlot, scope.resources[self])

    def _container_slot(self) -> _AsyncSlot:
        """One slot for each event loop, as a test or a server may call jobs on several."""
        import asyncio

        loop = asyncio.get_running_loop()
        with self._lock:
            if loop not in self._slots_by_loop:
                slots = self._slots_by_loop.items()
                self._slots_by_loop = {one: slot for one, slot in slots if not one.is_closed()}
                self._slots_by_loop[loop] = _AsyncSlot(AsyncExitStack())
            return self._slots_by_loop[loop]

    def _task_lifetime(self) -> AbstractContextManager[None]:
        """Tasks that a container resource starts live as long as it does."""
        if self._scope == "job" or "asyncio" not in sys.modules:
            return nullcontext()
        from stoker.process.event_loop import persistent_tasks

        return persistent_tasks()

    def _make(self, enter: Callable[[Any], Any]) -> T:
        if inspect.isgeneratorfunction(self._factory):
            return cast(T, enter(contextmanager(self._factory)()))
        return cast(T, self._factory())

    async def _make_async(self, exits: AsyncExitStack | None) -> Any:
        if not inspect.isasyncgenfunction(self._factory):
            return await self._factory()
        if exits is None:
            raise StokerError(f"{self.name} is async, so only an async job can use it.")
        manager = asynccontextmanager(self._factory)()
        value = await manager.__aenter__()

        async def leave(*exception: Any) -> None:  # It sees an exception but cannot suppress it.
            await manager.__aexit__(*as_raised(*exception))

        exits.push_async_exit(leave)
        return value

    def _current(self) -> Scope:
        if scope := current_scope():
            return scope
        raise StokerError(f"{self.name} has scope='job', and no job is running here.")
