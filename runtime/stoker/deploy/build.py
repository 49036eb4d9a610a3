"""Building one function: pinned dependencies, the project's code, and bytecode for both."""

import shutil
import subprocess
import tomllib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from stoker.deploy import dependencies, lockfile, size, sources, tools
from stoker.deploy.imports import ImportGraph, MissingImport, modules_in
from stoker.deploy.target import Target
from stoker.model.errors import ConfigError

_DEVELOPMENT_ONLY = ("cli", "dashboard", "deploy", "local", "testing")


def build(root: Path, target: Target, into: Path) -> list[str]:
    """Build a function into an empty folder, and return notes on what was left out."""
    name, settings = _settings(root)
    if into.exists() and not (into.is_dir() and not any(into.iterdir())):
        raise ConfigError(f"{into} is not an empty folder. Empty it, or build into another.")
    python = tools.python(target.python)
    files = sources.of_project(root, settings)
    imports = ImportGraph(root, files, target.entry_points, python)
    lock = lockfile.find(root, name)

    with _emptied_on_failure(into):
        dependencies.install(root, into, python, target.platform, itself=name == "stoker")
        dependencies.require_pins(root, into, lock)
        _trim(into)
        missing = list(imports.omitted(installed=modules_in(into)))
        _copy(files, root, into)
        missing += imports.uninstalled(into, has_other_paths=target.has_other_paths)
        warnings = _refuse_fatal(missing)
        if not (target.has_other_paths or target.is_image):
            dependencies.require_libpq(into)
        _compile(python, into, set(map(files.place, files.shipped)))
        if not target.is_image:
            size.require_fit_for_zip(into)
    return [*_left_out(root, files), *warnings]


def pin(root: Path, target: Target) -> Path | None:
    """Pin the dependencies, and return the lock file that decided their versions, if any."""
    name, _ = _settings(root)
    lock = lockfile.find(root, name)
    dependencies.pin(root, target.python, lock)
    return lock.path if lock else None


def _settings(root: Path) -> tuple[str, dict[str, Any]]:
    """Return the project's name and its `[tool.stoker]` table."""
    settings = tomllib.loads((root / "pyproject.toml").read_text("utf-8-sig"))
    table = settings.get("tool", {}).get("stoker", {})
    return settings.get("project", {}).get("name", ""), table


def _left_out(root: Path, files: sources.Selection) -> Iterator[str]:
    for path in sorted(files.strays | files.ignored):
        reason = ", which git ignores" if path in files.ignored else ""
        yield f"Left out {path}{reason}: to ship it, name it in include under [tool.stoker]."
    for path in files.uncompiled(root):
        yield f"Warning: {path} is not compiled, and is left out. Run `manage.py compilemessages`."


def _refuse_fatal(missing: list[MissingImport]) -> list[str]:
    """Raise for the imports that are sure to fail, or else return a warning for each other one."""
    if fatal := [f"{it.problem} {it.fix}" for it in missing if it.is_fatal]:
        raise ConfigError("\n".join(fatal))
    return [f"Warning: {it.problem} {it.fix}" for it in missing]


@contextmanager
def _emptied_on_failure(folder: Path) -> Iterator[None]:
    """Delete a failed build, so that it cannot be deployed or block the next one."""
    try:
        yield
    except BaseException:
        for path in folder.glob("*"):
            shutil.rmtree(path) if path.is_dir() else path.unlink()
        raise


def _copy(files: sources.Selection, root: Path, into: Path) -> None:
    for path in sorted(files.shipped):
        if (copy := into / files.place(path)).exists():
            raise ConfigError(f"A dependency has a file {path} too: rename or move the project's.")
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(root / path, copy)


def _compile(python: str, into: Path, code: set[Path]) -> None:
    """Write bytecode that carries its source's hash, as a zip file's times are too coarse."""
    command: list[str | Path] = [python, "-m", "compileall", "-q", "-s", into, "-p", "/var/task"]
    # Some packages hold files that are never imported and do not compile.
    everything = [*command, "--invalidation-mode", "unchecked-hash", "-j0", into]
    subprocess.run(everything, capture_output=True, check=False)
    # Only the project's code is worth the time to check: it can be edited in Lambda's console.
    own = "\n".join(str(into / path) for path in code if path.suffix == ".py")
    command += ["--invalidation-mode", "checked-hash", "-f", "-i", "-"]
    tools.run("compile the project's code", *command, stdin=own)


def _trim(into: Path) -> None:
    for folder in ("bin", *(f"stoker/{name}" for name in _DEVELOPMENT_ONLY)):
        shutil.rmtree(into / folder, ignore_errors=True)
    # What the installer leaves names this machine's paths, and differs from build to build.
    for pattern in (".lock", "*.dist-info/direct_url.json", "*.dist-info/uv_*.json"):
        for path in into.glob(pattern):
            path.unlink()
    for path in (into / "stoker/__main__.py", *into.glob("stoker-*.dist-info/RECORD")):
        path.unlink(missing_ok=True)
