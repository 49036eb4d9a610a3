"""One tick."""

from msgspec import Struct
from msgspec.structs import replace

from stoker.core.events import TickFinished, TickSkipped, TickStarted
from stoker.core.schedule import SchedulerRow
from stoker.core.times import MINUTE, to_datetime
from stoker.engine.alarm import Alarm
from stoker.engine.budget import UNLIMITED, Budget
from stoker.engine.bus import Bus
from stoker.engine.catch_up import CatchUp
from stoker.engine.housekeeping import Chores, Housekeeping
from stoker.engine.rows import RACES, Rows
from stoker.engine.sender import Outbound
from stoker.engine.slots import STATE, Slots
from stoker.engine.worker import Worker
from stoker.ports import Delivery, Ports

READY = 2
"""Chores stop this long before second zero."""
HEAD_START = 1
"""How long late slots may keep the current ones waiting, so that a short backlog stays in order."""


class Scheduler(Struct):
    ports: Ports
    rows: Rows
    slots: Slots
    housekeeping: Housekeeping
    worker: Worker
    alarm: Alarm
    bus: Bus

    def tick(self, budget: Budget = UNLIMITED, max_sleep: float = MINUTE) -> None:
        clock = self.ports.clock
        minute = (int(clock.now()) // MINUTE + 1) * MINUTE
        if (state := self._lock(minute)) is None:
            self.bus.emit(TickSkipped(minute=to_datetime(minute)))
            return
        self.bus.emit(TickStarted(minute=to_datetime(minute)))
        progress = self.slots.begin(state)
        catch_up = CatchUp(self.slots, progress)
        # The next tick resumes the catch-up, and two at once would send the same slots.
        next_tick = clock.now() + MINUTE - READY
        catch_up.work(until=clock.now() + min(HEAD_START, budget.left(clock.now())))
        self.slots.send(progress, until=minute)
        chores = self.housekeeping.chores()
        if self._is_anything_due(minute):
            sleeps = minute - clock.now() <= min(max_sleep, budget.left(clock.now()) - READY)
            if sleeps:
                self._share(minute - READY, catch_up, chores)
                while (wait := minute - clock.now()) > 0:
                    clock.sleep(wait)
            inline_at = minute if sleeps else None
            on_time = self.slots.send(progress, until=minute + MINUTE, inline_at=inline_at)
            self._run_inline([call for call in on_time if call.linger], budget)
        deadline = clock.now() + budget.left(clock.now())
        self._share(min(next_tick, deadline), catch_up, chores)
        chores.work(until=deadline)
        self.bus.emit(
            TickFinished(
                minute=to_datetime(minute),
                sent=progress.sent,
                released=chores.done["parked jobs"],
                dead_letters=chores.done["dead letters"],
            )
        )

    def _share(self, until: float, catch_up: CatchUp, chores: Chores) -> None:
        """Give half of the time to each, and to either whatever the other does not need."""
        chores.work(until=(self.ports.clock.now() + until) / 2)
        catch_up.work(until)
        chores.work(until)

    def _lock(self, minute: int) -> SchedulerRow | None:
        """The lock names its minute and is never freed, so each minute has one winner."""
        for _ in range(RACES):
            seen, now = self.rows.get(SchedulerRow, STATE), self.ports.clock.now()
            if seen.row and seen.row.locked_minute >= minute:
                break
            state = seen.row or SchedulerRow(minute, watermark=minute, last_tick=now)
            state = replace(state, locked_minute=minute, last_tick=now)
            if self.rows.swap(seen, state):
                return state
        return None

    def _is_anything_due(self, minute: int) -> bool:
        return any(schedule.has_slot(minute, minute + MINUTE) for schedule in self.slots.active())

    def _run_inline(self, calls: list[Outbound], budget: Budget) -> None:
        """Each has a message on its way, which runs it if there is no time for it here."""
        for call in calls:
            if self.alarm.replacement:
                return
            now = self.ports.clock.now()
            body = call.message(now).encode()
            delivery = Delivery(queue=call.call.queue, message_id=call.id, body=body, sent=now)
            self.worker.deliver(delivery, budget, whole_timeout=True)
