"""`stoker init` in a project that already has code."""

import shutil
import sys
import tomllib
from pathlib import Path

import django
import pytest
from click.testing import CliRunner

from stoker.cli.root import stoker
from stoker.deploy import requirements, sources
from stoker.deploy.deployment import EntryPoints
from stoker.deploy.existing.django import with_installed_app
from stoker.deploy.imports import ImportGraph
from tests.deploy.support import ROOT, edit, run, tool, write

URL = "git+https://git.example/stoker.git@0a1b"
UV = """\
# The shop.
[project]
name = "Web_Shop"
version = "1"
dependencies = [
    "fastapi",  # The web.
]

[tool.ruff]
line-length = 88  # As it was.
"""
POETRY = """\
[tool.poetry]
package-mode = false

[tool.poetry.dependencies]
python = "~3.12"
fastapi = { version = "^0.115", extras = ["standard"] }  # The web.
numpy = { version = "*", optional = true }

[tool.poetry.group.test.dependencies]
pytest = "*"

[build-system]
requires = ["poetry-core"]
"""
JOB = "from mysite.background import app\nfrom polls import models\n\n@app.job\ndef count(): ...\n"


@pytest.fixture
def root(tmp_path):
    (tmp_path / "mysite").mkdir()
    return tmp_path / "mysite"


@pytest.fixture
def site(root):
    start_site(root)
    return root


def start_site(folder):
    run(sys.executable, "-m", "django", "startproject", "mysite", ".", cwd=folder)
    run(sys.executable, "-m", "django", "startapp", "polls", cwd=folder)
    edit(folder / "mysite/settings.py", "INSTALLED_APPS = [", "INSTALLED_APPS = [\n    'polls',")
    write(folder, {"polls/jobs.py": JOB})


def init(root, files=(), source=URL):
    """Run it twice, since the second run must change nothing."""
    write(root, dict(files))
    first = CliRunner().invoke(stoker, ["init", str(root), "--source", source])
    assert first.exit_code == 0, first.output
    before = contents(root)
    second = CliRunner().invoke(stoker, ["init", str(root), "--source", source])
    assert "Nothing was missing" in second.output
    assert contents(root) == before
    return first.output


def refusal(root, files):
    write(root, files)
    before = contents(root)
    result = CliRunner().invoke(stoker, ["init", str(root), "--source", URL])
    assert (result.exit_code, contents(root)) == (1, before)
    return result.output


def contents(root):
    return {path: path.read_bytes() for path in root.rglob("*") if path.is_file()}


def toml(root, name="pyproject.toml"):
    return tomllib.loads((root / name).read_text("utf-8-sig"))


def selection(root):
    return sources.of_project(root, toml(root)["tool"]["stoker"])


def shipped(root):
    files = selection(root)
    return {str(files.place(path)) for path in files.shipped if path.parts[0] != "functions"}


def command(root, *words):
    return run(sys.executable, "-m", "stoker", *words, cwd=root).stdout


def test_a_uv_project_keeps_every_line_and_is_told_each_change(root):
    files = {"pyproject.toml": UV, "uv.lock": "", "main.py": "", "shop/db.py": "", "tests/a.py": ""}

    output = init(root, files)

    lines = iter((root / "pyproject.toml").read_text().splitlines())
    assert all(line in lines for line in UV.splitlines())
    assert toml(root)["project"]["dependencies"] == ["fastapi", f"stoker @ {URL}"]
    assert toml(root)["dependency-groups"] == {"dev": [f"stoker[cli] @ {URL}"]}
    assert shipped(root) == {"main.py", "shop/db.py"}
    for path in contents(root).keys() - {root / name for name in files}:
        assert f"Wrote {path.relative_to(root)}\n" in output
    assert f"Updated pyproject.toml: added stoker @ {URL} to project.dependencies" in output
    assert "uv sync\n  stoker build --pin\n  sam build" in output
    stack = toml(root, "samconfig.toml")["default"]["deploy"]["parameters"]["stack_name"]
    assert stack == "web-shop-jobs"


def test_poetrys_own_tables_are_edited_and_built_from(root):
    output = init(root, {"pyproject.toml": POETRY})

    address = {"git": "https://git.example/stoker.git", "rev": "0a1b"}
    poetry = toml(root)["tool"]["poetry"]
    assert poetry["dependencies"]["stoker"] == address
    assert poetry["group"]["dev"]["dependencies"]["stoker"] == address | {"extras": ["cli"]}
    assert "poetry lock && poetry install" in output
    assert "Runtime: python3.12" in (root / "template.yaml").read_text()
    with requirements.listed(root) as listed:
        assert Path(listed).read_text().splitlines() == [
            "fastapi[standard] (>=0.115,<0.116)",
            f"stoker @ {URL}",
        ]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_a_requirements_file_keeps_its_encoding_and_line_endings(root, encoding):
    (root / "requirements.txt").write_bytes("# Café\r\nflask".encode(encoding))

    init(root)

    expected = f"# Café\r\nflask\r\nstoker @ {URL}\r\n"
    assert (root / "requirements.txt").read_bytes() == expected.encode(encoding)
    assert list(toml(root)) == ["tool"]
    with requirements.listed(root) as listed:
        assert listed == "requirements.txt"


@pytest.mark.parametrize("newline", [b"\r\n", b"\r"])
def test_settings_keep_their_line_endings(site, newline):
    path = site / "mysite/settings.py"
    path.write_bytes(before := path.read_bytes().replace(b"\n", newline))

    init(site)

    assert path.read_bytes().replace(b"    'mysite.background'," + newline, b"") == before
    assert path.read_bytes() != before


@pytest.mark.parametrize(
    ("files", "edited", "says"),
    [
        ({"requirements.txt": "a==1", "requirements.in": "a"}, "requirements.in", "Compile"),
        ({"requirements.txt": "a==1 --hash=sha256:0"}, None, "to what requirements.txt is made"),
        ({"requirements.txt": f"Stoker[cli] @ {URL}"}, None, "Take the extra cli off"),
        ({"requirements.txt": "stoker-extras"}, "requirements.txt", "pip install"),
        ({"requirements/base.txt": "a"}, "requirements/base.txt", "pip install"),
        ({"Pipfile": ""}, "functions/requirements.in", "List the packages"),
        ({"main.py": ""}, "requirements.txt", "List any other packages"),
    ],
)
def test_stoker_goes_in_the_list_that_people_edit(root, files, edited, says):
    assert says in init(root, files)

    found = [path for path, data in contents(root).items() if b"stoker @ " in data]
    assert found == ([root / edited] if edited else [])


def test_hatchling_is_allowed_a_dependency_with_a_url(root):
    init(root, {"pyproject.toml": UV + '[build-system]\nbuild-backend = "hatchling.build"\n'})

    assert toml(root)["tool"]["hatch"]["metadata"] == {"allow-direct-references": True}


def test_with_a_src_layout_the_app_is_in_the_package(root):
    init(root, {"pyproject.toml": UV, "src/aid/__init__.py": "", "src/web_shop/__init__.py": ""})
    with (root / "src/web_shop/background.py").open("a") as file:
        file.write("from . import db\n@app.job\ndef count(): ...\n")
    write(root, {"src/web_shop/db.py": ""})

    assert '"count"' in command(root, "schema")
    assert {"web_shop/background.py", "aid/__init__.py"} <= shipped(root)
    edit(root / "pyproject.toml", "src/web_shop/**/*.py", "src/web_shop/background.py")
    graph = ImportGraph(root, selection(root), EntryPoints("functions.worker"), sys.executable)
    assert [it.fix for it in graph.omitted()] == [
        'Add "src/web_shop/db.py" to include under [tool.stoker].'
    ]


def test_a_package_called_src_is_no_src_layout(root):
    init(root, {"pyproject.toml": UV, "src/main.py": "from src import db", "src/db.py": ""})

    assert shipped(root) == {"src/main.py", "src/db.py"}


@pytest.mark.parametrize(
    ("files", "says"),
    [
        ({"template.yaml": "Resources: {}"}, "needs the place of template.yaml"),
        ({"template.yml": "Resources: {}"}, "needs the place of template.yml"),
        ({"samconfig.toml": "version = 0.1"}, "needs the place of samconfig.toml"),
        ({"functions/worker.py": "print()"}, "needs the place of functions/worker.py"),
        ({"functions/requirements.txt": "flask"}, "needs the place of functions/requirements.txt"),
        ({"functions": "mine"}, "functions is not a folder"),
        ({"pyproject.toml": "[project"}, "is not TOML"),
        ({"pyproject.toml": "tool = 1"}, "a table is missing"),
        ({"pyproject.toml": "[project]\ndependencies = 'a'"}, "must be a list"),
        ({"pyproject.toml": "[project]\nrequires-python = '<3.10'"}, "needs Python 3.11"),
        ({"src/shop/background.py": "mine = 1"}, "shop.background is taken"),
        ({"manage.py": "import django"}, "names no settings"),
        ({"a/manage.py": "import django", "b/manage.py": "import django"}, "several Django"),
    ],
)
def test_nothing_is_written_unless_all_of_it_can_be(root, files, says):
    assert says in refusal(root, {"pyproject.toml": UV} | files)


@pytest.mark.parametrize(
    "path", ["template.yaml", "template.yml", "samconfig.toml", "functions/worker.py"]
)
def test_a_project_that_has_an_app_is_not_pointed_at_its_other_stack(root, path):
    files = {"pyproject.toml": f'{UV}[tool.stoker]\napp = "shop:app"\n', path: "# Mine."}

    assert f"needs the place of {path}" in refusal(root, files)


@pytest.mark.parametrize("name", ["jobsite", "acme-jobsearch", "a" * 60])
def test_the_stacks_names_are_valid_and_not_the_projects_own(root, name):
    init(root, {"pyproject.toml": UV.replace("Web_Shop", name)})

    config = toml(root, "samconfig.toml")
    assert config["default"]["deploy"]["parameters"]["stack_name"].endswith("-jobs")
    assert len(config["production"]["deploy"]["parameters"]["stack_name"]) <= 64


def test_a_password_in_the_source_is_neither_written_nor_printed(root):
    source = "git+https://ann:{}@git.example/stoker.git"

    result = CliRunner().invoke(stoker, ["init", str(root), "--source", source.format("hunter2")])

    assert (result.exit_code, contents(root)) == (1, {})
    assert "has a password" in result.output
    assert "hunter2" not in result.output
    assert "Wrote" in init(root, source=source.format("${TOKEN}"))


def test_a_new_project_lacks_nothing(root):
    assert "Wrote" in init(root)


def test_a_project_that_has_an_app_keeps_it(tmp_path):
    root = shutil.copytree(ROOT / "examples/django_shop", tmp_path / "shop")
    settings = (root / "config/settings.py").read_text()

    assert "stoker template" in init(root)

    assert "from config.worker import app" in (root / "functions/app.py").read_text()
    assert (root / "config/settings.py").read_text() == settings


WEB_PROCESS = """
import sys
from mysite.wsgi import application
from django.db import transaction
from mysite.background import app
from stoker.testing import harness

assert "polls.jobs" in sys.modules and "functions.app" not in sys.modules
with harness(app) as jobs:
    with transaction.atomic():
        app.call("count").dispatch()
        jobs.assert_not_dispatched()
    jobs.assert_dispatched(sys.modules["polls.jobs"].count.bind())
"""


def test_djangos_web_process_finds_the_jobs_and_waits_for_commits(site):
    write(site, {"polls/models.py": "from mysite.background import app\n"})

    init(site)

    run(sys.executable, "-c", WEB_PROCESS, cwd=site)
    assert "no issues" in run(sys.executable, "manage.py", "check", cwd=site).stdout


def test_manage_py_may_be_in_a_folder(root):
    (root / "backend").mkdir()
    start_site(root / "backend")

    init(root)

    assert '"count"' in command(root, "schema")
    assert {"polls/jobs.py", "mysite/settings.py"} <= shipped(root)


def test_a_build_has_the_apps_that_are_added_later_with_their_data(site):
    init(site)
    wanted = [
        *("blog/__init__.py", "blog/jobs.py", "blog/migrations/0001_initial.py"),
        *("blog/templates/blog/mail.txt", "blog/locale/es/LC_MESSAGES/django.mo"),
        *("templates/base.html", "locale/fr/LC_MESSAGES/django.mo", "apps/shop/__init__.py"),
    ]
    unwanted = [
        *("db.sqlite3", ".env", "blog/static/a.css", "blog/tests.py", "mysite/local.py"),
        *("media/upload.py", "env/pyvenv.cfg", "env/lib.py", "locale/de/LC_MESSAGES/django.po"),
    ]
    write(site, dict.fromkeys(wanted + unwanted, "") | {".gitignore": "*.mo\nlocal.py\n"})

    assert shipped(site) & {*wanted, *unwanted} == set(wanted)
    assert list(selection(site).uncompiled(site)) == [Path(unwanted[-1])]


IN_THE_FUNCTION = """
import functions.worker, sys
from django.db.migrations.loader import MigrationLoader
from django.template.loader import render_to_string
from django.utils import translation

assert "polls.jobs" in sys.modules
assert ("polls", "0001_initial") in MigrationLoader(None).disk_migrations
with translation.override("es"):
    print(render_to_string("polls/mail.txt"))
"""


def test_a_built_function_renders_an_apps_template_in_its_language(root, tmp_path):
    python, backend = tool("runtime", "python"), root / "backend"
    backend.mkdir()
    start_site(backend)
    migration = "from django.db import migrations\nclass Migration(migrations.Migration): ..."
    template = '{% load i18n %}{% translate "Flat Pages" %}'
    write(backend / "polls", {"migrations/0001_initial.py": migration})
    write(backend / "polls", {"templates/polls/mail.txt": template})
    # This translation is compiled already, and its own app is not installed.
    translated = Path(django.__file__).parent / "contrib/flatpages/locale/es"
    shutil.copytree(translated, backend / "polls/locale/es")
    init(root, source=str(ROOT))

    command(root, "build", "--pin", "Worker", tmp_path / "built")

    printed = run(python, "-Sc", IN_THE_FUNCTION, cwd=tmp_path / "built").stdout
    assert printed == "Páginas estáticas\n"


def test_the_imports_of_djangos_jobs_are_checked(site, tmp_path):
    init(site)
    write(site, {"polls/jobs.py": "import numpy", "unused/jobs.py": "import scipy"})
    graph = ImportGraph(site, selection(site), EntryPoints("functions.worker"), sys.executable)

    missing = graph.uninstalled(tmp_path, has_other_paths=False)

    assert {(it.problem.split(",")[0], it.is_fatal) for it in missing} >= {
        ("polls/jobs.py:1 imports numpy", True),
        ("unused/jobs.py:1 imports scipy", False),
    }


def test_split_settings_get_the_app_in_their_base_and_deploy_the_web_servers(site):
    base = (site / "mysite/settings.py").read_text()
    (site / "mysite/settings.py").unlink()
    local = "from .base import *\nINSTALLED_APPS = INSTALLED_APPS + []\n"
    files = {"base": base, "local": local, "production": "from .base import *\n"}
    write(site, {f"mysite/settings/{name}.py": text for name, text in files.items()})
    edit(site / "manage.py", "mysite.settings", "mysite.settings.local")
    edit(site / "mysite/wsgi.py", "mysite.settings", "mysite.settings.production")

    output = init(site)

    assert "Updated mysite/settings/base.py" in output
    assert (site / "mysite/settings/local.py").read_text() == local
    assert "up to date" in command(site, "template", "--check")
    assert "MODULE: mysite.settings.production" in (site / "template.yaml").read_text()


@pytest.mark.parametrize(
    "source",
    [
        "INSTALLED_APPS = [\n\t'a',  # First.\n\t# 'b',\n]\n",
        "INSTALLED_APPS = [\n    'a'\n]",
        "INSTALLED_APPS = [\n    'a',\n]  # All.\n",
        "INSTALLED_APPS = (\n    'a',\n)\nINSTALLED_APPS = INSTALLED_APPS + ()\n",
        "INSTALLED_APPS: list[str] = ['a']\n",
        "OWN = ['a']\nINSTALLED_APPS = (\n    OWN\n    + []\n)\n",
        "INSTALLED_APPS = (\n    [\n        'a',\n    ]\n)\n",
        "\f\nINSTALLED_APPS = ['a',\n]\n",
    ],
)
def test_the_app_is_installed_however_the_list_is_written(source):
    settings = {}
    exec(with_installed_app(source, "new", Path("settings.py")), settings)

    assert list(settings["INSTALLED_APPS"]) == ["a", "new"]
