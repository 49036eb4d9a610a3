"""How far a batch has got."""

from typing import Literal

from msgspec import Struct

BatchState = Literal["sending", "incomplete", "running", "succeeded", "failed", "cancelled"]


class Progress(Struct, frozen=True):
    """A batch as it stands. A chain counts as one member."""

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
        return self.total - self.succeeded - self.failed - self.skipped - self.cancelled

    @property
    def fraction(self) -> float:
        return 1 - self.pending / self.total if self.total else 1
