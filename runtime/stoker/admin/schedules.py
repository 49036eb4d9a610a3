"""Inspecting, pausing and resuming schedules."""

from collections.abc import Iterable, Iterator
from itertools import takewhile
from operator import or_, sub

from msgspec import Struct
from msgspec.structs import replace

from stoker.backends.base import Page
from stoker.component import Component
from stoker.model.errors import Refused
from stoker.model.job import JobRow
from stoker.model.names import match, quote, suggest
from stoker.model.schedule import Schedule
from stoker.model.times import DAY, HOUR, MINUTE
from stoker.scheduling.slots import STATE, rerouted
from stoker.scheduling.state import SILENCE, Past, SchedulerRow
from stoker.scheduling.stored.rows import ScheduleRow
from stoker.scheduling.stored.schedules import StoredSchedules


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
    overridden: bool = False
    """It is stored, but does not run, because the code now defines a schedule with its name."""


class ScheduleAdmin(Component):
    """Shows and controls the app's schedules, both those in its code and the stored ones."""

    stored: StoredSchedules

    def status(self) -> list[ScheduleStatus]:
        """The status of every schedule in the code."""
        state = self.rows.get(SchedulerRow, STATE).row
        paused = self.pauses.current(fresh=True).paused_schedules
        history = state.past if state else {}
        return self._with_last_runs(
            self._status(schedule, history.get(name, Past()), paused=name in paused)
            for name, schedule in self.registry.schedules.items()
        )

    def stored_status(self) -> Iterator[ScheduleStatus]:
        """The status of every stored schedule, soonest first. They are read a page at a time."""
        for rows in self.stored.each():
            yield from self._of_rows(rows)

    def stored_page(
        self, after: str | None, size: int, *, only_paused: bool = False
    ) -> Page[ScheduleStatus]:
        """The status of the stored schedules that follow a cursor."""
        page = self.stored.page(after, size, only_paused=only_paused)
        return Page(self._of_rows(page.items), page.cursor)

    def find(self, name: str) -> list[ScheduleStatus]:
        """The status of the schedule with exactly this name: two, if the code overrides one."""
        row = self.stored.get(name)
        in_code = self.status() if name in self.registry.schedules else []
        found = [status for status in in_code if status.schedule.name == name]
        return found + self._of_rows([row] if row else [])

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
        """The schedule with this name. Raises `Refused` if there is none.

        Only a name in the code can be spelled loosely, since stored names are users' text.
        """
        known = self.registry.schedules
        if name not in known and (row := self.stored.get(name)) and row.definition:
            return rerouted(row.definition.as_schedule(name), self.registry)
        if (found := match(name, known)) is None:
            raise Refused(f"There is no schedule {quote(name)}.{suggest(name, known)}")
        return known[found]

    def pause(self, name: str) -> None:
        """Pause a schedule. The slots that pass count as missed when it is resumed."""
        self._set_paused(self.require(name), paused=True)

    def resume(self, name: str) -> None:
        """Resume a paused schedule."""
        self._set_paused(self.require(name), paused=False)

    def set_all_stored_paused(self, *, paused: bool) -> int:
        """Pause or resume every stored schedule, and count those that this changed."""
        changed = 0
        for rows in self.stored.each():
            names = [row.name for row in rows if row.paused != paused]
            self.stored.set_paused(names, paused=paused)
            changed += len(names)
        return changed

    def _set_paused(self, schedule: Schedule, *, paused: bool) -> None:
        if schedule.is_stored:
            self.stored.set_paused([schedule.name], paused=paused)
            return
        apply, named = or_ if paused else sub, {schedule.name}
        self.pauses.change(lambda c: replace(c, paused_schedules=apply(c.paused_schedules, named)))

    def _of_rows(self, rows: list[ScheduleRow]) -> list[ScheduleStatus]:
        statuses = []
        for row in rows:
            assert row.definition is not None
            # One whose time zone this machine lacks must not hide the others.
            with self.bus.tolerating(f"reading the schedule {row.name}"):
                schedule = rerouted(row.definition.as_schedule(row.name), self.registry)
                statuses.append(self._status(schedule, row.past, paused=row.paused))
        return self._with_last_runs(statuses)

    def _status(self, schedule: Schedule, past: Past, *, paused: bool) -> ScheduleStatus:
        overridden = schedule.is_stored and schedule.name in self.registry.schedules
        return ScheduleStatus(
            schedule=schedule,
            next_slot=None if paused or overridden else self._next_slot(schedule),
            last_slot=self._so_far(schedule, past).sent or None,
            missed=past.missed,
            last_missed=past.last_missed or None,
            paused=paused,
            overridden=overridden,
        )

    def _with_last_runs(self, statuses: Iterable[ScheduleStatus]) -> list[ScheduleStatus]:
        listed = list(statuses)
        keys = [JobRow.key(one.schedule.job_id(one.last_slot or 0)) for one in listed]
        runs = self.index.read(JobRow, keys)
        return [replace(one, last_run=run.row) for one, run in zip(listed, runs, strict=True)]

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
