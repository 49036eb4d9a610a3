"""A job with its arguments, ready to be sent."""

from typing import Any, Unpack

from stoker.api.connection import Connection
from stoker.api.dispatchable import Dispatchable, DispatchError
from stoker.api.options import Options, Using
from stoker.dispatch.dispatcher import OutgoingCall
from stoker.execution.child_ids import child_id, is_stale_replay
from stoker.execution.claims import NO_FIFO_DELAY
from stoker.execution.scope import current_context, current_scope
from stoker.execution.tracing import Sending, sending
from stoker.features.unique.rules import Debounce
from stoker.model.errors import ConfigError, InvalidCall, StackError
from stoker.model.names import is_fifo
from stoker.model.plans import CallPlan, WorkflowMetadata
from stoker.model.times import MINUTE


class Call(Dispatchable):
    """A job together with its arguments, ready to dispatch. Make one with `Job.bind`.

    Attributes:
        job: The job's name.
        args: The arguments as JSON values, without defaults.
        queue: The queue that the call will be sent to.
    """

    def __init__(
        self, connection: Connection, job: str, args: dict[str, Any], options: Options
    ) -> None:
        self.job = job
        self.args = args
        self._connection, self._defer = connection, connection.defer
        self._options = options
        self._definition = definition = connection.registry.find(job)
        self.queue = options.queue or connection.registry.route(job, definition)
        if options.queue or definition:  # A call by name may get its queue from `using`.
            self._check_queue()
        waits = options.delay or options.at or (definition and definition.rules_of(Debounce))
        if is_fifo(self.queue) and waits:
            raise InvalidCall(f"{job}: {NO_FIFO_DELAY}")

    def using(self, **options: Unpack[Using]) -> "Call":
        """Return a copy of this call with other dispatch options. See `Using`."""
        if options.get("id") is not None:
            require_tracked(self._connection, self.job, "an id")
        return Call(self._connection, self.job, self.args, self._options.using(options))

    def dispatch_in(self, connection: object) -> str:
        """Enqueue this call in a psycopg or sqlite3 connection's transaction, and return its id.

        The job runs if and only if the transaction commits.

        Raises:
            ConfigError: The back end is not the connection's own database.
        """
        from stoker.api.dispatch_in import dispatch_in

        with self._sending() as sent:
            if is_stale_replay((outgoing := self.outgoing()).id):
                return sent.one(outgoing.id)
            return sent.one(dispatch_in(self._connection.engine, connection, outgoing))

    async def dispatch_in_async(self, connection: object) -> str:
        """Do the same as `dispatch_in`, on psycopg's `AsyncConnection`."""
        from stoker.api.dispatch_in import dispatch_in_async

        with self._sending() as sent:
            if is_stale_replay((outgoing := self.outgoing()).id):
                return sent.one(outgoing.id)
            return sent.one(await dispatch_in_async(self._connection.engine, connection, outgoing))

    def transaction_item(self) -> dict[str, Any]:
        """Return this call as one item for DynamoDB's `transact_write_items`.

        If the transaction commits, the next tick sends the job. Otherwise no job exists.

        Raises:
            ConfigError: The back end is not AWS.
        """
        if self._connection.engine.executor.is_on_database:
            raise ConfigError(
                "transaction_item is for DynamoDB, and this app's back end is not AWS. Use "
                "dispatch_in, or the Django or SQLAlchemy integration."
            )
        require_tracked(self._connection, self.job, "a transaction item")
        items: list[dict[str, Any]] = []
        # Not the id of a replay, since an id that has a job cancels the whole transaction.
        dispatcher = self._connection.engine.dispatcher
        with self._sending() as sent:
            job_id = sent.one(self._options.id or dispatcher.new_id())
            dispatcher.send_in(items, self.using(id=job_id).outgoing())
        return items[0]

    def plan(self) -> CallPlan:
        """Describe this call as a part of a workflow or a schedule. For Stoker's own use."""
        require_tracked(self._connection, self.job, "a workflow or a schedule")
        if self._options.id is not None:
            raise InvalidCall(f"{self.job}: a call in a workflow or a schedule takes no id.")
        return self._plan()

    def outgoing(self) -> OutgoingCall:
        """Fix the id, context and depth that this call is sent with. For Stoker's own use."""
        engine, options = self._connection.engine, self._options
        wait = max(options.delay, options.at and options.at - engine.clock.now())
        plan = self._plan()
        name = options.id or child_id(plan) or engine.dispatcher.new_id()
        context = current_context() if options.context is None else options.context
        return OutgoingCall(name, plan, workflow_from_here(wait), context)

    def __eq__(self, other: object) -> bool:
        """Calls are equal if they name the same job with the same arguments."""
        if not isinstance(other, Call):
            return NotImplemented
        return self._identity() == other._identity()

    def __hash__(self) -> int:
        return hash(self._identity()[0])

    def __repr__(self) -> str:
        return f"<Call {self.job}({', '.join(self.args)})>"

    def _identity(self) -> tuple[str, dict[str, Any]]:
        if self._definition is None:
            return self.job, self.args
        signature = self._definition.signature
        return self._definition.name, signature.as_received(self.args)

    def _check_queue(self) -> None:
        name = self._definition.name if self._definition else self.job
        try:
            self._connection.registry.check_queue(self.queue, name)
        except ConfigError as error:
            raise InvalidCall(f"{self.job}: {error}") from None

    def _plan(self) -> CallPlan:
        self._check_queue()
        options = self._options
        return CallPlan(self.job, self.args, self.queue, options.group, options.delay, options.at)

    def _sending(self) -> Sending:
        return sending(self.job, self.queue)

    def _send(self, outgoing: OutgoingCall) -> str:
        try:
            return self._connection.engine.dispatcher.send(outgoing)
        except StackError as error:
            raise DispatchError(str(error), [call_of(self._connection, outgoing)]) from error


def call_of(connection: Connection, outgoing: OutgoingCall) -> Call:
    """Rebuild a call that was not sent, keeping its id and context."""
    plan = outgoing.call
    options = Options(plan.queue, plan.delay, plan.at, outgoing.id, plan.group, outgoing.context)
    return Call(connection, plan.job, plan.args, options)


def workflow_from_here(wait: float = 0) -> WorkflowMetadata:
    """The workflow metadata of a dispatch made by the running code.

    A dispatch from inside a job is one level deeper, unless it is delayed by a minute or more,
    which is too slow to be a runaway loop.
    """
    scope = current_scope()
    return WorkflowMetadata(scope.depth + (wait < MINUTE)) if scope else WorkflowMetadata()


def require_tracked(connection: Connection, job: str, feature: str) -> None:
    """Raise `InvalidCall` if the job has `track=False`, since this feature needs its record."""
    definition = connection.registry.find(job)
    if definition and not definition.track:
        raise InvalidCall(f"{job} has track=False, but {feature} needs a tracked job.")
