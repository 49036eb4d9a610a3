"""The app and the back end that a command works on."""

import os
import sys
from collections.abc import Callable
from contextlib import redirect_stdout
from functools import cached_property
from types import SimpleNamespace
from typing import Any

import click
from msgspec.structs import replace

from stoker.api.app import App, connection_of
from stoker.api.connection import Connection
from stoker.api.loading import app_reference, load_app, project
from stoker.backends.aws.stack import LOCAL, Stack
from stoker.backends.base import Backend
from stoker.backends.location import Location, configured_url
from stoker.cli.output import note
from stoker.engine import Engine, EngineOptions
from stoker.entry_points import Admin
from stoker.local.environment import is_hidden, isolating
from stoker.model.errors import ConfigError
from stoker.model.events import Event, Trouble
from stoker.registry import Registry

WITHOUT_CODE = frozenset(
    ("batches", "dashboard", "down", "failed", "jobs", "queues", "restart", "up", "workers")
)
"""The commands for which the stack's description of the app will do."""


class StartAgain(Exception):
    """The command must be run again, with `STOKER_BACKEND` set to this exception's argument."""


class Session:
    """Loads the app and connects to its back end, each when a command first needs it."""

    def __init__(
        self, app: str | None, stack: str | None, context: click.Context, backend: str | None = None
    ) -> None:
        self.given_stack = stack
        """The value of --stack, if it was given."""
        self._given_app = app
        self._context = context
        # Read now, since isolating the app changes the environment.
        self._url = backend or configured_url(None)
        self._is_isolated = False

    @cached_property
    def app_reference(self) -> str:
        """The app's `MODULE:ATTR`."""
        return app_reference(self._given_app)

    @cached_property
    def app(self) -> App:
        """The imported app. On the local stack, it is imported with no way to reach AWS."""
        if Location.choose(self._url).is_aws and self._aws_stack == LOCAL:
            self._context.with_resource(isolating(Stack(LOCAL).endpoint or ""))
            self._is_isolated = True
        with redirect_stdout(sys.stderr):  # What an import prints must not spoil --json.
            return load_app(self._given_app, is_hidden=is_hidden if self._is_isolated else None)

    @cached_property
    def location(self) -> Location:
        """The back end from --backend, the environment or the app, and the stack on it."""
        connection = self._connection
        location = self._locate(self._url or connection.url)
        if self._is_isolated and not location.is_aws:
            # Its modules may have read the local stack's fake credentials.
            raise StartAgain(location.url)
        return replace(location, retention=connection.retention)

    def _locate(self, url: str | None) -> Location:
        location = Location.choose(url, self.given_stack)
        return replace(location, stack=self._aws_stack) if location.is_aws else location

    @cached_property
    def _connection(self) -> Connection:
        """The app's own, or else one that stands in for it, if the command allows that."""
        if self._given_app or self._context.invoked_subcommand not in WITHOUT_CODE:
            return connection_of(self.app)
        # The app may choose its own back end, so without the app, none is assumed.
        is_located = bool(self._url or self._named_stack)
        if not (os.environ.get("STOKER_APP") or project()[1].get("app")):
            if not is_located:
                raise ConfigError(
                    "No app was named. Pass --app MODULE:ATTR, or do without its code and pass "
                    "--stack NAME or --backend URL."
                )
            return self._described()
        try:
            return connection_of(self.app)
        except (Exception, SystemExit) as error:
            if not is_located:
                error.add_note("To do without the app's code, pass --stack NAME or --backend URL.")
                raise
            # Only its class, as the message of a settings error can quote the other settings.
            note(
                f"The app cannot be imported ({type(error).__name__}), so its description in "
                f"{self._locate(self._url)} is used. To see why, pass --app {self.app_reference}."
            )
        return self._described()

    def _described(self) -> Connection:
        location = self._locate(self._url)
        with connection_of(App()).connected(location.connect()) as engine:
            description = engine.admin.description.load()
        if description is None:
            raise ConfigError(
                f"There is no description of the app in {location} yet: a tick or a resident "
                "worker stores it. Until then, name the app with --app MODULE:ATTR."
            )
        return Connection(description.as_registry(), None, description.retention)

    @property
    def _named_stack(self) -> str | None:
        name = self.given_stack or os.environ.get("STOKER_STACK") or project()[1].get("stack")
        return str(name).strip() if name else None

    @property
    def _aws_stack(self) -> str:
        """Only on AWS, the project can name the stack, and the default is the local one."""
        return LOCAL if self._named_stack is None else self._named_stack

    @property
    def registry(self) -> Registry:
        """What the app defines."""
        return self._connection.registry

    @cached_property
    def engine(self) -> Engine:
        """The engine for an operator's command: it logs nothing, and reports trouble as text."""
        return self.connect(recording_with(self.backend, _note_trouble))

    @property
    def admin(self) -> Admin:
        """The admin of `engine`."""
        return self.engine.admin

    @cached_property
    def backend(self) -> Backend:
        """The back end, which logs as it does in production."""
        backend = self.location.connect()
        backend.clock.synchronize()
        return backend

    def connect(self, backend: Backend, options: EngineOptions | None = None) -> Engine:
        """Connect the app to a back end until the command ends."""
        return self._context.with_resource(self._connection.connected(backend, options))


class SessionCommand(click.Command):
    """A command whose function takes the session as its first argument."""

    def invoke(self, ctx: click.Context) -> Any:
        """Call the function with the session and the parsed parameters."""
        assert self.callback is not None
        return ctx.invoke(self.callback, ctx.find_object(Session), **ctx.params)


class SessionGroup(click.Group):
    """A group whose commands all take the session."""

    command_class = SessionCommand


def recording_with(backend: Backend, record: Callable[[Event], None]) -> Backend:
    """A copy of a back end that gives its events to a function instead of logging them."""
    return replace(backend, telemetry=SimpleNamespace(record=record, scope=backend.telemetry.scope))


def _note_trouble(event: Event) -> None:
    if isinstance(event, Trouble):
        note(f"Trouble {event.doing}: {event.exception}")
