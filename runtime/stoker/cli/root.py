"""The top-level `stoker` command and its options."""

from importlib import import_module
from typing import Any

import click

from stoker.cli.output import plain
from stoker.cli.session import Session
from stoker.model.errors import StokerError

_OWN = """
    batches build dashboard dev doctor failed init jobs migrate queues run schedule schema send
    template work workers
"""
_SHARED = {"down": "queues", "up": "queues", "listen": "work", "restart": "work"}
MODULES = {name: name for name in _OWN.split()} | _SHARED
"""The module that defines each subcommand."""


class Root(click.Group):
    """A command group that imports each subcommand only when it is used."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        """The names of the subcommands."""
        return sorted(MODULES)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        """Import a subcommand."""
        if cmd_name not in MODULES:
            return None
        command: click.Command = getattr(import_module(f"stoker.cli.{MODULES[cmd_name]}"), cmd_name)
        return command

    def invoke(self, ctx: click.Context) -> Any:
        """Run the subcommand, and show Stoker's own errors without a traceback."""
        try:
            return super().invoke(ctx)
        except StokerError as error:
            text = "\n".join([str(error), *getattr(error, "__notes__", ())])
            raise click.ClickException(plain(text, lines=True)) from None


@click.group(cls=Root, context_settings={"help_option_names": ["-h", "--help"]})
@click.option("--app", metavar="MODULE:ATTR", help="Defaults to STOKER_APP, or [tool.stoker].")
@click.option("--backend", metavar="URL", help="Defaults to STOKER_BACKEND, the app's, or aws.")
@click.option("--stack", metavar="NAME", help="Defaults to STOKER_STACK, or the local stack.")
@click.version_option(package_name="stoker")
@click.pass_context
def stoker(ctx: click.Context, app: str | None, backend: str | None, stack: str | None) -> None:
    """Background jobs and scheduled tasks for Python."""
    ctx.obj = Session(app, stack, ctx, backend)
