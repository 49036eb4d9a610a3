import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.postgres import HOST, USER

SHOP = Path(__file__).parents[2] / "examples" / "django_shop"


@pytest.fixture
def in_the_shop(postgres, monkeypatch):
    """Run Python in the example's folder, on a database of its own. Gives what it printed."""
    for name in [name for name in os.environ if name.startswith(("PG", "SHOP_", "DJANGO_"))]:
        monkeypatch.delenv(name)
    server = {"PGHOST": HOST, "PGPORT": postgres.port, "PGUSER": USER, "PGDATABASE": postgres.name}
    for name, value in server.items():
        monkeypatch.setenv(name, str(value))
    monkeypatch.chdir(SHOP)

    def run(*words, environment=None):
        command = [sys.executable, *words]
        result = subprocess.run(command, env=environment, capture_output=True, text=True)
        assert result.returncode == 0, result.stdout + result.stderr
        return result.stdout

    return run
