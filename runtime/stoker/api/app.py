"""The app: where jobs, schedules, resources and listeners are defined."""

from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Iterator, Mapping
from functools import partial
from typing import Any, Never, ParamSpec, Protocol, TypeVar, Unpack, cast, overload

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
from stoker.backends.aws.queue_names import check_queue_name
from stoker.model import callables
from stoker.model.errors import ConfigError, InvalidCall, InvalidMessage
from stoker.model.events import Event
from stoker.model.progress import Progress
from stoker.model.retry import Policy, Retry
from stoker.model.schedule import Missed, Schedule
from stoker.model.times import Duration, count
from stoker.registry import Middleware, Registry
from stoker.serialization import shapes
from stoker.serialization.encoding import to_json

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
    def __init__(
        self,
        queues: Iterable[str] = ("default",),
        *,
        resident: Iterable[str] = (),
        routes: Mapping[str, str] | None = None,
        max_depth: int = 10_000,
        timeout: Duration | None = None,
        retry: Retry | None = None,
    ) -> None:
        self._registry = Registry(
            queues,
            resident=resident,
            routes=routes or {},
            defaults=Policy().overridden(timeout, retry),
            max_depth=count(max_depth, "max_depth"),
            check_name=check_queue_name,
        )
        self._connection = Connection(self._registry)

    @overload
    def job(self, function: Callable[P, R], /, **options: Unpack[JobOptions]) -> Job[P, R]: ...
    @overload
    def job(self, /, **options: Unpack[JobOptions]) -> Callable[[Callable[P, R]], Job[P, R]]: ...
    def job(self, function: Any = None, /, **options: Unpack[JobOptions]) -> Any:
        """Make a function a job."""
        if function is None:
            return partial(self.job, **options)
        return Job(self._connection, definitions.define_job(self._registry, function, options))

    def resource(self, *mistake: Never, scope: Lifetime = "job") -> _ResourceDecorator:
        """Make a function a resource, closed after each attempt or kept by the container."""
        if mistake:
            raise ConfigError('Write @app.resource(scope="job") or (scope="container").')
        return cast(_ResourceDecorator, partial(Resource, scope=scope))

    def middleware(self, function: M) -> M:
        """Wrap every attempt in a generator, which gets the `Attempt` and yields once."""
        self._registry.middleware.append(definitions.check_middleware(function))
        return function

    def on(self, kind: type[E]) -> Callable[[Callable[[E], R]], Callable[[E], R]]:
        """Call a function with each event of this class, or of a subclass."""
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
        """Make one job of a call at each slot of a cron expression or an interval."""
        with definitions.naming(f"The schedule {name!r}"):
            if not isinstance(call, Call):
                raise ConfigError(
                    f"it takes a call, such as job.bind(), not {type(call).__name__}."
                )
            timetable = definitions.timetable_of(cron, tz, every)
            schedule = Schedule(
                name, call.plan(), timetable, missed, overlap, inline, when, even_in_maintenance
            )
            definitions.add_schedule(self._registry, schedule)

    def call(self, job: str, /, **arguments: Any) -> Call:
        """A call by name, for a producer that does not import the job. The worker checks it."""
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
        """Send calls, chains and batches, and return how many. `DispatchError` lists any unsent."""
        return dispatch_many(self._connection, calls)

    def chain(self, *links: Dispatchable, catch: Call | None = None, id: Id | None = None) -> Chain:
        """Calls and batches that run one after another, until one fails.

        With an `id`, dispatching the same chain again does not run it again.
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
        """Calls and chains that run side by side, with callbacks for the whole.

        With an `id`, dispatching the same batch again sends only the members that are missing.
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
        """Hold the dispatches made inside until a clean exit, and drop them on an exception."""
        return AfterCommit(self._connection.blocks)

    def cancel(self, job_id: Id) -> None:
        """Keep a job from starting again, or stop a chain at whichever link it has reached."""
        self._connection.engine.admin.jobs.cancel(plain_text(job_id))

    def cancel_batch(self, batch_id: Id) -> None:
        """Cancel the members of a batch that have yet to run."""
        self._connection.engine.admin.batches.cancel(plain_text(batch_id))

    def progress(self, batch_id: Id) -> Progress:
        """A batch's state, and how many of its members have ended in each way."""
        return self._connection.engine.admin.batches.progress(plain_text(batch_id))


def connection_of(app: App) -> Connection:
    """An app's registry and engine, for Stoker's own packages. This is not public API."""
    return app._connection
