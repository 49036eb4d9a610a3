"""Checking an app against its deployment. Settings whose values are unknown are skipped."""

from collections.abc import Iterator
from math import ceil

from msgspec import Struct

from stoker.backends.aws.limits import MAX_FIFO_RECEIVES, MAX_RECEIVES, RETENTION
from stoker.backends.aws.queue_names import dead_queue_of
from stoker.deploy.deployment import Deployment, Function, Mapping, Queue
from stoker.deploy.redrive import longest_visibility, receives_of
from stoker.model.errors import ConfigError
from stoker.model.names import is_fifo
from stoker.model.queue import LONGEST_TIMEOUT
from stoker.model.times import MINUTE, rfc3339
from stoker.process.timeouts import RECORDING
from stoker.registry import Registry
from stoker.scheduling.state import SILENCE

QUEUE_HANDLER = "functions.worker.handler"
SCHEDULE_HANDLER = "functions.scheduler.handler"


class Finding(Struct, frozen=True):
    """A problem, the name of the check that found it, and how to fix it."""

    check: str
    problem: str
    fix: str


def examine(registry: Registry, deployment: Deployment) -> list[Finding]:
    """Return the problems with a deployment's queues and functions, each once."""
    findings: list[Finding] = []
    for name in (*registry.queues, *dead_queues(registry)):
        if (queue := deployment.queues.get(name)) is None:
            findings.append(_missing(name, deployment))
            continue
        findings += _retention(queue)
        if name in registry.queues:
            findings += (
                *_redrive(queue),
                *_consumers(registry, queue),
                *_policies_and_alarms(queue),
            )
    if deployment.scheduler:
        findings += (*_recursion(deployment.scheduler), *_inline(registry, deployment.scheduler))
        findings += _log_level(deployment.scheduler)
        findings += _handler(deployment.scheduler, "ticks", SCHEDULE_HANDLER, wrong=QUEUE_HANDLER)
    return list(dict.fromkeys(findings))


def dead_queues(registry: Registry) -> list[str]:
    """Return the dead-letter queues that an app needs."""
    return sorted({"dead", *map(dead_queue_of, registry.queues)})


def examine_hints(registry: Registry) -> Iterator[Finding]:
    """Yield a finding for each job with an unusable type hint. Hints are otherwise read lazily."""
    for job in registry.jobs.values():
        try:
            job.signature.parameters  # noqa: B018
        except ConfigError as error:
            yield Finding("hint", str(error), "Correct the hint. Until then, the job cannot run.")


def examine_schedule(deployment: Deployment) -> Iterator[Finding]:
    """Yield a finding if nothing invokes the scheduler each minute."""
    if deployment.scheduler is None:
        yield Finding(
            "scheduler",
            "Schedules, long delays and dead letters need a tick each minute, "
            "but no function Scheduler has an enabled event that fires each minute.",
            "Give Scheduler a ScheduleV2 event with ScheduleExpression: rate(1 minute).",
        )


def examine_ticks(last_tick: float | None, now: float, *, is_aws: bool = True) -> Iterator[Finding]:
    """Yield a finding if the scheduler has not ticked recently."""
    if last_tick is None:
        seen = "it has never ticked"
    elif now - last_tick > SILENCE:
        seen = f"it last ticked {(now - last_tick) // MINUTE:.0f} minutes ago, at "
        seen += rfc3339(int(last_tick))
    else:
        return
    yield Finding(
        "scheduler",
        f"The scheduler should tick each minute, but {seen}.",
        "Check that Scheduler's schedule is enabled, and its logs for errors or throttling."
        if is_aws
        else "Keep `stoker work` running, without --no-scheduler, or else `stoker schedule work`.",
    )


def examine_quota(deployment: Deployment, quota: int) -> Iterator[Finding]:
    """Yield a finding if busy workers can leave the scheduler no room in the account's quota."""
    mappings = [it for queue in deployment.queues.values() for it in queue.mappings if it.enabled]
    workers = sum(it.concurrency or 0 for it in mappings)
    if workers >= quota:
        yield Finding(
            "quota",
            f"The queues can run {workers:,} jobs at once, but the account can run only {quota:,} "
            "invocations, so Lambda will throttle the workers and the scheduler.",
            "Ask for more Concurrent executions in Service Quotas, "
            "or lower each Queue(concurrency=...).",
        )


def _missing(name: str, deployment: Deployment) -> Finding:
    return Finding(
        "queue",
        f"The app needs the queue {name!r}, but there is {_only(list(deployment.queues))}.",
        f"Run `stoker template`, and deploy. In SQS, its name is <stack>-{name}.",
    )


def _retention(queue: Queue) -> Iterator[Finding]:
    if queue.retention is not None and queue.retention < RETENTION:
        yield Finding(
            "retention",
            f"The queue {queue.name!r} keeps a message for {queue.retention} s, "
            f"but Stoker relies on {RETENTION} s.",
            f"Set MessageRetentionPeriod: {RETENTION}.",
        )


def _redrive(queue: Queue) -> Iterator[Finding]:
    dead, redrive = dead_queue_of(queue.name), queue.redrive
    used = MAX_FIFO_RECEIVES if is_fifo(queue.name) else MAX_RECEIVES
    advised = receives_of(queue.name)
    if redrive is None or redrive.target not in (dead, None):
        target = repr(redrive.target) if redrive else "no queue"
        yield Finding(
            "redrive",
            f"The queue {queue.name!r} sends dead letters to {target}, but ticks read {dead!r}.",
            f"Give it a RedrivePolicy to the queue {dead!r}, with maxReceiveCount: {advised}.",
        )
    if redrive is None or redrive.receives is None:
        return
    if redrive.receives <= used:
        yield Finding(
            "redrive",
            f"The queue {queue.name!r} gives up after {redrive.receives} receives, "
            f"but a job that is only waiting can use {used}.",
            f"Set maxReceiveCount: {advised}.",
        )
    elif queue.visibility and redrive.receives * queue.visibility >= RETENTION:
        fewer = min(advised, (RETENTION - 1) // queue.visibility)
        yield Finding(
            "redrive",
            f"On the queue {queue.name!r}, {redrive.receives} receives {queue.visibility} s apart "
            f"outlast SQS's {RETENTION} s, so a message that no worker can handle is lost.",
            f"Set maxReceiveCount: {fewer}."
            if fewer > used
            else f"Set VisibilityTimeout: {longest_visibility(queue.name)}.",
        )


def _policies_and_alarms(queue: Queue) -> Iterator[Finding]:
    if queue.left_out_of:
        yield Finding(
            "permissions",
            f"The app uses the queue {queue.name!r}, but its ARN is not in "
            f"{', '.join(queue.left_out_of)}, so AWS will deny access to it.",
            "Run `stoker template`, or add `- !GetAtt <its resource>.Arn` to the list &queues.",
        )
    if queue.has_alarms is False:
        yield Finding(
            "alarms",
            f"Other queues have alarms, but {queue.name!r} has none: its jobs can expire unseen.",
            "Add a stack of queue-alarms.yaml, with Queue: !GetAtt <its resource>.QueueName.",
        )


def _consumers(registry: Registry, queue: Queue) -> Iterator[Finding]:
    if queue.name not in registry.resident and not any(m.enabled for m in queue.mappings):
        state = "its mapping is disabled" if queue.mappings else "no function is mapped to it"
        yield Finding(
            "consumer",
            f"The app sends jobs to the queue {queue.name!r}, but {state}.",
            "Give a worker an enabled SQS event for it, "
            f"or name it in App(resident=[{queue.name!r}]) if `stoker work` serves it.",
        )
    for mapping in queue.mappings:
        yield from _mapping(queue, mapping)
        yield from _batch(registry, queue, mapping)
        yield from _timeouts(registry, queue, mapping.function)
        yield from _recursion(mapping.function)
        yield from _log_level(mapping.function)
        yield from _handler(mapping.function, "messages", QUEUE_HANDLER, wrong=SCHEDULE_HANDLER)


def _handler(function: Function, events: str, right: str, *, wrong: str) -> Iterator[Finding]:
    if str(function.handler).replace("/", ".") == wrong:
        yield Finding(
            "handler",
            f"The function {function.name} gets {events}, but its handler is {function.handler}.",
            f"Send them to a function with Handler: {right}.",
        )


def _mapping(queue: Queue, mapping: Mapping) -> Iterator[Finding]:
    which = f"The mapping from {queue.name!r} to {mapping.function.name}"
    if mapping.reports_failures is False:
        yield Finding(
            "partial failures",
            f"{which} has no response types, but Stoker needs ReportBatchItemFailures: "
            "without it, Lambda deletes a job that is waiting for its retry.",
            "Set FunctionResponseTypes: [ReportBatchItemFailures].",
        )


def _batch(registry: Registry, queue: Queue, mapping: Mapping) -> Iterator[Finding]:
    size, function = registry.declared[queue.name].batch_size or 1, mapping.function
    if mapping.batch_size not in (size, None):
        yield Finding(
            "batch size",
            f"The mapping from {queue.name!r} to {function.name} takes {mapping.batch_size} "
            f"messages at a time, but the app expects {size}.",
            f"Set BatchSize: {size}, or change Queue(batch_size=...) and run `stoker template`.",
        )
    jobs = [it for it in registry.jobs.values() if registry.route(it.name, it) == queue.name]
    if size == 1 or function.timeout is None or not jobs:
        return
    longest = max(jobs, key=lambda job: registry.policy(job).timeout)
    timeout = registry.policy(longest).timeout
    if (needed := ceil(size * (timeout + RECORDING))) > function.timeout:
        longer = f", or set Queue(timeout={needed})" if needed <= LONGEST_TIMEOUT else ""
        yield Finding(
            "batch size",
            f"{size} jobs like {longest.name}, with timeout={timeout:g}, can take {needed} s, but "
            f"the function {function.name} stops after {function.timeout} s, so the last of a "
            f"batch from {queue.name!r} may have to be delivered again.",
            f"Lower the queue's batch_size or the job's timeout{longer}.",
        )


def _timeouts(registry: Registry, queue: Queue, function: Function) -> Iterator[Finding]:
    if function.timeout is None:
        return
    if queue.visibility is not None and queue.visibility < function.timeout:
        advised = min(6 * function.timeout, longest_visibility(queue.name))
        yield Finding(
            "visibility",
            f"The queue {queue.name!r} hides a message for {queue.visibility} s, "
            f"but the function {function.name} can run for {function.timeout} s.",
            f"Set VisibilityTimeout: {advised}.",
        )
    for job in registry.jobs.values():
        timeout, most = registry.policy(job).timeout, function.timeout - RECORDING
        if timeout > most and registry.route(job.name, job) == queue.name:
            yield Finding(
                "timeout",
                f"{job.name} has timeout={timeout:g}, but the function {function.name} stops after "
                f"{function.timeout} s, of which {RECORDING} s are kept to record the outcome.",
                f"Lower the timeout to {most}, or give the job a longer Queue(timeout=...).",
            )


def _recursion(function: Function) -> Iterator[Finding]:
    if function.recursion not in ("Allow", None):
        yield Finding(
            "recursion",
            f"The function {function.name} has RecursiveLoop: {function.recursion}, not Allow, "
            "so Lambda ends a chain of jobs after about 16 hops.",
            "Set RecursiveLoop: Allow. App(max_depth=...) still stops a loop.",
        )


def _log_level(function: Function) -> Iterator[Finding]:
    if str(function.log_level).upper() in ("WARN", "ERROR", "FATAL"):
        yield Finding(
            "log level",
            f"The function {function.name} has ApplicationLogLevel: {function.log_level}, so "
            "Lambda drops the lines below that level, the app's own metrics included. To keep its "
            "outcomes and metrics, Stoker has to log even successes at that level.",
            "Set ApplicationLogLevel: INFO. To log less, set POWERTOOLS_LOG_LEVEL.",
        )


def _inline(registry: Registry, scheduler: Function) -> Iterator[Finding]:
    for schedule in registry.schedules.values():
        timeout = registry.policy(registry.find(schedule.call.job)).timeout
        needed = ceil(MINUTE + timeout + RECORDING)
        if schedule.inline and scheduler.timeout is not None and scheduler.timeout < needed:
            yield Finding(
                "timeout",
                f"The inline schedule {schedule.name!r} has timeout={timeout:g} after a wait of up "
                f"to {MINUTE} s, but {scheduler.name} stops after {scheduler.timeout} s.",
                f"Give the function Timeout: {needed}, lower the job's, or drop inline=True.",
            )


def _only(names: list[str]) -> str:
    return f"only {', '.join(names)}" if names else "no queue named after the stack"
