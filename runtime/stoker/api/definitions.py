"""Validating jobs and schedules as they are defined, so that a mistake fails at import."""

import inspect
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TypedDict, get_args

from stoker.api.call import Call
from stoker.api.connection import Connection
from stoker.execution.claims import NO_FIFO_DELAY
from stoker.features.limits.rules import Limit
from stoker.features.steps.rules import NO_FIFO, Resumable, SavesResult
from stoker.features.unique.rules import Debounce, Unique
from stoker.model import callables
from stoker.model.errors import ConfigError, InvalidCall
from stoker.model.names import is_fifo, suggest
from stoker.model.plans import CallPlan
from stoker.model.retry import Retry
from stoker.model.rule import Rule
from stoker.model.schedule import Missed, Schedule
from stoker.model.times import Duration
from stoker.registry import JobDefinition, Middleware, Registry
from stoker.scheduling.timetable import Cron, Every
from stoker.serialization import key_templates
from stoker.serialization.signature import Signature

NAME_LENGTH = 200


class JobOptions(TypedDict, total=False):
    """The options of `App.job`.

    Attributes:
        name: The name that messages use for the job. By default, the function's name.
        aliases: Former names, so that messages sent before a rename still run.
        queue: The job's queue. By default, the first matching route's, or else `"default"`.
        timeout: How long one attempt may run, in seconds or as a `timedelta`.
        retry: Retry settings that override the app's.
        middleware: Middleware and limits, such as `rate_limit`, for this job alone.
        unique: A key template or a `Unique`. While a job holds the key, others are skipped.
        debounce: A `Debounce`. Of several calls with one key, only the last runs.
        consumes: A queue whose every message body is passed to this job as its one argument.
        track: If false, the job runs without a record, so duplicates are not detected.
        result: If true, the return value is saved for `Job.result`. The return hint is its type.
        resumable: If true, the job can use `stoker.steps`, and so outlast its timeout.
    """

    name: str
    aliases: Sequence[str]
    queue: str
    timeout: Duration
    retry: Retry
    middleware: Sequence[Middleware | Limit]
    unique: str | Unique
    debounce: Debounce
    consumes: str
    track: bool
    result: bool
    resumable: bool


@contextmanager
def naming(subject: str) -> Iterator[None]:
    """Prefix any validation error raised inside with what was being defined."""
    try:
        yield
    except (ConfigError, InvalidCall) as error:
        text = str(error).removeprefix(f"{subject}: ")
        raise ConfigError(f"{subject}: {text}") from None


def define_job(
    connection: Connection, function: Callable[..., Any], options: JobOptions
) -> JobDefinition:
    """Validate a job and add it to the app's registry."""
    registry = connection.registry
    if not callable(function):
        raise ConfigError(f"@app.job takes options by keyword, such as name={function!r}.")
    name = options.get("name") or getattr(function, "__name__", "")
    if not name:
        kind = type(function).__name__
        raise ConfigError(f"This {kind} has no name of its own. Use app.job(name=...).")
    with naming(name):
        known = JobOptions.__annotations__
        for option in options.keys() - known.keys():
            raise ConfigError(f"a job has no option {option!r}.{suggest(option, known)}")
        aliases = options.get("aliases", ())
        around = options.get("middleware", ())
        if not isinstance(around, Sequence):
            raise ConfigError("middleware must be a list, even if it has one item.")
        timeout = registry.defaults.overridden(options.get("timeout"), options.get("retry")).timeout
        job = JobDefinition(
            name=name,
            function=function,
            signature=Signature(name, function),
            aliases=(aliases,) if isinstance(aliases, str) else tuple(aliases),
            queue=options.get("queue"),
            timeout=None if options.get("timeout") is None else timeout,
            retry=options.get("retry"),
            middleware=tuple(check_middleware(m) for m in around if not isinstance(m, Limit)),
            rules=(*_rules(options, around), *_journal_rules(connection, function, options)),
            consumes=options.get("consumes"),
            track=options.get("track", True),
        )
        _check_job(registry, job)
        registry.add(job)
    return job


def check_middleware(middleware: Middleware) -> Middleware:
    """Return the generator function behind some middleware, or raise `ConfigError`."""
    # `unwrap` accepts a function that is already decorated with `contextmanager`.
    function: Middleware = inspect.unwrap(middleware, stop=inspect.isgeneratorfunction)
    if not inspect.isgeneratorfunction(function):
        name = getattr(middleware, "__name__", repr(middleware))
        raise ConfigError(f"middleware must be a def that yields once, and {name} is not.")
    return function


def timetable_of(cron: str | None, tz: str, every: Duration | None) -> Cron | Every:
    """The timetable for a cron expression or an interval. Exactly one must be given."""
    if cron is not None and every is None:
        return Cron(cron, tz)
    if cron is not None or every is None:
        raise ConfigError("give cron or every, and not both.")
    if tz != "UTC":
        raise ConfigError("every counts from the Unix epoch and takes no tz. Use cron instead.")
    return Every(every)


def plan_of(call: Call) -> CallPlan:
    """The call that a schedule makes."""
    if not isinstance(call, Call):
        raise ConfigError(f"it takes a call, such as job.bind(), not {type(call).__name__}.")
    return call.plan()


def add_schedule(registry: Registry, schedule: Schedule) -> None:
    """Validate a schedule and add it to the registry."""
    check_name(schedule.name)
    if schedule.name in registry.schedules:
        raise ConfigError("two schedules have this name, or its module was imported twice.")
    check_schedule(schedule)
    registry.schedules[schedule.name] = schedule


def check_schedule(schedule: Schedule) -> None:
    """Raise `ConfigError` if a schedule's options do not fit together."""
    if schedule.missed not in get_args(Missed):
        raise ConfigError(f"missed must be 'latest', 'all' or 'skip', not {schedule.missed!r}.")
    when = schedule.when
    if when is not None and (not callable(when) or callables.is_async(when)):
        raise ConfigError("when must be a sync function of no arguments that returns True to run.")
    if when is not None:
        callables.refuse_generator(when, "when")
    if schedule.call.at:
        raise ConfigError("its call cannot have at=, as the schedule gives the time.")
    if schedule.inline and schedule.call.delay:
        raise ConfigError("inline=True runs the job at once, so its call cannot have a delay.")
    if schedule.inline and is_fifo(schedule.call.queue):
        raise ConfigError(
            f"inline=True would break the order of the queue {schedule.call.queue!r}."
        )


def _rules(options: JobOptions, middleware: Sequence[Middleware | Limit]) -> tuple[Rule, ...]:
    unique, debounce = options.get("unique"), options.get("debounce")
    if not isinstance(debounce, Debounce | None):
        raise ConfigError("debounce must be a Debounce, such as Debounce('{user_id}', wait=30).")
    unique = unique if isinstance(unique, Unique | None) else Unique(unique)
    return tuple(rule for rule in (unique, debounce, *middleware) if isinstance(rule, Rule))


def _journal_rules(
    connection: Connection, function: Callable[..., Any], options: JobOptions
) -> Iterator[Rule]:
    for option in ("result", "resumable"):
        if not isinstance(is_on := options.get(option, False), bool):
            raise ConfigError(f"{option} must be True or False.")
        if is_on and not options.get("track", True):
            raise ConfigError(f"{option}=True needs the job's record, so it cannot be track=False.")
    if options.get("result"):
        yield SavesResult(function)
    if options.get("resumable"):
        yield Resumable(lambda: all(one.at_checkpoint() for one in connection.transactions()))


def _check_job(registry: Registry, job: JobDefinition) -> None:
    for name in (job.name, *job.aliases):
        check_name(name)
    callables.refuse_generator(job.function, "a job")
    for rule in job.rules:
        key_templates.check(rule.key, job.signature.names)
    if len([rule for rule in job.rules if rule.feature == Unique.feature]) > 1:
        raise ConfigError("unique keeps the first call and debounce the last, so choose one.")
    if job.rules_of(Debounce) and is_fifo(registry.route(job.name, job)):
        raise ConfigError(f"it cannot be debounced. {NO_FIFO_DELAY}")
    if job.rules_of(Resumable) and is_fifo(registry.route(job.name, job)):
        raise ConfigError(NO_FIFO)
    if job.rules and not job.track:
        raise ConfigError("track=False cannot be combined with unique, debounce or limits.")
    if job.consumes and len(job.signature.names) != 1:
        raise ConfigError("a job with consumes takes one argument: the body.")
    if job.consumes and job.queue not in (None, job.consumes):
        raise ConfigError(f"it has queue={job.queue!r}, but consumes={job.consumes!r}.")


def check_name(name: str) -> None:
    """Raise `ConfigError` unless this can be the name of a job or a schedule."""
    if not isinstance(name, str) or not 0 < len(name) <= NAME_LENGTH or not name.isprintable():
        raise ConfigError(f"a name must be printable text of 1 to {NAME_LENGTH} characters.")
