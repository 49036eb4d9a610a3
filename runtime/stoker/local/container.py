"""A function's container: a process that starts on demand, and again after it exits."""

import secrets
import signal
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from subprocess import TimeoutExpired
from typing import Any

import msgspec
from msgspec import Struct

from stoker.local import protocol
from stoker.local.child import Child
from stoker.local.functions import Function, Functions
from stoker.local.protocol import AppSummary, Report, Request, Skipped
from stoker.local.services import Services
from stoker.model.errors import StokerError
from stoker.model.events import Event, JobEvent, JobStarted, WorkerStopping

STARTUP_TIMEOUT = 60
"""Seconds that importing the app may take."""


class Printed(Struct, frozen=True):
    """A line of output, and the job that was running when it was printed."""

    text: str
    during: JobEvent | None


class Crashed(Struct, frozen=True):
    """An invocation ended without a result."""

    how: str
    during: JobEvent | None = None


class Note(Struct, frozen=True):
    """A message for the user from the local stack itself."""

    text: str


Notification = Event | Printed | Skipped | Crashed | Note
Observer = Callable[[Notification], None]


class InvocationFailed(StokerError):
    """The process raised an exception, died, or ran out of time."""


@dataclass
class ContainerConfig:
    """What all the containers of one app share."""

    services: Services
    functions: Functions
    observe: Observer
    skips_sleep: bool = False


@dataclass
class Container:
    """Runs one function's invocations, one at a time, in a child process."""

    config: ContainerConfig
    function: Function
    child: Child | None = None
    _marker: str = field(default_factory=lambda: f"<stoker {secrets.token_hex(8)}>")
    _summary: AppSummary | None = None
    _running: JobEvent | None = None
    _is_replaced: bool = False

    def start(self) -> AppSummary:
        """Start the process unless it is running, and return what its app defines."""
        if self._summary and self.child and self.child.process.poll() is None:
            return self._summary
        self.close()
        services, functions = self.config.services, self.config.functions
        setup = protocol.Setup(
            app=functions.app,
            function=self.function.name,
            handler=self.function.handler,
            is_scheduler=self.function is functions.scheduler,
            clock=services.clock.descriptor,
            skips_sleep=self.config.skips_sleep,
            marker=self._marker,
        )
        arguments = ["stoker.local.runtime", msgspec.json.encode(setup).decode()]
        self.child = Child(arguments, services.environment(), share=[setup.clock])
        try:
            self._summary = msgspec.convert(self._answer(self.child, STARTUP_TIMEOUT), AppSummary)
        except InvocationFailed as error:
            self.close()
            raise InvocationFailed(f"The app {functions.app} cannot be loaded. {error}") from None
        return self._summary

    def ask(self, request: Request) -> Any:
        """Send a request and return its result. Raises `InvocationFailed` if there is none."""
        self.start()
        assert self.child
        self.child.write(msgspec.json.encode(request))
        return self._answer(self.child, self.function.timeout)

    def perform(self, request: Request) -> Any:
        """Like `ask`, but also tell the observer if the process crashes."""
        try:
            return self.ask(request)
        except InvocationFailed as error:
            if not self._is_replaced:  # It recorded its outcomes and exited on purpose.
                self.config.observe(Crashed(str(error), self._running))
            raise

    def invoke(self, event: object) -> Any:
        """Call the function's handler with an event, and return its result."""
        return self.perform(protocol.Invoke(event, self.function.timeout))

    def close(self) -> None:
        """Kill the process. The next request starts a new one."""
        if self.child:
            self.child.close()
        self.child = self._summary = None

    def _answer(self, child: Child, seconds: int) -> Any:
        self._running, self._is_replaced = None, False
        try:
            for line in child.lines(seconds):
                match self._parse(line):
                    case protocol.Returned(value):
                        return value
                    case protocol.Raised(error):
                        raise InvocationFailed(error)
                    case protocol.Emitted() as emitted:
                        self._relay(emitted.event())
                    case Skipped() as skipped:
                        self.config.observe(skipped)
            with suppress(TimeoutExpired):  # Its pipe closes just before its status is known.
                child.process.wait(seconds)
            how = _describe_exit(child.close())
        except TimeoutError:
            how = f"was killed at its time limit of {seconds} s"
        self.close()
        raise InvocationFailed(f"The process of {self.function.name} {how}.")

    def _parse(self, line: bytes) -> Report | None:
        printed, marker, report = line.partition(self._marker.encode())
        if text := printed.decode(errors="replace").rstrip():
            self.config.observe(Printed(text, self._running))
        with suppress(msgspec.DecodeError):  # A process that is killed may leave half a line.
            return msgspec.json.decode(report, type=Report) if marker else None
        return None

    def _relay(self, event: Event) -> None:
        if isinstance(event, JobStarted):
            self._running = event
        elif isinstance(event, WorkerStopping):
            self._is_replaced = event.replaced
        self.config.observe(event)


def _describe_exit(status: int) -> str:
    if status < 0:
        return f"was ended by signal {-status} ({signal.strsignal(-status)})"
    return f"exited with status {status}"
