"""One clock for the queues and for every process that works on them."""

import mmap
import struct
import time
from typing import IO, Self

_SKIPPED = struct.Struct("d")


class SkippingClock:
    """Real time plus the total skipped so far, which processes share through a file."""

    def __init__(self, descriptor: int) -> None:
        self.descriptor = descriptor
        self._memory = mmap.mmap(descriptor, _SKIPPED.size)

    @classmethod
    def starting_in(cls, file: IO[bytes]) -> Self:
        """Create a clock that keeps its offset in this empty file."""
        file.truncate(_SKIPPED.size)
        return cls(file.fileno())

    def now(self) -> float:
        """Return the time as a Unix timestamp."""
        return time.time() + self._skipped()

    def sleep(self, seconds: float) -> None:
        """Sleep in real time."""
        time.sleep(seconds)

    def synchronize(self) -> None:
        """Do nothing, since this is the clock that the queues use."""

    def bounds(self) -> tuple[float, float]:
        """Return the time, allowing for messages being dated in whole milliseconds."""
        return self.now() - 0.001, self.now() + 0.001

    def skip(self, seconds: float) -> None:
        """Move the clock forward for every process that shares it."""
        self._memory[:] = _SKIPPED.pack(self._skipped() + seconds)

    def _skipped(self) -> float:
        return float(_SKIPPED.unpack(self._memory[:])[0])
