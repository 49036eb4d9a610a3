"""How much memory this process holds."""

import mmap
import sys
from pathlib import Path

MEGABYTE = 1024 * 1024


def megabytes_in_use() -> float:
    """Resident now, on Linux. macOS tells only the most that ever was."""
    if sys.platform == "linux":
        return int(Path("/proc/self/statm").read_text().split()[1]) * mmap.PAGESIZE / MEGABYTE
    return peak_megabytes()


def peak_megabytes() -> float:
    import resource

    unit = 1024 if sys.platform == "linux" else 1
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / MEGABYTE
