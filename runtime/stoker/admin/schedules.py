"""Inspecting, pausing and resuming schedules."""

from itertools import takewhile

from msgspec import Struct
from msgspec.structs import replace

from stoker.component import Component
from stoker.model.errors import Refused
from stoker.model.job import JobRow
from stoker.model.names import match, quote, suggest
from stoker.model.schedule import Schedule
from stoker.model.times import DAY, HOUR, MINUTE
from stoker.scheduling.slots import STATE
from stoker.scheduling.state import SILENCE, Past, SchedulerRow


class ScheduleStatus(Struct, frozen=True, kw_only=True):
    """A schedule, with its last, next and missed slots."""

    schedule: Schedule
    next_slot: int | None
    last_slot: int | None = None
    last_run: JobRow | None = None
    """The job of the last slot, from its first delivery until its row expires."""
    missed: int = 0
    last_missed: int | None = None
    paused: bool = False


class ScheduleAdmin(Component):
    """Shows and controls the app's schedules."""

    def status(self) -> list[ScheduleStatus]:
        """The status of every schedule."""
        state = self.rows.get(SchedulerRow, STATE).row
        paused = self.pauses.current(fresh=True).paused_schedules
        schedules = self.registry.schedules.values()
        history = state.past if state else {}
        pasts = [(s, self._so_far(s, history.get(s.name, Past()))) for s in schedules]
        runs = self.index.read(JobRow, [JobRow.key(s.job_id(past.sent)) for s, past in pasts])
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
            for (schedule, past), run in zip(pasts, runs, strict=True)
        ]

    def forecast(self) -> list[ScheduleStatus]:
        """Each schedule's next slot only, which needs no call to the back end."""
        schedules = self.registry.schedules.values()
        return [ScheduleStatus(schedule=s, next_slot=self._next_slot(s)) for s in schedules]

    def last_tick(self) -> float | None:
        """When the scheduler last ran, or None if it never has."""
        state = self.rows.get(SchedulerRow, STATE).row
        return state.last_tick if state else None

    def is_silent(self, last_tick: float | None) -> bool:
        """Whether the last tick is so old that the scheduler is probably not running."""
        return last_tick is None or self.clock.now() - last_tick > SILENCE

    def require(self, name: str) -> Schedule:
        """The schedule with this name. Raises `Refused` if there is none."""
        known = self.registry.schedules
        if (found := match(name, known)) is None:
            raise Refused(f"There is no schedule {quote(name)}.{suggest(name, known)}")
        return known[found]

    def pause(self, name: str) -> None:
        """Pause a schedule. The slots that pass count as missed when it is resumed."""
        named = {self.require(name).name}
        self.pauses.change(lambda c: replace(c, paused_schedules=c.paused_schedules | named))

    def resume(self, name: str) -> None:
        """Resume a paused schedule."""
        named = {self.require(name).name}
        self.pauses.change(lambda c: replace(c, paused_schedules=c.paused_schedules - named))

    def _so_far(self, schedule: Schedule, past: Past) -> Past:
        """Leave out the slots that have been sent early, by up to two minutes."""
        now = self.clock.now()
        if past.sent <= now:
            return past
        spans = (MINUTE, HOUR, DAY, 31 * DAY)
        come = (takewhile(lambda at: at <= now, schedule.timetable.slots(now - s)) for s in spans)
        return replace(past, sent=next(filter(None, (max(s, default=0) for s in come)), 0))

    def _next_slot(self, schedule: Schedule) -> int | None:
        return next(schedule.timetable.slots(self.clock.now()), None)
