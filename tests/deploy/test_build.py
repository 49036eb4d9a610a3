"""`sam build`, and the `stoker build` that it runs."""

import shutil
import subprocess
from importlib.metadata import distributions
from pathlib import Path

import pytest
from click.testing import CliRunner

from stoker.cli.root import stoker
from stoker.deploy import sources
from tests.deploy.support import FUNCTIONS, ROOT, edit, environment, run, sam, tool


@pytest.fixture(params=FUNCTIONS)
def function(built, request):
    return built / ".aws-sam/build" / request.param


@pytest.fixture
def build(project):
    tool("runtime", "python")  # With it, this machine is known to have Python 3.13.
    return lambda *words: CliRunner().invoke(stoker, ["build", *(words or ("Worker", "out"))])


def native_modules(folder):
    return {path.name.split(".", 1)[1] for path in folder.rglob("*.so")}


def test_the_template_passes_the_linter():
    for template in ("template.yaml", "queue-alarms.yaml"):
        assert (
            "is a valid SAM Template" in sam("validate", "--lint", "-t", template, cwd=ROOT).stdout
        )


def test_a_function_holds_the_pinned_packages_and_no_others(function):
    found = {
        f"{it.name.lower().replace('_', '-')}=={it.version}"
        for it in distributions(path=[str(function)])
        if it.name != "stoker"
    }
    assert found == set((ROOT / "functions/requirements.txt").read_text().split())
    assert not any(
        it.startswith(("moto", "click", "rich", "flask", "pytest", "uv")) for it in found
    )
    assert native_modules(function) == {"cpython-313-x86_64-linux-gnu.so"}


def test_a_function_holds_no_stray_file(function):
    packaged = {Path(f) for it in distributions(path=[str(function)]) for f in it.files or ()}
    files = {path.relative_to(function) for path in function.rglob("*") if path.is_file()}
    rest = {path for path in files - packaged if path.suffix != ".pyc"}

    code = {f"functions/{path.name}" for path in (ROOT / "functions").glob("*.py")}
    assert {str(p) for p in rest if not p.parts[0].startswith("stoker")} == code | {
        "functions/unruly.py"
    }
    parts = {path.name for path in (function / "stoker").iterdir()}
    assert "execution" in parts
    assert not parts & {"cli", "dashboard", "deploy", "local", "testing"}
    assert not list(function.rglob("direct_url.json"))


def test_the_handlers_import_from_the_build_alone_and_compile_nothing(function):
    script = "import functions.worker, functions.scheduler, boto3, pynamodb.models"
    command = [tool("runtime", "python"), "-BSv", "-c", script]
    done = subprocess.run(command, cwd=function, capture_output=True, text=True, check=True)

    loaded = [it for it in done.stderr.splitlines() if it.startswith("# code object from")]
    ours = [line for line in loaded if str(function) in line]
    assert len(ours) > 100
    assert all(line.endswith(".cpython-313.pyc'") for line in ours)


def test_bytecode_does_not_depend_on_the_times_that_a_zip_file_keeps(function):
    unchecked_hash, checked_hash = b"\x01\0\0\0", b"\x03\0\0\0"
    own = set(function.glob("functions/**/*.pyc"))
    assert {path.read_bytes()[4:8] for path in own} == {checked_hash}
    assert {it.read_bytes()[4:8] for it in set(function.rglob("*.pyc")) - own} == {unchecked_hash}


def test_an_edit_to_the_built_code_takes_effect(built, tmp_path):
    shutil.copytree(built / ".aws-sam/build/Worker/functions", tmp_path / "functions")
    (tmp_path / "functions/services.py").write_text("print('edited')")

    done = run(tool("runtime", "python"), "-Bc", "import functions.services", cwd=tmp_path)

    assert done.stdout == "edited\n"


def test_the_build_follows_the_architecture_and_ships_what_is_included(project, build):
    edit(project / "template.yaml", "[x86_64]", "[arm64]")
    edit(project / "pyproject.toml", "[tool.stoker]", '[tool.stoker]\ninclude = ["bin/*"]')
    (project / "bin").mkdir()
    for name in ("convert", ".env", "key.pem"):
        (project / "bin" / name).touch()
    (project / ".gitignore").write_text("*.pem\n")
    edit(project / "functions/services.py", "time.sleep(3_600)", "import pandas")

    result = build()

    assert result.exit_code == 0
    assert native_modules(project / "out") == {"cpython-313-aarch64-linux-gnu.so"}
    assert [path.name for path in (project / "out/bin").iterdir()] == ["convert"]
    assert "Left out bin/.env" in result.output
    assert "Left out bin/key.pem, which git ignores" in result.output
    line = (project / "functions/services.py").read_text().partition("import pandas")[0].count("\n")
    assert f"Warning: functions/services.py:{line + 1} imports pandas" in result.output


@pytest.mark.parametrize(
    "statement",
    [
        "import functions.ab_test",
        "\ufefffrom functions.ab_test import variant",
        "def job():\n    from . import (\r\n        services,\r\n        ab_test,\r\n    )",
        "from functions import services, \\\n    ab_test",
    ],
)
def test_a_module_named_like_a_test_is_shipped_if_it_is_imported(project, statement):
    files = {
        "app.py": statement,
        "ab_test.py": "from .tests.names import NAMES",
        "tests/__init__.py": "",
        "tests/names.py": "",
        "tests/test_app.py": "import functions.conftest",
        "conftest.py": "",
    }
    (project / "functions/tests").mkdir()
    for name, text in files.items():
        (project / "functions" / name).write_text(text)

    chosen = sources.choose(project, [])

    assert {Path("functions/ab_test.py"), Path("functions/tests/names.py")} <= chosen.shipped
    assert chosen.strays == {Path("functions/tests/test_app.py"), Path("functions/conftest.py")}


def test_a_file_named_in_full_and_a_linked_folder_are_shipped(project):
    for name in ("functions/ab_test.py", "functions/.rules", "events/shared.py"):
        (project / name).touch()
    (project / "functions/linked").symlink_to("../events")

    shipped = sources.choose(project, ["functions/ab_test.py", "functions/.rules"]).shipped

    assert {"ab_test.py", ".rules", "shared.py"} <= {path.name for path in shipped}


def test_a_file_that_a_dependency_has_too_is_refused(project, build):
    edit(project / "pyproject.toml", "[tool.stoker]", '[tool.stoker]\ninclude = ["boto3/*"]')
    (project / "boto3").mkdir()
    (project / "boto3/session.py").touch()

    assert "A dependency has a file boto3/session.py too" in build().output


@pytest.mark.parametrize("words", ["build --cached", "sync --stack-name shop --s3-bucket code"])
def test_a_cached_build_is_refused_as_it_would_go_stale(project, tmp_path, words):
    command = [tool("sam", "sam"), *words.split()]
    env = environment(__SAM_CLI_APP_DIR=f"{tmp_path}")
    done = subprocess.run(command, env=env, input="y\n", capture_output=True, text=True)

    assert done.returncode == 1
    assert "would ship stale code" in done.stderr
    assert not list(project.glob(".aws-sam/cache/*"))


def test_a_dependency_is_refused_until_it_is_pinned(project, build):
    pins = project / "functions/requirements.txt"
    before = set(pins.read_text().split())
    edit(project / "pyproject.toml", "dependencies = [", 'dependencies = ["idna",')

    refused = build()
    assert refused.exit_code == 1
    assert "pins no version of idna: run `stoker build --pin`" in refused.output

    pinned = build("--pin")
    assert pinned.exit_code == 0, pinned.output
    assert [line.split("==")[0] for line in set(pins.read_text().split()) ^ before] == ["idna"]


@pytest.mark.parametrize(
    ("path", "old", "new", "error"),
    [
        ("functions/app.py", "app = App(", "app = = App(", "SyntaxError"),
        ("functions/services.py", "import time", "import runtime.stoker", 'Add "runtime/stoker/**'),
        ("functions/services.py", "import time", "import cgi", "imports cgi, which is not in"),
        ("template.yaml", "[x86_64]", "[!Ref Machine]", "Architectures written out"),
        ("template.yaml", "  Worker:", "  Workers:", "Did you mean 'Workers'?"),
        ("pyproject.toml", "[tool.stoker]", '[tool.stoker]\ninclude = "a"', "is a list"),
        ("pyproject.toml", "[tool.stoker]", '[tool.stoker]\ninclude = ["a/*"]', "matches no file"),
        ("pyproject.toml", "[tool.stoker]", '[tool.stoker]\ninclude = ["../*"]', "outside"),
    ],
)
def test_a_project_that_cannot_be_built_is_told_why(project, build, path, old, new, error):
    edit(project / path, old, new)

    result = build()

    assert result.exit_code == 1
    assert error in result.output
    assert not list(project.glob("out/*"))


def test_a_build_overwrites_nothing(build):
    assert "is not an empty folder" in build("Worker", "functions").output


def test_a_machine_that_cannot_get_python_is_told_what_to_install(build, monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setenv("UV_PYTHON_INSTALL_DIR", str(tmp_path / "pythons"))
    monkeypatch.setenv("UV_PYTHON_DOWNLOADS", "never")

    assert "Put python3.13 on PATH" in build().output
