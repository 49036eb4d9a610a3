"""The class that the `TASKS` setting names, and the call that gives it an app."""

import sys
from collections.abc import Iterator, Sequence
from typing import Any, ParamSpec, TypeVar, Unpack, cast

from django.apps import apps
from django.conf import settings
from django.core import checks
from django.tasks import Task, TaskResult, task_backends
from django.tasks.backends.base import BaseTaskBackend
from django.tasks.exceptions import InvalidTaskBackend
from django.utils.module_loading import autodiscover_modules

from stoker.api.app import App, connection_of
from stoker.integrations.django.tasks.jobs import TaskJobs, TaskOptions
from stoker.integrations.django.tasks.results import AnyTask
from stoker.model.errors import ConfigError
from stoker.model.names import suggest

P = ParamSpec("P")
R = TypeVar("R")

# Django makes a back end for each thread, so what they share is kept here, by alias.
_tasks: dict[str, dict[str, AnyTask]] = {}
_served: dict[str, TaskJobs] = {}


class StokerBackend(BaseTaskBackend):
    """Runs Django's tasks as jobs of the app that was passed to `serve`."""

    supports_defer = True
    supports_async_task = True
    supports_get_result = True

    def __init__(self, alias: str, params: dict[str, Any]) -> None:
        super().__init__(alias, params)
        if self.options:
            raise InvalidTaskBackend(
                f"TASKS[{alias!r}] takes no OPTIONS. Pass timeout, retry or middleware to serve."
            )

    def validate_task(self, task: AnyTask) -> None:
        """Check a task and register it. Django calls this as the task is defined."""
        super().validate_task(task)
        # Before the app is known too, since a module of models can import tasks.
        if jobs := _served.get(self.alias):
            jobs.add(task)
        _tasks.setdefault(self.alias, {}).setdefault(task.module_path, task)

    def enqueue(
        self, task: "Task[P, R]", args: Sequence[Any], kwargs: dict[str, Any]
    ) -> "TaskResult[P, R]":
        """Dispatch a task. Inside a transaction that Stoker follows, it waits for the commit."""
        self.validate_task(task)
        return cast("TaskResult[P, R]", self._jobs.enqueue(task, args, kwargs))

    def get_result(self, result_id: str) -> "TaskResult[..., Any]":
        """Read a task's state and result, from any process."""
        return self._jobs.get_result(result_id)

    def check(self, **kwargs: Any) -> list[checks.CheckMessage]:
        """Django's system check, which `runserver` and `migrate` run."""
        return [checks.Error(problem, id="stoker.E001") for problem in self._problems()]

    @property
    def _jobs(self) -> TaskJobs:
        if self.alias not in _served:
            raise InvalidTaskBackend(next(self._problems()))
        return _served[self.alias]

    def _problems(self) -> Iterator[str]:
        if self.alias not in _served:
            alias = "" if self.alias == "default" else f", {self.alias!r}"
            yield (
                f"The task back end {self.alias!r} has no Stoker app. In an AppConfig.ready, call "
                f"serve(app{alias}) from stoker.integrations.django.tasks."
            )


def serve(app: App, alias: str = "default", /, **options: Unpack[TaskOptions]) -> None:
    """Make each Django task a job of this app. Call it in an `AppConfig.ready`.

    It imports the `tasks` module of each installed app. It does nothing if the settings give the
    alias another back end, as a project's tests may.

    Args:
        app: The app whose workers run the tasks.
        alias: The back end's key in the `TASKS` setting.
        options: See `TaskOptions`.

    Raises:
        ConfigError: The settings do not fit the app, or an option is invalid.
    """
    if not apps.models_ready:
        raise ConfigError("Call serve in an AppConfig.ready, or after django.setup().")
    if alias not in settings.TASKS:
        raise ConfigError(f"TASKS has no {alias!r}.{suggest(alias, settings.TASKS)}")
    if not isinstance(backend := task_backends[alias], StokerBackend):
        return
    if alias not in _served:  # Django can call `ready` more than once.
        jobs = TaskJobs(app, backend, options)
        for task in _tasks.get(alias, {}).values():
            jobs.add(task)
        _served[alias] = jobs
    elif _served[alias].app is not app:
        raise ConfigError(f"Another app already serves the task back end {alias!r}.")
    autodiscover_modules("tasks")
    for task in _discovered_tasks():
        if task.backend != alias:  # A producer can still send it here, with `using(backend=...)`.
            queue = min(backend.queues or connection_of(app).registry.queues)
            task.using(backend=alias, queue_name=queue, priority=0)


def _discovered_tasks() -> list[AnyTask]:
    modules = (sys.modules.get(f"{config.name}.tasks") for config in apps.get_app_configs())
    found = (value for module in modules if module for value in vars(module).values())
    return [value for value in found if issubclass(type(value), Task)]  # Leaves lazy objects lazy.
