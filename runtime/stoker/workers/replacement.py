"""Running a resident command again: in a new process, or in place of this one."""

import os
import signal
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NoReturn

import msgspec
from msgspec import Struct

from stoker.process.children import child_pids, reap
from stoker.process.exiting import flush_output
from stoker.workers.assignment import Assignment
from stoker.workers.signals import HANDLED, Signals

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
    assignment: Assignment | None = None
    """None unless the process has a supervisor."""

    def reap_children(self) -> None:
        """Collect the inherited children that have exited."""
        self.children = [pid for pid in self.children if not reap(pid)]


class Launch:
    """How this process was started. Create it before importing the app, which may change that."""

    def __init__(self, variables: Mapping[str, str] = {}) -> None:
        """New processes get these variables, in addition to this one's environment."""
        self.progress = msgspec.json.decode(os.environ.pop(_VARIABLE, "{}"), type=Progress)
        self._environment = {**os.environ, **variables}
        self._folder = Path.cwd()
        self._descriptors = _inheritable_descriptors()

    def spawn(self, progress: Progress, descriptors: Sequence[int]) -> int:
        """Start `stoker work` as a child that inherits these descriptors, and return its id."""
        # Without the arguments, which can hold a password.
        stoker = sys.orig_argv[1 : len(sys.orig_argv) - len(sys.argv) + 1]
        for descriptor in descriptors:
            os.set_inheritable(descriptor, True)
        command = [sys.executable, *stoker, "work"]
        # Signals stay pending until the child can handle them.
        return os.posix_spawn(sys.executable, command, self._handing(progress), setsigmask=HANDLED)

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
        command = [sys.executable, *sys.orig_argv[1:]]
        os.execve(sys.executable, command, self._handing(self.progress))

    def _handing(self, progress: Progress) -> dict[str, str]:
        return self._environment | {_VARIABLE: msgspec.json.encode(progress).decode()}


def _inheritable_descriptors() -> set[int]:
    found = {0, 1, 2}
    for path in Path("/dev/fd").glob("*"):
        with suppress(OSError):  # One of them was the listing's own.
            if os.get_inheritable(int(path.name)):
                found.add(int(path.name))
    return found
