"""Setting a Django project up. Its files are read and not run, as settings can need secrets."""

import ast
import re
from pathlib import Path
from typing import Self

from msgspec import Struct

from stoker.deploy.existing.draft import Draft
from stoker.model.errors import ConfigError, Refused

_SETTINGS = re.compile(
    r"""^[^#\n]*DJANGO_SETTINGS_MODULE['"]\s*(?:,|\]\s*=)\s*['"]([\w.]+)""", re.M
)

_PACKAGE = '''\
"""Background jobs. Define them with `@app.job`, in the jobs.py of any installed app."""

from stoker import App

app = App(queues=["default"])  # After changing these, run `stoker template`.
'''

_CONFIG = """\
from django.apps import AppConfig
from django.utils.module_loading import autodiscover_modules

from {package} import app
from stoker.integrations.django import install


class BackgroundConfig(AppConfig):
    name = "{package}"
    label = "stoker_background"

    def ready(self) -> None:
        install(app)  # A dispatch inside a transaction waits for its commit.
        autodiscover_modules("jobs")
"""

_ENTRY_POINT = '''\
"""What the functions and the `stoker` command load. Other code imports {package}."""

import os

import django

os.environ.setdefault("DJANGO_SETTINGS_MODULE", "{settings}")
django.setup()

from {package} import app  # noqa: E402

__all__ = ["app"]
'''


class Site(Struct, frozen=True):
    """A Django project."""

    folder: Path
    """Where its manage.py is."""
    settings: str
    deployed_settings: str
    """The settings that its web server uses."""

    @classmethod
    def read(cls, draft: Draft, manage: Path) -> Self:
        """Find the settings modules that manage.py and wsgi.py name."""
        if not (found := _SETTINGS.search(draft.read(manage))):
            raise ConfigError(
                f"{manage} names no settings. Give it a line such as "
                'os.environ.setdefault("DJANGO_SETTINGS_MODULE", "config.settings").'
            )
        top = manage.parent / found[1].partition(".")[0]
        servers = (top / name for name in ("wsgi.py", "asgi.py") if (draft.root / top).is_dir())
        served = (it[1] for path in servers if (it := _SETTINGS.search(draft.read(path))))
        return cls(manage.parent, found[1], next(served, found[1]))

    @property
    def package(self) -> str:
        """The package that holds the `App`. It is in the package that has the settings."""
        top, dot, _ = self.settings.partition(".")
        return f"{top}.background" if dot and top != "settings" else "background"

    def set_up(self, draft: Draft) -> None:
        """Add a Django app that holds the `App`, so that every process finds the jobs."""
        home = self.folder.joinpath(*self.package.split("."))
        is_taken = draft.exists(home) and "stoker" not in draft.read(home / "__init__.py")
        if is_taken or draft.exists(home.with_suffix(".py")):
            raise Refused(f"Nothing was written, as {self.package} is taken. Rename that module.")
        names = {"package": self.package, "settings": self.settings}
        draft.create(home / "__init__.py", _PACKAGE)
        draft.create(home / "apps.py", _CONFIG.format_map(names))
        draft.create("functions/app.py", _ENTRY_POINT.format_map(names))
        self._add_to_installed_apps(draft)
        draft.notes.append(
            f"Define jobs in any installed app's jobs.py, with `from {self.package} import app`."
        )

    def _add_to_installed_apps(self, draft: Draft) -> None:
        is_installed = False
        for path in self._settings_files(draft.root):
            text = draft.read(path)
            if re.search(rf"""^[^#\n]*['"]{re.escape(self.package)}['".]""", text, re.MULTILINE):
                is_installed = True
            elif edited := with_installed_app(text, self.package, path):
                draft.edit(path, edited, f"added {self.package} to INSTALLED_APPS")
                is_installed = True
        if not is_installed:
            draft.notes.append(
                f'Add "{self.package}" to INSTALLED_APPS, which was not found in {self.settings}. '
                "Until then no job is found."
            )

    def _settings_files(self, root: Path) -> list[Path]:
        """The settings modules, and those beside them that they may be split into."""
        files: set[Path] = set()
        for module in (self.settings, self.deployed_settings):
            path = root.joinpath(self.folder, *module.split("."))
            is_split = "settings" in path.parent.name and path.parent != root / self.folder
            package = path.parent if is_split else path
            files |= {path.with_suffix(".py"), *package.rglob("*.py")}
            files |= {*path.parent.glob("*settings*.py")}
        return sorted(path.relative_to(root) for path in files if path.is_file())


def with_installed_app(source: str, app: str, path: Path) -> str | None:
    """Add an app where a module defines `INSTALLED_APPS`. Return None if it does not."""
    try:
        module = ast.parse(source.encode(errors="surrogateescape"))
    except (SyntaxError, ValueError) as error:
        raise ConfigError(f"{path} is not Python that this version can read: {error}") from None
    statement = next(filter(_defines_apps, reversed(module.body)), None)
    if not isinstance(statement, ast.Assign | ast.AnnAssign) or statement.value is None:
        return None
    lines, value = source.split("\n"), statement.value
    end = (statement.end_lineno or 0) - 1
    quote = "'" if source.count("'") > source.count('"') else '"'
    entry = f"{quote}{app}{quote}"
    closes_alone = value.end_lineno == statement.end_lineno and lines[end].strip() in ("]", ")")
    if isinstance(value, ast.List | ast.Tuple) and value.elts and closes_alone:
        last = lines[(value.elts[-1].end_lineno or 0) - 1]
        if last.partition("#")[0].rstrip().endswith(","):
            lines.insert(end, f"{last.removesuffix(last.lstrip())}{entry},")
            return "\n".join(lines)
    lines.insert(end + 1, f"INSTALLED_APPS += ({entry},)")  # It extends a list or a tuple.
    return "\n".join(lines)


def _defines_apps(statement: ast.stmt) -> bool:
    """Whether a statement sets the apps afresh, instead of extending another module's."""
    match statement:
        case (
            ast.Assign(targets=[ast.Name("INSTALLED_APPS")], value=value)
            | ast.AnnAssign(target=ast.Name("INSTALLED_APPS"), value=ast.expr() as value)
        ):
            return "INSTALLED_APPS" not in ast.unparse(value)
    return False
