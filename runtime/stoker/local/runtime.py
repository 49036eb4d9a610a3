"""A container's process: it loads the app and a handler, then answers requests in turn."""

import os
import sys
import traceback
import uuid
from collections.abc import Callable
from importlib import import_module
from typing import Any

import msgspec
from msgspec.structs import replace

from stoker.api.app import App, connection_of
from stoker.api.loading import load_app
from stoker.backends import aws
from stoker.backends.aws.log import CloudWatchLog
from stoker.backends.aws.stack import LOCAL
from stoker.backends.base import Clock
from stoker.engine import EngineOptions
from stoker.execution.job import IncomingJob
from stoker.handlers import queue_handler, schedule_handler
from stoker.handlers.invocation import Handler, replacing_if_needed
from stoker.local import protocol
from stoker.local.clock import SkippingClock
from stoker.local.environment import is_hidden
from stoker.local.protocol import AppSummary, Identity, Raised, Report, Request, Returned, Setup
from stoker.model.errors import StokerError
from stoker.model.events import Event
from stoker.model.names import clip
from stoker.workers.watchdog import start_watchdog

Reporter = Callable[[Report], None]


class Context:
    """Lambda's context object."""

    function_version = "$LATEST"
    memory_limit_in_mb = "512"
    log_group_name = log_stream_name = LOCAL
    identity = client_context = None

    def __init__(self, function: str, clock: Clock, timeout: float) -> None:
        self.function_name = function
        self.invoked_function_arn = f"arn:aws:lambda:us-east-1:123456789012:function:{function}"
        self.aws_request_id = str(uuid.uuid4())
        self._clock, self._deadline = clock, clock.now() + timeout

    def get_remaining_time_in_millis(self) -> int:
        """Return the time left before the function's time limit."""
        return max(int((self._deadline - self._clock.now()) * 1000), 0)


class SleeplessClock(SkippingClock):
    """A clock that skips ahead instead of sleeping."""

    def __init__(self, descriptor: int, report: Reporter) -> None:
        super().__init__(descriptor)
        self._report = report

    def sleep(self, seconds: float) -> None:
        """Skip the wait, and report it."""
        self.skip(seconds)
        self._report(protocol.Skipped(seconds))


class RelayingLog(CloudWatchLog):
    """Sends each event to the parent process too, as log lines leave out a job's error text."""

    def __init__(self, report: Reporter) -> None:
        super().__init__(LOCAL)
        self._report = report

    def record(self, event: Event) -> None:
        """Report an event, and log it."""
        self._report(protocol.Emitted.of(event))
        super().record(event)


def main(setup: Setup) -> None:
    """Answer requests from standard input until it closes."""
    # Copies that a job can neither read, close nor redirect.
    requests, reports = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)

    def report(message: Report) -> None:
        reports.write(setup.marker.encode() + msgspec.json.encode(message) + b"\n")
        reports.flush()

    clock = SleeplessClock(setup.clock, report) if setup.skips_sleep else SkippingClock(setup.clock)
    backend = replace(aws.connect(aws.Stack(LOCAL)), clock=clock, telemetry=RelayingLog(report))
    try:
        app = load_app(setup.app, is_hidden=is_hidden)
        with connection_of(app).connected(backend, EngineOptions(watchdog=start_watchdog(backend))):
            handler, registry = _handler(setup, app), connection_of(app).registry
            summary = AppSummary([*registry.queues], [*registry.jobs], [*registry.consumers])
            report(Returned(summary))
            for line in requests:
                request = msgspec.json.decode(line, type=Request)
                try:
                    report(Returned(_answer(request, app, handler, setup.function)))
                except Exception as error:
                    report(_raised(error))
    except Exception as error:
        report(_raised(error))


def _handler(setup: Setup, app: App) -> Handler:
    if setup.handler is None:
        return schedule_handler(app) if setup.is_scheduler else queue_handler(app)
    module, _, name = setup.handler.rpartition(".")
    handler: Handler = getattr(import_module(module), name)
    return handler


def _answer(request: Request, app: App, handler: Handler, function: str) -> Any:
    engine = connection_of(app).engine
    match request:
        case protocol.Invoke(event, timeout):
            return handler(event, Context(function, engine.clock, timeout))
        case protocol.Identify(deliveries):
            return [
                Identity(it.id, it.decoded.job, it.queue) if isinstance(it, IncomingJob) else None
                for it in map(engine.executor.decode, deliveries)
            ]
        case protocol.RunMaintenance():
            with replacing_if_needed(engine, engine.clock.now()):
                return engine.scheduler.maintain()


def _raised(error: Exception) -> Raised:
    report = traceback.TracebackException.from_exception(error)
    internal = (__file__, load_app.__code__.co_filename, import_module.__code__.co_filename)
    report.stack[:] = [f for f in report.stack if not f.filename.startswith((*internal, "<"))]
    is_plain = isinstance(error, StokerError) and not report.stack
    return Raised(clip(str(error) if is_plain else "".join(report.format()).rstrip(), 12_000))


if __name__ == "__main__":
    main(msgspec.json.decode(sys.argv.pop(), type=Setup))
