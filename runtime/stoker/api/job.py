"""A function that can be dispatched to run in a worker."""

from collections.abc import Callable, Coroutine
from copy import copy
from functools import update_wrapper
from typing import Any, Concatenate, Generic, ParamSpec, Self, TypeVar, Unpack, cast, overload

from stoker.api.call import Call, require_tracked
from stoker.api.connection import Connection
from stoker.api.options import Id, Options, Using, plain_text
from stoker.execution.runner import Failure
from stoker.execution.scope import Attempt, Scope, current_scope
from stoker.features.steps.rules import SavesResult
from stoker.model import callables
from stoker.model.errors import ConfigError, InvalidCall, InvalidMessage
from stoker.model.times import Duration, seconds
from stoker.registry import JobDefinition
from stoker.serialization import key_templates

P = ParamSpec("P")
R = TypeVar("R")
H = TypeVar("H")
T = TypeVar("T")


class Job(Generic[P, R]):
    """A function that can be dispatched to run in a worker. Define one with `@app.job`.

    Calling a job directly runs the function in the current process.

    Attributes:
        name: The name that messages use for the job.
    """

    def __init__(self, connection: Connection, definition: JobDefinition) -> None:
        update_wrapper(self, definition.function, updated=())
        self.name = definition.name
        self._connection = connection
        self._definition = definition
        self._options = Options()

    def using(self, /, **options: Unpack[Using]) -> Self:
        """Return a copy of this job that dispatches with these options. See `Using`."""
        if options.get("id") is not None:
            require_tracked(self._connection, self.name, "an id")
        job = copy(self)
        job._options = self._options.using(options)
        return job

    def bind(self, /, *args: P.args, **kwargs: P.kwargs) -> Call:
        """Validate and serialize these arguments, and return a call that is ready to dispatch.

        Raises:
            InvalidCall: The arguments do not match the function's signature or type hints.
        """
        definition = self._definition
        encoded = definition.signature.encode(args, kwargs)
        if definition.rules:
            arguments = definition.signature.as_received(encoded)
            try:
                for rule in definition.rules:
                    key_templates.fill(rule.key, arguments)
            except InvalidMessage as error:
                raise InvalidCall(f"{self.name}: {error}") from None
        return Call(self._connection, self.name, encoded, self._options)

    def dispatch(self, /, *args: P.args, **kwargs: P.kwargs) -> str:
        """Enqueue the job with these arguments, and return its id.

        Inside a transaction, it is sent after the commit.

        Raises:
            InvalidCall: The arguments do not match the function's signature or type hints.
            DispatchError: The job could not be sent.
        """
        return self.bind(*args, **kwargs).dispatch()

    async def dispatch_async(self, /, *args: P.args, **kwargs: P.kwargs) -> str:
        """Do the same as `dispatch`, without blocking the event loop."""
        return await self.bind(*args, **kwargs).dispatch_async()

    @overload
    def result(self: "Job[P, Coroutine[Any, Any, T]]", job_id: Id, *, wait: Duration = 0) -> T: ...
    @overload
    def result(self, job_id: Id, *, wait: Duration = 0) -> R: ...
    def result(self, job_id: Id, *, wait: Duration = 0) -> Any:
        """Return what a call of this job returned. The job must have `result=True`.

        Args:
            job_id: The id that `dispatch` returned.
            wait: How long to wait for the job to finish. A job may not wait for another.

        Raises:
            NoResult: The job has not succeeded. The error's `status` gives its state.
        """
        rule, wait = self._check_result_request(wait)
        engine = self._connection.engine
        for pause in engine.admin.poll(plain_text(job_id), wait):
            engine.clock.sleep(pause)
        return engine.admin.result(plain_text(job_id), self.name, rule)

    @overload
    async def result_async(
        self: "Job[P, Coroutine[Any, Any, T]]", job_id: Id, *, wait: Duration = 0
    ) -> T: ...
    @overload
    async def result_async(self, job_id: Id, *, wait: Duration = 0) -> R: ...
    async def result_async(self, job_id: Id, *, wait: Duration = 0) -> Any:
        """Do the same as `result`, without blocking the event loop."""
        import asyncio

        rule, wait = self._check_result_request(wait)
        engine = self._connection.engine
        pauses = engine.admin.poll(plain_text(job_id), wait)
        # One pause at a time, so that cancelling the caller also stops the polling.
        while (pause := await asyncio.to_thread(next, pauses, None)) is not None:
            await asyncio.to_thread(engine.clock.sleep, pause)
        return await asyncio.to_thread(engine.admin.result, plain_text(job_id), self.name, rule)

    def on_failure(
        self, hook: Callable[Concatenate[Failure, P], H]
    ) -> Callable[Concatenate[Failure, P], H]:
        """Register a function to run when the job has failed and will not be retried.

        It takes a `Failure`, followed by the job's arguments. A job can have one such hook.
        """
        if self._definition.on_failure is not None:
            raise ConfigError(f"{self.name} has a failure hook already.")
        callables.refuse_generator(hook, f"The failure hook of {self.name}")
        names = self._definition.signature.names
        try:
            callables.parameters_of(hook).bind(None, **dict.fromkeys(names))
        except TypeError as error:
            wanted = ", ".join(("failure", *names))
            raise ConfigError(
                f"The failure hook of {self.name} must take ({wanted}): {error}."
            ) from None
        self._definition.on_failure = hook
        return hook

    def __call__(self, /, *args: P.args, **kwargs: P.kwargs) -> R:
        """Run the function directly, with its resources but no timeout, retry or middleware."""
        function = self._definition.function
        if callables.is_async(function):
            return cast(R, self._call_async(args, kwargs))
        if current_scope():
            return cast(R, function(*args, **kwargs))
        with self._own_scope():
            return cast(R, function(*args, **kwargs))

    def __repr__(self) -> str:
        return f"<Job {self.name}>"

    async def _call_async(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if current_scope():
            return await self._definition.function(*args, **kwargs)
        with self._own_scope() as scope:
            return await scope.finish(self._definition.function(*args, **kwargs))

    def _check_result_request(self, wait: Duration) -> tuple[SavesResult, float]:
        if not (rules := self._definition.rules_of(SavesResult)):
            raise InvalidCall(f"{self.name} saves no result. Define it with result=True.")
        if (wait := seconds(wait, "wait")) and current_scope():
            raise InvalidCall(
                "A job cannot wait for a result: it would hold a worker that the other job may "
                "need. Use a chain, or steps.wait_for."
            )
        return rules[0], wait

    def _own_scope(self) -> Scope:
        from uuid import uuid4

        queue = self._connection.registry.route(self.name, self._definition)
        return Scope(Attempt(job_id=uuid4().hex, job=self.name, queue=queue, number=1))
