"""The definitions of an app, and looking up what a message refers to in them.

`Registry` holds the jobs, queues and schedules. `read` decodes a message body against it, and
`FeatureSet` picks the features that apply to the result.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from copy import copy
from fnmatch import fnmatchcase
from os.path import realpath
from typing import Any, Generic, TypeVar

from msgspec import Struct
from msgspec.structs import replace

from stoker.model.callables import innermost
from stoker.model.errors import ConfigError, InvalidMessage, UnknownName
from stoker.model.events import Event
from stoker.model.names import match, quote, suggest
from stoker.model.plans import NO_WORKFLOW, CallPlan, ExclusiveSlot, WorkflowMetadata, restore_slot
from stoker.model.queue import Queue, declare
from stoker.model.retry import Policy, Retry
from stoker.model.row import digest
from stoker.model.rule import Rule
from stoker.model.schedule import Schedule
from stoker.serialization import message as messages
from stoker.serialization.message import Message, fingerprint
from stoker.serialization.signature import Arguments, Signature
from stoker.serialization.workflow_checks import check_workflow

R = TypeVar("R", bound=Rule)
F = TypeVar("F", covariant=True)

Middleware = Callable[[Any], Iterator[None]]
Listener = Callable[[Any], object]

_NO_MESSAGE = Message("")
_PROBLEMS = (InvalidMessage, ConfigError, RecursionError)
_SMALL = 1_000
"""A body this short is cheap to keep, and cannot be nested too deeply to fingerprint later."""


class JobDefinition(Struct, kw_only=True):
    """A job's function, signature and options."""

    name: str
    function: Callable[..., Any]
    signature: Signature
    aliases: tuple[str, ...] = ()
    queue: str | None = None
    timeout: float | None = None
    retry: Retry | None = None
    middleware: tuple[Middleware, ...] = ()
    rules: tuple[Rule, ...] = ()
    features: tuple[str, ...] = ()
    """The names of the features that its rules need."""
    consumes: str | None = None
    track: bool = True
    on_failure: Callable[..., Any] | None = None

    def __post_init__(self) -> None:
        self.features = tuple(dict.fromkeys(rule.feature for rule in self.rules))

    def rules_of(self, kind: type[R]) -> tuple[R, ...]:
        """The job's rules of one class."""
        return tuple(rule for rule in self.rules if isinstance(rule, kind))


def _relay() -> None:
    """Pass a result up through nested batches that are too deep for one invocation."""


RELAY = JobDefinition(name="stoker.relay", function=_relay, signature=Signature("relay", _relay))


class Registry:
    """An app's queues, jobs, schedules, middleware and listeners."""

    def __init__(
        self,
        queues: Iterable[str | Queue],
        *,
        resident: Iterable[str],
        routes: Mapping[str, str],
        defaults: Policy,
        max_depth: int,
    ) -> None:
        self.declared = declare(queues)
        """Each queue's settings, by its name."""
        self.queues = tuple(self.declared)
        resident = [resident] if isinstance(resident, str) else resident
        self.resident = tuple(map(self.check_queue, resident))
        """The queues that only `stoker work` serves."""
        self.routes = {pattern: self.check_queue(queue) for pattern, queue in routes.items()}
        self.defaults = defaults
        self.max_depth = max_depth
        self.jobs: dict[str, JobDefinition] = {}
        self.consumers: dict[str, JobDefinition] = {}
        self.schedules: dict[str, Schedule] = {}
        self.middleware: list[Middleware] = []
        self.listeners: list[tuple[type[Event], Listener]] = []
        self.has_code = True
        """False if it was made from a stored description, and so can neither decode nor run."""
        self.on_add: list[Callable[[JobDefinition], None]] = []
        """Each is called with every job that is registered from now on."""
        self._by_name = {RELAY.name: RELAY}
        self._policies: dict[str, Policy] = {}

    def add(self, job: JobDefinition) -> None:
        """Register a job. Raises `ConfigError` if its name or its queue cannot be used."""
        for name in (job.name, *job.aliases):
            if first := self._by_name.get(name):
                raise ConfigError(f"the name {name!r} is taken {_explain_clash(first, job)}")
        queue = self.route(job.name, job)
        if job.consumes:
            for other in self.jobs.values():
                if self.route(other.name, other) == queue:
                    raise ConfigError(f"it cannot consume {queue!r}, which {other.name} uses.")
        self.check_queue(queue, job.name)
        self._by_name |= dict.fromkeys((job.name, *job.aliases), job)
        self.jobs[job.name] = job
        if job.consumes:
            self.consumers[job.consumes] = job
        for notify in self.on_add:
            notify(job)

    def find(self, name: str) -> JobDefinition | None:
        """The job with this name or alias, in any spelling, or None."""
        known = name if name in self._by_name else match(name, self._by_name)
        return self._by_name[known] if known else None

    def require(self, name: str) -> JobDefinition:
        """Like `find`, but raises `UnknownName` if there is no such job."""
        if job := self._by_name.get(name) or self.find(name):
            return job
        raise UnknownName(f"There is no job {quote(name)}.{suggest(name, self._by_name)}")

    def is_listening_for(self, event: type[Event]) -> bool:
        """Whether an event of this class would reach a listener."""
        return any(issubclass(event, kind) for kind, _ in self.listeners)

    def relay_call(self) -> CallPlan:
        """A job that does nothing, so that what follows it is done by another delivery."""
        return CallPlan(RELAY.name, {}, self.home("default", RELAY.name))

    def schedule_of(self, workflow: WorkflowMetadata) -> Schedule | None:
        """The schedule that sent a message, if there is one and the app still defines it."""
        return self.schedules.get(workflow.slot.schedule) if workflow.slot else None

    def forbids_overlap(self, workflow: WorkflowMetadata) -> bool:
        """Whether a message was sent by a schedule that has `overlap=False`."""
        if schedule := self.schedule_of(workflow):
            return not schedule.overlap
        return isinstance(workflow.slot, ExclusiveSlot)

    def policy(self, job: JobDefinition | None) -> Policy:
        """A job's timeout and retry settings, with the app's defaults filled in."""
        if job is None:
            return self.defaults
        if job.name not in self._policies:
            self._policies[job.name] = self.defaults.overridden(job.timeout, job.retry)
        return self._policies[job.name]

    def with_defaults(self, defaults: Policy | None) -> "Registry":
        """A view of this registry with other defaults. It shares every definition."""
        if defaults is None:
            return self
        view = copy(self)
        view.defaults, view._policies = defaults, {}
        return view

    def route(self, name: str, job: JobDefinition | None = None) -> str:
        """The queue for a job: its own, or else the first matching route, or else "default"."""
        if job and (own := job.consumes or job.queue):
            return own
        routed = (queue for pattern, queue in self.routes.items() if fnmatchcase(name, pattern))
        return next(routed, "default")

    def check_queue(self, queue: str, job: str | None = None) -> str:
        """Return `queue`. Raises `ConfigError` if it is unknown, or `job` may not use it."""
        if queue not in self.queues:
            raise ConfigError(
                f"The app has no queue {queue!r}. Its queues are {', '.join(self.queues)}."
                + (suggest(str(queue), self.queues) or " Add it to App(queues=[...]).")
            )
        if job and (consumer := self.consumers.get(queue)) and consumer.name != job:
            raise ConfigError(f"{consumer.name} consumes {queue!r}, so {job} cannot use it.")
        return queue

    def home(self, queue: str, job: str) -> str:
        """Where to resend a job: to `queue` if the app has it, or else to the job's route."""
        if queue in self.queues:
            return queue
        routed = self.route(job, self.find(job))
        return routed if routed in self.queues else self.queues[0]


def _explain_clash(first: JobDefinition, second: JobDefinition) -> str:
    bodies = [innermost(job.function) for job in (first, second)]
    old, new = (getattr(body, "__module__", None) for body in bodies)
    codes = [getattr(body, "__code__", None) for body in bodies]
    locations = {code and (realpath(code.co_filename), code.co_firstlineno) for code in codes}
    if old != new and len(locations) == 1 and None not in locations:
        return (
            f"because one file was imported twice, as {old} and as {new}. "
            "Import it under one name only."
        )
    where = f"by another job in {old}" if old == new else f"by a job in {old}, and this is in {new}"
    return f"{where}. Rename one of them with name=."


class DecodedMessage(Struct):
    """As much of a message as could be decoded, and the error that stopped decoding, if any."""

    message: Message
    definition: JobDefinition | None = None
    normalized: Arguments | None = None
    problem: InvalidMessage | None = None
    wrapper_id: str | None = None
    is_test_event: bool = False
    sent: Message | None = None
    """The message as it was sent, until its fingerprints have been computed."""
    digests: tuple[str, ...] = ()
    """The fingerprints that have been computed."""

    @property
    def fingerprints(self) -> tuple[str, ...]:
        """Digests of the call as it was sent, and as it was decoded. Only a row needs them."""
        if self.sent:
            self.compute_fingerprints()
        return self.digests

    def compute_fingerprints(self) -> None:
        """Replace `sent` with its fingerprints, which frees that copy of the arguments."""
        sent, job, self.sent = self.sent, self.definition, None
        if sent is None:
            return
        digests = {fingerprint(sent.job, sent.args)}
        if job and self.normalized is not None:
            arguments = job.signature.without_defaults(self.normalized)
            # The same call may have been recorded before its job was renamed.
            for name in (job.name, *job.aliases):
                if name != sent.job or arguments is not sent.args:
                    digests.add(fingerprint(name, arguments))
        self.digests = tuple(sorted(digests))

    def call(self) -> tuple[JobDefinition, Arguments]:
        """The job and its arguments as sent, defaults included.

        They are built anew each time, as the job may change them. That can run the user's code.
        """
        if self.problem or self.definition is None or self.normalized is None:
            raise self.problem or InvalidMessage("The body was not decoded.")
        signature = self.definition.signature
        return self.definition, signature.with_defaults(signature.build(self.normalized))

    def rule_of(self, kind: type[R]) -> R | None:
        """The job's rule of one class, if the job is known and has one."""
        return next(iter(self.definition.rules_of(kind)), None) if self.definition else None

    @property
    def is_hopeless(self) -> bool:
        """Whether the message is invalid in a way that no later deploy can fix."""
        return self.problem is not None and not isinstance(self.problem, UnknownName)

    @property
    def job(self) -> str:
        """The job's current name, or the name in the message if the job is unknown."""
        return self.definition.name if self.definition else self.message.job


def unreadable(problem: InvalidMessage, job: str = "") -> DecodedMessage:
    """The result for a message whose body could not be obtained or decoded."""
    return DecodedMessage(Message(job), problem=problem)


def read(registry: Registry, body: str) -> DecodedMessage:
    """Decode a body as a Stoker message. An error is returned in `problem`, not raised."""
    decoded = DecodedMessage(_NO_MESSAGE)
    try:
        message = messages.parse_encoded(body) or _parse_tolerantly(body, decoded)
        if message.workflow is not NO_WORKFLOW:
            decoded.message = Message(message.job, id=message.id)
            checked = check_workflow(message.workflow, registry.home)
            workflow, context = restore_slot(checked, message.context)
            message = replace(message, workflow=workflow, context=context)
        decoded.message = decoded.sent = message
        try:
            decoded.definition = job = registry.require(message.job)
            decoded.normalized = job.signature.normalize(message.args)
            if decoded.normalized is not message.args:
                decoded.message = replace(message, args=decoded.normalized)
        finally:
            if len(body) > _SMALL:
                decoded.compute_fingerprints()
    except _PROBLEMS as error:
        decoded.problem = _as_problem(error)
        if decoded.is_hopeless and not decoded.fingerprints:
            decoded.digests = (digest(body)[:20],)
    return decoded


def read_foreign(job: JobDefinition, body: str) -> DecodedMessage:
    """Decode a consumed queue's body as the job's argument, even if it looks like a message."""
    decoded = DecodedMessage(Message(job.name), definition=job)
    with suppress(InvalidMessage):
        decoded.is_test_event = "s3:TestEvent" in body and messages.unwrap(body).is_test_event
    try:
        decoded.normalized = job.signature.from_body(body)
    except _PROBLEMS as error:
        decoded.problem = _as_problem(error)
    return decoded


def _parse_tolerantly(body: str, decoded: DecodedMessage) -> Message:
    """Parse any producer's body, first noting what can be known even if it is invalid."""
    envelope = messages.unwrap(body)
    decoded.wrapper_id, decoded.is_test_event = envelope.wrapper_id, envelope.is_test_event
    decoded.message = Message(envelope.peek("job") or "", id=envelope.peek("id"))
    return messages.parse(envelope)


def _as_problem(error: Exception) -> InvalidMessage:
    if isinstance(error, InvalidMessage):
        return error
    if isinstance(error, ConfigError):  # A type hint that cannot be resolved: a deploy may fix it.
        return UnknownName(str(error))
    return InvalidMessage("The body is nested too deeply.")


class FeatureSet(Generic[F]):
    """An engine's features by name, and the choice of those that apply to a job."""

    def __init__(self, registry: Registry, makers: Mapping[str, Callable[[], F]]) -> None:
        """`makers` are in the order in which their features act. Each is called on first use."""
        self._registry, self._makers = registry, makers
        self._made: dict[str, F] = {}

    def named(self, name: str) -> F:
        """One feature."""
        if name not in self._made:
            self._made.setdefault(name, self._makers[name]())
        return self._made[name]

    def all(self) -> dict[str, F]:
        """Every feature by its name, in the order in which they act."""
        return {name: self.named(name) for name in self._makers}

    def of(self, decoded: DecodedMessage) -> list[F]:
        """The features of a received message."""
        job, workflow = decoded.definition, decoded.message.workflow
        if workflow is NO_WORKFLOW and not (job and job.features):
            return []
        return self.of_call(job, workflow)

    def of_call(self, job: JobDefinition | None, workflow: WorkflowMetadata) -> list[F]:
        """The job's own features, and those of the schedule or workflow that sends it."""
        names = job.features if job else ()
        if self._registry.forbids_overlap(workflow):
            names += ("unique",)
        if workflow.rest or workflow.catch or workflow.membership or workflow.callback_of:
            names += ("workflows",)
        for name in names:
            if name not in self._makers:
                raise LookupError(f"The engine has no feature named {name!r}.")
        return [self.named(name) for name in self._makers if name in names] if names else []
