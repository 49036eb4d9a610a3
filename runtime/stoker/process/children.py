"""Finding and killing the processes that an attempt started. This needs Linux's /proc.

A process whose parent has died is no longer a descendant, and a sandbox may forbid the `prctl` call
that would keep it one. So every process that this one starts also inherits a marker.

The watchdog runs this file as a script, so it imports only the standard library.
"""

import os
import signal
import sys
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import NamedTuple

MARKER = "STOKER_PARENT"
_KILL_WAIT = 1
_TICK_NANOSECONDS = 10**9 // os.sysconf("SC_CLK_TCK")

Position = tuple[int, int]
"""A point in the order in which processes start: clock ticks since boot, then a process id."""


class Process(NamedTuple):
    """One entry of the process table."""

    pid: int
    parent: int
    position: Position
    is_zombie: bool


class StartedProcesses:
    """The processes that this one starts after a position, and their descendants."""

    def __init__(self, since: Position, marker: str) -> None:
        self.since = since
        self._marker = marker
        self._known: set[Position] = set()

    def find(self) -> set[int]:
        """Return the ids of those that are running, and remember them in case they are orphaned."""
        table = {process.pid: process for process in _process_table()}
        adopters = set(_ancestors(table))
        children: defaultdict[int, list[Process]] = defaultdict(list)
        found: list[Process] = []
        for process in table.values():
            if process.position <= self.since:
                continue
            if (
                process.parent == os.getpid()
                or process.position in self._known
                or (process.parent in adopters and _has_marker(process, self._marker))
            ):
                found.append(process)
            else:
                children[process.parent].append(process)
        for process in found:
            found.extend(children.pop(process.pid, ()))
        self._known.update(process.position for process in found)
        return {process.pid for process in found if not process.is_zombie}

    def kill(self) -> bool:
        """Kill them all, wait until they have died, and say whether there were any."""
        deadline = time.clock_gettime(time.CLOCK_MONOTONIC) + _KILL_WAIT

        def has_time() -> bool:
            return time.clock_gettime(time.CLOCK_MONOTONIC) < deadline

        # Stop them first, so that none can start another between the search and the kill.
        stopped: set[int] = set()
        try:
            while running := self.find() - stopped:
                stopped |= running
                _send(signal.SIGSTOP, running)
                if not has_time():
                    break
        finally:
            _send(signal.SIGKILL, stopped)
        while stopped and has_time() and self.find():
            time.sleep(0.005)
        for pid in stopped:
            reap(pid)
        return bool(stopped)


def current_position() -> Position:
    """The position after every process that has started so far."""
    if sys.platform != "linux":
        return 0, 0
    ticks = time.clock_gettime_ns(time.CLOCK_BOOTTIME) // _TICK_NANOSECONDS
    for _ in range(2):
        try:
            return ticks, int(os.pread(_load_average(), 128, 0).split()[4])
        except (OSError, ValueError, IndexError):  # A job has closed it, or leaked every other.
            _load_average.cache_clear()
    return ticks, 0


@cache
def _load_average() -> int:
    """A descriptor of the file that ends with the latest process id. Opening it is slow."""
    return os.open("/proc/loadavg", os.O_RDONLY)


@cache
def marker_of(pid: int) -> str:
    """Make the marker of this process, and have the processes that it starts inherit it."""
    marker = os.environ[MARKER] = f"stoker-{pid}-{os.urandom(6).hex()}"

    def mark_fork() -> None:
        # /proc shows the environment as it was at the last exec, so a fork holds a file instead.
        if sys.platform == "linux":
            with suppress(OSError):
                os.memfd_create(marker)

    os.register_at_fork(after_in_child=mark_fork)
    return marker


def child_pids() -> list[int]:
    """The ids of this process's children."""
    return [process.pid for process in _process_table() if process.parent == os.getpid()]


def reap(pid: int) -> bool:
    """Collect a child if it has exited. False means that it is still running."""
    try:
        return os.waitpid(pid, os.WNOHANG)[0] == pid
    except ChildProcessError:
        return True


def _process_table() -> Iterator[Process]:
    with suppress(OSError):
        for folder in Path("/proc").iterdir():
            if folder.name.isdecimal():
                with suppress(OSError, IndexError):  # It has just exited.
                    # The fields follow the command's name, which can hold any character.
                    fields = (folder / "stat").read_bytes().rpartition(b")")[2].split()
                    pid = int(folder.name)
                    yield Process(pid, int(fields[1]), (int(fields[19]), pid), fields[0] == b"Z")


def _ancestors(table: dict[int, Process]) -> Iterator[int]:
    """The processes that can adopt an orphan of this one."""
    yield 1
    pid = os.getppid()
    while pid in table:
        yield pid
        pid = table[pid].parent


def _has_marker(process: Process, marker: str) -> bool:
    folder = Path(f"/proc/{process.pid}")
    with suppress(OSError):
        for _ in range(20):  # The environment reads as empty while a process is in `execve`.
            if (environment := (folder / "environ").read_bytes()) or process.is_zombie:
                break
            time.sleep(0.005)
        if f"{MARKER}={marker}".encode() in environment:
            return True
        for descriptor in (folder / "fd").iterdir():
            with suppress(OSError):
                if str(descriptor.readlink()).startswith(f"/memfd:{marker}"):
                    return True
    return False


def _send(number: signal.Signals, pids: set[int]) -> None:
    for pid in pids:
        with suppress(ProcessLookupError, PermissionError):
            os.kill(pid, number)


if __name__ == "__main__":
    StartedProcesses((int(sys.argv[2]), int(sys.argv[3])), sys.argv[1]).kill()
