import shutil
import sys

import pytest

from tests.deploy.support import ROOT, copy_project, sam, tool

STRAYS = (".env", "notes.txt", "functions/.env", "functions/keys.json", "functions/test_app.py")


@pytest.fixture(scope="session")
def built(tmp_path_factory):
    """This project as it is after `make run`, with some litter, and then after `sam build`."""
    tool("sam", "sam")
    project = copy_project(tmp_path_factory.mktemp("built"))
    (project / ".venv").symlink_to(sys.prefix)
    for name in STRAYS:
        (project / name).write_text("# litter\n")
    shutil.copy(ROOT / "tests/deploy/unruly.py", project / "functions")
    with (project / "functions/app.py").open("a") as app:
        app.write("import functions.unruly\n")
    sam("build", cwd=project)
    return project


@pytest.fixture
def project(tmp_path, monkeypatch):
    """A copy of this project to change, as the working folder."""
    monkeypatch.chdir(copy_project(tmp_path / "project"))
    monkeypatch.setattr(sys, "path", list(sys.path))
    return tmp_path / "project"
