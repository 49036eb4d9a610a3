"""Schedules that end, so that a run can, and the account of their slots."""

from itertools import takewhile

import msgspec

from stoker.model.schedule import Schedule
from stoker.scheduling.state import GRACE, SchedulerRow
from stoker.scheduling.timetable import Every
from tests.simulation.app import FIRST, SECOND


class Ending(Every):
    def __init__(self, interval, end):
        super().__init__(interval)
        self.end = end

    def slots(self, since):
        return takewhile(lambda slot: slot < self.end, super().slots(since))


class Slots:
    def __init__(self, oracle):
        self.schedules = FIRST.registry.schedules = SECOND.registry.schedules = {}
        self._oracle, self._world = oracle, oracle.world
        self._state = None
        self._first_minute = None
        self._made, self._skipped = set(), set()

    def add(self, call, every, lasting, **options):
        timetable = Ending(every, self._world.time + lasting)
        self.schedules[call.tag] = Schedule(call.tag, call.bind().plan(), timetable, **options)

    def have_begun(self):
        return self._state is not None

    def are_owed(self):
        return any(
            self._state is None or any(schedule.timetable.slots(self._state.watermark_of(name)))
            for name, schedule in self.schedules.items()
        )

    def stored(self, record):
        self._state = msgspec.json.decode(record.data, type=SchedulerRow)
        self._first_minute = self._first_minute or self._state.locked_minute

    def made(self, job):
        slot = (job.call.tag, job.slot)
        self._world.require(slot not in self._made, "a slot made two jobs", job)
        self._made.add(slot)

    def skipped(self, event):
        schedule, last = self.schedules[event.schedule], int(event.slot.timestamp())
        is_late = last < self._world.time - GRACE + self._oracle.tolerance
        is_allowed = is_late and schedule.missed != "all"
        self._world.require(is_allowed, "a slot was skipped without cause", event.schedule)
        self._world.saw("missed slot")
        step = schedule.timetable.interval
        self._skipped |= {(event.schedule, last - n * step) for n in range(event.count)}

    def audit(self):
        for name, schedule in self.schedules.items():
            ended = {job.slot for job in self._oracle.calls[name].jobs if job.outcomes}
            for slot in schedule.timetable.slots(self._first_minute):
                is_accounted = slot in ended or (name, slot) in self._skipped
                self._world.require(is_accounted, "a slot was lost", f"{name} at {slot}")
                self._world.saw("slot")
