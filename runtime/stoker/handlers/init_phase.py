"""Doing a first invocation's imports in Lambda's init phase.

Init has a whole core, whatever the function's memory, and SnapStart and provisioned concurrency
run it ahead of time. Anywhere else, making a handler does nothing.
"""

import os
from collections.abc import Callable
from contextlib import suppress

from stoker.api.app import App, connection_of
from stoker.engine import Engine
from stoker.process.collector import gc_paused
from stoker.registry import JobDefinition


def prepare_worker(app: App) -> None:
    """Load what the app's jobs need, including any that are defined after the handler."""

    def prepare(*jobs: JobDefinition) -> None:
        _prepare(app, lambda engine: engine.executor.prepare(jobs))

    registry = connection_of(app).registry
    prepare(*registry.jobs.values())
    registry.on_add.append(prepare)


def prepare_scheduler(app: App) -> None:
    """Load what a tick needs."""
    _prepare(app, lambda engine: engine.scheduler.prepare())


def _prepare(app: App, load: Callable[[Engine], None]) -> None:
    if "AWS_LAMBDA_FUNCTION_NAME" not in os.environ:
        return
    connection = connection_of(app)
    # The first invocation does whatever fails here, and reports it as usual.
    with suppress(Exception), gc_paused():
        if connection.location.is_aws:
            load(connection.engine)
