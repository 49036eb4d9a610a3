"""`stoker build`."""

from pathlib import Path

import click

from stoker.api.loading import project
from stoker.cli.output import say
from stoker.deploy import build as building
from stoker.deploy import image as images
from stoker.deploy.dependencies import PINS
from stoker.deploy.settings import Settings
from stoker.deploy.target import MACHINES, PYTHON, Target, from_template, without_template


@click.command()
@click.argument("function", default="Worker")
@click.argument("folder", metavar="[DIR]", required=False, type=click.Path(path_type=Path))
@click.option("--pin", is_flag=True, help=f"Pin the dependencies in {PINS}.")
@click.option("--image", is_flag=True, help="Build container images. It replaces `sam build`.")
@click.option("--python", metavar="VERSION", help=f"Ignore the template. Defaults to {PYTHON}.")
@click.option(
    "--architecture", type=click.Choice(MACHINES), help="Ignore the template. Defaults to x86_64."
)
def build(
    function: str,
    folder: Path | None,
    pin: bool,
    image: bool,
    python: str | None,
    architecture: str | None,
) -> None:
    """Build a function into DIR. `sam build` runs this for you."""
    root, table = project()
    if not (root / "pyproject.toml").is_file():
        raise click.ClickException("There is no project here: start one with `stoker init DIR`.")
    if not (pin or folder or image):
        raise click.UsageError("Give a function and a folder, or --pin. Or run `sam build`.")
    if image and (folder or python or architecture):
        raise click.UsageError("--image follows the template, and takes no folder or platform.")
    if image or ((root / "template.yaml").exists() and not (python or architecture)):
        target = from_template(root, function)
    else:
        is_image = Settings.read(table).is_image
        target = without_template(function, python, architecture, is_image=is_image)
    if pin:
        lock = building.pin(root, target)
        say(f"Pinned the dependencies in {PINS}" + (f", following {lock}." if lock else "."))
    if folder:
        _build(root, target, folder.resolve())
        say(f"Built {function} in {folder}.")
    if image:
        _build_images(root, target)


def _build(root: Path, target: Target, into: Path) -> None:
    for line in building.build(root, target, into):
        say(line)


def _build_images(root: Path, target: Target) -> None:
    if not target.is_image:
        raise click.ClickException(
            'The functions are zip files. Set package = "image" under [tool.stoker], '
            "and run `stoker template`."
        )
    with images.context(root) as folder:
        _build(root, target, folder)
        images.run_sam_build(root)
