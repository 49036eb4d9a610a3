"""Replacing a resident process with a new one that has the same pid and continues its work."""

import os
import signal
import sys
from contextlib import suppress
from pathlib import Path
from typing import NoReturn

import msgspec
from msgspec import Struct

from stoker.process.children import child_pids, reap
from stoker.process.exiting import flush_output
from stoker.workers.signals import Signals

_VARIABLE = "STOKER_HANDOVER"


class Progress(Struct):
    """What a resident command keeps across replacements of its process."""

    signals: Signals = msgspec.field(default_factory=Signals)
    began: float | None = None
    jobs: int = 0
    restart: str | None = None
    """The stack's restart token when the command began. None until it has been read."""
    continues: bool = False
    """Whether the last process stopped only so that a new one could take over."""
    children: list[int] = []
    """Children of earlier processes, which nothing else in this one knows to wait for."""

    def reap_children(self) -> None:
        """Collect the inherited children that have exited."""
        self.children = [pid for pid in self.children if not reap(pid)]


class Launch:
    """How this process was started. Create it before importing the app, which may change that."""

    def __init__(self) -> None:
        self.progress = msgspec.json.decode(os.environ.pop(_VARIABLE, "{}"), type=Progress)
        self._environment = dict(os.environ)
        self._folder = Path.cwd()
        self._descriptors = _inheritable_descriptors()

    def replace_process(self) -> NoReturn:
        """Run the same command in place of this process. A process manager sees no exit."""
        # A C library's connection could otherwise stay open, with its locks, for good.
        for descriptor in _inheritable_descriptors() - self._descriptors:
            with suppress(OSError):
                os.set_inheritable(descriptor, False)
        os.chdir(self._folder)
        flush_output()
        signal.setitimer(signal.ITIMER_REAL, 0)
        self.progress.children = child_pids()
        self.progress.signals.block()
        handover = {_VARIABLE: msgspec.json.encode(self.progress).decode()}
        command = [sys.executable, *sys.orig_argv[1:]]
        os.execve(sys.executable, command, self._environment | handover)


def _inheritable_descriptors() -> set[int]:
    found = {0, 1, 2}
    for path in Path("/dev/fd").glob("*"):
        with suppress(OSError):  # One of them was the listing's own.
            if os.get_inheritable(int(path.name)):
                found.add(int(path.name))
    return found
