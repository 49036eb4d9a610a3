"""Sending the slots that are due, and moving the watermarks past them."""

from math import ceil

from msgspec import Struct
from msgspec.structs import replace

from stoker.component import Component
from stoker.dispatch.bulk import Bulk
from stoker.dispatch.dispatcher import OutgoingCall
from stoker.model.events import SlotSent, SlotSkipped
from stoker.model.names import is_fifo
from stoker.model.plans import ExclusiveSlot, Slot, WorkflowMetadata, context_of
from stoker.model.schedule import Missed, Schedule
from stoker.model.times import to_datetime
from stoker.registry import Registry
from stoker.scheduling.state import GRACE, AheadRow, SchedulerRow, Step

STATE = "stack"
INLINE_LINGER = 15
UNWANTED = "Its `when` returned false."
TOO_OLD = "It is over a day old, as may be others after it."


class TickProgress(Struct):
    """How far one tick has got with every schedule."""

    minute: int
    began: int
    state: SchedulerRow
    """As it was last saved."""
    steps: dict[str, Step]
    sent: int = 0

    @property
    def late_before(self) -> int:
        """Slots before this moment are late, and `CatchUp` decides whether they run."""
        return self.began - GRACE

    @property
    def is_superseded(self) -> bool:
        """Whether a later tick has begun."""
        return self.state.locked_minute > self.minute


class Slots(Component):
    """Sends or skips the slots of the app's schedules, and records how far each has got."""

    bulk: Bulk

    def begin(self, state: SchedulerRow) -> TickProgress:
        """Where each schedule stands, for the tick that has just locked this row."""
        steps = {name: Step(state.watermark_of(name)) for name in self.registry.schedules}
        progress = TickProgress(state.locked_minute, ceil(self.clock.now()), state, steps)
        if any(schedule.name in state.behind for schedule in self.active()):
            with self.bus.tolerating("reading which slots were sent ahead of late ones"):
                ahead = self.rows.get(AheadRow, STATE).row or AheadRow()
                for name, (since, until) in ahead.spans.items():
                    if name in steps and until >= progress.late_before:
                        steps[name].cover(since, until)
        return progress

    def send(
        self, progress: TickProgress, until: int, *, inline_at: int | None = None
    ) -> list[OutgoingCall]:
        """Send the slots before `until` that are not late. Those to run inline get a delay."""
        due = []
        for schedule in self.active():
            since = _start(schedule, progress)
            if since is not None and (run := self._choose(schedule, since, until)) is not None:
                own = [call_for_slot(schedule, at, inline=at == inline_at) for at in run]
                due.append((progress.steps[schedule.name], since, own))
        calls = [call for _, _, own in due for call in own]
        unsent = self.send_calls(progress, calls)
        for step, since, own in due:
            step.cover(since, next((slot_of(call).at for call in own if call.id in unsent), until))
        if spans := {name: step.ahead for name, step in progress.steps.items() if step.ahead}:
            with self.bus.tolerating("saving which slots were sent ahead of late ones"):
                self.rows.update(AheadRow, STATE, lambda _: AheadRow(spans))
        if until > progress.state.watermark or progress.state.behind:
            self.save(progress, until)
        return [call for call in calls if call.id not in unsent]

    def send_calls(self, progress: TickProgress, calls: list[OutgoingCall]) -> set[str]:
        """As `publish`, and note in the progress which slots were sent."""
        unsent = self.publish(calls)
        for slot in (slot_of(call) for call in calls if call.id not in unsent):
            progress.sent += 1
            progress.steps[slot.schedule].sent.append(slot.at)
        return unsent

    def publish(self, calls: list[OutgoingCall]) -> set[str]:
        """Send slots and log each. Returns the ids of those that could not be sent."""
        unsent = {call.id: cause for call, cause in self.bulk.send(calls)}
        for call in calls:
            slot = slot_of(call)
            if cause := unsent.get(call.id):
                self.bus.trouble(f"sending a slot of the schedule {slot.schedule}", cause, call.id)
            else:
                about = {"schedule": slot.schedule, "job_id": call.id}
                self.bus.emit(SlotSent(**about, slot=to_datetime(slot.at), inline=call.linger > 0))
        return set(unsent)

    def save(self, progress: TickProgress, until: int) -> None:
        """Move the shared watermark to `until`, and record each schedule that is short of it."""
        state, steps = progress.state, progress.steps
        moved = self.rows.update(SchedulerRow, STATE, lambda r: (r or state).advance(until, steps))
        progress.state = moved.row or state
        for step in steps.values():
            step.sent, step.missed = [], []

    def active(self) -> list[Schedule]:
        """The schedules that are neither paused nor held for maintenance."""
        return list(filter(self.is_active, self.registry.schedules.values()))

    def is_active(self, schedule: Schedule) -> bool:
        """Whether a schedule is neither paused nor held for maintenance."""
        controls = self.pauses.current()
        is_held = controls.is_down(self.clock.now()) and not schedule.even_in_maintenance
        return not is_held and schedule.name not in controls.paused_schedules

    def ask(self, schedule: Schedule) -> bool | None:
        """The answer of a schedule's `when`. None if it failed, so that it must be asked again."""
        try:
            return schedule.when is None or bool(self.bus.call_app(schedule.when))
        except KeyboardInterrupt:
            raise
        except BaseException as error:
            self.bus.trouble(f"asking `when` of the schedule {schedule.name}", error)
            return None

    def skip(self, schedule: Schedule, slots: list[int], reason: str) -> None:
        """Log slots that will not run, in one line."""
        if slots:
            self.bus.emit(skipped(schedule.name, slots, reason))

    def _choose(self, schedule: Schedule, since: int, until: int) -> list[int] | None:
        """The slots to run, or None if that cannot be decided yet."""
        slots = list(schedule.slots(since, until)) if since < until else []
        if not slots or (wanted := self.ask(schedule)):
            return slots
        if wanted is None:
            return None
        self.skip(schedule, slots, UNWANTED)
        return []


def _start(schedule: Schedule, progress: TickProgress) -> int | None:
    """Where a schedule's current slots begin. None if they must wait for its late ones."""
    step = progress.steps[schedule.name]
    if step.reached >= progress.late_before:
        return step.reached
    if is_fifo(schedule.call.queue):
        return None
    return step.ahead[1] if step.ahead else progress.late_before


def call_for_slot(schedule: Schedule, at: int, *, inline: bool = False) -> OutgoingCall:
    """The call that a schedule makes for its slot at this time."""
    call = replace(schedule.call, at=at + schedule.call.delay, delay=0)
    linger = INLINE_LINGER if inline and schedule.inline else 0
    kind = ExclusiveSlot if schedule.is_stored and not schedule.overlap else Slot
    workflow = WorkflowMetadata(slot=kind(schedule.name, at))
    context = context_of(workflow.slot)
    return OutgoingCall(schedule.job_id(at), call, workflow, context, linger, is_urgent=True)


def rerouted(schedule: Schedule, registry: Registry) -> Schedule:
    """A stored schedule, with its call on the job's route if a deploy has removed its queue."""
    queue = registry.home(schedule.call.queue, schedule.call.job)
    return replace(schedule, call=replace(schedule.call, queue=queue))


def skipped(schedule: str, slots: list[int], reason: str) -> SlotSkipped:
    """The one event for some slots that will not run."""
    last = to_datetime(slots[-1])
    return SlotSkipped(schedule=schedule, slot=last, reason=reason, count=len(slots))


def missed_reason(missed: Missed) -> str:
    """The reason for skipping a late slot."""
    return f"It was missed, and missed={missed!r}."


def slot_of(call: OutgoingCall) -> Slot:
    """The slot that a scheduled call was made for."""
    assert call.workflow.slot is not None
    return call.workflow.slot
