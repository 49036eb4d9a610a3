"""`stoker migrate` creates the outbox, and Alembic leaves Stoker's tables alone."""

import os
import subprocess
import sys
import tomllib

import pytest
from sqlalchemy import NullPool, create_engine, inspect, text

from stoker.backends.location import Location
from tests.support.dispatching import ROOT

SHOP = """
from sqlalchemy import create_engine
from sqlalchemy.orm import sessionmaker
from stoker import App
from stoker.integrations.sqlalchemy import install

app = App()
install(app, sessionmaker(create_engine({url!r})))
"""
AUTOGENERATE = """
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from sqlalchemy import MetaData, create_engine
{imports}
with create_engine({url!r}).connect() as connection:
    context = MigrationContext.configure(connection, opts={{"include_schemas": True}})
    print([(change, table.name) for change, table in compare_metadata(context, MetaData())])
"""


@pytest.fixture
def python(tmp_path, database_url):
    (tmp_path / "shop.py").write_text(SHOP.format(url=database_url))
    environment = os.environ | {"STOKER_APP": "shop:app", "STOKER_STACK": "shop"}

    def run(*arguments):
        command = [sys.executable, *arguments]
        return subprocess.check_output(command, cwd=tmp_path, env=environment, text=True)

    return run


def has_outbox(engine):
    tables = inspect(engine)
    if engine.name == "sqlite":
        return tables.has_table("stoker_outbox")
    return tables.has_table("outbox", "stoker")


def test_migrate_prints_or_creates_the_table_on_aws_too(python, database_url):
    engine = create_engine(database_url, poolclass=NullPool)
    script = python("-m", "stoker", "migrate", "--sql")
    assert not has_outbox(engine)
    assert "has been created" in python("-m", "stoker", "migrate")
    assert has_outbox(engine)
    with engine.begin() as connection:
        for statement in script.split(";")[:-1]:
            connection.execute(text(statement))
    assert "CREATE TABLE" in script


def declare_the_plugin(folder):
    """Write the entry point as installing Stoker does."""
    declared = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["entry-points"]
    [(name, module)] = declared["alembic.plugins"].items()
    (info := folder / "stoker-0.dist-info").mkdir()
    (info / "METADATA").write_text("Name: stoker\nVersion: 0\n")
    (info / "entry_points.txt").write_text(f"[alembic.plugins]\n{name} = {module}\n")


@pytest.mark.parametrize(
    ("database_url", "through"),
    [("postgres", "the plugin"), ("sqlite", "install")],
    indirect=["database_url"],
)
def test_alembic_drops_none_of_stokers_tables(python, database_url, tmp_path, through):
    if through == "the plugin":
        pytest.importorskip("alembic", minversion="1.18")
        declare_the_plugin(tmp_path)
    for stack in (None, "my-shop"):
        Location.choose(database_url, stack).connect().schema.migrate()
    python("-m", "stoker", "migrate")
    with create_engine(database_url, poolclass=NullPool).begin() as connection:
        connection.execute(text("create table stoker_fans (id integer)"))
    script = AUTOGENERATE.format(url=database_url, imports="import shop" * (through == "install"))
    assert python("-c", script) == "[('remove_table', 'stoker_fans')]\n"
