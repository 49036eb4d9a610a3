"""Checking a user's code with mypy."""

import re
import subprocess
import sys

from tests.support.dispatching import ROOT


def assert_only_marked_errors(code, folder):
    """mypy must report the error that each line's comment names, and nothing else."""
    (folder / "user.py").write_text(code)
    command = [sys.executable, "-m", "mypy", "--follow-imports=silent", folder / "user.py"]
    report = subprocess.run(command, cwd=ROOT, capture_output=True, text=True).stdout
    found = re.findall(r"user\.py:(\d+): error: .*\[([\w-]+)\]$", report, re.MULTILINE)
    lines = enumerate(code.splitlines(), start=1)
    assert found == [(str(n), line.partition("# ")[2]) for n, line in lines if "# " in line], report
