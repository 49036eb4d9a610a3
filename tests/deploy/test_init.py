"""`stoker init`, and the project that it writes."""

import json
import os
import sys
import tomllib
from pathlib import Path

import pytest
from click.testing import CliRunner
from uv import find_uv_bin

from stoker.cli.root import stoker
from stoker.deploy import starter
from tests.deploy.support import ROOT, copy_project, environment, run, sam, tool

SHARED = ("sam-local.json", "functions/requirements.txt")


def init(*words):
    return CliRunner().invoke(stoker, ["init", *map(str, words)])


def dependencies(folder):
    return tomllib.loads((folder / "pyproject.toml").read_text())["project"]["dependencies"]


def as_git_url(source):
    git = ("git", "-c", "user.name=test", "-c", "user.email=test@example.com")
    for words in (["init"], ["add", "."], ["commit", "-m", "Start"]):
        run(*git, *words, cwd=source)
    commit = run("git", "rev-parse", "HEAD", cwd=source).stdout.strip()
    return f"git+{source.as_uri()}@{commit}"


def test_a_new_project_from_a_git_url_runs_tests_and_builds(tmp_path):
    tool("sam", "sam")
    url = as_git_url(copy_project(tmp_path / "source"))
    home, shop = tmp_path / "env", tmp_path / "a b"
    run(find_uv_bin(), "venv", "--python", sys.executable, home, cwd=tmp_path)
    pins = ("--constraints", ROOT / "requirements-dev.txt")
    run(find_uv_bin(), "pip", "install", "-p", home, *pins, f"stoker[cli] @ {url}", cwd=tmp_path)
    active = {"PATH": f"{home / 'bin'}{os.pathsep}{environment()['PATH']}"}

    run("stoker", "init", shop, cwd=tmp_path, **active)

    assert dependencies(shop) == [f"stoker @ {url}"]
    assert all((shop / name).read_bytes() == (ROOT / name).read_bytes() for name in SHARED)
    run("stoker", "doctor", cwd=shop, **active)
    run("stoker", "template", "--check", cwd=shop, **active)
    rows = json.loads(run("stoker", "run", "--json", "events", cwd=shop, **active).stdout)
    assert {(row["job"], row["state"]) for row in rows} == {
        ("send_welcome", "succeeded"),
        ("expire_carts", "succeeded"),
    }
    sam("build", cwd=shop)  # This shell has no stoker on its path, so the build must install it.
    assert "2 passed" in run("make", "test", cwd=shop).stdout
    for function in ("Worker", "Scheduler"):
        script = "import functions.worker, functions.scheduler"
        run(tool("runtime", "python"), "-Sc", script, cwd=shop / ".aws-sam/build" / function)
    assert not (shop / ".aws-sam/build/Worker/moto").exists()


def test_what_a_project_shares_with_this_repository_has_one_source():
    for name in (*SHARED, "samconfig.toml", "functions/Makefile", "functions/worker.py"):
        assert (starter.SCAFFOLD / f"{name}.tmpl").samefile(ROOT / name)


@pytest.mark.parametrize("name", ["template.yaml", "tests/test_app.py", "functions"])
def test_nothing_is_written_if_a_file_is_in_the_way(tmp_path, name):
    (tmp_path / name).parent.mkdir(exist_ok=True)
    (tmp_path / name).write_text("mine")

    result = init(tmp_path)

    assert result.exit_code == 1
    assert f"would overwrite {tmp_path / name}" in result.output
    assert [path.read_text() for path in tmp_path.rglob("*") if path.is_file()] == ["mine"]


def test_a_link_to_nowhere_is_not_written_through(tmp_path):
    (tmp_path / "README.md").symlink_to(tmp_path / "elsewhere")

    assert init(tmp_path).exit_code == 1
    assert not (tmp_path / "elsewhere").exists()


def test_a_folder_may_hold_other_files_already(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("notes.txt").write_text("mine")

    assert init(".").exit_code == 0
    assert Path("notes.txt").read_text() == "mine"
    assert dependencies(tmp_path) == [f"stoker @ {ROOT.as_uri()}"]


@pytest.mark.parametrize(
    ("folder", "name"),
    [
        ("My_Shop 2", "my-shop-2"),
        ("2027", "jobs-2027"),
        ("local", "jobs-local"),
        ("stoker", "jobs-stoker"),
        ("店", "jobs"),
        ("a" * 200, "a" * 50),
    ],
)
def test_any_folder_gives_a_name_fit_for_a_stack(tmp_path, folder, name):
    init(tmp_path / folder)

    config = tomllib.loads((tmp_path / folder / "samconfig.toml").read_text())
    names = [config[it]["deploy"]["parameters"]["stack_name"] for it in list(config)[1:]]
    assert names == [name, f"{name}-staging", f"{name}-production"]


def test_a_project_never_depends_on_a_bare_name(tmp_path, monkeypatch):
    monkeypatch.setattr("importlib.metadata.PathDistribution.read_text", lambda *_: None)

    assert "--source" in init(tmp_path / "shop").output
    assert "is not a URL, a file" in init(tmp_path / "shop", "--source", "missing.whl").output
    assert init(tmp_path / "shop", "--source", tmp_path).exit_code == 0
    assert dependencies(tmp_path / "shop") == [f"stoker @ {tmp_path.as_uri()}"]
