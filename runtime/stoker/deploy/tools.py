"""Running the programs that a build needs."""

import os
import subprocess
from pathlib import Path

from uv import find_uv_bin

from stoker.model.errors import ConfigError


def run(doing: str, *command: str | Path, cwd: Path | None = None, stdin: str | None = None) -> str:
    """Run a command and return its output. If it fails, raise "Could not <doing>"."""
    done = subprocess.run(
        command, cwd=cwd, input=stdin, capture_output=True, text=True, errors="replace"
    )
    if done.returncode:
        raise ConfigError(f"Could not {doing}:\n{done.stdout}{done.stderr}".strip())
    return done.stdout.strip()


def uv(doing: str, *arguments: str | Path, cwd: Path | None = None) -> str:
    """Run uv quietly, as `run` does."""
    return run(doing, find_uv_bin(), "--quiet", *arguments, cwd=cwd)


def python(version: str) -> str:
    """Return the path of a version of Python, which uv fetches if the machine lacks it."""
    where = ("-c", "import sys; print(sys.executable)")
    try:
        # pyenv puts every version on the path, but runs only the one that is selected.
        selected = os.environ | {"PYENV_VERSION": version}
        return subprocess.check_output(
            [f"python{version}", *where], env=selected, text=True, stderr=subprocess.DEVNULL
        ).strip()
    except (OSError, subprocess.CalledProcessError):
        doing = f"find or fetch Python {version} to write the bytecode. Put python{version} on PATH"
        uv(doing, "python", "install", "--no-bin", version)
        return uv(doing, "python", "find", "--system", "--managed-python", version)
