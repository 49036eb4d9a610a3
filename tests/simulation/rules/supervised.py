"""Faults planted in renewable leases, in a database's exchange, and in fetching ahead."""

from msgspec.structs import replace

from stoker.backends.base import Finished
from stoker.execution.leases import KILL_MARGIN
from stoker.model.job import Lease
from tests.simulation.mutation import breaks, process
from tests.simulation.supervised import scenarios

WATCH = "stoker.execution.leases.LeaseWatch"
RENEW = "stoker.execution.leases.Leases.renew"
TRANSACTION = "tests.simulation.supervised.database.Driver.transaction"
OUTLASTED = "an attempt outlasted its lease"


@breaks(
    "A supervisor renews its worker's lease",
    "a worker was killed without cause",
    f"{WATCH}.is_renewal_due",
    scenarios.long_jobs,
)
def never_renew(real, watch, held, now):
    """Let every lease run out."""
    return False


@breaks(
    "A job is killed if its lease cannot be renewed",
    OUTLASTED,
    f"{WATCH}.must_kill",
    scenarios.renewals_that_fail,
)
def kill_late(real, watch, held, now):
    """Kill a few seconds after the lease's end, and not before it."""
    return real(watch, held, now - KILL_MARGIN - 3)


@breaks(
    "A renewal counts from when it began",
    OUTLASTED,
    f"{WATCH}.after",
    scenarios.slow_renewals,
)
def count_from_the_answer(real, watch, held, began, renewed, now):
    """Take a renewal that stalled to have given a whole term from its answer."""
    return real(watch, held, now, renewed, now)


@breaks(
    "A renewal that failed extends nothing",
    OUTLASTED,
    f"{WATCH}.after",
    scenarios.renewals_that_fail,
)
def trust_a_failure(real, watch, held, began, renewed, now):
    """Take an error for a success."""
    return real(watch, held, began, renewed is not False, now)


@breaks(
    "Permits are renewed with their lease",
    "a concurrency limit was exceeded",
    RENEW,
    scenarios.long_jobs,
)
def forget_the_permits(real, leases, held):
    """Renew the lease alone."""
    return real(leases, replace(held, permits=()))


@breaks(
    "A worker dies with its supervisor",
    OUTLASTED,
    "tests.simulation.supervised.supervisor.Killable.kill",
    scenarios.dying_supervisors,
)
def leave_an_orphan(real, killed, how):
    """Let the worker go on with nobody to renew its lease."""
    if how != "dies with its supervisor":
        real(killed, how)


@breaks(
    "A supervised lease does not depend on the job's timeout",
    "a dead worker's job was retried late",
    "stoker.execution.leases.Renewable.lease",
    scenarios.death_in_a_long_job,
)
def lease_for_the_timeout(real, deadline, token, timeout, now):
    """Take a lease as a worker with no supervisor does."""
    return Lease(token, real(deadline, token, timeout, now).until + timeout)


@breaks(
    "A claim that is sent again is the same write",
    "a job that was claimed ahead lost a try",
    "stoker.execution.pipeline.Pipeline._exchange",
    scenarios.lost_exchanges,
)
def forget_the_claim(real, pipeline, *args):
    """Forget the next job's claim if the exchange that carried it raises."""
    proposal, pipeline._proposal = pipeline._proposal, None
    result = real(pipeline, *args)
    pipeline._proposal = proposal
    return result


@breaks(
    "An exchange keeps the message of the job that it claims",
    "a job was lost",
    TRANSACTION,
    scenarios.deaths_amid_exchanges,
)
def acknowledge_the_claim(real, driver, finished, claim, fetch):
    """Delete the message of the job that is claimed, as well as that of the one that has ended."""
    result = real(driver, finished, claim, fetch)
    if claim:
        real(driver, [Finished(claim.delivery)], None, None)
    return result


@breaks(
    "Messages behind a slow job are handed back",
    "a fetched message was not handed back",
    "stoker.execution.leases.Leases.hand_back",
    scenarios.slow_job_among_quick_ones,
)
def keep_the_unstarted(real, leases, unstarted, finished):
    """Leave them hidden until their fetch lapses."""
    real(leases, (), finished)


@breaks(
    "Untracked jobs ahead of a slow one are acknowledged for it",
    "an untracked job ran again without cause",
    "stoker.execution.leases.Leases.hand_back",
    scenarios.slow_job_among_quick_ones,
)
def keep_the_finished(real, leases, unstarted, finished):
    """Leave them until the worker's next exchange."""
    real(leases, unstarted, ())


@breaks(
    "A worker takes no message that may have been handed back",
    "an untracked job ran again without cause",
    "stoker.execution.prefetch.Prefetch.take",
    scenarios.slow_job_among_quick_ones,
)
def take_at_any_time(real, prefetch):
    """Take every fetch to have been made just now."""
    prefetch._fetched_at = process().now()
    return real(prefetch)


@breaks(
    "An untracked job is acknowledged only after it has run",
    "a job was lost",
    "stoker.execution.leases.Leases.hand_back",
    scenarios.slow_job_among_quick_ones,
)
def acknowledge_the_unstarted(real, leases, unstarted, finished):
    """Delete the messages that a worker has left."""
    real(leases, (), [*finished, *unstarted])


@breaks(
    "A cancelled job's row outlasts a message that never expires",
    "a job has two outcomes",
    "stoker.storage.rows.Rows.record",
    scenarios.cancelled_in_a_long_backlog,
)
def expire_as_on_aws(real, rows, key, row, *marks):
    """Keep a row that awaits a message only for the retention."""
    record = real(rows, key, row, *marks)
    if record.expires is None and row.awaits_message and row.retained_from:
        return replace(record, expires=int(row.retained_from + process().run.limits.retention))
    return record
