"""Finding the user's app."""

import os
import sys
import tomllib
from importlib import import_module
from pathlib import Path
from typing import Any

from stoker.api.app import App
from stoker.model.errors import ConfigError


def project(start: Path | None = None) -> tuple[Path, dict[str, Any]]:
    """The nearest folder whose pyproject.toml has `[tool.stoker]`, and that table."""
    here = start or Path.cwd()
    for folder in (here, *here.parents):
        if (path := folder / "pyproject.toml").is_file():
            try:
                settings = tomllib.loads(path.read_text("utf-8-sig")).get("tool", {}).get("stoker")
            except ValueError as error:
                raise ConfigError(f"{path} cannot be read: {error}") from None
            if settings is not None:
                return folder, settings
    return here, {}


def python_path(root: Path, settings: dict[str, Any]) -> Path:
    """The folder that holds the project's packages, such as `src`, relative to its root."""
    value = settings.get("pythonpath", ".")
    path = Path(value) if isinstance(value, str) else None
    if path is None or path.is_absolute() or ".." in path.parts or not (root / path).is_dir():
        raise ConfigError(
            '[tool.stoker] pythonpath must be one folder of the project, such as "src", '
            f"not {value!r}."
        )
    return path


def app_reference(given: str | None = None, start: Path | None = None) -> str:
    """The app's `MODULE:ATTR`: the one given, or else from the environment or the project."""
    reference = given or os.environ.get("STOKER_APP") or project(start)[1].get("app")
    if not reference:
        raise ConfigError(
            "No app was named, and this needs its code. Pass --app MODULE:ATTR, set STOKER_APP, "
            'or put app = "MODULE:ATTR" under [tool.stoker] in pyproject.toml.'
        )
    return str(reference).strip()


def load_app(given: str | None = None, start: Path | None = None) -> App:
    """Import the app that `app_reference` names."""
    module_name, _, attribute = app_reference(given, start).partition(":")
    root, settings = project(start)
    for folder in (root / python_path(root, settings), root, start or Path.cwd()):
        if str(folder) not in sys.path:
            sys.path.insert(0, str(folder))
    if not all(part.isidentifier() for part in module_name.split(".")):
        raise ConfigError(f"{module_name!r} is not a valid module name. Write shop.jobs:app.")
    try:
        module = import_module(module_name)
    except ModuleNotFoundError as error:
        if not f"{module_name}.".startswith(f"{error.name}."):
            raise
        raise ConfigError(f"There is no module {module_name!r} to load the app from.") from None
    app = getattr(module, attribute or "app", None)
    if not isinstance(app, App):
        raise ConfigError(f"{module_name} has no App called {attribute or 'app'!r}.")
    return app
