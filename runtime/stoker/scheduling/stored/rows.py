"""How a schedule that was made at run time is stored."""

from collections.abc import Collection
from functools import lru_cache
from math import inf

from msgspec import Struct
from msgspec.structs import replace

from stoker.model.plans import CallPlan
from stoker.model.row import Listing, Row
from stoker.model.schedule import Missed, Schedule, Timetable
from stoker.model.times import DAY, HOUR, LAST_MOMENT
from stoker.scheduling.state import Past
from stoker.scheduling.timetable import Cron, Every
from stoker.serialization import wire

SCHEDULES = "schedules"
"""The index partition, in which each schedule is listed at its first slot that is not sent."""
PAUSED = LAST_MOMENT
"""Paused schedules are listed at this time, after all the others."""
NEVER = int(PAUSED) - 1
EDIT_MEMORY = 15 * DAY
"""For how long a deletion overrules an earlier edit that was left in an outbox."""


class Timing(Struct, frozen=True, omit_defaults=True):
    """A timetable as it is stored: an interval, or else a cron expression in a zone."""

    cron: str | None = None
    tz: str = "UTC"
    every: int | None = None


@lru_cache(maxsize=1024)
def timetable_for(timing: Timing) -> Timetable:
    """The timetable that a timing describes. Many schedules share one."""
    return Every(timing.every) if timing.every else Cron(timing.cron or "", timing.tz)


class Definition(Struct, frozen=True, omit_defaults=True, kw_only=True):
    """What a `put` asked for."""

    job: str
    args: str
    """As JSON text, so that a number loses no digits."""
    queue: str
    group: str | None = None
    delay: float = 0
    timing: Timing
    missed: Missed = "latest"
    overlap: bool = True

    def as_schedule(self, name: str) -> Schedule:
        """The schedule that this defines."""
        call = CallPlan(self.job, wire.loads(self.args), self.queue, self.group, self.delay)
        timetable = timetable_for(self.timing)
        return Schedule(name, call, timetable, self.missed, self.overlap, is_stored=True)

    def matches(self, other: "Definition") -> bool:
        """Whether the two are the same, apart from the order of their arguments' keys."""
        own, others = (wire.canonical(wire.loads(one.args)) for one in (self, other))
        return own == others and self == replace(other, args=self.args)


class ScheduleEdit(Struct, frozen=True, forbid_unknown_fields=True):
    """A `put`, or a `delete` if it has no definition. An outbox stores it in this form."""

    schedule: str
    definition: Definition | None
    at: float = 0
    """When its transaction committed, or 0 for an edit that is not in an outbox."""


class Fixed(Struct, frozen=True):
    """Slots whose call can no longer change, since any of them may have been sent."""

    definition: Definition
    slots: tuple[int, ...]


class ScheduleRow(Row, frozen=True):
    """A schedule, and how far its slots have been sent."""

    kind = "schedule"

    name: str
    reached: int
    """Every slot before this moment has been fixed or skipped. It never moves back."""
    definition: Definition | None = None
    """None once the schedule is deleted."""
    next_slot: int = NEVER
    """The definition's first slot from `reached` on."""
    fixed: tuple[Fixed, ...] = ()
    """The slots that are fixed and not known to be sent, oldest first."""
    paused: bool = False
    past: Past = Past()
    edited: float = 0
    """The time of the latest `put` or `delete`."""

    @property
    def due(self) -> float:
        """The first slot that a tick still has to send."""
        if self.fixed:
            return self.fixed[0].slots[0]
        return self.next_slot if self.definition and not self.paused else inf

    @property
    def listing(self) -> Listing | None:
        """A deleted schedule is listed only until its fixed slots are sent."""
        is_listed = self.definition or self.fixed
        return Listing(SCHEDULES, min(self.due, PAUSED)) if is_listed else None

    @property
    def expires(self) -> float | None:
        """A deleted schedule's row stays, so that no `put` repeats its slots or arrives late."""
        return None if self.listing else max(self.reached + HOUR, self.edited + EDIT_MEMORY)

    def without(self, slots: Collection[int]) -> "ScheduleRow":
        """The row, with these slots no longer among the fixed ones."""
        left = (
            Fixed(fixed.definition, tuple(at for at in fixed.slots if at not in slots))
            for fixed in self.fixed
        )
        return replace(self, fixed=tuple(fixed for fixed in left if fixed.slots))

    def after_sending(self, slots: list[int]) -> "ScheduleRow":
        """The row once these fixed slots have been sent."""
        return replace(self.without(slots), past=self.past.after(slots, []))


class InUseRow(Row, frozen=True):
    """Exists once an app has stored a schedule. Until then its ticks need not query the index."""

    kind = "schedules-in-use"
