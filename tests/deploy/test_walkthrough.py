"""The steps of docs/tutorial.md and docs/existing-project.md, as far as a job on ministack."""

import json
import os
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest
from uv import find_uv_bin

from tests.deploy.support import ROOT, copy_project, environment, run, tool, write
from tests.deploy.tools import for_ministack
from tests.support.local import eventually
from tests.support.manual import BLOCK, save_example, section

PAGE = (ROOT / "docs/existing-project.md").read_text()
TUTORIAL = (ROOT / "docs/tutorial.md").read_text()
UV = find_uv_bin()

DATABASE = """\
from sqlalchemy import create_engine
from sqlalchemy.orm import DeclarativeBase, Mapped, mapped_column, sessionmaker

engine = create_engine({url!r})
Session = sessionmaker(engine)


class Base(DeclarativeBase):
    pass


class Customer(Base):
    __tablename__ = "customers"
    id: Mapped[int] = mapped_column(primary_key=True)
    is_welcomed: Mapped[bool]


Base.metadata.create_all(engine)
"""


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    source = copy_project(tmp_path_factory.mktemp("source"))
    run(UV, "build", "--quiet", cwd=source)  # By way of the source archive.
    return next(source.glob("dist/*.whl")).as_uri()


@pytest.fixture
def follow(tmp_path, wheel, endpoint):
    """Takes a text's steps in a project, and returns what its last command printed."""
    tools = tmp_path / "tools"
    tools.mkdir()
    for program in (tool("sam", "sam"), Path(UV), Path(UV).with_name("uvx")):
        (tools / program.name).symlink_to(program)

    def shell(project, line):
        path = os.pathsep.join([f"{project}/.venv/bin", f"{tools}", environment()["PATH"]])
        # `uv pip` installs into UV_PYTHON, so that must be the project's own once it has one.
        own = project / ".venv/bin/python"
        python = str(own) if own.exists() else sys.executable
        variables = environment(
            PATH=path, STOKER=wheel, AWS_ENDPOINT_URL=endpoint, UV_PYTHON=python
        )
        answers = "y\n"  # `sam deploy` asks before it makes a change.
        done = subprocess.run(
            line, shell=True, cwd=project, env=variables, input=answers, capture_output=True,
            text=True, timeout=600,
        )  # fmt: skip
        assert done.returncode == 0, f"{line}\n{done.stdout[-3000:]}\n{done.stderr[-3000:]}"
        if line == "sam build":
            for_ministack.adapt(project)  # The step that docs/deploying.md gives for ministack.
        return done.stdout

    def follow(project, text):
        printed = None
        for _, language, code in BLOCK.findall(text.replace("mysite", project.name)):
            if language == "python":
                save_example(project, code)
            elif language == "text":
                assert all(line in " ".join(printed.split()) for line in code.splitlines()), printed
            else:
                printed = [shell(project, line) for line in code.splitlines()][-1]
        return printed

    follow.shell = shell
    return follow


def assert_welcomed(follow, project, stack):
    def finished():
        rows = json.loads(follow.shell(project, f"stoker --stack {stack} jobs list --json"))
        ended = [it for it in rows if it["state"] in ("succeeded", "failed")]
        return [it["state"] for it in ended if it["job"] == "send_welcome"]

    assert eventually(finished, 120) == ["succeeded"]
    follow.shell(project, "stoker doctor && stoker template --check")


def run_and_deploy(follow, project):
    assert "1 succeeded" in follow(project, section(PAGE, "Run the job"))
    follow(project, section(PAGE, "Deploy it"))
    assert_welcomed(follow, project, f"{project.name}-jobs")


def test_the_tutorial(tmp_path, follow):
    project = tmp_path / "shop"
    project.mkdir()

    follow(project, TUTORIAL)

    assert_welcomed(follow, project, "shop")
    waiting = follow.shell(project, "stoker --stack shop jobs list --state waiting --json")
    assert "send_tips" in [it["job"] for it in json.loads(waiting)]


def test_a_project_fresh_from_startproject(tmp_path, follow):
    run(sys.executable, "-m", "django", "startproject", "mysite", cwd=tmp_path)
    project = tmp_path / "mysite"
    run(UV, "venv", "--seed", "--python", sys.executable, cwd=project)
    # pip would take minutes over Stoker's dependencies.
    wanted = ("django", "-r", ROOT / "pyproject.toml", "--extra", "cli")
    run(UV, "pip", "install", "-c", ROOT / "requirements-dev.txt", *wanted, cwd=project)

    follow(project, section(PAGE, "Django"))

    run_and_deploy(follow, project)
    elsewhere = "cd .. && stoker --stack mysite-jobs queues list || true"
    assert eventually(lambda: "default" in follow.shell(project, elsewhere), 150)  # After a tick.


def test_a_project_with_fastapi_and_sqlalchemy(tmp_path, follow):
    project, database = tmp_path / "shop", tmp_path / "shop.db"
    run(UV, "init", "--python", sys.executable, "--vcs", "git", "shop", "--bare", cwd=tmp_path)
    run(UV, "add", "--python", sys.executable, "fastapi", "sqlalchemy", cwd=project)
    code = {
        "shop/__init__.py": "",
        "shop/database.py": DATABASE.format(url=f"sqlite:///{database}"),
        "shop/main.py": "from fastapi import FastAPI\n\napi = FastAPI()\n",
    }
    write(project, code)

    follow(project, section(PAGE, "FastAPI, or any other project"))

    run_and_deploy(follow, project)
    with closing(sqlite3.connect(database)) as connection:
        assert connection.execute("select * from customers").fetchall() == [(7, 1), (8, 1)]
