"""Writing a new project.

Files that scaffold/ shares with this repository, such as samconfig.toml, are symbolic links.
"""

import json
import os
import re
from importlib.metadata import distribution
from pathlib import Path

from stoker.deploy.generation.project import new_files
from stoker.model.errors import ConfigError, Refused

SCAFFOLD = Path(__file__).with_name("scaffold")
NAME_LENGTH = 50

_PASSWORD = re.compile(r"://[^/@:]*:(?!\$\{\w+\}@)[^/@]+@")


def scaffold(name: str, source: str = "") -> dict[str, str]:
    """Return a new project's files by their paths, other than the template."""
    values = {
        "{{name}}": name,
        "{{source}}": json.dumps(source)[1:-1],
        'stack_name = "stoker': f'stack_name = "{name}',
    }
    return {
        path.relative_to(SCAFFOLD).with_suffix("").as_posix(): _fill(
            path.read_text("utf-8"), values
        )
        for path in sorted(SCAFFOLD.rglob("*.tmpl"))
    }


def start(folder: Path, source: str) -> list[Path]:
    """Write every file, or none. `source` is the URL to install Stoker from."""
    texts = scaffold(stack_name(folder.resolve().name), source) | new_files()
    files = {folder / path: text for path, text in texts.items()}
    conflicts = {path for path in files if os.path.lexists(path)} | {
        parent
        for path in files
        for parent in path.parents
        if os.path.lexists(parent) and not parent.is_dir()
    }
    if conflicts:
        listed = ", ".join(map(str, sorted(conflicts)))
        raise Refused(
            f"Nothing was written, as this would overwrite {listed}. Choose a new folder."
        )
    try:
        for path, text in files.items():
            path.parent.mkdir(parents=True, exist_ok=True)
            with path.open("x", encoding="utf-8") as file:
                file.write(text)
    except OSError as error:
        raise Refused(f"Could not write {error.filename}: {error.strerror}.") from None
    return list(files)


def stack_name(title: str) -> str:
    """Return a folder's or a project's name as a valid name for a stack and a Python project."""
    words = re.findall(r"[a-z0-9]+", title.lower())
    name = "-".join(words)[:NAME_LENGTH].rstrip("-")
    is_valid = re.fullmatch(r"[a-z].{2,}", name) and name not in ("local", "stoker")
    return name if is_valid else f"jobs-{name}".rstrip("-")


def installed_from() -> str:
    """Return the URL that this copy of Stoker was installed from."""
    record = distribution("stoker").read_text("direct_url.json")
    if record is None:
        # A bare name would fetch whatever the public index calls stoker.
        raise ConfigError(
            "The installer did not record where Stoker came from: "
            "give its wheel, its folder or its git URL with --source."
        )
    origin = json.loads(record)
    url: str = origin["url"]
    if vcs := origin.get("vcs_info"):
        url = f"{vcs['vcs']}+{url}@{vcs['commit_id']}"
    return f"{url}#subdirectory={origin['subdirectory']}" if "subdirectory" in origin else url


def source_url(source: str | None) -> str:
    """Return the URL to install Stoker from, given a URL, a path or nothing."""
    if not source:
        return installed_from()
    if _PASSWORD.search(source):
        raise ConfigError(
            "The source has a password, which would be written to the project's files. "
            "Leave it out, and give it to git's credential helper or to ~/.netrc."
        )
    if "://" in source:
        return source
    if not (path := Path(source).expanduser()).exists():
        raise ConfigError(f"The source {source!r} is not a URL, a file or a folder.")
    return path.resolve().as_uri()


def _fill(text: str, values: dict[str, str]) -> str:
    return re.sub("|".join(map(re.escape, values)), lambda found: values[found[0]], text)
