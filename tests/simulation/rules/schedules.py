"""Faults planted in the sending of slots."""

from tests.simulation import scenarios
from tests.simulation.mutation import breaks, process


@breaks(
    "A slot's job has the slot for its id",
    "a slot made two jobs",
    "stoker.model.schedule.Schedule.job_id",
)
def derive_id_from_tick(real, schedule, slot):
    """Give a slot another id at each tick."""
    return f"{real(schedule, slot)}/{process().invocation.began}"


@breaks(
    "A watermark moves only past slots that were sent",
    "a slot was lost",
    "stoker.dispatch.bulk.Bulk.send",
    scenarios.rejected_slots,
)
def ignore_unsent_slots(real, *args, **options):
    """Tell the scheduler that every slot was sent."""
    unsent = real(*args, **options)
    return [] if process().role == "scheduler" else unsent


@breaks(
    "Late slots are sent in rounds, and a tick stops between them",
    "the work never ends",
    "stoker.scheduling.catch_up.CatchUp._take_round",
    scenarios.long_catch_up,
)
def take_every_slot(real, catch_up):
    """Put all the late slots in one round."""
    while slots := list(real(catch_up)):
        yield from slots
