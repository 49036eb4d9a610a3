"""One tick."""

from msgspec import Struct
from msgspec.structs import replace

from stoker.core.events import TickFinished, TickSkipped, TickStarted
from stoker.core.schedule import SchedulerRow
from stoker.core.times import MINUTE, to_datetime
from stoker.engine.alarm import Alarm
from stoker.engine.budget import UNLIMITED, Budget
from stoker.engine.bus import Bus
from stoker.engine.housekeeping import Housekeeping
from stoker.engine.rows import RACES, Rows
from stoker.engine.sender import Outbound
from stoker.engine.slots import STATE, Slots
from stoker.engine.worker import Worker
from stoker.ports import Delivery, Ports

READY = 2
"""Chores stop this long before second zero."""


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
        state, sent = self.slots.send(state, until=minute)
        chores = self.housekeeping.chores()
        if self._is_anything_due(minute):
            sleeps = minute - clock.now() <= min(max_sleep, budget.left(clock.now()) - READY)
            if sleeps:
                chores.work(until=minute - READY)
                while (wait := minute - clock.now()) > 0:
                    clock.sleep(wait)
            inline_at = minute if sleeps else None
            _, on_time = self.slots.send(state, until=minute + MINUTE, inline_at=inline_at)
            sent += on_time
            self._run_inline([call for call in on_time if call.linger], budget)
        chores.work(until=clock.now() + budget.left(clock.now()))
        self.bus.emit(
            TickFinished(
                minute=to_datetime(minute),
                sent=len(sent),
                released=chores.done["parked jobs"],
                dead_letters=chores.done["dead letters"],
            )
        )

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
        end = minute + MINUTE
        return any(next(s.timetable.slots(minute), end) < end for s in self.slots.active())

    def _run_inline(self, calls: list[Outbound], budget: Budget) -> None:
        """Each has a message on its way, which runs it if there is no time for it here."""
        for call in calls:
            if self.alarm.replacement:
                return
            now = self.ports.clock.now()
            body = call.message(now).encode()
            delivery = Delivery(queue=call.call.queue, message_id=call.id, body=body, sent=now)
            self.worker.deliver(delivery, budget, whole_timeout=True)
