"""One warm container of a function: a process that is started on demand, and again if it dies."""

import secrets
import signal
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from subprocess import TimeoutExpired
from typing import Any, Self

import msgspec
from msgspec import Struct

from stoker.local import protocol
from stoker.local.child import Child
from stoker.local.functions import Function, Functions
from stoker.local.protocol import Outline, Report, Request, Skipped
from stoker.local.services import Services
from stoker.model.errors import StokerError
from stoker.model.events import Event, JobEvent, JobStarted, WorkerStopping

STARTUP = 60
"""Seconds that importing the app may take."""


class Printed(Struct, frozen=True):
    text: str
    during: JobEvent | None


class Broke(Struct, frozen=True):
    """An invocation ended without an answer."""

    how: str
    during: JobEvent | None = None


class Note(Struct, frozen=True):
    text: str


News = Event | Printed | Skipped | Broke | Note
Observer = Callable[[News], None]


class NoAnswer(StokerError):
    """The process raised an exception, died, or ran out of time."""


class Replaced(NoAnswer):
    """The process recorded its outcomes and exited on purpose, so that a new one takes over."""


@dataclass
class Site:
    """All that the containers of one app share."""

    services: Services
    functions: Functions
    observe: Observer
    skips_sleep: bool = False


@dataclass
class Container:
    site: Site
    function: Function
    child: Child | None = None
    _mark: str = field(default_factory=lambda: f"<stoker {secrets.token_hex(8)}>")
    _outline: Outline | None = None
    _running: JobEvent | None = None
    _is_leaving: bool = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.stop()

    def start(self) -> Outline:
        if self._outline and self.child and self.child.process.poll() is None:
            return self._outline
        self.stop()
        services, functions = self.site.services, self.site.functions
        setup = protocol.Setup(
            app=functions.app,
            function=self.function.name,
            handler=self.function.handler,
            is_scheduler=self.function is functions.scheduler,
            clock=services.clock.descriptor,
            skips_sleep=self.site.skips_sleep,
            mark=self._mark,
        )
        arguments = ["stoker.local.runtime", msgspec.json.encode(setup).decode()]
        self.child = Child(arguments, services.environment(), share=[setup.clock])
        try:
            self._outline = msgspec.convert(self._answer(self.child, STARTUP), Outline)
        except NoAnswer as error:
            self.stop()
            raise NoAnswer(f"The app {functions.app} cannot be loaded. {error}") from None
        return self._outline

    def ask(self, request: Request) -> Any:
        self.start()
        assert self.child
        self.child.write(msgspec.json.encode(request))
        return self._answer(self.child, self.function.timeout)

    def invoke(self, event: object) -> Any:
        return self.perform(protocol.Invoke(event, self.function.timeout))

    def perform(self, request: Request) -> Any:
        """As `ask`, but if there is no answer, the observer is also told why."""
        try:
            return self.ask(request)
        except Replaced:
            raise
        except NoAnswer as error:
            self.site.observe(Broke(str(error), self._running))
            raise

    def stop(self) -> None:
        if self.child:
            self.child.close()
        self.child = self._outline = None

    def _answer(self, child: Child, seconds: int) -> Any:
        self._running, self._is_leaving = None, False
        try:
            for line in child.lines(seconds):
                match self._hear(line):
                    case protocol.Returned(value):
                        return value
                    case protocol.Raised(error):
                        raise NoAnswer(error)
                    case protocol.Emitted() as emitted:
                        self._pass_on(emitted.event())
                    case Skipped() as skipped:
                        self.site.observe(skipped)
            with suppress(TimeoutExpired):  # Its pipe closes just before its status is known.
                child.process.wait(seconds)
            how = _ending(child.close())
        except TimeoutError:
            how = f"was killed at its time limit of {seconds} s"
        self.stop()
        ending = Replaced if self._is_leaving else NoAnswer
        raise ending(f"The process of {self.function.name} {how}.")

    def _hear(self, line: bytes) -> Report | None:
        printed, mark, report = line.partition(self._mark.encode())
        if text := printed.decode(errors="replace").rstrip():
            self.site.observe(Printed(text, self._running))
        with suppress(msgspec.DecodeError):  # A process that is killed may leave half a line.
            return msgspec.json.decode(report, type=Report) if mark else None
        return None

    def _pass_on(self, event: Event) -> None:
        if isinstance(event, JobStarted):
            self._running = event
        elif isinstance(event, WorkerStopping):
            self._is_leaving = event.replaced
        self.site.observe(event)


def _ending(status: int) -> str:
    if status < 0:
        return f"was ended by signal {-status} ({signal.strsignal(-status)})"
    return f"exited with status {status}"
