"""Reading the versions that a project's own package manager has locked."""

import json
import re
import tomllib
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from msgspec import Struct

from stoker.model.errors import ConfigError

NAMES = ("uv.lock", "poetry.lock", "pdm.lock", "pylock.toml", "Pipfile.lock")
"""In order of precedence."""


class LockFile(Struct, frozen=True):
    """Each package's locked versions, with the environment marker under which each applies."""

    path: Path
    versions: dict[str, dict[str, str]]

    def constraints(self) -> str:
        """Return the versions in the format of a pip constraints file."""
        return "".join(
            f"{name}=={version}" + (f" ; {marker}\n" if marker and len(versions) > 1 else "\n")
            for name, versions in self.versions.items()
            for version, marker in versions.items()
        )

    def allows(self, name: str, version: str) -> bool:
        """Return False if the package is locked, but not at this version."""
        return version in self.versions.get(normalize(name), (version,))


def find(root: Path, project: str) -> LockFile | None:
    """Return the project's lock file, or that of the uv workspace that the project is in."""
    for path in (root / name for name in NAMES):
        if path.is_file():
            return _read(path)
    for path in (folder / "uv.lock" for folder in root.parents):
        if path.is_file():
            return _read(path, member=normalize(project))
    return None


def normalize(name: str) -> str:
    """Return the spelling under which package names are compared."""
    return re.sub(r"[-_.]+", "-", name.strip()).lower()


def _read(path: Path, member: str | None = None) -> LockFile | None:
    versions: dict[str, dict[str, str]] = defaultdict(dict)
    try:
        packages = list(_packages(path))
        if member is not None and member not in (package["name"] for package in packages):
            return None
        for package in filter(_is_from_an_index, packages):
            versions[normalize(package["name"])][package["version"]] = _marker(package)
    except (OSError, ValueError, LookupError, TypeError, AttributeError) as error:
        raise ConfigError(f"The lock file {path} cannot be read: {error}") from None
    versions.pop("stoker", None)  # The project names its source, and the pins leave it out.
    return LockFile(path, dict(versions))


def _packages(path: Path) -> Iterator[dict[str, Any]]:
    text = path.read_text("utf-8-sig")
    if path.name == "Pipfile.lock":
        for name, package in json.loads(text)["default"].items():
            yield {"name": name, "version": package.get("version", "").removeprefix("==")}
    else:
        document = tomllib.loads(text)
        yield from document.get("package", document.get("packages", ()))


def _is_from_an_index(package: dict[str, Any]) -> bool:
    """A folder, a URL or a git repository is chosen by its address, and not by its version."""
    source = package.get("source", {})
    is_direct = source and "registry" not in source and source.get("type") != "legacy"
    addresses = {"git", "path", "url", "vcs", "directory", "archive"}
    return bool(package.get("version")) and not is_direct and not addresses & package.keys()


def _marker(package: dict[str, Any]) -> str:
    match package:
        case {"resolution-markers": list(markers)}:
            return " or ".join(f"({marker})" for marker in markers)
        case {"marker": str(marker)} | {"markers": str(marker) | {"main": str(marker)}}:
            return marker
    return ""
