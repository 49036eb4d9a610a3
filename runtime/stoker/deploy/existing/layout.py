"""Finding out where a project keeps its code."""

import re
from pathlib import Path
from typing import Self

from msgspec import Struct

from stoker.deploy import gitignore, sources
from stoker.model.errors import Refused

_MARKS = ("pyproject.toml", "requirements.txt", "requirements", "Pipfile", "setup.py", "manage.py")
_TOOLING = {"alembic", "benchmarks", "examples", "manage", "migrations", "noxfile", "setup"}
_IMPORTS_SRC = re.compile(rb"^\s*(?:from|import)\s+src\b", re.MULTILINE)


class Layout(Struct, frozen=True):
    """Where the code is. Each path is relative to the project's root."""

    pythonpath: Path
    """The folder that the project's packages are imported from."""
    code: list[Path]
    """Its packages and modules, other than tests and tools."""
    manage: Path | None
    """Django's manage.py."""

    @classmethod
    def find(cls, root: Path) -> Self:
        """Look through a project."""
        manage = _find_manage(root)
        pythonpath = manage.parent if manage else Path("src" if _has_src_layout(root) else "")
        return cls(pythonpath, _code(root, pythonpath), manage)

    @property
    def include(self) -> list[str]:
        """The patterns that ship the code. Django's apps are found by each build instead."""
        return [
            path.as_posix() if path.suffix else f"{path.as_posix()}/**/*.py"
            for path in self.code
            if path.suffix or not self.manage
        ]


def is_project(folder: Path) -> bool:
    """Whether a folder holds a Python project already."""
    if any((folder / name).exists() for name in _MARKS):
        return True
    return folder.is_dir() and bool(_code(folder, Path()) or _has_src_layout(folder))


def _find_manage(root: Path) -> Path | None:
    scripts = [
        path.relative_to(root)
        for path in (root / "manage.py", *sorted(root.glob("*/manage.py")))
        if path.is_file() and b"django" in path.read_bytes().lower()
    ]
    if Path("manage.py") in scripts:
        return Path("manage.py")
    sites = [path for path in scripts if _is_code(path.parent)]
    if len(sites) > 1:
        raise Refused(
            f"There are several Django projects here: {', '.join(map(str, sites))}. "
            "Run `stoker init` on the folder of one of them."
        )
    return sites[0] if sites else None


def _has_src_layout(root: Path) -> bool:
    """Some projects have a package that is called src."""
    files = list(root.glob("src/**/*.py"))
    is_package = (root / "src/__init__.py").exists() or any(
        _IMPORTS_SRC.search(path.read_bytes()) for path in files if path.is_file()
    )
    return bool(files) and not is_package


def _code(root: Path, pythonpath: Path) -> list[Path]:
    found = {
        path: [it.relative_to(root) for it in (root / path).rglob("*.py")]
        for path in sources.packages(root, pythonpath)
    }
    modules = (path.relative_to(root) for path in (root / pythonpath).glob("*.py"))
    found |= {path: [path] for path in modules if path.stem.isidentifier()}
    files = {file for listed in found.values() for file in listed if not sources.is_stray(file)}
    files -= gitignore.ignored(root, files)
    return sorted(path for path in found if _is_code(path) and files.intersection(found[path]))


def _is_code(path: Path) -> bool:
    return path.stem not in _TOOLING and path != Path("functions") and not sources.is_stray(path)
