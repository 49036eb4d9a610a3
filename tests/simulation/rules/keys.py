"""Faults planted in unique and debounced jobs."""

from msgspec.structs import replace

from stoker.backends.aws.limits import LIMITS
from tests.simulation import scenarios
from tests.simulation.mutation import breaks, breaks_writes, process
from tests.simulation.rules.targets import TABLE_PUT


@breaks_writes("A keyed job is written first, parked", "a job was lost")
def create_unparked(before, row):
    """Write a keyed job's first row as if its message had been sent."""
    is_keyed = before is None and row.job.startswith(("unique", "debounced"))
    return is_keyed and replace(row, parked=None)


@breaks(
    "A job is marked as sent only if its wake-up was",
    "a job was lost",
    "stoker.dispatch.parking.Parking.release_new",
    scenarios.rejected_dispatch,
)
def mark_before_sending(real, parking, seen, row):
    """Mark a new job as sent, and then send it."""
    if marked := parking.rows.swap(seen, replace(row, sent=True)):
        parking.publisher.send([parking.wake(marked.row)])


@breaks_writes("A delivery clears the mark of a sent job", "a job was lost")
def keep_mark(before, row):
    """Leave a job marked as sent, so that nothing sends it when it is parked again."""
    return before and before.sent and replace(row, sent=True)


@breaks(
    "A failed send undoes nothing",
    "a job was lost",
    "stoker.dispatch.parking.Parking.release_new",
    scenarios.rejected_dispatch,
)
def drop_unsent_job(real, parking, seen, row):
    """Delete the row of a job whose message could not be sent."""
    real(parking, seen, row)
    if process().role == "producer" and process().invocation.errors:
        parking.rows.drop(parking.rows.get(type(row), row.id))


@breaks(
    "A job frees only its own unique key",
    "two jobs with one unique key",
    "stoker.features.unique.feature.UniqueFeature.free_keys",
)
def free_any_key(real, feature, row, keys):
    """Delete a key whichever job holds it."""
    for job in list(process().run.oracle.jobs.values()):
        real(feature, job.row or row, keys)


@breaks(
    "A debounce key is compared once due, after the claim",
    "a debounced call ran though",
    "stoker.features.unique.feature.UniqueFeature._has_won",
)
def always_win(real, *args):
    """Treat every debounced call as the last."""
    return True


@breaks("A debounce key is kept after the run", "an old debounced call ran", TABLE_PUT)
def expire_debounce_keys_early(real, table, record, replacing):
    """Keep a debounce key for only five seconds."""
    if record.key.startswith("debounce:"):
        record = replace(record, expires=record.expires - LIMITS.retention + 5)
    return real(table, record, replacing)
