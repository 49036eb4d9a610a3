"""Writing to a user's project, without ever leaving half a file."""

import shutil
from pathlib import Path


def replace_file(path: Path, text: str, *, encoding: str = "utf-8", newline: str = "\n") -> None:
    """Create or replace a file in one step, keeping its permissions."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = path.with_name(f".{path.name}.new")
    temporary.write_text(text, encoding, "surrogateescape", newline)
    if path.exists():
        shutil.copymode(path, temporary)
    temporary.replace(path)
