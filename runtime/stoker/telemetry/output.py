"""Writing log lines to standard output, whatever a job has done to it.

Lines go to a private copy of the descriptor, so they depend on neither `logging` nor `sys.stdout`.
"""

import os
import resource
import select
import sys
import threading
import weakref
from collections.abc import Callable
from contextlib import suppress
from io import TextIOWrapper
from typing import Any

Streams = tuple[Any, Any]
"""The values of `sys.stdout` and `sys.stderr`."""


class Output:
    """The process's standard output and standard error, as they were before the first job."""

    def __init__(self) -> None:
        self._stdout, self._stderr = _copy_of(1), _copy_of(2)
        for copy in (self._stdout, self._stderr):
            weakref.finalize(self, os.close, copy).atexit = False
        files = ((sys.stdout, 1), (sys.__stdout__, 1), (sys.stderr, 2), (sys.__stderr__, 2))
        self._files = {file: number for file, number in files if type(file) is TextIOWrapper}
        """The file objects that `sys` held, each with its descriptor."""
        self._originals: tuple[Any, ...] = tuple(self._files)
        self._watchers: list[_LineWatcher] = []
        self._watch()
        self._lock = threading.RLock()
        self._children: int | None = None

    def save(self) -> Streams:
        """Call this before running the app's code, and pass the result to `restore`."""
        self._repair()  # The garbage collector may have closed a wrapper that the last job made.
        return sys.stdout, sys.stderr

    def restore(self, before: Streams) -> None:
        """Undo any closing or redirection of the two streams."""
        self._flush()
        sys.stdout, sys.stderr = before
        self._repair()

    def write_line(self, line: bytes, *, critical: bool) -> None:
        """Write on a line of its own, because a log reader cannot parse a shared line as JSON.

        A newline goes first if other output may have left a line unfinished. Writes that bypass
        Python's streams cannot be seen, so a critical line always gets one.
        """
        self._flush()
        with self._lock:
            # This count changes whenever a child process, which shares the streams, has ended.
            children = resource.getrusage(resource.RUSAGE_CHILDREN).ru_minflt
            needs_break = self._end_line() or critical or children != self._children
            self._children = children
            data = b"\n%b\n" % line if needs_break else line + b"\n"
            while data:
                try:
                    data = data[os.write(self._stdout, data) :]
                except BlockingIOError:  # Any process that shares a pipe can make it non-blocking.
                    with suppress(OSError):
                        select.select([], [self._stdout], [])
                except OSError:  # A reader that has gone away must not fail a job.
                    return

    def _flush(self) -> None:
        current = sys.stdout, sys.stderr
        for file in current if current == self._originals else current + self._originals:
            try:  # noqa: SIM105 - `suppress` would triple the cost of this, on every job.
                file.flush()
            except Exception:
                pass

    def _end_line(self) -> bool:
        """Return whether the last write left a line unfinished, which the caller then ends."""
        unfinished = False
        for watcher in self._watchers:
            if watcher.unfinished:
                unfinished, watcher.unfinished = True, False
        return unfinished

    def _repair(self) -> None:
        os.dup2(self._stdout, 1)
        os.dup2(self._stderr, 2)
        for file in self._originals:
            if not _is_open(file):
                # Reopened in place, since the app's log handlers hold this very object.
                buffer = open(self._files[file], "wb", closefd=False)  # noqa: SIM115
                TextIOWrapper.__init__(file, buffer, file.encoding, file.errors, None, True)
                self._watch()

    def _watch(self) -> None:
        unfinished = self._end_line()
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
