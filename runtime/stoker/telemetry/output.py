"""Writing log lines to standard output, whatever a job has done to it.

Lines go to a private copy of the descriptor, so they depend on neither `logging` nor `sys.stdout`.
"""

import os
import resource
import select
import sys
import threading
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from io import TextIOWrapper
from typing import Any


class Output:
    """The process's standard output and standard error, as they were before the first job."""

    def __init__(self) -> None:
        self._stdout, self._stderr = _Stream("stdout", 1), _Stream("stderr", 2)
        self._lock = threading.RLock()
        self._children: int | None = None

    @contextmanager
    def protected(self) -> Iterator[None]:
        """Run the app's code, and then undo any closing or redirection of the two streams."""
        self._repair()  # The garbage collector may have closed a wrapper that the last job made.
        before = sys.stdout, sys.stderr
        try:
            yield
        finally:
            self._flush()
            sys.stdout, sys.stderr = before
            self._repair()

    def write_line(self, text: str, *, critical: bool) -> None:
        """Write text on a line of its own, because a log reader cannot parse a shared line as JSON.

        A newline goes first if other output may have left a line unfinished. Writes that bypass
        Python's streams cannot be seen, so a critical line always gets one.
        """
        self._flush()
        with self._lock:
            # This count changes whenever a child process, which shares the streams, has ended.
            children = resource.getrusage(resource.RUSAGE_CHILDREN).ru_minflt
            unfinished = self._stdout.end_line() | self._stderr.end_line()
            start = "\n" if critical or unfinished or children != self._children else ""
            self._children = children
            self._stdout.write(f"{start}{text}\n".encode(errors="backslashreplace"))

    def _flush(self) -> None:
        self._stdout.flush()
        self._stderr.flush()

    def _repair(self) -> None:
        self._stdout.repair()
        self._stderr.repair()


class _Stream:
    """One standard stream: its descriptor, and the file objects that `sys` holds for it."""

    def __init__(self, name: str, descriptor: int) -> None:
        self._name, self._descriptor = name, descriptor
        self._copy = _copy_of(descriptor)
        weakref.finalize(self, os.close, self._copy).atexit = False
        files = {id(file): file for file in (getattr(sys, name), getattr(sys, f"__{name}__"))}
        self._files = [file for file in files.values() if type(file) is TextIOWrapper]
        self._watchers: list[_LineWatcher] = []
        self._watch()

    def write(self, data: bytes) -> None:
        with suppress(OSError):  # A reader that has gone away must not fail a job.
            while data:
                try:
                    data = data[os.write(self._copy, data) :]
                except BlockingIOError:  # Any process that shares a pipe can make it non-blocking.
                    select.select([], [self._copy], [])

    def flush(self) -> None:
        for file in (getattr(sys, self._name), *self._files):
            try:  # noqa: SIM105 - `suppress` would triple the cost of this, on every job.
                file.flush()
            except Exception:
                pass

    def end_line(self) -> bool:
        """Return whether the last write left a line unfinished, which the caller then ends."""
        unfinished = False
        for watcher in self._watchers:
            unfinished, watcher.unfinished = unfinished or watcher.unfinished, False
        return unfinished

    def repair(self) -> None:
        os.dup2(self._copy, self._descriptor)
        for file in self._files:
            if not _is_open(file):
                # Reopened in place, since the app's log handlers hold this very object.
                buffer = open(self._descriptor, "wb", closefd=False)  # noqa: SIM115
                TextIOWrapper.__init__(file, buffer, file.encoding, file.errors, None, True)
                self._watch()

    def _watch(self) -> None:
        unfinished = self.end_line()
        self._watchers = [_LineWatcher.on(file.buffer) for file in self._files if _is_open(file)]
        for watcher in self._watchers:
            watcher.unfinished |= unfinished


class _LineWatcher:
    """Replaces a binary stream's `write`, to note whether its output ends in a newline."""

    def __init__(self, write: Callable[[Any], int]) -> None:
        self._write = write
        self.unfinished = False

    @classmethod
    def on(cls, buffer: Any) -> "_LineWatcher":
        watcher = buffer.write
        if not isinstance(watcher, cls):
            watcher = buffer.write = cls(watcher)
        return watcher

    def __call__(self, data: Any) -> int:
        if written := self._write(data):
            self.unfinished = not (isinstance(data, bytes) and data.endswith(b"\n"))
        return written


def _copy_of(descriptor: int) -> int:
    try:
        return os.dup(descriptor)
    except OSError:  # The process was started without this stream.
        return os.open(os.devnull, os.O_WRONLY)


def _is_open(file: TextIOWrapper) -> bool:
    try:
        return not file.closed
    except ValueError:  # Its buffer was detached.
        return False
