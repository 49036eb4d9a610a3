"""The app: where jobs, schedules, resources and listeners are defined."""

from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Iterator, Mapping
from functools import partial
from typing import TYPE_CHECKING, Any, Never, ParamSpec, Protocol, TypeVar, Unpack, cast, overload

from stoker.api import definitions
from stoker.api.bulk import dispatch_many
from stoker.api.call import Call
from stoker.api.connection import Connection
from stoker.api.definitions import JobOptions
from stoker.api.dispatchable import Dispatchable
from stoker.api.job import Job
from stoker.api.options import Id, Options, plain_text
from stoker.api.resources import Lifetime, Resource
from stoker.api.transactions import AfterCommit
from stoker.api.workflows import Batch, Chain
from stoker.execution.tracing import sending
from stoker.model import callables
from stoker.model.errors import ConfigError, InvalidCall, InvalidMessage
from stoker.model.events import Event
from stoker.model.progress import Progress
from stoker.model.queue import Queue
from stoker.model.retry import Policy, Retry
from stoker.model.schedule import Missed, Schedule
from stoker.model.status import Status
from stoker.model.times import Duration, count
from stoker.registry import Middleware, Registry
from stoker.serialization import shapes
from stoker.serialization.encoding import to_json

if TYPE_CHECKING:
    from stoker.api.schedules import Schedules

P = ParamSpec("P")
R = TypeVar("R")
T = TypeVar("T")
E = TypeVar("E", bound=Event)
M = TypeVar("M", bound=Middleware)


class _ResourceDecorator(Protocol):
    @overload
    def __call__(self, factory: Callable[[], Iterator[T]], /) -> Resource[T]: ...
    @overload
    def __call__(self, factory: Callable[[], AsyncIterator[T]], /) -> Resource[T]: ...
    @overload
    def __call__(self, factory: Callable[[], Awaitable[T]], /) -> Resource[T]: ...
    @overload
    def __call__(self, factory: Callable[[], T], /) -> Resource[T]: ...


class App:
    """A set of jobs, with their queues, schedules, resources, middleware and listeners.

    Creating an app makes no network call. It connects to its back end on first use.

    Args:
        queues: The app's queues, each a name or a `Queue`. One that ends in `.fifo` is FIFO.
        resident: The queues that are served by `stoker work` and have no function of their own.
        routes: Maps glob patterns of job names to queues, for jobs that name no queue.
        max_depth: The limit on jobs that dispatch jobs that dispatch jobs, which stops a runaway
            loop.
        timeout: The default timeout of a job, in seconds or as a `timedelta`.
        retry: The default retry settings of a job.
        backend: The URL of a PostgreSQL, SQLite or Redis back end. `STOKER_BACKEND` overrides it,
            and with neither the back end is AWS.
        retention: How long a finished job is kept, and so how long its duplicates are recognized.
    """

    def __init__(
        self,
        queues: Iterable[str | Queue] = ("default",),
        *,
        resident: Iterable[str] = (),
        routes: Mapping[str, str] | None = None,
        max_depth: int = 10_000,
        timeout: Duration | None = None,
        retry: Retry | None = None,
        backend: str | None = None,
        retention: Duration | None = None,
    ) -> None:
        self._registry = Registry(
            queues,
            resident=resident,
            routes=routes or {},
            defaults=Policy().overridden(timeout, retry),
            max_depth=count(max_depth, "max_depth"),
        )
        self._connection = Connection(self._registry, backend, retention)

    @overload
    def job(self, function: Callable[P, R], /, **options: Unpack[JobOptions]) -> Job[P, R]: ...
    @overload
    def job(self, /, **options: Unpack[JobOptions]) -> Callable[[Callable[P, R]], Job[P, R]]: ...
    def job(self, function: Any = None, /, **options: Unpack[JobOptions]) -> Any:
        """Define a job, with `@app.job` or `@app.job(...)`.

        The function may be sync or async. Its arguments are serialized as JSON and validated
        against its type hints. See `JobOptions` for the options.

        Raises:
            ConfigError: An option is invalid, or the name is already in use.
        """
        if function is None:
            return partial(self.job, **options)
        return Job(self._connection, definitions.define_job(self._connection, function, options))

    def resource(self, *mistake: Never, scope: Lifetime = "job") -> _ResourceDecorator:
        """Define a resource, with `@app.resource(scope=...)` on a function that creates it.

        With `scope="job"`, it is closed after each attempt. With `scope="container"`, it is kept
        for the life of the process.
        """
        if mistake:
            raise ConfigError('Write @app.resource(scope="job") or (scope="container").')
        return cast(_ResourceDecorator, partial(Resource, scope=scope))

    def middleware(self, function: M) -> M:
        """Add middleware that wraps every attempt of every job.

        Middleware is a generator function that takes the `Attempt` and yields once, which is when
        the job runs.
        """
        self._registry.middleware.append(definitions.check_middleware(function))
        return function

    def on(self, kind: type[E]) -> Callable[[Callable[[E], R]], Callable[[E], R]]:
        """Register a listener for a class from `stoker.events`, and for its subclasses."""
        if not (isinstance(kind, type) and issubclass(kind, Event)):
            raise ConfigError("@app.on takes a class from stoker.events, such as JobFailed.")

        def register(listener: Callable[[E], R]) -> Callable[[E], R]:
            callables.refuse_generator(listener, "A listener")
            self._registry.listeners.append((kind, listener))
            return listener

        return register

    def schedule(
        self,
        name: str,
        call: Call,
        *,
        cron: str | None = None,
        tz: str = "UTC",
        every: Duration | None = None,
        missed: Missed = "latest",
        overlap: bool = True,
        inline: bool = False,
        when: Callable[[], object] | None = None,
        even_in_maintenance: bool = False,
    ) -> None:
        """Run a call on a schedule. Each slot of the schedule produces one job.

        Args:
            name: The schedule's name, which must be unique in the app.
            call: What to run, such as `job.bind()`.
            cron: A cron expression. Give this or `every`.
            tz: The time zone of the cron expression.
            every: An interval, counted from the Unix epoch.
            missed: Which missed slots to run late: `"latest"`, `"all"`, or `"skip"` for none.
            overlap: If false, skip a slot while an earlier job of this schedule is unfinished.
            inline: Run the job in the scheduler's own process, without waiting in its queue.
            when: A function that is called for each slot. The slot runs only if it returns true.
            even_in_maintenance: Run the schedule while the app is down for maintenance too.
        """
        with definitions.naming(f"The schedule {name!r}"):
            plan, timetable = definitions.plan_of(call), definitions.timetable_of(cron, tz, every)
            schedule = Schedule(
                name, plan, timetable, missed, overlap, inline, when, even_in_maintenance
            )
            definitions.add_schedule(self._registry, schedule)

    @property
    def schedules(self) -> "Schedules":
        """The schedules that are made at run time, with `put`, `get`, `list` and `delete`."""
        from stoker.api.schedules import Schedules

        return Schedules(self._connection)

    def call(self, job: str, /, **arguments: Any) -> Call:
        """Make a call by the job's name, for a producer that does not import the job.

        If this app does not define the job, the worker validates the arguments.
        """
        if not isinstance(job, str) or not 0 < len(job) <= definitions.NAME_LENGTH:
            raise InvalidCall(f"A job's name is 1 to {definitions.NAME_LENGTH} characters of text.")
        if known := self._registry.find(job):
            return Job[..., object](self._connection, known).bind(**arguments)
        encoded = {name: to_json(name, value) for name, value in arguments.items()}
        try:
            for name, value in encoded.items():
                shapes.normalize(value, shapes.ANY, name)
        except InvalidMessage as error:
            raise InvalidCall(str(error)) from None
        return Call(self._connection, job, encoded, Options())

    def dispatch_many(self, calls: Iterable[Dispatchable]) -> int:
        """Dispatch any number of calls, chains and batches, and return how many there were.

        Calls are sent in bulk, and `calls` may be a generator.

        Raises:
            DispatchError: Some were not sent. Its `unsent` attribute lists them.
        """
        with sending() as sent:
            return sent.many(dispatch_many(self._connection, calls))

    def chain(self, *links: Dispatchable, catch: Call | None = None, id: Id | None = None) -> Chain:
        """Make a chain: calls and batches that run one after another, until one fails.

        Args:
            links: The calls and batches, in order.
            catch: A call to run if a link fails.
            id: Makes dispatch idempotent: dispatching the same chain again does not run it again.
        """
        return Chain(self._connection, links, catch, id)

    def batch(
        self,
        members: Iterable[Dispatchable],
        *,
        then: Call | None = None,
        catch: Call | None = None,
        finally_: Call | None = None,
        allow_failures: bool = False,
        name: str = "",
        id: Id | None = None,
    ) -> Batch:
        """Make a batch: calls and chains that run in parallel, with callbacks for the whole.

        Args:
            members: The calls and chains.
            then: A call to run when the batch has succeeded.
            catch: A call to run at the first failure.
            finally_: A call to run when the batch has finished, whatever the outcome.
            allow_failures: If false, a failure cancels the members that have not started.
            name: A name to show in the command line and the dashboard.
            id: Makes dispatch idempotent: dispatching again sends only the missing members.
        """
        return Batch(
            self._connection,
            members,
            then=then,
            catch=catch,
            finally_=finally_,
            allow_failures=allow_failures,
            name=name,
            id=id,
        )

    def after_commit(self) -> AfterCommit:
        """Return a context manager that holds back the dispatches made inside it.

        They are sent when the block ends normally, and dropped if it raises. It works with both
        `with` and `async with`.
        """
        return AfterCommit(self._connection.blocks)

    def status(self, job_id: Id) -> Status:
        """Return a job's state, attempts, error and progress.

        A job with `result=True` or `resumable=True` has a record from its dispatch. Any other may
        be `"unknown"` until a worker receives it, as is an id that never existed or has expired.
        """
        return self._connection.engine.admin.status(plain_text(job_id))

    async def status_async(self, job_id: Id) -> Status:
        """Do the same as `status`, without blocking the event loop."""
        import asyncio

        return await asyncio.to_thread(self.status, job_id)

    def signal(self, job_id: Id, name: str, value: object = True) -> None:
        """Send a resumable job the value for its `steps.wait_for` of this name.

        A signal that comes before the wait is kept for it. Sending the same one again is harmless.

        Raises:
            Refused: The job is unknown or finished, the wait has timed out, or the job has been
                sent this signal with another value.
            InvalidCall: The value cannot be serialized.
        """
        self._connection.engine.admin.signal(plain_text(job_id), name, value)

    async def signal_async(self, job_id: Id, name: str, value: object = True) -> None:
        """Do the same as `signal`, without blocking the event loop."""
        import asyncio

        await asyncio.to_thread(self.signal, job_id, name, value)

    def cancel(self, job_id: Id) -> None:
        """Cancel a job, or stop a chain at whichever link it has reached.

        The job does not start again. An attempt that is already running stops at its next report
        or checkpoint, and otherwise runs to its end.

        Raises:
            Refused: The job has already finished, or the id is a batch's.
        """
        self._connection.engine.admin.jobs.cancel(plain_text(job_id))

    def cancel_batch(self, batch_id: Id) -> None:
        """Cancel the members of a batch that have not run yet. Its `finally_` call still runs.

        Raises:
            Refused: There is no such batch, or it has already finished.
        """
        self._connection.engine.admin.batches.cancel(plain_text(batch_id))

    def progress(self, batch_id: Id) -> Progress:
        """Return a batch's state, and how many of its members have each outcome.

        The counts can lag until the batch has finished.

        Raises:
            Refused: There is no such batch.
        """
        return self._connection.engine.admin.batches.progress(plain_text(batch_id))


def connection_of(app: App) -> Connection:
    """An app's registry and engine, for Stoker's own packages. This is not public API."""
    return app._connection
