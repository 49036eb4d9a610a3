"""The top of the command, which imports a subcommand only when it is used."""

from importlib import import_module
from typing import Any

import click

from stoker.cli.output import plain
from stoker.cli.session import Session
from stoker.model.errors import StokerError

MODULES = {
    "batches": "batches",
    "build": "build",
    "dashboard": "dashboard",
    "dev": "dev",
    "doctor": "doctor",
    "down": "queues",
    "failed": "failed",
    "init": "init",
    "jobs": "jobs",
    "listen": "work",
    "queues": "queues",
    "restart": "work",
    "run": "run",
    "schedule": "schedule",
    "schema": "schema",
    "send": "send",
    "up": "queues",
    "work": "work",
}


class Root(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(MODULES)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in MODULES:
            return None
        command: click.Command = getattr(import_module(f"stoker.cli.{MODULES[cmd_name]}"), cmd_name)
        return command

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except StokerError as error:
            raise click.ClickException(plain(error, lines=True)) from None


@click.group(cls=Root, context_settings={"help_option_names": ["-h", "--help"]})
@click.option("--app", metavar="MODULE:ATTR", help="The app. Else STOKER_APP, or [tool.stoker].")
@click.option("--stack", metavar="NAME", help="The stack. Else STOKER_STACK, or the local one.")
@click.version_option(package_name="stoker")
@click.pass_context
def stoker(ctx: click.Context, app: str | None, stack: str | None) -> None:
    """Background jobs and scheduled tasks for Python on AWS Lambda."""
    ctx.obj = Session(app, stack, ctx)
