"""Django's settings are global, so its tests run in a pytest of their own."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

PROJECT = Path(__file__).with_name("django_project")
ROOT = Path(__file__).parents[2]


@pytest.mark.parametrize("tests", ["as_a_worker.py", "in_a_transaction.py"])
def test_under_pytest_django(postgres, tests):
    environment = os.environ | {
        "DJANGO_SETTINGS_MODULE": "tests.integrations.django_project.settings",
        "STOKER_APP": "tests.integrations.django_project.jobs:app",
        "DATABASE_PORT": str(postgres.port),
        "DATABASE_NAME": postgres.name,
    }
    options = ["-q", "--tb=short", "--noconftest", "-o", "addopts=--import-mode=importlib"]
    command = [sys.executable, "-m", "pytest", *options, PROJECT / tests]
    result = subprocess.run(
        command, cwd=ROOT, env=environment, capture_output=True, text=True, timeout=600
    )
    assert result.returncode == 0, result.stdout + result.stderr
