"""Refusing a function that is too big for Lambda, before it is uploaded."""

from pathlib import Path

from stoker.model.errors import ConfigError

_MB = 1024 * 1024
_ZIP_LIMIT = 250 * _MB


def require_fit_for_zip(folder: Path) -> None:
    """Raise `ConfigError`, naming the largest parts, if a built folder is over the limit."""
    sizes = {part.name: _size(part) for part in folder.iterdir()}
    if (total := sum(sizes.values())) <= _ZIP_LIMIT:
        return
    largest = sorted(sizes, key=lambda name: -sizes[name])[:3]
    raise ConfigError(
        f"The function is {total / _MB:,.1f} MB, and Lambda unzips at most {_ZIP_LIMIT // _MB} MB. "
        f"Its largest parts are {', '.join(f'{it} ({sizes[it] / _MB:,.0f} MB)' for it in largest)}."
        ' Leave some out, or use container images: set package = "image" under [tool.stoker], '
        "and run `stoker template`."
    )


def _size(path: Path) -> int:
    return sum(it.stat().st_size for it in (path, *path.rglob("*")) if it.is_file())
