"""Finding the user's app."""

import os
import sys
import tomllib
from collections.abc import Callable
from importlib import import_module
from pathlib import Path
from traceback import extract_tb, walk_tb
from typing import Any

from stoker.api.app import App
from stoker.model.errors import ConfigError

_HIDDEN = (
    "The local stack hides AWS and proxy variables, so that the app cannot reach AWS. "
    'Give this one a default, as in os.environ.get("{}", "local").'
)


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


def load_app(
    given: str | None = None,
    start: Path | None = None,
    *,
    is_hidden: Callable[[str], bool] | None = None,
) -> App:
    """Import the app that `app_reference` names.

    `is_hidden` says which environment variables the local stack has removed from this process.
    """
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
    except Exception as error:
        # A library such as django-environ raises its own error from the KeyError.
        if (name := _unset_variable(error) or _unset_variable(error.__cause__)) is None:
            raise
        fix = _HIDDEN.format(name) if is_hidden and is_hidden(name) else _how_to_set(name, settings)
        raise ConfigError(
            f"The app cannot be imported: {_reader(error, root)} needs the environment variable "
            f"{name}, which is not set.\n{fix}"
        ) from error
    app = getattr(module, attribute or "app", None)
    if not isinstance(app, App):
        raise ConfigError(f"{module_name} has no App called {attribute or 'app'!r}.")
    return app


def _unset_variable(error: BaseException | None) -> str | None:
    """The name in a `KeyError` that `os.environ` raised. None for any other error."""
    if not (isinstance(error, KeyError) and error.__traceback__):
        return None
    *_, (frame, _) = walk_tb(error.__traceback__)
    return str(error.args[0]) if frame.f_code is type(os.environ).__getitem__.__code__ else None


def _reader(error: Exception, root: Path) -> str:
    """The last line of the project's own code that an error passed through."""
    for frame in reversed(extract_tb(error.__traceback__)[1:]):
        path = Path(frame.filename)
        if path.is_relative_to(root) and "site-packages" not in path.parts:
            return f"{path.relative_to(root)}, line {frame.lineno},"
    return "it"


def _how_to_set(name: str, settings: dict[str, Any]) -> str:
    fix = (
        f"Set it in your shell, with `export {name}=...`. "
        "A placeholder will do if the command does not use the value."
    )
    secrets = settings.get("secrets")
    if isinstance(secrets, dict) and name in secrets:
        fix += " [tool.stoker.secrets] sets it only for the deployed functions."
        if others := [other for other in secrets if other != name and other not in os.environ]:
            fix += f" Also not set here: {', '.join(others)}."
    return fix
