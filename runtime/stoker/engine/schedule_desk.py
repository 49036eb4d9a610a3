"""What an operator can see of schedules, and do to them."""

from itertools import takewhile

from msgspec import Struct
from msgspec.structs import replace

from stoker.core.catalog import Catalog
from stoker.core.errors import Refused
from stoker.core.job_row import JobRow
from stoker.core.names import match, quote, suggest
from stoker.core.schedule import Past, Schedule, SchedulerRow
from stoker.core.times import DAY, HOUR, MINUTE
from stoker.engine.rows import Rows
from stoker.engine.shelves import Shelves
from stoker.engine.slots import STATE
from stoker.engine.switchboard import Switchboard
from stoker.ports import Clock


class ScheduleStatus(Struct, frozen=True, kw_only=True):
    schedule: Schedule
    next_slot: int | None
    last_slot: int | None = None
    last_run: JobRow | None = None
    """The job of the last slot, from its first delivery until its row expires."""
    missed: int = 0
    last_missed: int | None = None
    paused: bool = False


class ScheduleDesk(Struct):
    catalog: Catalog
    clock: Clock
    rows: Rows
    shelves: Shelves
    switchboard: Switchboard

    def status(self) -> list[ScheduleStatus]:
        state = self.rows.get(SchedulerRow, STATE).row
        paused = self.switchboard.current(fresh=True).paused_schedules
        schedules = list(self.catalog.schedules.values())
        pasts = [state.past.get(s.name, Past()) if state else Past() for s in schedules]
        pasts = [self._so_far(s, past) for s, past in zip(schedules, pasts, strict=True)]
        keys = [JobRow.key(s.job_id(past.sent)) for s, past in zip(schedules, pasts, strict=True)]
        return [
            ScheduleStatus(
                schedule=schedule,
                next_slot=None if schedule.name in paused else self._next_slot(schedule),
                last_slot=past.sent or None,
                last_run=run.row,
                missed=past.missed,
                last_missed=past.last_missed or None,
                paused=schedule.name in paused,
            )
            for schedule, past, run in zip(
                schedules, pasts, self.shelves.read(JobRow, keys), strict=True
            )
        ]

    def forecast(self) -> list[ScheduleStatus]:
        """What the app alone can tell, with no call to its stack."""
        schedules = self.catalog.schedules.values()
        return [ScheduleStatus(schedule=s, next_slot=self._next_slot(s)) for s in schedules]

    def last_tick(self) -> float | None:
        state = self.rows.get(SchedulerRow, STATE).row
        return state.last_tick if state else None

    def require(self, name: str) -> Schedule:
        known = self.catalog.schedules
        if (found := match(name, known)) is None:
            raise Refused(f"There is no schedule {quote(name)}.{suggest(name, known)}")
        return known[found]

    def pause(self, name: str) -> None:
        """Its slots count as missed when it is resumed."""
        named = {self.require(name).name}
        self.switchboard.change(lambda c: replace(c, paused_schedules=c.paused_schedules | named))

    def resume(self, name: str) -> None:
        named = {self.require(name).name}
        self.switchboard.change(lambda c: replace(c, paused_schedules=c.paused_schedules - named))

    def _so_far(self, schedule: Schedule, past: Past) -> Past:
        """Slots are sent up to two minutes early, and the last run is the last that has come."""
        now = self.clock.now()
        if past.sent <= now:
            return past
        spans = (MINUTE, HOUR, DAY, 31 * DAY)
        come = (takewhile(lambda at: at <= now, schedule.timetable.slots(now - s)) for s in spans)
        return replace(past, sent=next(filter(None, (max(s, default=0) for s in come)), 0))

    def _next_slot(self, schedule: Schedule) -> int | None:
        return next(schedule.timetable.slots(self.clock.now()), None)
