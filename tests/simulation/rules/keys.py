"""Faults planted in unique and debounced jobs."""

from types import SimpleNamespace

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
    "A failed send undoes nothing",
    "a job was lost",
    "stoker.dispatch.parking.Parking.release",
    scenarios.rejected_dispatch,
)
def drop_unsent_job(real, parking, parked):
    """Delete the row of a job whose message could not be sent."""
    sent = real(parking, parked)
    if process().role == "producer" and process().invocation.errors:
        for seen in parked:
            process().engine.admin.jobs.rows.drop(seen)
    return sent


@breaks(
    "A job frees only its own unique key",
    "two jobs with one unique key",
    "stoker.features.unique.feature.UniqueFeature.follow_up",
)
def free_any_key(real, feature, claimed):
    """Delete a key whichever job holds it."""
    for job in list(process().run.oracle.jobs.values()):
        real(feature, SimpleNamespace(incoming=claimed.incoming, row=job.row or claimed.row))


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
