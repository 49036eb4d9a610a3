"""Changes to a project's files, collected so that none is made unless all can be worked out."""

import json
import os
import re
from collections.abc import Iterator
from pathlib import Path

from stoker.deploy.writing import replace_file
from stoker.model.errors import ConfigError, Refused

_NEWLINE = re.compile(r"\r\n?|\n")


class Draft:
    """The project's files as they will be, by their paths under `root`."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self.notes: list[str] = []
        """What the user has to know or do."""
        self._texts: dict[Path, str] = {}
        self._edits: dict[Path, list[str]] = {}

    def exists(self, path: str | Path) -> bool:
        """Whether anything is at a path now, even a link that leads nowhere."""
        return os.path.lexists(self.root / path)

    def read(self, path: str | Path) -> str:
        """Return a file's text with the changes so far. A missing file is empty."""
        if Path(path) in self._texts:
            return self._texts[Path(path)]
        return _load(self.root / path)[0] if self.exists(path) else ""

    def create(self, path: str | Path, text: str) -> None:
        """Add a file, unless it exists."""
        if not self.exists(path):
            self._texts[Path(path)] = text

    def edit(self, path: str | Path, text: str, summary: str) -> None:
        """Give a file a new text, with a few words on what was added."""
        self._texts[Path(path)] = text
        self._edits.setdefault(Path(path), []).append(summary)

    def append(self, path: str | Path, line: str) -> None:
        """Add a line to the end of a file."""
        text = self.read(path)
        separator = "\n" if text and not text.endswith("\n") else ""
        self.edit(path, f"{text}{separator}{line}\n", f"added {line}")

    def apply(self) -> Iterator[str]:
        """Write the files, and yield a line about each change."""
        for path in self._texts:
            for parent in path.parents[:-1]:
                if self.exists(parent) and not (self.root / parent).is_dir():
                    raise Refused(f"Nothing was written, as {parent} is not a folder. Move it.")
        for path, text in self._texts.items():
            is_new = not self.exists(path)
            try:
                _save((self.root / path).resolve(), text)
            except OSError as error:
                raise Refused(
                    f"Could not write {path}: {error.strerror}. Mend that, and run this again."
                ) from None
            if is_new:
                yield f"Wrote {path}"
            else:
                yield from (f"Updated {path}: {summary}" for summary in self._edits[path])


def _load(path: Path) -> tuple[str, str, str]:
    """Return a file's text, its encoding and its line ending."""
    try:
        data = path.read_bytes()
        encoding = json.detect_encoding(data)  # PowerShell's `pip freeze >` writes UTF-16.
        text = data.decode(encoding, "surrogateescape")
    except (OSError, UnicodeError) as error:
        raise ConfigError(f"{path} cannot be read: {error}") from None
    first = _NEWLINE.search(text)
    return _NEWLINE.sub("\n", text), encoding, first[0] if first else "\n"


def _save(path: Path, text: str) -> None:
    """Replace a file in one step, keeping its encoding, line endings and permissions."""
    _, encoding, newline = _load(path) if path.exists() else ("", "utf-8", "\n")
    replace_file(path, text, encoding=encoding, newline=newline)
