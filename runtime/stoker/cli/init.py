"""`stoker init`."""

import shlex
from pathlib import Path

import click

from stoker.cli.output import say
from stoker.deploy.starter import start


@click.command()
@click.argument("folder", metavar="DIR", type=click.Path(path_type=Path))
@click.option(
    "--source",
    metavar="URL|PATH",
    help="Where the project gets Stoker. Defaults to where this copy was installed from.",
)
def init(folder: Path, source: str | None) -> None:
    """Write a new project. No file is overwritten."""
    for path in start(folder, source):
        say(f"Wrote {path}")
    say(f"\nNext:\n  cd {shlex.quote(str(folder))}\n  stoker run events/\n  make test\n  sam build")
