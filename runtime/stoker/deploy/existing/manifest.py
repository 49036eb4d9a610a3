"""Editing pyproject.toml and requirements files, whichever tool a project uses."""

import re
from collections.abc import Iterable
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

import tomlkit
from poetry.core.constraints.version import Version, parse_constraint
from poetry.core.packages.dependency import Dependency
from tomlkit.exceptions import TOMLKitError

from stoker.deploy.existing.draft import Draft
from stoker.deploy.lockfile import normalize
from stoker.deploy.target import PYTHON
from stoker.model.errors import ConfigError

PYPROJECT = "pyproject.toml"

_RUNTIMES = (PYTHON, "3.12", "3.11", "3.14")
_REQUIREMENTS = (
    "requirements.txt",
    "requirements/production.txt",
    "requirements/prod.txt",
    "requirements/base.txt",
)
_OWN_LIST = "functions/requirements.in"


class Manifest:
    """A project's pyproject.toml, and the dependencies that it or another file lists."""

    def __init__(self, draft: Draft) -> None:
        self._draft = draft
        try:
            self._document = tomlkit.parse(draft.read(PYPROJECT))
            draft.read(PYPROJECT).encode()
        except (TOMLKitError, UnicodeError) as error:
            raise ConfigError(f"{PYPROJECT} is not TOML in UTF-8: {error}") from None

    def get(self, *keys: str) -> Any:
        """Return the value under a path of keys, or None."""
        value = self._document.unwrap()
        for key in keys:
            if not isinstance(value, dict):
                raise ConfigError(f"{PYPROJECT} cannot have {'.'.join(keys)}: a table is missing.")
            if key not in value:
                return None
            value = value[key]
        return value

    @property
    def name(self) -> str | None:
        """The project's name."""
        name = self.get("project", "name") or self.get("tool", "poetry", "name")
        return str(name) if name else None

    def mentions(self, package: str) -> bool:
        """Whether the project seems to depend on a package."""
        files = (PYPROJECT, *_REQUIREMENTS)
        return any(package in self._draft.read(file).lower() for file in files)

    def set_default(self, *keys: str, value: object) -> None:
        """Add a setting, unless it has a value."""
        if self.get(*keys) is None:
            self._table(keys[:-1])[keys[-1]] = value
            self._save(f"set {'.'.join(keys)} = {tomlkit.item(value).as_string()}")

    def add_stoker(self, source: str, *, is_django: bool) -> str:
        """Depend on Stoker, with its command for development. Return the command to install it."""
        is_poetry = self._draft.exists("poetry.lock") or self.get("tool", "poetry") is not None
        if file := self._requirements_file(is_django):
            self.set_default("tool", "stoker", "requirements", value=file)
            return self._add_to_requirements(file, source)
        if self._has_poetry_table():
            self._add_for_poetry(("dependencies",), source)
        else:
            self._add_to_list(("project", "dependencies"), f"stoker @ {source}")
            if str(self.get("build-system", "build-backend")).startswith("hatchling"):
                self.set_default("tool", "hatch", "metadata", "allow-direct-references", value=True)
        if is_poetry and self.get("dependency-groups", "dev") is None:
            self._add_for_poetry(("group", "dev", "dependencies"), source, "cli")
        else:
            self._add_to_list(("dependency-groups", "dev"), f"stoker[cli] @ {source}")
        if is_poetry:
            return "poetry lock && poetry install"
        if self._draft.exists("pdm.lock"):
            return "pdm install"
        if self._draft.exists("uv.lock") or self.get("tool", "uv") is not None:
            return "uv sync"
        return f'pip install "stoker[cli] @ {source}"'

    def choose_python(self) -> str:
        """Return the version of Python for the functions, from those that the project allows."""
        stated = self.get("project", "requires-python")
        stated = stated or self.get("tool", "poetry", "dependencies", "python") or ">=3.11"
        try:
            allowed = parse_constraint(str(stated))
        except ValueError as error:
            raise ConfigError(f"{PYPROJECT} has no valid version of Python: {error}") from None
        usable = [it for it in _RUNTIMES if allowed.allows_any(parse_constraint(f"{it}.*"))]
        if not usable:
            raise ConfigError(f"Stoker needs Python 3.11 to 3.14, and {PYPROJECT} says {stated}.")
        if allowed.allows(Version.parse("3.10.99")):
            self._draft.notes.append(
                f"{PYPROJECT} allows Python {stated}. Raise that to 3.11, which Stoker needs, "
                "or your dependencies cannot be locked."
            )
        used = re.search(r"^[^#\n]*?(3\.\d+)", self._draft.read(".python-version"), re.MULTILINE)
        return used[1] if used and used[1] in usable else usable[0]

    def _has_poetry_table(self) -> bool:
        is_standard = self.get("project", "dependencies") is not None
        return not is_standard and self.get("tool", "poetry", "dependencies") is not None

    def _requirements_file(self, is_django: bool) -> str | None:
        """The file that lists the dependencies, if pyproject.toml does not."""
        draft = self._draft
        if chosen := self.get("tool", "stoker", "requirements"):
            return str(chosen)
        if self.get("project", "dependencies") or self._has_poetry_table():
            return None
        if found := next(filter(draft.exists, _REQUIREMENTS), None):
            return found
        is_dynamic = "dependencies" in (self.get("project", "dynamic") or ())
        if is_dynamic or any(map(draft.exists, ("Pipfile", "setup.py", "requirements"))):
            draft.notes.append(f"List the packages that your jobs import in {_OWN_LIST}.")
            file = _OWN_LIST
        elif self.get("project") is not None:
            return None
        else:
            file = _REQUIREMENTS[0]
            draft.notes.append(f"List any other packages that your jobs import in {file}.")
        draft.create(file, f"{_installed_django()}\n" if is_django else "")
        return file

    def _add_to_requirements(self, file: str, source: str) -> str:
        draft, command = self._draft, f"stoker[cli] @ {source}"
        origin = Path(file).with_suffix(".in")
        is_compiled = origin != Path(file) and draft.exists(origin)
        edited = origin if is_compiled else Path(file)
        if not self._has_stoker(draft.read(edited).splitlines(), str(edited)):
            if is_compiled or "--hash" not in draft.read(file):
                draft.append(edited, f"stoker @ {source}")
            else:  # pip would refuse the whole file for one line without a hash.
                draft.notes.append(f"Add stoker @ {source} to what {file} is made from.")
        if is_compiled and not self._has_stoker(draft.read(file).splitlines(), file):
            draft.notes.append(f"Compile {origin} again, so that {file} has Stoker.")
        return f'pip install "{command}"'

    def _add_to_list(self, keys: tuple[str, str], requirement: str) -> None:
        listed, where = self.get(*keys) or [], ".".join(keys)
        if not isinstance(listed, list):
            raise ConfigError(f"{where} in {PYPROJECT} must be a list.")
        if not self._has_stoker(listed, where if keys[0] == "project" else None):
            self._table(keys[:1]).setdefault(keys[1], tomlkit.array()).append(requirement)
            self._save(f"added {requirement} to {where}")

    def _add_for_poetry(self, keys: tuple[str, ...], source: str, *extras: str) -> None:
        keys = ("tool", "poetry", *keys)
        if "stoker" not in map(normalize, self.get(*keys) or ()):
            entry = tomlkit.inline_table()
            entry.update(_poetry_address(source) | ({"extras": list(extras)} if extras else {}))
            self.set_default(*keys, "stoker", value=entry)

    def _has_stoker(self, requirements: Iterable[object], shipped: str | None) -> bool:
        """Whether Stoker is in a list. `shipped` names the list if the functions get it."""
        pattern = re.compile(r"\s*stoker(?![\w.-])\s*(\[.*?\])?|.*#egg=stoker\b", re.IGNORECASE)
        matches = [found for it in requirements if (found := pattern.match(str(it)))]
        if shipped and any("cli" in (found[1] or "") for found in matches):
            self._draft.notes.append(
                f"Take the extra cli off Stoker in {shipped}, or the functions will hold its tools."
            )
        return bool(matches)

    def _table(self, keys: tuple[str, ...]) -> Any:
        table: Any = self._document
        for depth, key in enumerate(keys, 1):
            if key not in table:
                table[key] = tomlkit.table(is_super_table=depth < len(keys))
            table = table[key]
        return table

    def _save(self, summary: str) -> None:
        text = tomlkit.dumps(self._document)
        try:
            is_faithful = tomlkit.parse(text).unwrap() == self._document.unwrap()
        except TOMLKitError:
            is_faithful = False
        if not is_faithful:
            raise ConfigError(
                f"Nothing was written, as {PYPROJECT} cannot be edited safely. "
                "Give its inline and dotted tables [headers], and run this again."
            )
        self._draft.edit(PYPROJECT, text, summary)
        self._document = tomlkit.parse(text)


def _poetry_address(source: str) -> dict[str, Any]:
    """Poetry's own tables spell a URL as a path, a repository or an archive."""
    if source.startswith("file:"):
        return {"path": unquote(urlsplit(source).path)}
    parsed = Dependency.create_from_pep_508(f"stoker @ {source}")
    address = {
        "git" if parsed.is_vcs() else "url": parsed.source_url,
        "rev": parsed.source_reference,
        "subdirectory": parsed.source_subdirectory,
    }
    return {key: value for key, value in address.items() if value}


def _installed_django() -> str:
    try:
        major, minor = version("django").split(".")[:2]
    except PackageNotFoundError:
        return "django"
    return f"django=={major}.{minor}.*"
