"""Choosing which of a project's files go into a function."""

import re
from collections.abc import Iterator
from glob import glob
from pathlib import Path
from typing import Any

from msgspec import Struct

from stoker.api.loading import python_path
from stoker.deploy import gitignore
from stoker.model.errors import ConfigError

CODE = "functions/**/*.py"

_HIDDEN_OR_TEST = re.compile(r"\..*|tests(?:\.py)?|conftest\.py|test_.*\.py|.*_test\.py")
_NOT_CODE = {"build", "dist", "docs", "media", "node_modules", "scripts", "static", "staticfiles"}
_IN_A_DJANGO_PACKAGE = ("**/*.py", "**/templates/**/*", "**/jinja2/**/*", "**/locale/**/*.mo")
_BESIDE_MANAGE = ("templates/**/*", "jinja2/**/*", "locale/**/*.mo")
# The ast module would refuse syntax that is newer than the Python running the build.
_IMPORT = re.compile(r"^[ \t]*(?:from|import)\b(?:\([^)]*\)|\\\n|.)*", re.MULTILINE)


class Selection(Struct, frozen=True):
    """The files that the patterns match, relative to the project's root."""

    shipped: set[Path]
    strays: set[Path]
    """Hidden files and tests that are left out."""
    ignored: set[Path]
    """Files that are left out because git ignores them."""
    pythonpath: Path = Path()
    """The folder whose contents go at the top of the function, beside `functions/`."""
    is_django: bool = False

    def place(self, path: Path) -> Path:
        """Return where a file goes in the function."""
        return path.relative_to(self.pythonpath) if path.is_relative_to(self.pythonpath) else path

    def uncompiled(self, root: Path) -> Iterator[Path]:
        """Yield the translations of a Django project that would be missing, having no .mo file."""
        folders = [self.pythonpath / "locale", *packages(root, self.pythonpath)]
        for folder in folders if self.is_django else ():
            for path in sorted(_matches(root, f"{folder}/**/LC_MESSAGES/*.po")):
                if not (root / path).with_suffix(".mo").exists():
                    yield path


def of_project(root: Path, settings: dict[str, Any]) -> Selection:
    """Choose the files to ship, by the settings under `[tool.stoker]`."""
    if not isinstance(is_django := settings.get("django", False), bool):
        raise ConfigError(f"[tool.stoker] django must be true or false, not {is_django!r}.")
    include, pythonpath = settings.get("include", []), python_path(root, settings)
    return choose(root, include, pythonpath, is_django=is_django)


def choose(
    root: Path, include: object, pythonpath: Path = Path(), *, is_django: bool = False
) -> Selection:
    """Choose the files to ship: `functions/`, the patterns in `include`, and Django's apps."""
    if not isinstance(include, list) or not all(isinstance(it, str) and it for it in include):
        raise ConfigError('include under [tool.stoker] is a list, such as ["shop/**/*.py"].')
    matches = {pattern: _matches(root, pattern) for pattern in (CODE, *include)}
    of_django = _django_files(root, pythonpath) if is_django else set()
    found = of_django.union(*matches.values())
    # An ignored file often holds a secret. Compiled translations are ignored only as build output.
    unnamed = found - set(map(Path, include))
    ignored = gitignore.ignored(root, (path for path in unnamed if path.suffix != ".mo"))
    found -= ignored

    shipped = {path for path in of_django & found if not is_stray(path)}
    for pattern, paths in matches.items():
        wanted = {
            path
            for path in paths & found
            if _hidden_or_test_parts(path) <= set(Path(pattern).parts)
        }
        if not wanted:
            raise ConfigError(
                f"The pattern {pattern!r} matches no file to ship. A folder's files are "
                "folder/**/*. A hidden file, a test or a file that git ignores must be named "
                "in full."
            )
        shipped |= wanted

    imported: set[str] = set()
    unread = shipped
    while unread:
        imported |= {name for path in unread for name in _imports(root / path)}
        unread = {path for path in found - shipped if _is_among(path, imported)}
        shipped |= unread
    # Nobody asked for a Django app's tests, so they need no mention.
    return Selection(shipped, found - shipped - of_django, ignored, pythonpath, is_django)


def packages(root: Path, pythonpath: Path) -> list[Path]:
    """Return the folders that can be imported from `pythonpath` and hold Python code."""
    return [
        folder.relative_to(root)
        for folder in sorted((root / pythonpath).iterdir())
        if folder.name.isidentifier() and folder.is_dir() and not is_stray(Path(folder.name))
        if not any((folder / mark).exists() for mark in ("pyvenv.cfg", "conda-meta"))
        if (folder / "__init__.py").exists() or _is_namespace_package(folder)
    ]


def is_stray(path: Path) -> bool:
    """Whether a file is hidden or a test, or is in such a folder."""
    return bool(_hidden_or_test_parts(path))


def _is_namespace_package(folder: Path) -> bool:
    has_code = any(folder.glob("*.py")) or any(folder.glob("*/__init__.py"))
    return has_code and folder.name not in _NOT_CODE


def _django_files(root: Path, pythonpath: Path) -> set[Path]:
    """Every package counts, as only running the settings would show which ones they name."""
    patterns = [pythonpath / pattern for pattern in _BESIDE_MANAGE]
    patterns += [it / end for it in packages(root, pythonpath) for end in _IN_A_DJANGO_PACKAGE]
    found = {path for pattern in patterns for path in _matches(root, str(pattern))}
    return {path for path in found if "node_modules" not in path.parts}


def _matches(root: Path, pattern: str) -> set[Path]:
    if Path(pattern).is_absolute() or ".." in Path(pattern).parts:
        raise ConfigError(f"The pattern {pattern!r} leads outside the project.")
    # Path.glob would pass over a linked folder, which an import follows.
    names = glob(pattern, root_dir=root, recursive=True, include_hidden=True)  # noqa: PTH207
    return {
        it for it in map(Path, names) if (root / it).is_file() and "__pycache__" not in it.parts
    }


def _hidden_or_test_parts(path: Path) -> set[str]:
    return set(filter(_HIDDEN_OR_TEST.fullmatch, path.parts))


def _imports(path: Path) -> list[str]:
    if path.suffix != ".py":
        return []
    statements = _IMPORT.findall(path.read_text("utf-8-sig", errors="replace"))
    return re.findall(r"\w+", " ".join(statements))


def _is_among(path: Path, imported: set[str]) -> bool:
    """Whether a hidden or test module is imported by shipped code, judging by its names."""
    names = {part.removesuffix(".py") for part in (*_hidden_or_test_parts(path), path.name)}
    return path.suffix == ".py" and names - {"__init__"} <= imported
