"""The state of the running attempt: its details, its context and its open resources."""

from collections.abc import Awaitable, Iterator, Mapping
from contextlib import AbstractContextManager, AsyncExitStack, ExitStack, contextmanager
from contextvars import ContextVar
from datetime import datetime
from math import inf
from typing import Any, ClassVar, Protocol, Self, TypeVar

from msgspec import Struct

from stoker.execution.monitor import Monitor
from stoker.execution.tracing import with_trace
from stoker.model import tracebacks
from stoker.model.errors import InvalidCall, InvalidMessage, StokerError
from stoker.model.plans import Context, Plan
from stoker.model.progress import Progress
from stoker.model.quotas import BATCH_MEMBERS
from stoker.model.status import checked_progress
from stoker.serialization.encoding import to_json
from stoker.serialization.message import check_context

T = TypeVar("T")


class Step(Protocol):
    """A call, a chain or a batch."""

    def plan(self) -> Plan:
        """The serializable description of this step."""


class _Batches(Protocol):
    def progress(self, batch_id: str, /) -> Progress: ...

    def cancel(self, batch_id: str, /) -> None: ...


class CurrentBatch:
    """The batch of which the running job is a member or a callback."""

    def __init__(self, batch_id: str, batches: _Batches, *, is_member: bool) -> None:
        self.id = batch_id
        self.additions: list[Plan] = []
        self._batches = batches
        self._is_member = is_member

    def progress(self) -> Progress:
        """Read the batch's state and counts."""
        return self._batches.progress(self.id)

    def cancel(self) -> None:
        """Cancel the batch, so that members which have not started do not run."""
        self._batches.cancel(self.id)

    def add(self, *members: Step) -> None:
        """Add members. They are sent once this attempt has succeeded, and not otherwise."""
        if not self._is_member:
            raise InvalidCall("Only a member can add to a batch, and this job is a callback.")
        if len(self.additions) + len(members) > BATCH_MEMBERS:
            raise InvalidCall(f"One attempt can add at most {BATCH_MEMBERS:,} members.")
        if stranger := next((type(m) for m in members if not hasattr(m, "plan")), None):
            raise InvalidCall(f"add takes calls, as in add(*calls), not a {stranger.__name__}.")
        self.additions += [member.plan() for member in members]


class Attempt(Struct, frozen=True, kw_only=True, dict=True):
    """One run of a job, as returned by `current_attempt()`."""

    job_id: str
    job: str
    queue: str
    number: int
    """From 1. It starts again when a failed job is retried by hand."""
    context: Context = {}
    schedule: str | None = None
    slot: datetime | None = None
    batch: CurrentBatch | None = None
    _monitor: ClassVar[Monitor | None] = None
    """Set by its scope. It is not a field, so an attempt can still be copied and serialized."""

    @property
    def remaining(self) -> float:
        """The seconds left before this attempt times out. Infinite in a direct call."""
        monitor = self._monitor
        return max(monitor.ends_at - monitor.now(), 0) if monitor else inf

    def report(self, done: float, total: float | None = None, note: str = "") -> None:
        """Say how far the job has got, for `App.status`. It is saved at most every 5 seconds.

        Raises:
            JobInterrupted: The job has been cancelled.
        """
        progress = checked_progress(done, total, note)
        if self._monitor:
            self._monitor.report(progress)

    async def report_async(self, done: float, total: float | None = None, note: str = "") -> None:
        """Do the same as `report`, without blocking the event loop."""
        import asyncio

        await asyncio.to_thread(self.report, done, total, note)


class Scope:
    """The middleware and resources that are open for one attempt.

    `with scope:` makes it the current one, and closes it afterwards.
    """

    is_hook = False
    """Whether it is the job's failure hook that runs."""

    def __init__(
        self,
        attempt: Attempt,
        depth: int = 0,
        monitor: Monitor | None = None,
        attributes: Mapping[str, str] = {},
    ) -> None:
        self.attempt = attempt
        self.monitor = attempt.__dict__["_monitor"] = monitor
        """None if the job was called directly."""
        self.depth = depth
        self.attributes = attributes
        """Those of the message that was delivered."""
        self.resources: dict[object, Any] = {}
        self.exits = ExitStack()
        self.is_open = False
        """Whether there is anything to close."""
        self.async_exits: AsyncExitStack | None = None

    def __enter__(self) -> Self:
        self._token = _scope.set(self)
        return self

    def __exit__(self, *exception: Any) -> None:
        try:
            if self.is_open:
                self.exits.__exit__(*exception)
        finally:
            _scope.reset(self._token)

    def enter(self, manager: AbstractContextManager[T]) -> T:
        """Open something until the attempt ends. It sees an exception, but cannot swallow it."""
        value = manager.__enter__()

        def leave(*exception: Any) -> None:
            manager.__exit__(*as_raised(*exception))

        self.exits.push(leave)
        self.is_open = True
        return value

    async def finish(self, awaitable: Awaitable[T]) -> T:
        """Await a job, and then close its async resources."""
        async with AsyncExitStack() as self.async_exits:
            return await awaitable


def as_raised(*exception: Any) -> tuple[Any, Any, Any]:
    """The arguments for an `__exit__`, with the exception that the job itself raised."""
    if exception[1] is None:
        return None, None, None
    error = tracebacks.original(exception[1])
    return type(error), error, error.__traceback__


_scope: ContextVar[Scope | None] = ContextVar("stoker.scope", default=None)
_context: ContextVar[Context | None] = ContextVar("stoker.context", default=None)


def current_scope() -> Scope | None:
    """The scope of the running attempt, or None outside a job."""
    return _scope.get()


def current_attempt() -> Attempt:
    """The attempt that is running."""
    if scope := _scope.get():
        return scope.attempt
    raise StokerError(
        "No job is running here. In a thread that a job starts, run the work under "
        "contextvars.copy_context()."
    )


def current_context() -> Context:
    """The context that a job would get if it were dispatched from here."""
    scope = _scope.get()
    return with_trace(dict(_context.get() or {}), scope.attempt.context if scope else {})


def adopt_context(values: Mapping[str, Any]) -> None:
    """Replace the current context with a job's, so that the jobs it dispatches inherit it."""
    _context.set(dict(values))


@contextmanager
def context(**values: Any) -> Iterator[None]:
    """Attach values, such as a request id, to every job dispatched inside. They appear in logs."""
    try:
        merged = check_context((_context.get() or {}) | to_json("context", values))
    except InvalidMessage as error:
        raise InvalidCall(str(error)) from None
    token = _context.set(merged)
    try:
        yield
    finally:
        _context.reset(token)
