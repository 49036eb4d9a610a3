"""`stoker init`."""

import shlex
from pathlib import Path

import click

from stoker.cli.output import say
from stoker.deploy import starter
from stoker.deploy.existing.adoption import plan
from stoker.deploy.existing.layout import is_project


@click.command()
@click.argument("folder", metavar="DIR", type=click.Path(path_type=Path))
@click.option(
    "--source",
    metavar="URL|PATH",
    help="Where the project gets Stoker. Defaults to where this copy was installed from.",
)
def init(folder: Path, source: str | None) -> None:
    """Add Stoker to the project in DIR, or write a new project. No file is overwritten."""
    url = starter.source_url(source)
    commands = _add(folder, url) if is_project(folder) else _start(folder, url)
    if folder != Path():
        commands.insert(0, f"cd {shlex.quote(str(folder))}")
    say("\n  ".join(["\nNext:", *commands]))


def _start(folder: Path, url: str) -> list[str]:
    for path in starter.start(folder, url):
        say(f"Wrote {path}")
    return ["stoker run events/", "make test", "sam build"]


def _add(folder: Path, url: str) -> list[str]:
    adoption, changes = plan(folder.resolve(), url), 0
    for line in adoption.draft.apply():
        say(line)
        changes += 1
    if not changes:
        say("Nothing was missing.")
    for line in adoption.draft.notes:
        say(f"\n{line}")
    return adoption.commands
