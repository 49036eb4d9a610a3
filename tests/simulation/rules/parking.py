"""Faults planted in parking, wake-ups and dead letters."""

from msgspec.structs import replace

from stoker.backends.aws.limits import LIMITS
from stoker.backends.aws.queue_names import DEAD_QUEUES
from stoker.dispatch.parking import WAKE_UP, WakeUp
from stoker.model.job import PARKED, JobRow
from stoker.model.row import digest
from stoker.serialization import wire
from stoker.storage.rows import Versioned
from tests.simulation import scenarios
from tests.simulation.mutation import breaks, breaks_writes, process
from tests.simulation.rules.targets import READ, WRITE
from tests.simulation.services import job_id_of


def parks(before, row):
    """Whether a write parks a job."""
    return isinstance(row, JobRow) and row.parked is not None and not (before and before.parked)


def unparks(before, row):
    """Whether a write only un-parks a job."""
    was_parked = isinstance(before, JobRow) and before.parked is not None
    return was_parked and row == replace(before, parked=None, held=False)


@breaks_writes(
    "A job is stored before its message is acknowledged", "a job was lost", scenarios.parked_again
)
def acknowledge_first(before, row):
    """Delete the message just before the write that parks its job."""
    if parks(before, row) and (delivery := process().invocation.delivery):
        process().backend.queues.delete(delivery)


@breaks(
    "A row is un-parked only at the version held before sending",
    "a job was lost",
    WRITE,
    scenarios.parked_again,
)
def unpark_any_version(real, rows, seen, row, **options):
    """Un-park the latest row if the write is refused."""
    written = real(rows, seen, row, **options)
    if not written and unparks(seen.row, row) and (latest := rows.get(JobRow, row.id)).row:
        return real(rows, latest, replace(latest.row, parked=None, held=False), **options)
    return written


@breaks_writes("Un-parking keeps not_before", "a job ran early", scenarios.duplicate_during_backoff)
def forget_not_before(before, row):
    """Clear the due time when un-parking."""
    return unparks(before, row) and replace(row, not_before=0)


@breaks(
    "A claim never un-parks",
    "a job was lost",
    "stoker.execution.job.ClaimedJob.__init__",
    scenarios.duplicate_of_held_job,
)
def unpark_at_claim(real, claimed, *args, **options):
    """Take any delivery as proof that the job has a message."""
    real(claimed, *args, **options)
    claimed.row = replace(claimed.row, parked=None, held=False)


@breaks("A worker parks by writing, even if the row is parked", "a job was lost", WRITE)
def trust_parked_row(real, rows, seen, row, **options):
    """Skip the write when the job is parked already."""
    is_parked_again = isinstance(seen.row, JobRow) and seen.row.parked and row.parked
    if is_parked_again and process().role == "worker" and row.lease == seen.row.lease:
        return Versioned(seen.key)
    return real(rows, seen, row, **options)


@breaks("A producer parks only by creating the row", "a job has two outcomes", WRITE)
def overwrite_row(real, rows, seen, row, **options):
    """Let a producer replace a row that exists."""
    if process().role == "producer" and parks(seen.row, row):
        seen = rows.get(JobRow, row.id)
    return real(rows, seen, row, **options)


@breaks(
    "A producer that is refused the row sends the message",
    "a job was lost",
    "stoker.dispatch.dispatcher.Dispatcher.prepare",
)
def send_nothing_when_refused(real, dispatcher, outgoing, **options):
    """Drop a call whose id has a row."""
    has_row = JobRow.key(outgoing.id) in process().run.table.records
    prepared = real(dispatcher, outgoing, **options)
    return replace(prepared, entry=None) if has_row else prepared


@breaks(
    "Ticks list all that is due, and keep no cursor",
    "the work never ends",
    "tests.simulation.services.Table.places",
)
def list_from_last_minute(real, table, shard, *, after, **bounds):
    """List only the parked jobs that became due in the last minute."""
    if shard.startswith(PARKED):
        after = max(after, f"{process().now() - 60:019.6f}")
    return real(table, shard, after=after, **bounds)


@breaks(
    "Each FIFO send has a fresh deduplication id",
    "a job was lost",
    "tests.simulation.services.Queues.add",
)
def deduplicate_by_content(real, queues, queue, entry):
    """Derive the deduplication id from the body."""
    by_content = entry.deduplication and digest(entry.body)
    return real(queues, queue, replace(entry, deduplication=by_content))


@breaks(
    "A FIFO message never parks for a wait",
    "FIFO order was broken",
    "stoker.execution.deferrals.is_fifo",
)
def wait_as_on_standard_queue(real, queue):
    """Treat every queue as standard when a job must wait."""
    return False


@breaks(
    "A job is parked if its wait would outlast its message",
    "a job was lost",
    "stoker.execution.deferrals.Deferrals.until",
)
def ignore_message_age(real, deferrals, incoming, *args, **options):
    """Treat every message as new when its job must wait."""
    younger = replace(incoming.delivery, sent=incoming.delivery.sent + LIMITS.longest_wait)
    return real(deferrals, replace(incoming, delivery=younger), *args, **options)


@breaks(
    "A dead letter of an earlier generation is only deleted",
    "a job failed without cause",
    "tests.simulation.services.Queues.receive",
    scenarios.dead_letter_after_retry,
)
def pass_for_latest_generation(real, queues, queue, **options):
    """Make every dead letter look like one of its job's latest generation."""

    def as_latest(letter):
        message = queues.queues[queue].messages[letter.message_id]
        job = process().run.oracle.jobs.get(job_id_of(message))
        if not (job and job.generation):
            return letter
        return replace(letter, attributes={WAKE_UP: wire.dumps(WakeUp(job.id, job.generation))})

    deliveries = real(queues, queue, **options)
    return list(map(as_latest, deliveries)) if queue in DEAD_QUEUES else deliveries


@breaks(
    "A dead letter does not fail a job that is leased",
    "a job failed without cause",
    READ,
    scenarios.dead_letter_of_running_job,
)
def hide_lease_from_ticks(real, rows, kind, name):
    """Show ticks every row without its lease."""
    seen = real(rows, kind, name)
    if process().role == "scheduler" and isinstance(seen.row, JobRow):
        return replace(seen, row=replace(seen.row, lease=None))
    return seen


@breaks_writes(
    "An unfinalized job is parked before its dead letter is deleted",
    "a job was lost",
    scenarios.dead_letter_of_running_job,
)
def leave_unfinalized_job_unparked(before, row):
    """Delete a dead letter without parking its job."""
    is_dead_letter = process().role == "scheduler" and before and parks(before, row)
    return is_dead_letter and replace(row, parked=None)
