"""Commands in a project whose settings need an environment variable that is not set."""

import sys

import pytest

from stoker.api.loading import load_app
from tests.deploy.support import run

PROJECT = """
[tool.stoker]
app = "shop:app"

[tool.stoker.secrets]
SHOP_KEY = "ssm:/shop/key"
SHOP_TOKEN = "ssm:/shop/token"
SHOP_URL = "ssm:/shop/url"
"""

DJANGO_APP = """
import os, django, stoker

os.environ["DJANGO_SETTINGS_MODULE"] = "shop_settings"
django.setup()
app = stoker.App()
"""

WRAPPED = """
try:
    os.environ["SHOP_KEY"]
except KeyError as error:
    raise RuntimeError("Not configured.") from error
"""


@pytest.fixture
def stoker(tmp_path):
    (tmp_path / "pyproject.toml").write_text(PROJECT)
    (tmp_path / "shop.py").write_text(DJANGO_APP)
    (tmp_path / "job.json").write_text('{"job": "ping"}')

    def stoker(line, settings='SECRET_KEY = os.environ["SHOP_KEY"]', **variables):
        (tmp_path / "shop_settings.py").write_text(f"import os\n{settings}")
        command = (sys.executable, "-m", "stoker", *line.split())
        return run(*command, cwd=tmp_path, check=False, **variables)

    return stoker


@pytest.mark.parametrize(
    "line", ["template", "doctor", "run job.json", "--backend sqlite:///jobs.db work"]
)
def test_the_error_names_the_variable_its_line_and_the_fix(stoker, line):
    done = stoker(line, SHOP_URL="hunter2")

    assert done.returncode == 1
    assert "shop_settings.py, line 2, needs the environment variable SHOP_KEY" in done.stderr
    assert "export SHOP_KEY=" in done.stderr
    assert "Also not set here: SHOP_TOKEN." in done.stderr
    assert "Traceback" not in done.stderr
    assert "hunter2" not in done.stdout + done.stderr


def test_a_placeholder_is_enough_for_the_template(stoker, tmp_path):
    assert stoker("template", SHOP_KEY="placeholder").returncode == 0
    assert "placeholder" not in (tmp_path / "template.yaml").read_text()


def test_an_error_that_is_raised_from_the_missing_variable_is_explained_too(stoker):
    assert "export SHOP_KEY=" in stoker("template", WRAPPED).stderr


def test_a_command_that_can_do_without_the_code_says_how(stoker):
    said = stoker("queues list").stderr

    assert "export SHOP_KEY=" in said
    assert "pass --stack NAME or --backend URL" in said


@pytest.mark.parametrize("line", ["template", "run job.json"])
def test_a_variable_that_the_local_stack_hides_needs_a_default(stoker, line):
    said = stoker(line, 'os.environ["AWS_STORAGE_BUCKET_NAME"]', AWS_STORAGE_BUCKET_NAME="b").stderr

    assert 'os.environ.get("AWS_STORAGE_BUCKET_NAME", "local")' in said
    assert "export" not in said


@pytest.mark.parametrize(
    "source", ["{}['KEY']", "import os\ntry: os.environ['SHOP_KEY']\nexcept KeyError: {}['KEY']"]
)
def test_any_other_key_error_is_left_as_it_is(tmp_path, monkeypatch, source):
    monkeypatch.setattr(sys, "path", list(sys.path))
    (tmp_path / "faulty.py").write_text(source)

    with pytest.raises(KeyError, match="'KEY'"):
        load_app("faulty:app", tmp_path)
