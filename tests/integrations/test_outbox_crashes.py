"""Real producers get SIGKILL just before and just after their commit."""

import json
import os
import subprocess
import sys

import pytest
from sqlalchemy import NullPool, create_engine, text

from stoker.backends.location import Location
from stoker.local.services import Services
from tests.support.dispatching import ROOT
from tests.support.postgres import Database

on_each_library = pytest.mark.parametrize("library", ["django", "sqlalchemy", "async_sqlalchemy"])


def jobs_of(order):
    return [f"{order} {kind}" for kind in ("call", "link", "member", "unique")]


@pytest.fixture(params=["aws", "redis", "same database"])
def environment(request, database_url):
    """The environment of a process on each kind of back end."""
    if request.param == "aws":
        with Services(["default"]) as services:
            yield services.environment()
        return
    url = request.getfixturevalue("redis_url") if request.param == "redis" else database_url
    Location.choose(url).connect().schema.migrate()
    yield os.environ | {"STOKER_BACKEND": url}


@on_each_library
def test_the_jobs_run_if_and_only_if_the_data_was_committed(library, database_url, environment):
    check_crashes(library, database_url, environment)


@on_each_library
@pytest.mark.parametrize("is_same_database", [False, True])
def test_the_same_holds_behind_pgbouncer(library, is_same_database, postgres, pooler, redis_url):
    url = Database(pooler, postgres.name).url("postgresql+psycopg")
    backend = url if is_same_database else redis_url
    Location.choose(backend).connect().schema.migrate()
    check_crashes(library, url, os.environ | {"STOKER_BACKEND": backend, "BEHIND_PGBOUNCER": "1"})


def check_crashes(library, database_url, environment):
    with create_engine(database_url, poolclass=NullPool).begin() as connection:
        connection.execute(text("create table orders (name varchar(20))"))
    command = [sys.executable, "-m", "tests.integrations.crashing_shop", library, database_url]
    result = subprocess.run(
        command, cwd=ROOT, env=environment, capture_output=True, text=True, timeout=300
    )
    assert result.returncode == 0, result.stderr
    inserted = ["after call"] if environment.get("STOKER_BACKEND") == database_url else []
    assert json.loads(result.stdout.splitlines()[-1]) == {
        "exits": [0, -9, -9],
        "orders": ["after", "spared"],
        "before the tick": inserted + jobs_of("spared"),
        "ran": jobs_of("after") + jobs_of("spared"),
        "schedules": ["after", "spared"],
        "left": 0,
    }, result.stdout + result.stderr
