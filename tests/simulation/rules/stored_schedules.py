"""Faults planted in the schedules that are made at run time."""

from msgspec.structs import replace

from stoker.scheduling.stored.changes import Change
from stoker.scheduling.stored.rows import Fixed, ScheduleRow
from tests.simulation import scenarios
from tests.simulation.mutation import breaks, process

DEFINE = "stoker.scheduling.stored.changes.define"


@breaks(
    "A slot that is fixed keeps its call through an edit",
    "a slot made two jobs",
    DEFINE,
    scenarios.edits_amid_crashes,
)
def edit_fixed_slots(real, row, name, definition, now):
    """Give the new call to slots that may have been sent with the old one."""
    change = real(row, name, definition, now)
    return change.to(fixed=tuple(Fixed(definition, one.slots) for one in change.row.fixed))


@breaks(
    "An edit fixes the slots that were due under the old timetable",
    "a slot was lost",
    "stoker.scheduling.stored.changes._close",
    scenarios.edits_without_ticks,
)
def forget_due_slots(real, row, now, *policy):
    """Start the new timetable now, whatever the old one still owes."""
    return Change(replace(row, reached=max(row.reached, now + 1)))


@breaks(
    "A deleted schedule remembers which slots it has sent",
    "a slot made two jobs",
    DEFINE,
    scenarios.edits_amid_crashes,
)
def start_afresh(real, row, name, definition, now):
    """Start a schedule that is put again from now, although later slots were sent early."""
    is_deleted = row and row.definition is None
    return real(replace(row, reached=now) if is_deleted else row, name, definition, now)


@breaks(
    "A fixed slot stays on its row until it is sent",
    "a slot was lost",
    "stoker.scheduling.slots.Slots.publish",
    scenarios.edits_without_ticks,
)
def clear_unsent_slots(real, slots, calls):
    """Tell the tick that every stored slot was sent."""
    unsent = real(slots, calls)
    return unsent if slots.registry.schedules else set()


@breaks(
    "A tick fixes slots only on the row as it read it",
    "a job was made for no slot",
    "stoker.scheduling.stored.tick.StoredTick._fix",
    scenarios.edits_amid_crashes,
)
def overwrite_edits(real, tick, seen, row, worklist):
    """Write over whatever has been put or deleted since the row was read."""
    latest = process().engine.admin.stored_schedules.rows.get(ScheduleRow, row.name)
    return real(tick, latest, row, worklist)


@breaks(
    "A stored call is rerouted when its queue is gone",
    "a job was sent to a queue that is gone",
    "stoker.scheduling.stored.tick.rerouted",
    scenarios.stored_through_a_deploy,
)
def keep_the_old_queue(real, schedule, registry):
    """Send to the queue that the call was bound to."""
    return schedule


@breaks(
    "A slot's message tells its worker that the schedule forbids overlap",
    "two jobs with one unique key",
    "stoker.registry.restore_slot",
    scenarios.stored_through_a_deploy,
)
def ignore_the_mark(real, workflow, context):
    """Read the message as that of a schedule which allows overlap."""
    return workflow, real(workflow, context)[1]


@breaks(
    "A slot's job stays parked unless its wake-up was sent",
    "a job was lost",
    "stoker.dispatch.parking.Parking.send_new",
    scenarios.stored_through_a_deploy,
)
def unpark_unsent_slots(real, parking, jobs):
    """Un-park every job of the round."""
    return [replace(job, row=job.row.unpark()) for job in real(parking, jobs)]
