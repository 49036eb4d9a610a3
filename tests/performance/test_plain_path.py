"""A job that uses no feature runs no feature's code, and its path stays short enough to read."""

import subprocess
import sys
from pathlib import Path

import pytest

from stoker import rate_limit
from tests.performance.tracing import trace

ROOT = Path(__file__).parents[2]
DELIVERY_FILES = 23
"""Includes the memory back end and the test harness."""


def features(files):
    return {file.split("/")[1] for file in files if file.startswith("features/")}


@pytest.mark.parametrize("track", [True, False])
def test_a_plain_job_runs_no_code_of_any_feature(track):
    dispatching, delivering = trace(track=track)
    assert features(dispatching) == features(delivering) == set()


@pytest.mark.parametrize(
    ("feature", "options"),
    [("unique", {"unique": "{n}"}), ("limits", {"middleware": [rate_limit("api", 10, per=1)]})],
)
def test_a_job_with_one_feature_runs_that_one_alone(feature, options):
    dispatching, delivering = trace(**options)
    assert features(dispatching | delivering) == {feature}


def test_a_plain_delivery_crosses_few_files():
    # In a new process, because the libraries that other tests import turn on integrations.
    command = [sys.executable, "-m", "tests.performance.tracing"]
    files = subprocess.check_output(command, cwd=ROOT, text=True).split()
    assert "execution/executor.py" in files
    assert len(files) <= DELIVERY_FILES, files
