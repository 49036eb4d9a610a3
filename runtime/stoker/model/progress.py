"""The progress of a batch."""

from typing import Literal

from msgspec import Struct

BatchState = Literal["sending", "incomplete", "running", "succeeded", "failed", "cancelled"]


class Progress(Struct, frozen=True):
    """A batch's state and counts. A chain counts as one member."""

    id: str
    name: str
    state: BatchState
    total: int
    succeeded: int
    failed: int
    skipped: int
    cancelled: int
    created: float
    finished: float | None

    @property
    def pending(self) -> int:
        """The number of members that have not finished."""
        return self.total - self.succeeded - self.failed - self.skipped - self.cancelled

    @property
    def fraction(self) -> float:
        """The share of members that have finished, from 0 to 1."""
        return 1 - self.pending / self.total if self.total else 1
