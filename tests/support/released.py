"""The released version, importable beside this one as `stoker_released`."""

import importlib
import io
import os
import re
import subprocess
import sys
import tarfile
import tempfile
from functools import cache
from pathlib import Path

import pytest

COMMIT = "8f6f6f5"
PACKAGE = "stoker_released"
ROOT = Path(__file__).parents[2]


def released(module=""):
    """A module of the released version, such as `released("engine")`."""
    _unpack()
    return importlib.import_module(f"{PACKAGE}.{module}".rstrip("."))


@cache
def _unpack():
    archive = subprocess.run(
        ["git", "archive", f"{COMMIT}:runtime/stoker"], cwd=ROOT, capture_output=True
    )
    if archive.returncode:
        give_up = pytest.fail if os.environ.get("STOKER_REQUIRE_TOOLS") else pytest.skip
        give_up(f"This checkout has no history, so the released version {COMMIT} is missing.")
    folder = tempfile.TemporaryDirectory(prefix="stoker-released-")
    package = Path(folder.name, PACKAGE)
    with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
        files.extractall(package, [file for file in files if file.isfile()], filter="data")
    for path in package.rglob("*.py"):
        path.write_text(re.sub(r"\bfrom stoker\b", f"from {PACKAGE}", path.read_text()))
    sys.path.append(folder.name)
    return folder  # Removed when the process ends.
