"""Pinning and installing, with the real uv and a folder of small packages for an index."""

import io
import shutil
import sys
import tarfile
import zipfile

import pytest
from uv import find_uv_bin

from stoker.deploy import dependencies, lockfile
from stoker.model.errors import ConfigError
from tests.deploy.support import run, write

PYTHON = f"{sys.version_info.major}.{sys.version_info.minor}"
BACKEND = """
import shutil

def build_wheel(folder, config_settings=None, metadata_directory=None):
    shutil.copy({wheel!r}, folder)
    return {wheel!r}
"""


def metadata(name, version):
    return f"Metadata-Version: 2.2\nName: {name}\nVersion: {version}\n"


def wheel(folder, name, version, tag="py3-none-any"):
    path, info = folder / f"{name}-{version}-{tag}.whl", f"{name}-{version}.dist-info"
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr(f"{name}/__init__.py", "")
        archive.writestr(f"{info}/METADATA", metadata(name, version))
        archive.writestr(
            f"{info}/WHEEL", f"Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: {tag}\n"
        )
        archive.writestr(f"{info}/RECORD", "")
    return path


def sdist(index, name, tag):
    """A source distribution whose build gives a wheel with this tag, or fails if it has none."""
    built = wheel(index.parent, name, "1.0", tag)
    files = {
        "PKG-INFO": metadata(name, "1.0").encode(),
        "pyproject.toml": b"[build-system]\nrequires=[]\nbuild-backend='it'\nbackend-path=['.']",
        "it.py": BACKEND.format(wheel=built.name if tag else "missing").encode(),
        built.name: built.read_bytes(),
    }
    with tarfile.open(index / f"{name}-1.0.tar.gz", "w:gz") as archive:
        for path, data in files.items():
            member = tarfile.TarInfo(f"{name}-1.0/{path}")
            member.size = len(data)
            archive.addfile(member, io.BytesIO(data))


@pytest.fixture
def index(tmp_path, monkeypatch):
    index = tmp_path / "index"
    write(tmp_path, {"index/.keep": "", "uv.toml": "no-index = true\nfind-links = ['index']"})
    monkeypatch.setenv("UV_CONFIG_FILE", str(tmp_path / "uv.toml"))
    monkeypatch.setenv("UV_CACHE_DIR", str(tmp_path / "cache"))
    for version in ("5.2", "6.1"):
        wheel(index, "web_kit", version)
    return index


@pytest.fixture
def root(tmp_path, index):
    depend(tmp_path / "my shop", "Web.Kit")
    return tmp_path / "my shop"


def depend(root, requirement):
    project = f"name='shop'\nversion='1'\nrequires-python='>=3.11'\ndependencies=[{requirement!r}]"
    write(root, {"pyproject.toml": f"[project]\n{project}", dependencies.PINS: ""})


def install(root, machine="x86_64"):
    platform = f"{machine}-manylinux_2_34"
    shutil.rmtree(root / "out", ignore_errors=True)
    dependencies.install(root, root / "out", sys.executable, platform, itself=False)
    return root / "out"


def pin(root):
    dependencies.pin(root, PYTHON, lockfile.find(root, "shop"))
    return (root / dependencies.PINS).read_text().strip()


def test_a_requirements_file_may_name_a_path(root):
    helper = wheel(root, "helper", "1.0")
    settings = '[tool.stoker]\nrequirements = "needs.txt"'
    write(root, {"pyproject.toml": settings, "needs.txt": f"./{helper.name}\nweb-kit"})

    assert pin(root) == "web-kit==6.1"
    assert {path.name for path in install(root).glob("*.dist-info")} == {
        "helper-1.0.dist-info",
        "web_kit-6.1.dist-info",
    }


def test_a_pure_python_source_distribution_is_installed(root, index):
    sdist(index, "slugs", "py3-none-any")
    depend(root, "slugs")

    assert (install(root, "aarch64") / "slugs").is_dir()


@pytest.mark.parametrize("machine", ["x86_64", "aarch64"])
@pytest.mark.parametrize("tag", ["py3-none-linux_x86_64", None], ids=["compiles", "fails"])
def test_a_package_that_must_be_compiled_is_refused_with_the_fix(root, index, machine, tag):
    sdist(index, "psycopg2", tag)
    depend(root, "psycopg2")

    with pytest.raises(ConfigError, match=r"psycopg2 has no wheel for Lambda.*psycopg2-binary"):
        install(root, machine)


def test_a_wheel_that_the_project_built_for_lambda_is_installed(root):
    depend(root, f"native @ {wheel(root, 'native', '1.0', 'py3-none-linux_x86_64').as_uri()}")

    assert (install(root) / "native").is_dir()


def test_psycopg_is_refused_without_libpq(tmp_path):
    write(tmp_path, {"psycopg/__init__.py": ""})
    with pytest.raises(ConfigError, match=r"psycopg\[binary\]"):
        dependencies.require_libpq(tmp_path)

    write(tmp_path, {"psycopg_binary.libs/libpq-1a2b.so.5.18": ""})
    dependencies.require_libpq(tmp_path)


@pytest.mark.parametrize("is_workspace", [False, True])
def test_uvs_lock_file_decides_the_pins_and_a_build_notices_when_it_changes(root, is_workspace):
    if is_workspace:
        write(root.parent, {"pyproject.toml": "[tool.uv.workspace]\nmembers = ['my shop']"})
    assert pin(root) == "web-kit==6.1"
    run(find_uv_bin(), "lock", "-p", sys.executable, "--upgrade-package", "web-kit==5.2", cwd=root)

    with pytest.raises(ConfigError, match=r"uv\.lock have different versions of web_kit"):
        dependencies.require_pins(root, install(root), lockfile.find(root, "shop"))
    assert pin(root) == "web-kit==5.2"
    dependencies.require_pins(root, install(root), lockfile.find(root, "shop"))


def forked(table, marker):
    return "".join(
        f"[[{table}]]\nname = 'Web.Kit'\nversion = '{version}'\n{marker.format(condition)}\n"
        for version, condition in (
            ("5.2", "python_version>='3.9'"),
            ("6.1", "python_version<'3.9'"),
        )
    )


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("uv.lock", forked("package", 'resolution-markers = ["{}"]')),
        ("poetry.lock", forked("package", 'markers = "{}"')),
        ("poetry.lock", forked("package", 'markers.main = "{}"')),
        ("pdm.lock", forked("package", 'marker = "{}"')),
        ("pylock.toml", forked("packages", 'marker = "{}"')),
        ("Pipfile.lock", '{"default": {"web-kit": {"version": "==5.2"}, "own": {"path": "."}}}'),
    ],
)
def test_each_kind_of_lock_file_gives_the_version_for_the_functions_python(root, name, text):
    (root / name).write_text(text, encoding="utf-8-sig", newline="\r\n")

    assert pin(root) == "web-kit==5.2"


def test_another_projects_lock_file_in_a_parent_folder_is_not_used(root):
    write(root.parent, {"uv.lock": "[[package]]\nname = 'web-kit'\nversion = '5.2'"})

    assert pin(root) == "web-kit==6.1"


@pytest.mark.parametrize(
    ("text", "says"),
    [
        ("<<<<<<< HEAD", "cannot be read"),
        ("[[package]]\nname = 'web-kit'\nversion = '5.2'", "out of date, lock again"),
    ],
)
def test_a_lock_file_that_cannot_be_followed_is_an_error(root, text, says):
    depend(root, "web-kit>=6")
    write(root, {"uv.lock": text})

    with pytest.raises(ConfigError, match=rf"uv\.lock.*{says}"):
        pin(root)
