"""How much memory this process uses."""

import mmap
import sys
from pathlib import Path

MEGABYTE = 1024 * 1024


def megabytes_in_use() -> float:
    """The resident memory now, on Linux. macOS reports only the peak."""
    if sys.platform == "linux":
        return int(Path("/proc/self/statm").read_text().split()[1]) * mmap.PAGESIZE / MEGABYTE
    return peak_megabytes()


def peak_megabytes() -> float:
    """The most resident memory that this process has ever used."""
    import resource

    unit = 1024 if sys.platform == "linux" else 1
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / MEGABYTE
