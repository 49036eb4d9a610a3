"""One tick's work on stored schedules: finding those that are due, and sending their slots.

Each round reads some rows, fixes their slots, sends them, and then clears them from the rows. A
crash anywhere leaves a row listed at its first unsent slot, where the next tick finds it.
"""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from math import ceil

from stoker.backends.base import Query
from stoker.dispatch.dispatcher import OutgoingCall
from stoker.model.cutoff import Cutoff
from stoker.model.row import Position
from stoker.model.times import MINUTE
from stoker.scheduling.slots import STATE, Slots, call_for_slot, rerouted, slot_of
from stoker.scheduling.state import GRACE
from stoker.scheduling.stored import changes
from stoker.scheduling.stored.rows import SCHEDULES, InUseRow, ScheduleRow
from stoker.storage.rows import Versioned

ROUND = 160
"""The slots in one round: ten writes from each of 16 threads, and then one send from each."""

Seen = Versioned[ScheduleRow]
Taken = tuple[Seen, list[OutgoingCall]]
"""A row, and the calls for some of its fixed slots."""


class _Worklist:
    """The keys of the rows to look at: those that the index lists, and then those to revisit."""

    def __init__(self, listed: Iterable[str] = ()) -> None:
        self._listed = iter(listed)
        self._again: deque[str] = deque()
        self.is_done = False

    def revisit(self, key: str) -> None:
        self._again.append(key)
        self.is_done = False

    def take(self) -> list[str]:
        keys = list(islice(self._listed, ROUND))
        keys += [self._again.popleft() for _ in range(min(ROUND - len(keys), len(self._again)))]
        self.is_done = not keys
        return list(dict.fromkeys(keys))


class StoredTick:
    """Sends the slots of stored schedules, in short rounds that can stop and go on later."""

    def __init__(self, slots: Slots, minute: int) -> None:
        self.sent = 0
        self._slots, self._rows, self._bus = slots, slots.rows, slots.bus
        self._minute, self._began = minute, ceil(slots.clock.now())
        self._until = minute
        """Slots before this moment are sent. It moves to the minute's end when the minute opens."""
        self._late, self._current = _Worklist(self._list_late()), _Worklist()
        self._prepared: list[Taken] = []
        self._has_seen_due = False
        self._cutoff = Cutoff()
        self.is_needed = True
        """False if the app has never stored a schedule, or is down for maintenance."""
        with self._bus.tolerating("reading whether the app has stored schedules"):
            self.is_needed = bool(self._rows.get(InUseRow, STATE).row) and not self._is_down()

    @property
    def may_be_due(self) -> bool:
        """Whether the coming minute has a slot, as far as `work` has found out."""
        return self.is_needed and (self._has_seen_due or not self._late.is_done)

    def work(self, until: float) -> None:
        """Send slots until none is left or time is up, those of an open minute first."""
        self._repeat(self._current, self._send_round, until)
        self._repeat(self._late, self._send_round, until)

    def open_minute(self, until: float) -> None:
        """Begin on the coming minute. Until this time, fix its slots without sending them."""
        self._until = self._minute + MINUTE
        # From well before the minute, where a lagging index may still list a row that is due in it.
        listed = self._list(after=Position(self._began - GRACE, ""))
        self._current = _Worklist(position.key for position in listed)
        self._repeat(self._current, lambda rows: self._prepared.extend(self._take(rows)), until)

    def send_minute(self, until: float) -> None:
        """Send what `open_minute` has fixed, and the minute's other slots while there is time."""
        halfway, taken = (self._slots.clock.now() + until) / 2, self._prepared
        unsent = self._publish(taken)

        def send_without_clearing(worklist: _Worklist) -> None:
            more = self._take(worklist)
            unsent.update(self._publish(more))
            taken.extend(more)

        # Clearing takes as long as fixing, so it waits until more slots are on their way.
        self._repeat(self._current, send_without_clearing, halfway)
        self._clear_all(taken, unsent, self._current)
        self._prepared = []
        self._repeat(self._current, self._send_round, until)

    def _repeat(self, worklist: _Worklist, step: Callable[[_Worklist], None], until: float) -> None:
        self._cutoff.move(until)
        while self.is_needed and not worklist.is_done:
            if self._cutoff.is_near(self._slots.clock.now()):
                return
            try:
                self.is_needed = not self._is_down()
                if self.is_needed:
                    step(worklist)
            except Exception as error:  # What is left stays listed, for the next tick.
                self._bus.trouble("sending the slots of stored schedules", error)
                worklist.is_done = self._has_seen_due = True

    def _is_down(self) -> bool:
        return self._slots.pauses.current().is_down(self._slots.clock.now())

    def _list(self, after: Position | None = None) -> Iterator[Position]:
        query = Query([SCHEDULES], after, Position(self._minute + MINUTE, ""))
        yield from self._slots.backend.store.list(query, page_size=ROUND)

    def _list_late(self) -> Iterator[str]:
        """The rows listed before the minute. The same query shows whether any is listed in it."""
        for position in self._list():
            if position.at >= self._minute:
                self._has_seen_due = True
                return
            yield position.key

    def _send_round(self, worklist: _Worklist) -> None:
        taken = self._take(worklist)
        self._clear_all(taken, self._publish(taken), worklist)

    def _take(self, worklist: _Worklist) -> list[Taken]:
        """Fix the slots of the next rows. The rows decide what is due, since the index can lag."""
        found = self._slots.index.read(ScheduleRow, worklist.take())
        due = [(seen, seen.row) for seen in found if seen.row and self._is_due(seen.row)]
        most = ROUND // max(len(due), 1)
        decided = []
        for seen, row in due:
            with self._bus.tolerating(f"choosing the slots of the schedule {row.name}"):
                decided.append((seen, self._decide(row, most)))
        taken = []
        for written in self._slots.backend.parallel(lambda d: self._fix(*d, worklist), decided):
            if written and written.row and self._is_due(written.row):
                with self._bus.tolerating(f"reading the call of the schedule {written.row.name}"):
                    taken.append((written, list(islice(self._calls(written.row), most))))
        return taken

    def _is_due(self, row: ScheduleRow) -> bool:
        self._has_seen_due |= self._minute <= row.due < self._minute + MINUTE
        return row.due < self._until

    def _decide(self, row: ScheduleRow, most: int) -> ScheduleRow:
        if row.name in self._slots.registry.schedules:
            change = changes.override(row, self._began, self._until)
        else:
            change = changes.fix(row, self._began, self._until, most)
        for event in change.skips:
            self._bus.emit(event)
        return change.row

    def _fix(self, seen: Seen, row: ScheduleRow, worklist: _Worklist) -> Seen | None:
        with self._bus.tolerating(f"fixing the slots of the schedule {row.name}"):
            if written := seen if row == seen.row else self._rows.swap(seen, row):
                return written
            worklist.revisit(seen.key)  # It was edited meanwhile.
        return None

    def _calls(self, row: ScheduleRow) -> Iterator[OutgoingCall]:
        for fixed in row.fixed:
            schedule = rerouted(fixed.definition.as_schedule(row.name), self._slots.registry)
            yield from (call_for_slot(schedule, at) for at in fixed.slots if at < self._until)

    def _publish(self, taken: list[Taken]) -> set[str]:
        """Send these rows' calls. Returns the ids of those that were not sent."""
        # A job that needs a row takes several requests, and must not delay the others.
        needs_row = self._slots.bulk.dispatcher.needs_row
        ordered = sorted((own for _, own in taken), key=lambda own: any(map(needs_row, own)))
        calls = [call for own in ordered for call in own]
        unsent = self._slots.publish(calls)
        self.sent += len(calls) - len(unsent)
        return unsent

    def _clear_all(self, taken: list[Taken], unsent: set[str], worklist: _Worklist) -> None:
        for seen in self._slots.backend.parallel(lambda one: self._clear(*one, unsent), taken):
            if seen and seen.row and self._is_due(seen.row):
                worklist.revisit(seen.key)

    def _clear(self, seen: Seen, calls: list[OutgoingCall], unsent: set[str]) -> Seen | None:
        """Take the sent slots off a row. None if any remains, which the next tick sends."""
        slots = [slot_of(call) for call in calls if call.id not in unsent]
        if not slots:
            return None
        name, sent = slots[0].schedule, [slot.at for slot in slots]
        with self._bus.tolerating(f"saving which slots of the schedule {name} were sent"):
            written = self._rows.update(
                ScheduleRow, name, lambda row: row and row.after_sending(sent), guess=seen
            )
            return written if len(sent) == len(calls) else None
        return None
