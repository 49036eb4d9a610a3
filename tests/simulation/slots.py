"""Schedules that end, so that a run can end too, and the checks on their slots."""

from itertools import takewhile

import msgspec

from stoker.model.schedule import Schedule
from stoker.scheduling.state import GRACE, SchedulerRow
from stoker.scheduling.timetable import Every
from tests.simulation.app import FIRST, SECOND


class EndingInterval(Every):
    """A fixed interval that has no slots after its end."""

    def __init__(self, interval, end):
        super().__init__(interval)
        self.end = end

    def slots(self, since):
        """The slots from a moment until the end."""
        return takewhile(lambda slot: slot < self.end, super().slots(since))


class Slots:
    """Checks that each slot makes one job, or is skipped for a reason."""

    def __init__(self, oracle):
        self.schedules = FIRST.registry.schedules = SECOND.registry.schedules = {}
        self.stored_schedules = {}
        self._oracle, self._world = oracle, oracle.world
        self._state = None
        self._first_minute = None
        self._made, self._skipped = set(), set()

    def add(self, call, every, lasting, **options):
        """Schedule a call for a while."""
        timetable = EndingInterval(every, self._world.time + lasting)
        self.schedules[call.tag] = Schedule(call.tag, call.bind().plan(), timetable, **options)

    def have_begun(self):
        """Whether the first tick has run."""
        return self._state is not None

    def are_pending(self):
        """Whether any slot has yet to be sent or skipped."""
        return any(one.is_pending() for one in self.stored_schedules.values()) or any(
            self._state is None or any(schedule.timetable.slots(self._state.watermark_of(name)))
            for name, schedule in self.schedules.items()
        )

    def allows_overlap(self, name):
        """Whether a schedule's jobs may be under way together."""
        return (self.schedules | self.stored_schedules)[name].overlap

    def stored(self, record):
        """Note a write to the scheduler's row."""
        self._state = msgspec.json.decode(record.data, type=SchedulerRow)
        self._first_minute = self._first_minute or self._state.locked_minute

    def made(self, job):
        """Check that a job is the first for its slot."""
        slot = (job.call.tag, job.slot)
        self._world.require(slot not in self._made, "a slot made two jobs", job)
        self._made.add(slot)
        if stored := self.stored_schedules.get(job.call.tag):
            stored.made(job)

    def skipped(self, event):
        """Check that slots were skipped only for being late."""
        if stored := self.stored_schedules.get(event.schedule):
            stored.skipped(event)
            return
        schedule, last = self.schedules[event.schedule], int(event.slot.timestamp())
        is_late = last < self._world.time - GRACE + self._oracle.tolerance
        is_allowed = is_late and schedule.missed != "all"
        self._world.require(is_allowed, "a slot was skipped without cause", event.schedule)
        self._world.saw("missed slot")
        step = schedule.timetable.interval
        self._skipped |= {(event.schedule, last - n * step) for n in range(event.count)}

    def audit(self):
        """Check that every slot has ended or was skipped."""
        for stored in self.stored_schedules.values():
            stored.audit()
        for name, schedule in self.schedules.items():
            ended = {job.slot for job in self._oracle.calls[name].jobs if job.outcomes}
            for slot in schedule.timetable.slots(self._first_minute):
                is_accounted = slot in ended or (name, slot) in self._skipped
                self._world.require(is_accounted, "a slot was lost", f"{name} at {slot}")
                self._world.saw("slot")
