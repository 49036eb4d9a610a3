"""Faults planted in the path of one delivery: the claim, the attempt and its record."""

from types import SimpleNamespace

from msgspec.structs import replace

from stoker.backends.aws.limits import LIMITS
from stoker.execution.job import LeaseLost, Reply
from stoker.model.job import JobRow, Phase
from stoker.process.timeouts import HARD_KILL, SKEW
from tests.simulation import scenarios
from tests.simulation.mutation import breaks, breaks_writes, process
from tests.simulation.rules.targets import PHASE, TABLE_PUT, WRITE


def mistakes(phase, other):
    """A wrapper that takes one phase of a job for another."""

    def mistake(real, *args):
        return other if (found := real(*args)) is phase else found

    return mistake


breaks("A duplicate that finds a live lease is not acknowledged", "a job was lost", PHASE)(
    mistakes(Phase.LEASED, Phase.FINALIZED)
)
breaks("A delivery that comes early is not acknowledged", "a job was lost", PHASE)(
    mistakes(Phase.EARLY, Phase.FINALIZED)
)
breaks("Tries are counted at the claim", "an attempt spent no try", PHASE)(
    mistakes(Phase.CRASHED, Phase.READY)
)
breaks("A redelivery resumes the follow-ups", "a batch never finished", PHASE)(
    mistakes(Phase.UNFINALIZED, Phase.FINALIZED)
)


@breaks("The claim checks a stored not_before", "a job ran early", PHASE)
def ignore_backoff(real, row, now):
    """Treat a job as due from its first due time on."""
    return real(replace(row, not_before=min(row.not_before, row.first_due)), now)


@breaks_writes("The lease outlasts the attempt", "an attempt outlasted its lease")
def shorten_lease(before, row):
    """End every lease after five seconds."""
    return row.lease and replace(row, lease=replace(row.lease, until=process().now() + 5))


@breaks("A live lease keeps other workers out", "two attempts overlap", PHASE)
def ignore_lease(real, row, now):
    """Treat a running job as ready."""
    return Phase.READY if row.state == "running" and row.is_leased(now) else real(row, now)


@breaks(
    "An attempt's time allows for the hard kill and for clock skew",
    "an attempt outlasted its lease",
    "stoker.process.timeouts.Deadline.allowance",
    scenarios.stalled_worker,
)
def allow_whole_lease(real, deadline, timeout, lease, now):
    """Let an attempt run until its lease ends."""
    longer = lease and replace(lease, until=lease.until + HARD_KILL + SKEW)
    return real(deadline, timeout, longer, now)


@breaks(
    "A worker whose write is refused does not acknowledge",
    "a job was lost",
    "stoker.execution.executor.Executor.execute",
    scenarios.stalled_worker,
)
def acknowledge_lost_lease(real, *args, **options):
    """Delete the message after losing the lease."""
    reply = real(*args, **options)
    return Reply.ACKNOWLEDGE if LeaseLost in process().invocation.errors else reply


@breaks("A lease holder goes on after a refused write", "a success ran again without cause", WRITE)
def give_up_when_refused(real, rows, seen, row, **options):
    """Drop a success if someone else has touched the row."""
    written = real(rows, seen, row, **options)
    if not written and isinstance(row, JobRow) and row.state == "succeeded":
        raise LeaseLost
    return written


@breaks("A worker keeps trying to record an outcome", "a success ran again without cause", WRITE)
def give_up_at_first_error(real, rows, seen, row, **options):
    """Never repeat a write that failed."""
    return real(rows, seen, row)


@breaks(
    "A job that is claimed ahead runs only if that write was accepted",
    "a recorded success ran again",
    "stoker.backends.aws.consumer.SqsConsumer.renew",
    scenarios.busy_resident_worker,
)
def ignore_refused_claim(real, consumer, renewal):
    """Report every claim as accepted."""
    real(consumer, renewal)
    return True


@breaks("A finished row outlives its messages", "a job has two outcomes", TABLE_PUT)
def expire_jobs_early(real, table, record, replacing):
    """Keep a job's row for half as long."""
    if record.key.startswith("job:") and record.expires:
        record = replace(record, expires=record.expires - LIMITS.retention // 2)
    return real(table, record, replacing)


@breaks(
    "An attempt has a context of its own",
    "something scoped passed to the next job",
    "stoker.execution.runner.copy_context",
)
def share_context(real):
    """Run every attempt in the process's own context."""
    return SimpleNamespace(run=lambda action, *args: action(*args))
