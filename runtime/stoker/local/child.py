"""A Python subprocess that is killed, with all its descendants, when this process ends."""

import os
import signal
import subprocess
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from math import inf
from selectors import EVENT_READ, DefaultSelector
from subprocess import DEVNULL, PIPE, STDOUT
from time import monotonic

# Its input closes when this process ends, even by SIGKILL, and it then kills its process group.
_REAPER = ("/bin/sh", "-c", "read _; kill -s KILL 0")
_POLL_INTERVAL = 0.1
MAX_LINE_BYTES = 4 * 1024 * 1024

_SETTINGS = {"PYTHONUNBUFFERED": "1", "PYTHONIOENCODING": "utf-8:backslashreplace"}


class Child:
    """Runs `python -m`, with its input and output piped. `share` lists descriptors to inherit."""

    def __init__(
        self, arguments: Sequence[str], environment: Mapping[str, str], share: Sequence[int] = ()
    ) -> None:
        self._reaper = subprocess.Popen(
            _REAPER, stdin=PIPE, stdout=DEVNULL, stderr=DEVNULL, process_group=0
        )
        self.process = subprocess.Popen(
            [sys.executable, "-P", "-m", *arguments],
            stdin=PIPE,
            stdout=PIPE,
            stderr=STDOUT,
            env={**environment, **_SETTINGS},
            pass_fds=share,
            process_group=self._reaper.pid,
        )
        self._unread = bytearray()

    def write(self, line: bytes) -> None:
        """Write one line to its standard input."""
        assert self.process.stdin
        with suppress(BrokenPipeError):  # `lines` will show that it has exited.
            self.process.stdin.write(line + b"\n")
            self.process.stdin.flush()

    def lines(self, seconds: float = inf) -> Iterator[bytes]:
        """Yield its output until it exits. Raises `TimeoutError` after `seconds`."""
        assert self.process.stdout
        deadline, unread, searched = monotonic() + seconds, self._unread, 0
        with DefaultSelector() as selector:
            selector.register(self.process.stdout, EVENT_READ)
            while True:
                if end := unread.find(b"\n", searched) + 1 or (
                    len(unread) > 2 * MAX_LINE_BYTES and MAX_LINE_BYTES
                ):
                    line, searched = bytes(unread[:end]), 0
                    del unread[:end]
                    yield line
                    continue
                if monotonic() > deadline:
                    raise TimeoutError
                if self.process.poll() is not None:
                    self.kill()  # Its own children would keep the pipe open.
                    if not selector.select(0):
                        break
                if selector.select(_POLL_INTERVAL):
                    if not (more := os.read(self.process.stdout.fileno(), 65_536)):
                        break
                    searched = len(unread)
                    unread += more
        if unread:
            yield bytes(unread)

    def kill(self) -> None:
        """Kill its process group. Any thread may call this."""
        if self._reaper.returncode is None:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self._reaper.pid, signal.SIGKILL)

    def close(self) -> int:
        """Kill it if it is still running, and return its exit status."""
        self.kill()
        for process in (self.process, self._reaper):
            with suppress(BrokenPipeError), process:
                pass
        return self.process.wait()
