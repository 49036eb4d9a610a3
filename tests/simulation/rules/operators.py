"""Faults planted in manual retry and cancellation."""

from msgspec.structs import replace

from stoker.model.job import JobRow
from tests.simulation import scenarios
from tests.simulation.mutation import breaks, breaks_writes, process
from tests.simulation.rules.targets import READ, REVIVE, WRITE


@breaks("A manual retry is one swap to parked", "a job was lost", WRITE, scenarios.rejected_retries)
def retry_without_parking(real, rows, seen, row, **options):
    """Store a retried job as if its message had been sent."""
    if isinstance(seen.row, JobRow) and row.generation > seen.row.generation:
        written = real(rows, seen, replace(row, parked=None), **options)
        return written and replace(written, row=row)
    return real(rows, seen, row, **options)


@breaks(
    "A manual retry waits until the failure is finalized",
    "a chain's catch was dropped",
    READ,
    scenarios.retried_chain,
)
def take_failure_for_finalized(real, rows, kind, name):
    """Let an operator retry a job whose follow-ups are not done."""
    seen = real(rows, kind, name)
    if process().role == "operator" and isinstance(seen.row, JobRow) and seen.row.state == "failed":
        return replace(seen, row=replace(seen.row, finalized=True))
    return seen


@breaks("A manual retry has fresh tries", "a job ran with no try left", REVIVE)
def keep_tries(real, row, now):
    """Carry the spent tries over a manual retry."""
    return replace(real(row, now), tries=row.tries)


@breaks("A manual retry begins the next generation", "a job has two outcomes", REVIVE)
def keep_generation(real, row, now):
    """Retry a job within its old generation."""
    return replace(real(row, now), generation=row.generation)


@breaks_writes(
    "Cancelling leaves the row unfinalized, with its lease and parking", "a batch never finished"
)
def finalize_when_cancelling(before, row):
    """Finalize a cancelled job without its follow-ups."""
    return process().role == "operator" and row.state == "cancelled" and row.finalize()


@breaks("Cancelling creates a missing row", "a cancelled job ran", WRITE)
def cancel_only_known_jobs(real, rows, seen, row, **options):
    """Write nothing when the cancelled job has no row yet."""
    if process().role == "operator" and isinstance(row, JobRow) and seen.row is None:
        return replace(seen, row=row)
    return real(rows, seen, row, **options)


@breaks_writes("The first outcome stands", "a job has two outcomes")
def overwrite_cancellation(before, row):
    """Record a success over a cancellation."""
    has_just_run = before and len(row.history) > len(before.history)
    return has_just_run and before.is_finished and replace(row, state="succeeded")


@breaks(
    "A finished row is due at once",
    "a cancellation was slow to be followed up",
    "stoker.model.job.JobRow.finish",
    scenarios.cancelled_long_delay,
)
def keep_due_time(real, row, *args):
    """Leave a finished job parked until its old due time."""
    return replace(real(row, *args), parked=row.parked)
