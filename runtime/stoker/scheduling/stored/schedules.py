"""Creating, reading and deleting stored schedules."""

from collections.abc import Iterator, Sequence

import msgspec
from msgspec.structs import replace

from stoker.backends.base import Page, Query
from stoker.component import Component
from stoker.model.errors import Refused
from stoker.model.names import quote
from stoker.model.row import Position
from stoker.scheduling.slots import STATE
from stoker.scheduling.stored import changes
from stoker.scheduling.stored.changes import Change
from stoker.scheduling.stored.rows import (
    NEVER,
    SCHEDULES,
    Definition,
    InUseRow,
    ScheduleEdit,
    ScheduleRow,
)
from stoker.storage.index import chunks, just_after
from stoker.storage.rows import Versioned

ROW_BYTES = 256 * 1024
"""Each edit of a timetable can add slots to a row, and only a tick removes them."""
_STRIDE = 200
_INSTANT = 1e-6
_PAUSED_ONES = Query([SCHEDULES], after=Position(NEVER + 0.5, ""))


class StoredSchedules(Component):
    """The schedules that were made at run time. Reads leave out those that are deleted."""

    def apply(self, edit: ScheduleEdit, *, dated: bool = False, is_late: bool = False) -> None:
        """Create, replace or delete a schedule.

        Args:
            edit: What to do.
            dated: Record the edit's time even if it changes nothing, so that it overrules an
                earlier edit which is still in an outbox. Otherwise nothing is written then.
            is_late: The edit comes from a sweep, and gives way to any with a later time. One from
                its own producer gives way only if that time has passed, so that a clock which is
                ahead cannot block the edits that follow.
        """

        def change(row: ScheduleRow | None) -> ScheduleRow | None:
            now, edited = self.clock.now(), row.edited if row else 0
            if 0 < edit.at < edited and (is_late or edited <= now):
                return None
            if (new := self._edited(row, edit, int(now))) == row and not dated:
                return None
            new = new or ScheduleRow(edit.schedule, reached=int(now))
            return replace(new, edited=max(edited, edit.at or now))

        self.clock.synchronize()
        self.rows.update(ScheduleRow, edit.schedule, change)

    def delete(self, name: str) -> None:
        """Delete a schedule, if it exists."""
        self.apply(ScheduleEdit(name, None))

    def dated(self, edits: Sequence[ScheduleEdit]) -> list[ScheduleEdit]:
        """Give a committing transaction's edits the present time, in their order."""
        self.clock.synchronize()
        first = self.clock.now() - len(edits) * _INSTANT
        return [replace(edit, at=first + n * _INSTANT) for n, edit in enumerate(edits, 1)]

    def set_paused(self, names: Sequence[str], *, paused: bool) -> None:
        """Pause or resume those of these schedules that exist."""

        def change(row: ScheduleRow | None) -> ScheduleRow | None:
            return replace(row, paused=paused) if row and row.definition else None

        self.backend.parallel(lambda name: self.rows.update(ScheduleRow, name, change), names)

    def get(self, name: str) -> ScheduleRow | None:
        """The schedule with exactly this name."""
        row = self.rows.get(ScheduleRow, name).row
        return row if row and row.definition else None

    def each(self) -> Iterator[list[ScheduleRow]]:
        """Every schedule, soonest first, a few hundred at a time."""
        positions = self.backend.store.list(Query([SCHEDULES]), page_size=_STRIDE)
        # A schedule moves along the index as its slots are sent, so it can be listed again.
        met: set[str] = set()
        for listed in chunks(positions, _STRIDE):
            keys = list(dict.fromkeys(key for _, key in listed if key not in met))
            met.update(keys)
            yield _existing(self.index.read(ScheduleRow, keys))

    def page(self, after: str | None, size: int, *, only_paused: bool = False) -> Page[ScheduleRow]:
        """The schedules that follow a cursor, soonest first."""
        after = after or (just_after(NEVER) if only_paused else None)
        page = self.index.page_after(ScheduleRow, [SCHEDULES], after=after, size=size)
        return Page([row for row in page.items if row.definition], page.cursor)

    def count_paused(self, most: int) -> int:
        """How many schedules are paused, up to `most`."""
        is_used = self.rows.get(InUseRow, STATE).row is not None
        return self.backend.store.count(_PAUSED_ONES, most=most) if is_used else 0

    def _edited(self, row: ScheduleRow | None, edit: ScheduleEdit, now: int) -> ScheduleRow | None:
        if edit.definition:
            change = self._define(row, edit.schedule, edit.definition, now)
        elif row and row.definition:
            change = changes.delete(row, now)
        else:
            return row
        for event in change.skips:
            self.bus.emit(event, timed=False)
        return change.row

    def _define(
        self, row: ScheduleRow | None, name: str, definition: Definition, now: int
    ) -> Change:
        # First, so that no schedule can exist without the ticks looking for it.
        if not (row and row.definition) and self.rows.get(InUseRow, STATE).row is None:
            self.rows.create(STATE, InUseRow())
        change = changes.define(row, name, definition, now)
        if change.row != row and len(msgspec.json.encode(change.row)) > ROW_BYTES:
            raise Refused(
                f"The schedule {quote(name)} has too many unsent slots from earlier edits. "
                "Check that the scheduler is running, and try again after its next tick."
            )
        return change


def _existing(found: list[Versioned[ScheduleRow]]) -> list[ScheduleRow]:
    return [seen.row for seen in found if seen.row and seen.row.definition]
