"""Building the functions as container images."""

import shutil
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from stoker.deploy.settings import DOCKERFILE, IMAGE_CONTEXT
from stoker.model.errors import ConfigError


@contextmanager
def context(root: Path) -> Iterator[Path]:
    """Make Docker's context, and yield the folder in it to build the function into.

    It is deleted afterwards, so a plain `sam build` fails and cannot ship an earlier build's code.
    """
    if not shutil.which("sam"):
        raise ConfigError("`stoker build --image` runs `sam build`: put the SAM CLI on PATH.")
    folder = root / IMAGE_CONTEXT
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    try:
        shutil.copy(root / DOCKERFILE, folder)
        yield folder / "task"
    finally:
        shutil.rmtree(folder, ignore_errors=True)


def run_sam_build(root: Path) -> None:
    """Have SAM build each function's image. It reports to the terminal itself."""
    if subprocess.run(["sam", "build"], cwd=root, check=False).returncode:
        raise ConfigError("`sam build` could not build the images. Its own message is above.")
