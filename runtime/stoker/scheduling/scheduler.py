"""The tick, which runs once a minute to send scheduled jobs and do maintenance."""

from msgspec.structs import replace

from stoker.component import Component
from stoker.dispatch.dispatcher import OutgoingCall
from stoker.execution.executor import Executor
from stoker.model.events import TickFinished, TickSkipped, TickStarted
from stoker.model.times import MINUTE, next_minute, to_datetime
from stoker.process.timeouts import UNLIMITED, Deadline
from stoker.scheduling.catch_up import CatchUp
from stoker.scheduling.maintenance import Maintenance, MaintenanceRun
from stoker.scheduling.slots import STATE, Slots
from stoker.scheduling.state import SchedulerRow
from stoker.scheduling.stored.tick import StoredTick
from stoker.storage.rows import RACES

READY = 2
"""Maintenance pauses this many seconds before the minute begins."""
HEAD_START = 1
"""How long late slots may keep the current ones waiting, so that a short backlog stays in order."""
STORED_HEAD_START = 5
"""How long the minute's stored schedules may keep inline jobs and maintenance waiting."""


class Scheduler(Component):
    """Runs ticks. Any number of processes may try, and one wins each minute."""

    slots: Slots
    maintenance: Maintenance
    executor: Executor

    def tick(self, deadline: Deadline = UNLIMITED, max_sleep: float = MINUTE) -> None:
        """Send the slots up to the end of the coming minute, and do the maintenance."""
        clock = self.clock
        minute = next_minute(clock.now())
        at = to_datetime(minute)
        if (state := self._lock(minute)) is None:
            self.bus.emit(TickSkipped(minute=at))
            return
        self.bus.emit(TickStarted(minute=at))
        progress = self.slots.begin(state)
        catch_up = CatchUp(self.slots, progress)
        # The next tick resumes the catch-up, and two at once would send the same slots.
        next_tick = clock.now() + MINUTE - READY
        catch_up.work(until=self._within(HEAD_START, deadline))
        self.slots.send(progress, until=minute)
        stored = StoredTick(self.slots, minute)
        stored.work(until=self._within(HEAD_START, deadline))
        tasks = self.maintenance.tasks()
        in_code = any(one.has_slot(minute, minute + MINUTE) for one in self.slots.active())
        if in_code or stored.may_be_due:
            sleeps = minute - clock.now() <= min(max_sleep, deadline.left(clock.now()) - READY)
            if sleeps:
                self._share(minute - READY, tasks, stored, catch_up)
            self._await_minute(minute, stored, sleeps=sleeps)
            inline_at, end = minute if sleeps else None, minute + MINUTE
            on_time = self.slots.send(progress, end, inline_at=inline_at) if in_code else []
            stored.send_minute(until=self._within(STORED_HEAD_START, deadline))
            self._run_inline([call for call in on_time if call.linger], deadline)
        ends_at = clock.now() + deadline.left(clock.now())
        self._share(min(next_tick, ends_at), tasks, stored, catch_up)
        tasks.work(until=ends_at)
        sent, done = progress.sent + stored.sent, tasks.done
        released, dead = done["parked jobs"], done["dead letters"]
        self.bus.emit(TickFinished(minute=at, sent=sent, released=released, dead_letters=dead))

    def _await_minute(self, minute: int, stored: StoredTick, *, sleeps: bool) -> None:
        """Sleep until second zero, if the tick may, and fix the stored slots just before it."""
        if not sleeps:
            stored.open_minute(until=self.clock.now())
            return
        if stored.is_needed:  # As late as possible, since an edit cannot change a fixed slot.
            self._sleep_until(minute - READY)
            stored.open_minute(until=minute)
        self._sleep_until(minute)

    def _share(self, until: float, *parts: CatchUp | StoredTick | MaintenanceRun) -> None:
        """Give each part an equal share of the time, and then whatever the others did not need."""
        for done, part in enumerate(parts):
            now = self.clock.now()
            part.work(now + (until - now) / (len(parts) - done))
        for part in parts[:-1]:
            part.work(until)

    def _within(self, seconds: float, deadline: Deadline) -> float:
        now = self.clock.now()
        return now + min(seconds, deadline.left(now))

    def _sleep_until(self, moment: float) -> None:
        while (wait := moment - self.clock.now()) > 0:
            self.clock.sleep(wait)

    def _lock(self, minute: int) -> SchedulerRow | None:
        """The lock names its minute and is never freed, so each minute has one winner."""
        for _ in range(RACES):
            seen, now = self.rows.get(SchedulerRow, STATE), self.clock.now()
            if seen.row and seen.row.locked_minute >= minute:
                break
            state = seen.row or SchedulerRow(minute, watermark=minute, last_tick=now)
            state = replace(state, locked_minute=minute, last_tick=now)
            if self.rows.swap(seen, state):
                return state
        return None

    def _run_inline(self, calls: list[OutgoingCall], deadline: Deadline) -> None:
        """Run slots in this process. Each is also enqueued, in case there is no time here."""
        for call in calls:
            if self.timeouts.replacement:
                return
            delivery = call.inline_delivery(self.clock.now())
            self.executor.execute(delivery, deadline, whole_timeout=True)
