"""A schedule, and which of its slots to run."""

from collections.abc import Callable, Iterator
from itertools import takewhile
from typing import Literal, Protocol

from msgspec import Struct

from stoker.model.plans import CallPlan
from stoker.model.times import rfc3339

Missed = Literal["latest", "all", "skip"]


class Timetable(Protocol):
    """The times at which a schedule is due."""

    def slots(self, since: float) -> Iterator[int]:
        """Every slot at or after a moment, in order."""


class Schedule(Struct, frozen=True):
    """A call that is dispatched at each slot of a timetable."""

    name: str
    call: CallPlan
    timetable: Timetable
    missed: Missed = "latest"
    overlap: bool = True
    inline: bool = False
    when: Callable[[], object] | None = None
    even_in_maintenance: bool = False
    is_stored: bool = False
    """It was made at run time, and is not in the app's code."""

    def job_id(self, slot: int) -> str:
        """The id of a slot's job. It is the same in every tick, so a slot makes one job."""
        return f"{self.name}@{rfc3339(slot)}"

    def slots(self, since: int, until: int) -> Iterator[int]:
        """The slots from `since` up to, but not including, `until`."""
        return takewhile(lambda slot: slot < until, self.timetable.slots(since))

    def has_slot(self, since: int, until: int) -> bool:
        """Whether any slot falls from `since` up to, but not including, `until`."""
        return next(self.slots(since, until), None) is not None


def split_late(late: list[int], missed: Missed) -> tuple[list[int], list[int]]:
    """Split late slots into those to skip and those to run."""
    skipped = {"all": 0, "latest": max(len(late) - 1, 0), "skip": len(late)}[missed]
    return late[:skipped], late[skipped:]
