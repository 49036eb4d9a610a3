"""An import that would fail on Lambda is found before a deploy."""

import sys

import pytest

from stoker.deploy import sources
from stoker.deploy.deployment import EntryPoints
from stoker.deploy.imports import ImportGraph
from tests.deploy.support import tool, write

PROJECT = {
    ".gitignore": "local_settings.py\n",
    "functions/worker.py": "from . import app",
    "functions/web.py": "import uvicorn",  # It is shipped, but no handler imports it.
    "config/__init__.py": "",
    "config/settings.py": "INSTALLED_APPS = ['django.contrib.auth'] + ['shop.apps.ShopConfig']",
    "config/local_settings.py": "",
    "shop/__init__.py": "",
    "shop/models.py": "import PIL",
    "shop/mail/send.py": "",
    "built/django/__init__.py": "",
    "built/_speedups.cpython-313-aarch64-linux-gnu.so": "",
    "built/stoker/handlers/__init__.py": "",
}
SETTINGS = "import os\nos.environ.setdefault('DJANGO_SETTINGS_MODULE', 'config.settings')"


@pytest.fixture
def missing(tmp_path):
    def missing(code, *include, python=sys.executable, has_other_paths=False, settings=None):
        write(tmp_path, PROJECT | {"functions/app.py": code})
        files = sources.choose(tmp_path, list(include))
        graph = ImportGraph(tmp_path, files, EntryPoints("functions.worker", settings), python)
        others = graph.uninstalled(tmp_path / "built", has_other_paths=has_other_paths)
        return [(it.is_fatal, f"{it.problem} {it.fix}") for it in (*graph.omitted(), *others)]

    return missing


@pytest.mark.parametrize(
    ("code", "include", "says"),
    [
        ("import shop.models", [], 'Add "shop/**/*.py"'),
        ("def job():\n    if late:\n        from shop import models", [], "app.py:3 imports shop,"),
        ("from shop.mail import send", ["shop/*.py"], 'Add "shop/mail/**/*.py"'),
        ("from shop import models", ["shop/__init__.py"], 'Add "shop/models.py"'),
        ("importlib.import_module('shop')", [], "imports shop,"),
        ("try:\n    import shop\nexcept ImportError:\n    raise SystemExit", [], "imports shop,"),
        ("from config.local_settings import *", ["config/*.py"], "git ignores config/local_"),
        (SETTINGS, [], 'Add "config/**/*.py"'),
        (SETTINGS, ["config/*.py"], "config/settings.py:1 imports shop,"),
        (SETTINGS, ["config/*.py", "shop/*.py"], "shop/models.py:1 imports PIL, which is not in"),
        ("\ufeffimport requests.auth\r\n", [], "Add its package to the project's"),
        ("from stoker.testing import harness", [], "stoker.testing, which is not in"),
    ],
)
def test_an_import_that_would_fail_is_fatal_and_named(missing, code, include, says):
    [(is_fatal, text)] = missing(code, *include)

    assert is_fatal
    assert says in text


@pytest.mark.parametrize(
    "code",
    [
        "import json, django.db, _speedups, stoker.handlers\nfrom stoker import App",
        "try:\n    from config.local_settings import *\nexcept ImportError:\n    pass",
        "with contextlib.suppress(ModuleNotFoundError):\n    import shop",
        "def job():\n    if typing.TYPE_CHECKING:\n        import shop",
        "if DEBUG:\n    import debug_toolbar",
        "if __name__ == '__main__':\n    import functions.web",
        "logger = Logger(service='shop')\n'''\nimport shop\n'''",
        "from config import local_settings_path",
        "import shop.mail.send",
    ],
)
def test_code_that_works_on_lambda_is_not_reported(missing, code):
    assert missing(code, "config/*.py", "shop/mail/*.py") == []


@pytest.mark.parametrize(
    ("code", "has_other_paths"),
    [
        ("def report():\n    import pandas", False),
        ("def serve():\n    from . import web", False),
        ("def debug():\n    import config.local_settings", False),
        ("import sys\nsys.path.append('vendor')\nimport pandas", False),
        ("import pandas", True),
    ],
)
def test_an_import_that_may_not_fail_is_a_warning(missing, code, has_other_paths):
    [(is_fatal, _)] = missing(code, "config/*.py", has_other_paths=has_other_paths)

    assert not is_fatal


def test_the_templates_django_settings_replace_the_default_in_the_code(missing):
    assert missing(SETTINGS, "config/*.py", settings="config") == []

    [(_, text)] = missing("", "config/*.py", settings="config.settings")
    assert "imports shop," in text


def test_code_is_read_by_the_functions_own_python(missing):
    [(_, text)] = missing("type Id = int\nimport cgi", python=tool("runtime", "python"))

    assert "imports cgi" in text
