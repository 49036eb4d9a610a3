"""The CPU time and memory of whole process trees, from Linux's /proc."""

import os
import time
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path


def tree(roots: Collection[int]) -> list[int]:
    """These processes and their descendants."""
    pids = list(roots)
    for pid in pids:
        with suppress(OSError):  # It has just exited.
            for children in Path(f"/proc/{pid}/task").glob("*/children"):
                pids.extend(map(int, children.read_text().split()))
    return pids


def cpu_seconds(pids: Collection[int]) -> float:
    """User and system time of every thread, and of the children that have ended."""
    total = 0.0
    for pid in pids:
        with suppress(OSError):
            fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
            total += (int(fields[13]) + int(fields[14])) / os.sysconf("SC_CLK_TCK")
            total += time.clock_gettime(~pid << 3 | 2)  # What `clock_getcpuclockid` returns.
    return total


def megabytes(pids: Collection[int]) -> float:
    """Resident memory that no file backs. A shared page is divided among its processes."""
    lines = (line for pid in pids for line in _memory_of(pid) if line.startswith("Pss_Anon:"))
    return sum(int(line.split()[1]) for line in lines) / 1024


def _memory_of(pid: int) -> list[str]:
    return Path(f"/proc/{pid}/smaps_rollup").read_text().splitlines()
