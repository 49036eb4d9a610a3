"""Three numbers in shared memory, through which the benchmark watches any queue's worker."""

import mmap
import os
import time
from pathlib import Path

_JOBS, _STARTED, _IS_OPEN = range(3)


class Probe:
    def __init__(self, path: Path) -> None:
        with path.open("a+b") as file:
            file.truncate(24)
            self._numbers = memoryview(mmap.mmap(file.fileno(), 24)).cast("q")

    @classmethod
    def inherited(cls) -> "Probe":
        return cls(Path(os.environ["BENCHMARK_PROBE"]))

    def note_job(self) -> None:
        """All that a job does."""
        self._numbers[_STARTED] = time.monotonic_ns()
        self._numbers[_JOBS] += 1
        while not self._numbers[_IS_OPEN]:
            time.sleep(0.05)

    def open(self) -> None:
        """Let jobs end."""
        self._numbers[_IS_OPEN] = 1

    @property
    def jobs(self) -> int:
        return self._numbers[_JOBS]

    @property
    def last_start(self) -> float:
        """On the monotonic clock, which all processes share."""
        return self._numbers[_STARTED] / 1e9
