import subprocess
import sys

from tests.support.dispatching import ROOT


def python(*arguments):
    """Run Python in the repository's folder, require success, and return what it printed."""
    command = [sys.executable, *arguments]
    ran = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=600)
    assert ran.returncode == 0, ran.stdout + ran.stderr
    return ran.stdout
