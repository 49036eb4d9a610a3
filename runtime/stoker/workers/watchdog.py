"""A process that kills the running attempt's child processes if the worker dies.

The worker cannot do that itself after a hard kill, an out-of-memory kill or SIGKILL.
"""

import mmap
import os
import subprocess
import sys

from stoker.backends.base import Backend
from stoker.model.events import Trouble
from stoker.process import children
from stoker.process.children import Position
from stoker.process.timeouts import Watchdog

# It runs in the background, so that a job's `os.wait()` does not see it as a child. Its input
# closes when the worker ends. Until then it is only a shell, which is smaller than Python.
_SCRIPT = """
exec 9<"$1" 8<&0; shift
(read _ <&8; read position <&9; [ -z "$position" ] || exec "$@" $position) &
"""
_LINE, _NEWLINE = 64, ord("\n")


def start_watchdog(backend: Backend) -> Watchdog | None:
    """Start a watchdog for this process, if it needs one, to give to `EngineOptions`."""
    # When the first process of a container dies, the kernel kills the rest.
    if sys.platform != "linux" or os.getpid() == 1:
        return None
    state = os.memfd_create("stoker-watchdog")
    os.ftruncate(state, _LINE)
    line = mmap.mmap(state, _LINE)
    line[0] = _NEWLINE
    reader, writer = os.pipe()
    kill = [sys.executable, "-I", "-S", children.__file__, children.marker_of(os.getpid())]
    try:
        subprocess.run(
            ["/bin/sh", "-c", _SCRIPT, "stoker-watchdog", f"/proc/self/fd/{state}", *kill],
            stdin=reader,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            pass_fds=[state],
            env={name: value for name, value in os.environ.items() if name != children.MARKER},
            start_new_session=True,
            check=True,
        )
    except (OSError, subprocess.SubprocessError) as error:
        backend.telemetry.record(Trouble(doing="starting the watchdog", exception=error))
    os.close(reader)
    unclosed = [writer]

    def close_in_fork() -> None:
        while unclosed:
            os.close(unclosed.pop())

    def tell(position: Position | None) -> None:
        if position:
            text = b"%d %d\n" % position
            line[: len(text)] = text
        else:
            line[0] = _NEWLINE

    os.register_at_fork(after_in_child=close_in_fork)
    return tell
