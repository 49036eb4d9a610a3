"""`stoker build`."""

from pathlib import Path

import click

from stoker.api.loading import project
from stoker.cli.output import say
from stoker.deploy import build as building
from stoker.deploy.dependencies import PINS


@click.command()
@click.argument("function", default="Worker")
@click.argument("folder", metavar="[DIR]", required=False, type=click.Path(path_type=Path))
@click.option("--pin", is_flag=True, help=f"Pin the dependencies in {PINS}.")
def build(function: str, folder: Path | None, pin: bool) -> None:
    """Build a function of the template into DIR. `sam build` runs this for you."""
    root, _ = project()
    if not (root / "pyproject.toml").is_file():
        raise click.ClickException("There is no project here: start one with `stoker init DIR`.")
    if not (pin or folder):
        raise click.UsageError("Give a function and a folder, or --pin. Or run `sam build`.")
    if pin:
        lock = building.pin(root, function)
        say(f"Pinned the dependencies in {PINS}" + (f", following {lock}." if lock else "."))
    if folder:
        for line in building.build(root, function, folder.resolve()):
            say(line)
        say(f"Built {function} in {folder}.")
