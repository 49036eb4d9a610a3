"""Django's tasks as an app's jobs: defining, enqueueing and running them."""

from collections.abc import Sequence
from inspect import iscoroutinefunction
from typing import Any, TypedDict
from weakref import WeakKeyDictionary

from django.tasks import TaskContext, TaskResult
from django.tasks.backends.base import BaseTaskBackend
from django.tasks.exceptions import InvalidTask, TaskResultDoesNotExist
from django.tasks.signals import task_enqueued, task_finished, task_started
from django.utils import timezone

from stoker.api.app import App, connection_of
from stoker.api.definitions import naming
from stoker.api.job import Job
from stoker.api.options import plain_text
from stoker.api.transactions import Transaction
from stoker.execution.scope import current_scope
from stoker.features.limits.rules import Limit
from stoker.integrations.django.tasks import results
from stoker.integrations.django.tasks.results import AnyTask, Saved, as_json
from stoker.model import events
from stoker.model.errors import ConfigError, InvalidCall
from stoker.model.job import JobRow
from stoker.model.names import quote, suggest
from stoker.model.retry import Retry
from stoker.model.status import NoResult
from stoker.model.times import Duration
from stoker.registry import Middleware, read

_ENDINGS = (events.JobSucceeded, events.JobFailed, events.JobSkipped, events.JobCancelled)


class TaskOptions(TypedDict, total=False):
    """The options of `serve`, which apply to every task of the back end.

    Attributes:
        timeout: How long one attempt may run. By default, as long as the app's other jobs.
        retry: By default a task has one try, since Django's tasks do not expect another.
        middleware: Middleware and limits, as for `App.job`.
    """

    timeout: Duration
    retry: Retry
    middleware: Sequence[Middleware | Limit]


class TaskJobs:
    """The tasks of one back end. Each is a job, named by the path of its function."""

    def __init__(self, app: App, backend: BaseTaskBackend, options: TaskOptions) -> None:
        self.app, self._connection = app, connection_of(app)
        self._alias, self._sender = backend.alias, type(backend)
        self._options: TaskOptions = {"retry": Retry(tries=1), **options}
        self._defined: dict[str, tuple[AnyTask, Job[..., Any]]] = {}
        self._held = WeakKeyDictionary[Transaction, dict[str, "TaskResult[..., Any]"]]()
        """What was enqueued in each transaction, and so has no record until the commit."""
        with naming(f"The task back end {backend.alias!r}"):
            self._check(backend)
        for kind in _ENDINGS:
            app.on(kind)(self._on_ending)

    def add(self, task: AnyTask) -> None:
        """Define a task's job, unless that has been done."""
        name = self._name(task)
        if name in self._defined:
            if self._defined[name][0].func is not task.func:
                raise InvalidTask(
                    f"Two tasks have the path {task.module_path}. Give each function a name of its "
                    "own, and import its module only once."
                )
            return
        function = self._async_job(task) if iscoroutinefunction(task.func) else self._job(task)
        try:
            job = self.app.job(
                function, name=name, queue=task.queue_name, result=True, **self._options
            )
        except ConfigError as error:
            raise InvalidTask(str(error)) from None
        self._defined[name] = task, job

    def enqueue(
        self, task: AnyTask, args: Sequence[Any], kwargs: dict[str, Any]
    ) -> "TaskResult[..., Any]":
        """Dispatch a task, and send `task_enqueued`."""
        args, kwargs, at = as_json(args), as_json(kwargs), task.run_after
        if at is not None and timezone.is_naive(at):  # Django allows it if USE_TZ is off.
            at = timezone.make_aware(at, timezone.get_default_timezone())
        job = self._defined[self._name(task)][1]
        try:
            sender = job.using(queue=task.queue_name, at=at)
            now, job_id = self._connection.engine.clock.now(), sender.dispatch(args, kwargs)
        except InvalidCall as error:
            raise InvalidTask(str(error)) from None
        row = JobRow(job_id, created=now)
        for transaction in self._connection.transactions():
            held = self._held.setdefault(transaction, {})
            held[job_id] = results.describe(task, row, Saved(args, kwargs))
        result = results.describe(task, row, Saved(args, kwargs))
        task_enqueued.send(self._sender, task_result=result)
        return result

    def get_result(self, result_id: str) -> "TaskResult[..., Any]":
        """A task as its record describes it. Raises `TaskResultDoesNotExist` if it has none."""
        job_id = plain_text(result_id)
        row = self._connection.engine.admin.jobs.get(job_id)
        if row is None:
            for transaction in self._connection.transactions():
                if held := self._held.get(transaction, {}).get(job_id):
                    return held
            raise TaskResultDoesNotExist(result_id)
        if row.job not in self._defined:
            raise TaskResultDoesNotExist(
                f"{quote(job_id)} is not a call of any task that this process has imported."
            )
        task, job = self._defined[row.job]
        return results.describe(self._as_sent(task, row), row, self._saved(job, row))

    def _name(self, task: AnyTask) -> str:
        return task.module_path if self._alias == "default" else f"{self._alias}:{task.module_path}"

    def _check(self, backend: BaseTaskBackend) -> None:
        registry, options, known = self._connection.registry, self._options, TaskOptions
        for name in options.keys() - known.__annotations__.keys():
            hint = suggest(name, known.__annotations__)
            raise ConfigError(f"serve has no option {name!r}.{hint}")
        registry.defaults.overridden(options.get("timeout"), options["retry"])
        for queue in sorted(backend.queues):
            registry.check_queue(queue)

    def _job(self, task: AnyTask) -> Any:
        def run(args: list[Any], kwargs: dict[str, Any]) -> Saved:
            result = self._running(task, args, kwargs)
            task_started.send_robust(self._sender, task_result=result)
            value = task.func(*_arguments(result), **result.kwargs)
            return Saved(args, kwargs, as_json(value))

        return run

    def _async_job(self, task: AnyTask) -> Any:
        async def run(args: list[Any], kwargs: dict[str, Any]) -> Saved:
            result = self._running(task, args, kwargs)
            await task_started.asend_robust(self._sender, task_result=result)
            value = await task.func(*_arguments(result), **result.kwargs)
            return Saved(args, kwargs, as_json(value))

        return run

    def _running(
        self, task: AnyTask, args: list[Any], kwargs: dict[str, Any]
    ) -> "TaskResult[..., Any]":
        scope = current_scope()
        claimed = scope.monitor.job if scope and scope.monitor else None
        assert claimed is not None
        return results.describe(self._as_sent(task, claimed.row), claimed.row, Saved(args, kwargs))

    def _on_ending(self, event: events.JobEvent) -> None:
        """The outcome has been recorded by now, so a receiver's client can read it at once."""
        if event.job in self._defined and task_finished.has_listeners(self._sender):
            task_finished.send_robust(self._sender, task_result=self.get_result(event.job_id))

    def _as_sent(self, task: AnyTask, row: JobRow) -> AnyTask:
        is_deferred = row.first_due > row.created and not row.generation
        run_after = results.as_datetime(row.first_due) if is_deferred else None
        try:
            return task.using(backend=self._alias, queue_name=row.queue, run_after=run_after)
        except InvalidTask:  # Its queue has since been removed from the settings.
            return task

    def _saved(self, job: Job[..., Any], row: JobRow) -> Saved:
        """A task's arguments and value. A job keeps its message only until it has succeeded."""
        if row.state == "succeeded":
            try:
                saved: Saved = job.result(row.id)
            except NoResult as error:
                raise TaskResultDoesNotExist(str(error)) from None
            return saved
        body = self._connection.engine.admin.jobs.body(row)
        given = read(self._connection.registry, body).normalized if body else None
        return Saved(**given) if given else Saved([], {})


def _arguments(result: "TaskResult[..., Any]") -> list[Any]:
    context = [TaskContext(task_result=result)] if result.task.takes_context else []
    return [*context, *result.args]
