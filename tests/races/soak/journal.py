"""One file to which a soak's jobs, its producer and its killer all append, in true order."""

import os
from pathlib import Path
from typing import NamedTuple


class Line(NamedTuple):
    position: int
    word: str
    name: str
    pid: int


class Journal:
    def __init__(self, folder):
        self.folder = Path(folder)
        self._path = self.folder / "journal"

    def write(self, word, name):
        with self._path.open("a") as file:
            file.write(f"{word} {name} {os.getpid()}\n")

    def read(self, *words):
        lines = self._path.read_text().split("\n")[:-1] if self._path.exists() else []
        fields = enumerate(map(str.split, lines))
        return [Line(n, word, name, int(pid)) for n, (word, name, pid) in fields if word in words]

    def names(self, word):
        return {line.name for line in self.read(word)}
