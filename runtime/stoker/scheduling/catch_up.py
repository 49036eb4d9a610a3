"""Sending or skipping the slots that earlier ticks missed, in short steps that can be stopped."""

from collections import deque
from collections.abc import Iterable, Iterator
from itertools import chain, pairwise

from stoker.model.cutoff import Cutoff
from stoker.model.names import is_fifo
from stoker.model.schedule import Schedule, split_late
from stoker.scheduling.slots import (
    TOO_OLD,
    UNWANTED,
    Slots,
    TickProgress,
    call_for_slot,
    missed_reason,
)
from stoker.scheduling.state import LOOK_BACK, Step

ROUND = 160
"""The slots in one round of requests: 16 side by side, with 10 in each."""
SERIAL = 16
"""How many of those a slot counts for if it needs requests of its own, one after another."""
SAVE_EVERY = 5

Backlog = tuple[Schedule, Iterator[tuple[int, int]]]
"""A schedule's late slots, each with the position that the schedule reaches once it is sent."""


class CatchUp:
    """One tick's work on late slots. `work` can be called again, and goes on where it stopped."""

    def __init__(self, slots: Slots, progress: TickProgress) -> None:
        self._slots = slots
        self._progress = progress
        self._backlogs: deque[Backlog] = deque()
        self._listed: dict[tuple[str, int, int], list[int]] = {}
        self._work = self._steps()
        self._cutoff = Cutoff()

    def work(self, until: float) -> None:
        """Work until the next step might end too late, or a later tick has taken over."""
        clock = self._slots.clock
        saved, has_unsaved = clock.now(), False
        self._cutoff.move(until)
        while not self._cutoff.is_near(clock.now()):
            if self._progress.is_superseded or not next(self._work, False):
                break
            has_unsaved = True
            if clock.now() >= saved + SAVE_EVERY:
                self._save()
                saved, has_unsaved = clock.now(), False
        if has_unsaved:
            self._save()

    def _steps(self) -> Iterator[bool]:
        for schedule in self._slots.active():
            step = self._progress.steps[schedule.name]
            if step.reached < self._progress.late_before:
                self._plan(schedule, step)
                yield True
        while self._backlogs:
            self._send_round()
            yield True

    def _plan(self, schedule: Schedule, step: Step) -> None:
        """Log the late slots that are skipped, and queue the others to be sent."""
        end = step.ahead[0] if step.ahead else self._progress.late_before
        since = min(max(step.reached, self._progress.began - LOOK_BACK), end)
        may_run = schedule.missed != "skip" and schedule.has_slot(since, end)
        wanted = self._slots.ask(schedule) if may_run else True
        if wanted is None:
            return
        if step.reached < since and (old := next(schedule.slots(step.reached, since), None)):
            self._slots.skip(schedule, [old], TOO_OLD)
        positions = chain(self._choose(schedule, step, since, end, wanted=wanted), [end])
        step.cover(step.reached, first := next(positions))
        if first < end:
            self._backlogs.append((schedule, pairwise(chain([first], positions))))

    def _choose(
        self, schedule: Schedule, step: Step, since: int, end: int, *, wanted: bool
    ) -> Iterable[int]:
        if wanted and schedule.missed == "all":
            return schedule.slots(since, end)
        # A day of a cron expression takes milliseconds to list, and many schedules share one.
        if (key := (str(schedule.timetable), since, end)) not in self._listed:
            self._listed[key] = list(schedule.slots(since, end))
        step.missed, run = split_late(self._listed[key], schedule.missed)
        self._slots.skip(schedule, step.missed, missed_reason(schedule.missed))
        if wanted:
            return run
        self._slots.skip(schedule, run, UNWANTED)
        return []

    def _send_round(self) -> None:
        taken = list(self._take_round())
        calls = [call_for_slot(schedule, at) for schedule, at, _ in taken]
        unsent, failed = self._slots.send_calls(self._progress, calls), set[str]()
        for call, (schedule, at, onward) in zip(calls, taken, strict=True):
            if call.id in unsent:
                failed.add(schedule.name)
            elif schedule.name not in failed:
                self._progress.steps[schedule.name].cover(at, onward)
        if failed:  # The next tick starts again from the slot that was not sent.
            self._backlogs = deque(b for b in self._backlogs if b[0].name not in failed)

    def _take_round(self) -> Iterator[tuple[Schedule, int, int]]:
        """A slot from each schedule in turn, so that a long backlog does not delay a short one."""
        room = ROUND
        while room > 0 and self._backlogs:
            schedule, slots = self._backlogs.popleft()
            if self._slots.is_active(schedule) and (slot := next(slots, None)):
                self._backlogs.append((schedule, slots))
                room -= SERIAL if self._is_serial(schedule) else 1
                yield schedule, *slot

    def _is_serial(self, schedule: Schedule) -> bool:
        job = self._slots.registry.find(schedule.call.job)
        has_key = not schedule.overlap or bool(job and "unique" in job.features)
        return has_key or is_fifo(schedule.call.queue)

    def _save(self) -> None:
        with self._slots.bus.tolerating("saving how far the schedules have caught up"):
            self._slots.save(self._progress, self._progress.state.watermark)
