"""Writing a new project.

What scaffold/ shares with this repository, such as the template, is a link to the one file.
"""

import json
import os
import re
from importlib.metadata import distribution
from pathlib import Path

from stoker.model.errors import ConfigError, Refused

SCAFFOLD = Path(__file__).with_name("scaffold")
NAME_LENGTH = 50


def start(folder: Path, source: str | None = None) -> list[Path]:
    """Write every file, or none. `source` is the URL or path that Stoker is to come from."""
    source = _url(source) if source else installed_from()
    name = stack_name(folder)
    blanks = {
        "{{name}}": name,
        "{{source}}": json.dumps(source)[1:-1],
        'stack_name = "stoker"': f'stack_name = "{name}"',
    }
    files = {
        folder / path.relative_to(SCAFFOLD).with_suffix(""): _fill(path.read_text("utf-8"), blanks)
        for path in sorted(SCAFFOLD.rglob("*.tmpl"))
    }
    in_the_way = {path for path in files if os.path.lexists(path)} | {
        parent
        for path in files
        for parent in path.parents
        if os.path.lexists(parent) and not parent.is_dir()
    }
    if in_the_way:
        listed = ", ".join(map(str, sorted(in_the_way)))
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


def stack_name(folder: Path) -> str:
    """The folder's name, made fit to be a stack's and a Python project's."""
    words = re.findall(r"[a-z0-9]+", folder.resolve().name.lower())
    name = "-".join(words)[:NAME_LENGTH].rstrip("-")
    is_fit = re.fullmatch(r"[a-z].{2,}", name) and name not in ("local", "stoker")
    return name if is_fit else f"jobs-{name}".rstrip("-")


def installed_from() -> str:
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


def _url(source: str) -> str:
    if "://" in source:
        return source
    if not (path := Path(source).expanduser()).exists():
        raise ConfigError(f"The source {source!r} is no URL, and there is no such file or folder.")
    return path.resolve().as_uri()


def _fill(text: str, blanks: dict[str, str]) -> str:
    return re.sub("|".join(map(re.escape, blanks)), lambda found: blanks[found[0]], text)
