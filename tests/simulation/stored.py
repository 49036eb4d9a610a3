"""A customer who puts, edits and deletes a stored schedule, and the checks on its slots."""

from dataclasses import dataclass
from math import inf

from stoker.model.times import MINUTE
from stoker.scheduling.state import GRACE
from stoker.scheduling.stored.rows import SCHEDULES
from tests.simulation.app import version

TIMINGS = [(60, {"every": 60}), (60, {"cron": "* * * * *"}), (90, {"every": 90})]
LEAD = 2 * MINUTE
"""A tick that does not sleep fixes a slot up to this long before it is due."""


@dataclass
class Edit:
    """A put, or a delete if it has no interval. It took effect between its two times."""

    interval: int | None
    began: float
    ended: float = inf

    def has_slot(self, at):
        """Whether the schedule is due at this moment, as the edit left it."""
        return self.interval is not None and at % self.interval == 0


class StoredSchedule:
    """One schedule's life: a put, some edits, and a delete. Each is repeated until it succeeds."""

    def __init__(self, run, call):
        self.run, self.world, self.oracle, self.call = run, run.world, run.oracle, call
        world = run.world
        self.missed, self.overlap = world.pick("latest", "all", "skip"), world.chance(0.6)
        self._timing = world.pick(*TIMINGS)
        middle = (self._edit_call, self._edit_timing, self._put, self._delete)
        self._acts = [self._put, *(world.pick(*middle) for _ in range(4)), self._delete]
        self._edits = [Edit(None, -inf, -inf)]
        self._key = 0
        self._skipped = set()
        run.oracle.slots.stored_schedules[call.tag] = self
        world.after(world.random.uniform(0, 20), self._next)

    def is_pending(self):
        """Whether the schedule is still in the index, where ticks have to look at it."""
        shards = self.run.table.index.items()
        return any(listed for shard, listed in shards if shard.startswith(f"{SCHEDULES}#"))

    def made(self, job):
        """Check that the schedule can have had this job's slot."""
        is_due = any(edit.has_slot(job.slot) for edit in self._in_force(job.slot))
        self.world.require(is_due, "a job was made for no slot", job)

    def skipped(self, event):
        """Check that slots were skipped only for being late, or for a pause."""
        last, edits = int(event.slot.timestamp()), self._edits[1:]
        is_late = last < self.world.time - GRACE + self.oracle.tolerance + 1
        may_miss = self.missed != "all" or any(edit.interval is None for edit in edits)
        was_paused = any(subject == self.call.tag for subject, _, _ in self.oracle.pauses)
        is_allowed = (is_late and may_miss) or (was_paused and "pause" in event.reason)
        self.world.require(is_allowed, "a slot was skipped without cause", event.schedule)
        self.world.saw("missed stored slot")
        for step in {edit.interval for edit in self._in_force(last) if edit.has_slot(last)}:
            self._skipped |= {last - n * step for n in range(event.count)}

    def audit(self):
        """Check that a slot has ended or was skipped, unless an edit may have removed it."""
        ended = {job.slot for job in self.call.jobs if job.outcomes} | self._skipped
        for at in range(int(self.world.began) // 30 * 30, int(self._edits[-1].began), 30):
            if all(edit.has_slot(at) for edit in self._in_force(at)):
                self.world.require(at in ended, "a slot was lost", f"{self.call.tag} at {at}")
                self.world.saw("stored slot")

    def _in_force(self, at):
        """The edits that can have decided whether there is a slot at this moment."""
        slack = self.oracle.tolerance + 1
        ends = [*(edit.ended for edit in self._edits[1:]), inf]
        return [
            edit
            for edit, end in zip(self._edits, ends, strict=True)
            if edit.began - slack <= at <= end + slack + (LEAD if edit.interval else 0)
        ]

    def _next(self):
        if self._acts:
            self._acts.pop(0)()

    def _edit_call(self):
        self._key += 1
        self._put("edited call")

    def _edit_timing(self):
        self._timing = self.world.pick(*(one for one in TIMINGS if one is not self._timing))
        self._put("edited timetable")

    def _put(self, feature="stored schedule"):
        call, (interval, timing) = self.call, self._timing
        self._key += self._edits[-1].interval is None
        options = {"missed": self.missed, "overlap": self.overlap, **timing}

        def put(schedules):
            bound = call.bind()
            job = version().jobs[call.kind].using(queue=bound.queue, group=call.group)
            schedules.put(call.tag, job.bind(**bound.args | {"key": f"{self._key}"}), **options)

        self._edit(feature, interval, put)

    def _delete(self):
        self._edit("deleted schedule", None, lambda schedules: schedules.delete(self.call.tag))

    def _edit(self, feature, interval, action):
        world, edit = self.world, Edit(interval, self.world.time)
        self._edits.append(edit)

        def act(process, deadline):
            process.note(f"{feature}: {self.call.tag} every {interval}")
            action(version().app.schedules)

        def done(invocation):
            if not invocation.completed:
                world.after(world.pick(0, 3, 30), attempt)
                return
            edit.ended = world.time
            world.saw(feature)
            # Often just as a tick fixes and sends the minute's slots.
            around_the_minute = -world.time % MINUTE + world.random.uniform(-3, 3)
            world.after(world.pick(0, 40, 150, *[around_the_minute] * 3), self._next)

        def attempt():
            self.run.platform.invoke("producer", act, done)

        attempt()
