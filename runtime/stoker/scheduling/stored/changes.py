"""What a tick, a `put` and a `delete` do to a schedule's row. Nothing here does I/O.

A slot is fixed on the row, with its call, before it is sent. So a slot that is sent again after a
crash is the same call under the same id, whatever has been edited since, and makes no second job.
"""

from functools import lru_cache
from itertools import islice, takewhile

from msgspec import Struct
from msgspec.structs import replace

from stoker.model.events import SlotSkipped
from stoker.model.schedule import Missed, split_late
from stoker.scheduling.slots import TOO_OLD, missed_reason, skipped
from stoker.scheduling.state import GRACE, LOOK_BACK
from stoker.scheduling.stored.rows import (
    NEVER,
    Definition,
    Fixed,
    ScheduleRow,
    Timing,
    timetable_for,
)

OVERRIDDEN = "The app's code defines a schedule with this name. Delete the stored one."
DELETED = "It was missed, and the schedule was deleted."
WAS_PAUSED = "It passed during a pause, and the schedule was edited or deleted."


class Change(Struct, frozen=True):
    """A schedule's new row, and the slots that it skips."""

    row: ScheduleRow
    skips: tuple[SlotSkipped, ...] = ()

    def to(self, **fields: object) -> "Change":
        """This change, and these fields of the row as well."""
        return Change(replace(self.row, **fields), self.skips)

    def skipping(self, slots: list[int], reason: str) -> "Change":
        """This change, with the reason for which these slots will not run."""
        if not slots:
            return self
        skips = (*self.skips, skipped(self.row.name, slots, reason))
        return Change(self.row.without(slots), skips)


def fix(row: ScheduleRow, now: int, until: int, most: int) -> Change:
    """Fix up to `most` slots before `until`, unless earlier ones are still to be sent."""
    change = _drop_fixed(Change(row), now - LOOK_BACK, TOO_OLD)
    if change.row.fixed or change.row.due >= until or row.definition is None:
        return change
    missed = row.definition.missed
    return _advance(change, now, until, missed, missed_reason(missed), most=most)


def override(row: ScheduleRow, now: int, until: int) -> Change:
    """Skip the slots before `until`, since the code has taken the schedule's name."""
    change = _drop_fixed(Change(row), NEVER, OVERRIDDEN)
    if change.row.due >= until:
        return change
    return _advance(change, now, until, "skip", OVERRIDDEN, late_before=until)


def define(row: ScheduleRow | None, name: str, definition: Definition, now: int) -> Change:
    """Create or edit a schedule. A new timetable starts after `now`, and any slot that is fixed."""
    row = row or ScheduleRow(name, reached=now)
    old = row.definition
    if old and old.timing == definition.timing:
        return Change(row if old.matches(definition) else replace(row, definition=definition))
    missed = old.missed if old else "skip"
    change = _close(row, now, missed, missed_reason(missed))
    first = _first_slot(definition.timing, change.row.reached)
    return change.to(definition=definition, next_slot=first)


def delete(row: ScheduleRow, now: int) -> Change:
    """Delete a schedule. Slots that are fixed, or have only just come due, are still sent."""
    return _close(row, now, "skip", DELETED).to(definition=None, next_slot=NEVER, paused=False)


def _close(row: ScheduleRow, now: int, missed: Missed, reason: str) -> Change:
    """End a timetable: fix or skip each slot that has come due and that no tick has taken."""
    change = _drop_fixed(Change(row), now - LOOK_BACK, TOO_OLD)
    if row.paused:
        change = _advance(change, now, now + 1, "skip", WAS_PAUSED, late_before=now + 1)
    else:
        change = _advance(change, now, now + 1, missed, reason)
    return change.to(reached=max(change.row.reached, now + 1))


def _advance(
    change: Change,
    now: int,
    until: int,
    missed: Missed,
    reason: str,
    *,
    late_before: int | None = None,
    most: int | None = None,
) -> Change:
    """Move `reached` towards `until`. Late slots that `missed` leaves out get the `reason`."""
    row, definition = change.row, change.row.definition
    if definition is None or row.next_slot >= until:
        return change
    since = max(row.reached, now - LOOK_BACK)
    if row.next_slot < since:
        change = change.skipping([row.next_slot], TOO_OLD)
    late_before = now - GRACE if late_before is None else late_before
    left_out: list[int] = []
    if missed != "all" and row.next_slot < late_before:
        left_out, _ = split_late(_slots(definition.timing, since, late_before), missed)
        since = left_out[-1] + 1 if left_out else since
    slots = takewhile(lambda at: at < until, timetable_for(definition.timing).slots(since))
    run = tuple(islice(slots, most))
    reached = run[-1] + 1 if run else since
    return change.skipping(left_out, reason).to(
        reached=reached,
        next_slot=_first_slot(definition.timing, reached),
        fixed=(*row.fixed, Fixed(definition, run)) if run else row.fixed,
        past=row.past.after([], left_out),
    )


def _drop_fixed(change: Change, before: int, reason: str) -> Change:
    slots = [at for fixed in change.row.fixed for at in fixed.slots if at < before]
    return change.skipping(slots, reason)


@lru_cache(maxsize=1024)
def _first_slot(timing: Timing, since: int) -> int:
    return min(next(timetable_for(timing).slots(since), NEVER), NEVER)


@lru_cache(maxsize=64)
def _slots(timing: Timing, since: int, until: int) -> list[int]:
    """A day of a cron expression takes milliseconds to list, and many schedules share one."""
    return list(takewhile(lambda at: at < until, timetable_for(timing).slots(since)))
