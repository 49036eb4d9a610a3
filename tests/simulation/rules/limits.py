"""Faults planted in concurrency and rate limits."""

from msgspec.structs import replace

from stoker.execution.job import Reply
from stoker.features.limits.rules import LimitRow
from stoker.model.job import JobRow
from tests.simulation import scenarios
from tests.simulation.mutation import breaks, breaks_writes, process
from tests.simulation.rules.targets import WRITE

WAITLISTS = "stoker.features.limits.waitlists.Waitlists"
FEATURE = "stoker.features.limits.feature.LimitsFeature"
IDLE = "a job waited beside an idle limit"


@breaks("A job frees only its own permit", "a concurrency limit was exceeded", WRITE)
def free_every_permit(real, rows, seen, row, **options):
    """Release every holder's permit when one is released."""
    if isinstance(seen.row, LimitRow) and len(row.holders) < len(seen.row.holders):
        row = replace(row, holders=())
    return real(rows, seen, row, **options)


@breaks("Starts that share a tally count from the latest", "a rate limit was exceeded", WRITE)
def keep_first_time(real, rows, seen, row, **options):
    """Leave a tally's time as it was when a start is added."""
    if isinstance(seen.row, LimitRow) and seen.row.tallies and row.tallies:
        *earlier, last = row.tallies
        if last.count > 1:
            row = replace(row, tallies=(*earlier, replace(last, at=seen.row.tallies[-1].at)))
    return real(rows, seen, row, **options)


@breaks_writes("Waiting for a limit spends no try", "waiting spent a try")
def count_wait_as_try(before, row):
    """Spend a try on a job that was not admitted."""
    was_turned_away = before and before.lease and not row.lease and before.state == "waiting"
    return was_turned_away and not row.is_finished and replace(row, tries=row.tries + 1)


@breaks(
    "Whoever frees a permit wakes the next job",
    IDLE,
    f"{WAITLISTS}.advance",
    scenarios.waitlist_without_faults,
)
def wake_nobody(real, *args):
    """Leave the waitlist alone when a permit is released."""


@breaks(
    "A timer wakes the jobs that wait for a rate",
    IDLE,
    f"{FEATURE}.on_timer",
    scenarios.waitlist_without_faults,
)
def ignore_timers(real, feature, timer, delivery):
    """Delete a timer message without acting on it."""
    return Reply.ACKNOWLEDGE


@breaks(
    "Ticks wake a waitlist whose holder died",
    IDLE,
    f"{FEATURE}.maintain",
    scenarios.dead_permit_holder,
)
def skip_waitlists(real, feature):
    """Have ticks skip the waitlists while any job is on one."""
    rows = (job.row for job in process().run.oracle.jobs.values())
    return iter(()) if any(row and row.is_waitlisted for row in rows) else real(feature)


@breaks(
    "A woken job stays parked until its wake-up is sent",
    "a job was lost",
    WRITE,
    scenarios.rejected_wake_ups,
)
def wake_without_parking(real, rows, seen, row, **options):
    """Store a woken job as if its wake-up had been sent."""
    if isinstance(seen.row, JobRow) and seen.row.is_waitlisted and row.is_woken:
        written = real(rows, seen, replace(row, parked=None), **options)
        return written and replace(written, row=row)
    return real(rows, seen, row, **options)


@breaks(
    "A woken job still needs a permit",
    "a concurrency limit was exceeded",
    f"{FEATURE}.admit",
    scenarios.rejected_wake_ups,
)
def trust_reservation(real, feature, claimed):
    """Admit a woken job without checking its limits."""
    return None if claimed.row.is_woken else real(feature, claimed)
