"""Finding the list of a project's dependencies, in a form that uv reads."""

import tomllib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from poetry.core.factory import Factory

from stoker.model.errors import ConfigError


@contextmanager
def listed(root: Path) -> Iterator[str]:
    """Give the file that lists the dependencies, as an argument for uv to run in `root`."""
    document = tomllib.loads((root / "pyproject.toml").read_text("utf-8-sig"))
    tools = document.get("tool", {})
    is_standard = "dependencies" in document.get("project", {})
    if (named := tools.get("stoker", {}).get("requirements")) is not None:
        if not (isinstance(named, str) and (root / named).is_file()):
            raise ConfigError(f"[tool.stoker] requirements must name a file, not {named!r}.")
        yield named
    elif "dependencies" in tools.get("poetry", {}) and not is_standard:
        with TemporaryDirectory() as folder:
            path = Path(folder, "requirements.in")
            path.write_text(_from_poetry(root), "utf-8")
            yield str(path)
    else:
        yield "pyproject.toml"


def _from_poetry(root: Path) -> str:
    try:
        package = Factory().create_poetry(root.resolve(), with_groups=False).package
    except (RuntimeError, ValueError) as error:
        raise ConfigError(f"Poetry's tables in pyproject.toml cannot be read: {error}") from None
    return "".join(f"{it.to_pep_508()}\n" for it in package.requires if not it.is_optional())
