"""Two numbers in shared memory, through which the benchmark watches any queue's worker."""

import mmap
import os
import time
from pathlib import Path

_JOBS, _STARTED = range(2)


class Probe:
    def __init__(self, path: Path) -> None:
        with path.open("a+b") as file:
            file.truncate(16)
            self._numbers = memoryview(mmap.mmap(file.fileno(), 16)).cast("q")

    @classmethod
    def inherited(cls) -> "Probe":
        return cls(Path(os.environ["BENCHMARK_PROBE"]))

    def note_job(self) -> None:
        """All that a job does."""
        self._numbers[_STARTED] = time.monotonic_ns()
        self._numbers[_JOBS] += 1

    @property
    def jobs(self) -> int:
        return self._numbers[_JOBS]

    @property
    def last_start(self) -> float:
        """On the monotonic clock, which all processes share."""
        return self._numbers[_STARTED] / 1e9
