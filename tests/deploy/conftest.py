import shutil
import sys
from functools import partial

import boto3
import pytest

from tests.deploy.support import (
    ROOT,
    background,
    copy_project,
    environment,
    free_port,
    is_listening,
    sam,
    tool,
)
from tests.support.local import eventually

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


@pytest.fixture(scope="module")
def endpoint(tmp_path_factory):
    folder, port = tmp_path_factory.mktemp("ministack"), free_port()
    endpoint = f"http://127.0.0.1:{port}"
    variables = environment(
        BIND_HOST="127.0.0.1",
        MINISTACK_HOST="127.0.0.1",
        GATEWAY_PORT=f"{port}",
        AWS_ENDPOINT_URL=endpoint,
        IOT_MTLS_ENABLED="0",
        SFTP_ENABLED="0",
        TMPDIR=f"{folder}",
    )
    with background(tool("ministack", "ministack"), log=folder / "log", cwd=folder, env=variables):
        eventually(lambda: is_listening(port))
        yield endpoint


@pytest.fixture(scope="module")
def client(endpoint):
    return partial(boto3.client, endpoint_url=endpoint)
