"""Whenever an outcome is stored, something that really happened must account for it."""

from math import inf

from stoker import Fail, Release, Skip
from stoker.model.times import DAY
from tests.simulation import app


def job_stored(oracle, job, row):
    """Check a job's new row against its last one, and against what its body did."""
    world, before = oracle.world, job.row
    if row.generation != job.generation:
        world.saw("manual retry")
        is_next = row.generation == job.generation + 1 and before.state == "failed"
        world.require(is_next and row.generation <= job.retries, "a job was retried twice", job)
        job.finished = job.blocked = inf
    elif job.workers_killed and before and (before.state, row.state) == ("skipped", "failed"):
        # The rest of its chain cannot be read, and only a failed job keeps its payload.
        is_link = any(job.call in chain.links[:-1] for chain in oracle.chains)
        world.require(is_link, "a job has two outcomes", job)
        job.outcomes[-1] = "failed"
        oracle.run.operator.notice_failure(job)
    elif before and before.is_finished:
        world.require(row.state == before.state, "a job has two outcomes", job)
    elif row.is_finished:
        cause = CAUSES[row.state](oracle, job, row)
        world.require(cause, f"a job {row.state} without cause", job)
        world.saw(f"{row.state}: {cause}")
        job.outcomes.append(row.state)
        job.finished = world.time
        if row.state == "failed":
            oracle.run.operator.notice_failure(job)
    if row.finalized and row.state == "cancelled" and job.cancel_asked:
        is_prompt = world.time < job.finished + DAY or world.counts["old message"]
        # On a database, the job ahead of it in a FIFO group can wait for any time.
        is_prompt = is_prompt or (oracle.run.setup.is_database and job.call.group)
        world.require(is_prompt, "a cancellation was slow to be followed up", job)
    if job.call.kind == "unique until started" and _awaits_start(row):
        rivals = [other for other in oracle.like(job) if other.row and _awaits_start(other.row)]
        world.require(not rivals, "two jobs with one unique key are waiting", job)


def batch_stored(oracle, row):
    """Check a batch's new row against its members."""
    world, batch = oracle.world, oracle.batches[row.name]
    world.require(batch.allowed(), "a batch was made before it was due", batch.name)
    world.require(not batch.row or batch.row.id == row.id, "a batch was made twice", batch.name)
    batch.row = row
    if row.finished and row.result not in batch.results[-1:]:
        has_cause = {
            "succeeded": batch.is_clear,
            "failed": batch.has_failure,
            "cancelled": lambda: batch.cancel_asked or (batch.outer and batch.outer.may_stop()),
        }[row.result]
        world.require(batch.has_ended(), "a batch finished early", batch.name)
        world.require(has_cause(), f"a batch {row.result} without cause", batch.name)
        world.saw(f"batch {row.result}")
        batch.results.append(row.result)


def _awaits_start(row):
    return row.keyed and row.state == "waiting" and not row.tries


def _last(job):
    attempts = job.current_attempts()
    return attempts[-1] if attempts else None


def _success(oracle, job, row):
    return (last := _last(job)) and last.succeeded and "by its body"


def _failure(oracle, job, row):
    last = _last(job)
    if job.is_running:
        return None
    if last and last.succeeded and last.had_time_to_record:
        return None
    if row.fault.cause == "dead letter":
        return job.dead_generation == row.generation and "as a dead letter"
    if last and last.raised is Fail:
        return "by its own choice"
    if row.fault.cause == "invalid":
        if "Retry this one" in row.fault.message:
            return row.generation and job.call.queue.endswith(".fifo") and "as its key is taken"
        waits_long = job.call.kind == "patient" or bool(last and last.raised is Release)
        waits_long |= oracle.world.time > job.began + oracle.run.limits.longest_wait - DAY
        return job.call.queue.endswith(".fifo") and waits_long and "as FIFO cannot wait"
    cause = "of its payload" if job.workers_killed else "out of tries"
    return len(job.current_attempts()) + job.faults_met >= app.TRIES and cause


def _skip(oracle, job, row):
    if (last := _last(job)) and last.raised is Skip:
        return "by its own choice"
    if "debounce" in row.fault.message:  # The audit sees that a later call replaced it.
        return job.call.kind.startswith("debounced") and not row.generation and "debounced"
    holder = oracle.jobs.get(row.fault.message.rpartition(": ")[2].removesuffix("."))
    if row.generation or holder is None or holder not in oracle.like(job):
        return None
    # A cancelled holder keeps its key until its attempt is sure to have ended.
    grace = 60 + oracle.tolerance if "cancelled" in holder.outcomes else 0
    is_recent = holder.finished + grace >= job.began
    return is_recent and ("as a slot overlaps" if job.slot else "as not unique")


def _cancellation(oracle, job, row):
    batch = job.call.batch
    if job.cancel_asked:
        return "by id"
    if job.call.cancel_asked:
        return "with its chain"
    is_rerouted = job.call.queue == "mail" and oracle.run.version is not app.FIRST
    if job.call.queue in oracle.cleared or (is_rerouted and "default" in oracle.cleared):
        return "by clearing"
    return batch and batch.may_stop() and "by its batch"


CAUSES = {"succeeded": _success, "failed": _failure, "skipped": _skip, "cancelled": _cancellation}
