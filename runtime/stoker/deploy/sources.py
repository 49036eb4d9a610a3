"""Choosing which of a project's files go into a function."""

import re
from glob import glob
from pathlib import Path

from msgspec import Struct

from stoker.deploy import gitignore
from stoker.model.errors import ConfigError

CODE = "functions/**/*.py"

_HIDDEN_OR_TEST = re.compile(r"\..*|tests|conftest\.py|test_.*\.py|.*_test\.py")
# The ast module would refuse syntax that is newer than the Python running the build.
_IMPORT = re.compile(r"^[ \t]*(?:from|import)\b(?:\([^)]*\)|\\\n|.)*", re.MULTILINE)


class Selection(Struct, frozen=True):
    """The files that the patterns match, relative to the project's root."""

    shipped: set[Path]
    strays: set[Path]
    """Hidden files and tests that are left out."""
    ignored: set[Path]
    """Files that are left out because git ignores them."""


def choose(root: Path, include: object) -> Selection:
    """Choose the files to ship from `functions/` and from the patterns in `include`."""
    if not isinstance(include, list) or not all(isinstance(it, str) and it for it in include):
        raise ConfigError('include under [tool.stoker] is a list, such as ["shop/**/*.py"].')
    matches = {pattern: _matches(root, pattern) for pattern in (CODE, *include)}
    found = set().union(*matches.values())
    # An ignored file often holds a secret. Compiled translations are ignored only as build output.
    unnamed = found - set(map(Path, include))
    ignored = gitignore.ignored(root, (path for path in unnamed if path.suffix != ".mo"))
    found -= ignored

    shipped: set[Path] = set()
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
    return Selection(shipped, strays=found - shipped, ignored=ignored)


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
