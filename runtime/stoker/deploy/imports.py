"""Finding the modules that a function imports but that its build would not hold.

The code is read and not run, as importing an app can need secrets, a network or another processor.
"""

import json
from collections.abc import Container, Iterator
from importlib.util import resolve_name
from pathlib import Path

import msgspec
from msgspec import Struct

from stoker.deploy import import_scanner, tools
from stoker.deploy.deployment import EntryPoints
from stoker.deploy.import_scanner import Import, When
from stoker.deploy.sources import Selection

_IN_LAMBDA = ("awslambdaric", "snapshot_restore_py", "__main__")


class MissingImport(Struct, frozen=True):
    """An import that would fail on Lambda."""

    problem: str
    fix: str
    is_fatal: bool
    """False if the function may well work, because it may never run the import."""


class _Scan(Struct):
    imports: dict[str, list[Import]]
    standard: set[str]


class _Use(Struct, frozen=True):
    module: str
    location: str
    when: When


class ImportGraph:
    """The modules that one function imports, through the project's shipped code."""

    def __init__(self, root: Path, files: Selection, entries: EntryPoints, python: str) -> None:
        self._root = root
        self._files = files
        self._entries = entries
        self._folders = {folder for path in files.shipped for folder in path.parents}
        sources = json.dumps([str(path) for path in files.shipped if path.suffix == ".py"])
        command = (python, "-I", import_scanner.__file__)
        answer = tools.run("read the project's imports", *command, cwd=root, stdin=sources)
        self._scan = msgspec.json.decode(answer, type=_Scan)
        self._uses: dict[str, _Use] = {}
        for module in filter(None, (entries.handler, entries.django_settings)):
            self._follow(_uses(module, "The template", When.AT_START))
        if files.is_django:
            self._follow(list(self._discovered_jobs()))

    def omitted(self, installed: Container[str] = ()) -> Iterator[MissingImport]:
        """Yield the project's own modules that are imported, but not shipped or `installed`."""
        reported: set[str] = set()
        for use in self._required():
            path = self._source(use.module)
            if path is None or path in self._files.shipped or reported & set(_parents(use.module)):
                continue
            if use.module.partition(".")[0] in installed:
                continue
            if path.parent in self._folders and _is_empty_init(self._root / path):
                continue  # The folder works as a namespace package.
            reported.add(use.module)
            problem = f"{use.location} imports {use.module}, but "
            if path in self._files.ignored:
                yield MissingImport(
                    f"{problem}git ignores {path}, so it is not shipped.",
                    f'If it holds no secret, add "{path}" to include under [tool.stoker]. '
                    "Otherwise catch the ImportError.",
                    is_fatal=use.when is When.AT_START,
                )
            else:
                is_whole_package = path.parent not in self._folders
                pattern = f"{path.parent}/**/*.py" if is_whole_package else path
                yield MissingImport(
                    f"{problem}{path} is not shipped.",
                    f'Add "{pattern}" to include under [tool.stoker].',
                    is_fatal=True,
                )

    def uninstalled(self, folder: Path, *, has_other_paths: bool) -> Iterator[MissingImport]:
        """Yield the imports that neither the project, Python nor the built `folder` provides.

        With `has_other_paths`, such as a layer's, they may be found there, so none is fatal.
        """
        known = self._scan.standard | modules_in(folder) | set(_IN_LAMBDA)
        known |= {name.partition(".")[0] for name in self._uses if self._source(name)}
        known |= {f"stoker.{name}" for name in modules_in(folder / "stoker")}
        has_other_paths = has_other_paths or self._changes_sys_path()
        for use in self._required():
            package = use.module.rpartition(".")[0]
            if use.module in known or package not in ("", "stoker"):
                continue
            yield MissingImport(
                f"{use.location} imports {use.module}, which is not in the function.",
                "It is for development only, so import it only in tests."
                if package
                else "Add its package to the project's dependencies, and run "
                "`stoker build --pin`. Your own packages must be in the project's root folder, "
                "or in pythonpath under [tool.stoker].",
                is_fatal=use.when is When.AT_START and not has_other_paths,
            )

    def _follow(self, pending: list[_Use]) -> None:
        """Record the most certain use of each module that is reached from these."""
        while pending:
            use = pending.pop()
            if use.module in self._uses and self._uses[use.module].when <= use.when:
                continue
            self._uses[use.module] = use
            if path := self._source(use.module):
                for found in self._scan.imports.get(str(path), ()):
                    pending += self._resolve(found, path, max(use.when, found.when))

    def _discovered_jobs(self) -> Iterator[_Use]:
        """Django imports each installed app's jobs. An app not seen in use may be installed."""
        for path in sorted(self._files.shipped):
            *package, last = self._files.place(path).with_suffix("").parts
            if last == "__init__" and package:
                *package, last = package
            if last == "jobs" and package and path.suffix == ".py":
                app = self._uses.get(".".join(package))
                when = app.when if app else When.ON_CALL
                yield _Use(".".join([*package, last]), "Django", when)

    def _resolve(self, found: Import, importer: Path, when: When) -> Iterator[_Use]:
        if found.is_default_settings and self._entries.django_settings:
            return
        try:
            module = resolve_name(found.module, ".".join(self._files.place(importer).parent.parts))
        except ImportError:
            return  # It leads out of its package, and fails on any machine.
        location = f"{importer}:{found.line}"
        yield from _uses(module, location, when)
        for submodule in (f"{module}.{name}" for name in found.names):
            if self._source(submodule):
                yield _Use(submodule, location, when)

    def _required(self) -> list[_Use]:
        return [use for _, use in sorted(self._uses.items()) if use.when is not When.OPTIONAL]

    def _source(self, module: str) -> Path | None:
        """The project's file for a module, whether or not it is shipped."""
        parts = module.split(".")
        if not all(parts):
            return None
        names = (Path(*parts, "__init__.py"), Path(*parts[:-1], f"{parts[-1]}.py"))
        candidates = (top / name for top in (Path(), self._files.pythonpath) for name in names)
        return next((path for path in candidates if _is_file(self._root / path)), None)

    def _changes_sys_path(self) -> bool:
        reached = {self._source(module) for module in self._uses} & self._files.shipped
        return any(b"sys.path" in (self._root / path).read_bytes() for path in reached if path)


def _uses(module: str, location: str, when: When) -> list[_Use]:
    return [_Use(name, location, when) for name in (*_parents(module), module)]


def _parents(module: str) -> list[str]:
    parts = module.split(".")
    return [".".join(parts[:length]) for length in range(1, len(parts))]


def _is_file(path: Path) -> bool:
    """Compare the name exactly, or on macOS the class `Order` would be the module order.py."""
    module = path.parent if path.name == "__init__.py" else path
    return path.is_file() and module in module.parent.iterdir()


def _is_empty_init(path: Path) -> bool:
    return path.name == "__init__.py" and not path.read_bytes().strip()


def modules_in(folder: Path) -> set[str]:
    """Return a folder's modules, by name alone: a compiled one may be for another platform."""
    return {path.name.partition(".")[0] for path in folder.glob("*")}
