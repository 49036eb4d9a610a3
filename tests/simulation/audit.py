"""What must be true once the faults have stopped and no work is left."""

from collections import Counter
from itertools import pairwise

import msgspec
from msgspec.structs import asdict

from stoker.admin.jobs import Filter
from stoker.backends.aws.consumer import SqsConsumer
from stoker.backends.aws.sharding import ShardedStore
from stoker.backends.base import Backend
from stoker.backends.memory import MemoryTelemetry
from stoker.backends.system import in_turn
from stoker.engine import Engine, EngineOptions
from stoker.execution.job import HOOK_STARTS
from stoker.features.limits.rules import LimitRow
from stoker.features.workflows.chains import is_placeholder
from stoker.model.job import JobRow
from stoker.model.times import DAY
from tests.simulation import app
from tests.simulation.model import GOES_ON, Call

PERMANENT = ("controls:", "scheduler:", "sweep:", "held-queues:", "scan:", "schedules-in-use:")
LONGEST_RETENTION = 200 * DAY
"""A chain's progress is kept for 90 days after its last link is due, and links are delayed here."""


def audit(run):
    """Check that all the work has ended, and that nothing is left behind."""
    oracle, world = run.oracle, run.world
    run.faults.lag = 0
    backend = Backend(
        limits=run.limits,
        queues=run.queues,
        store=ShardedStore(run.table, in_turn),
        blobs=run.bucket,
        clock=world,
        telemetry=MemoryTelemetry(world),
        metrics=None,
        consumer=SqsConsumer,
        random=world.random,
        parallel=in_turn,
    )
    engine = Engine(run.version.registry, backend, EngineOptions(hard_kill=False))
    failed = {row.id: row for row in engine.admin.jobs.each(Filter(state="failed"))}
    bodies = {job_id: engine.admin.jobs.body(row) or "" for job_id, row in failed.items()}
    for job in oracle.jobs.values():
        _audit_job(oracle, job, bodies)
    for call in oracle.calls.values():
        if call.is_unfollowed and call.tag in run.producers.returned and not call.has_succeeded:
            is_kept = any(_is_whole(call, body) for body in bodies.values())
            world.require(is_kept or call.queue in oracle.cleared, "a job was lost", call.tag)
    for chain in oracle.chains:
        _audit_chain(world, chain)
    for batch in oracle.batches.values():
        _audit_batch(world, batch)
    for workflow in run.producers.workflows:
        world.require(workflow.outcomes(), "a workflow never ended")
    oracle.slots.audit()
    run.journeys.audit()
    _audit_locks(run)
    for row in failed.values():
        world.require(row.finalized, "a failed job cannot be retried", row.id)
    if not world.violation:
        _audit_leftovers(run, engine, failed)


def _is_whole(call, body):
    return call.tag in body and call.padding in body


def _audit_job(oracle, job, bodies):
    require, row, call = oracle.world.require, job.row, job.call
    if not job.is_accepted:
        return
    require(row and row.is_finished, "a job was lost", job)
    if row and row.state == "failed":
        require(_is_whole(call, bodies.get(job.id, "")), "a failed job's payload was lost", job)
    if call.kind in app.HOOKED:
        failures = job.outcomes.count("failed")
        least, most = (
            failures - job.faults_met,
            min(failures + job.faults_met, failures * HOOK_STARTS),
        )
        require(least <= job.hooks <= most, "a failure hook ran too often, or not at all", job)
    if _was_replaced(job):
        successors = [other for other in oracle.like(job) if other.row and not _was_replaced(other)]
        is_later = (
            successor.first_write + oracle.tolerance >= job.began for successor in successors
        )
        require(any(is_later), "the last debounced call was lost", job)
    if call.kind == "debounced with max_wait" and job.sent_cleanly and _is_undisturbed(oracle):
        runs = [a.began for other in (job, *oracle.like(job)) for a in other.attempts]
        latest = max(job.first_write + app.MAX_WAIT, oracle.last_saturated) + 5
        require(any(job.began < at < latest for at in runs), "max_wait was exceeded", job)
        oracle.world.saw("max_wait")


def _was_replaced(job):
    return job.row and job.row.state == "skipped" and "debounce" in job.row.fault.message


def _is_undisturbed(oracle):
    run = oracle.run
    delays = any(call.delay for call in oracle.calls.values())
    is_fault_free = not (run.faults.struck or run.faults.skew or run.faults.slowest > 0.1)
    is_fault_free &= not (run.faults.send_time or oracle.world.counts["poisonous payload"])
    return is_fault_free and not (run.operator.has_acted or delays)


def _audit_chain(world, chain):
    for link, following in pairwise(chain.links):
        if GOES_ON.intersection(link.outcomes()):
            world.require(following.outcomes(), "a chain stopped short")
            world.saw("chain link")
    if chain.catch and "failed" in chain.outcomes():
        # A batch that fails and is retried at once may never be seen to have failed.
        calls = [link for link in chain.links if isinstance(link, Call)]
        failures = sum(call.outcomes().count("failed") for call in calls)
        caught = sum(bool(job.outcomes) for job in chain.catch.jobs)
        world.require(caught >= failures, "a chain's catch was dropped", chain.catch.tag)
        world.saw("chain catch")


def _audit_batch(world, batch):
    if not (batch.row and batch.row.sent):
        return
    members = batch.everyone()
    ends = Counter(member.outcomes()[-1] if member.outcomes() else None for member in members)
    counts = Counter(asdict(batch.row.counts))
    world.require(batch.results, "a batch never finished", batch.name)
    world.require(counts == ends, "a batch miscounted", f"{batch.name}: {counts} for {ends}")
    if len(members) > len(batch.members):
        world.saw("added member")
    due = {
        "then": batch.results[-1:] == ["succeeded"],
        "catch": batch.has_failure(),
        "finally_": True,
    }
    for name, is_due in due.items():
        if is_due and (callback := getattr(batch, name)):
            world.require(callback.outcomes(), f"a batch's {name} was dropped", batch.name)
            world.saw(f"batch {name}")


def _audit_locks(run):
    """Only a process that met a fault may leave a permit taken, and then only for its lease.

    A reservation is not a permit: it lapses in seconds, as when its job is cancelled on arrival.
    """
    for key, record in run.table.records.items():
        if key.startswith("limit:"):
            holders = msgspec.json.decode(record.data, type=LimitRow).without_reservations().holders
            run.world.require(len(holders) <= run.oracle.faults_met, "a lock was left behind", key)


def _cancels_an_unseen_id(record):
    """Such a row stays for as long as a message with its id could, which may be for ever."""
    is_job = record.key.startswith("job:")
    return is_job and is_placeholder(msgspec.json.decode(record.data, type=JobRow))


def _audit_leftovers(run, engine, failed):
    """With the failures forgotten and time for expiry, the table and the bucket are empty."""
    world = run.world
    for job_id in failed:
        engine.admin.jobs.forget(job_id)
    world.time += DAY
    engine.admin.batches.prune(world.time)
    world.time += LONGEST_RETENTION
    run.table.expire(share=1)
    if run.bucket.objects:
        world.saw("swept payload")
    if run.bucket.objects or run.journeys.by_id:  # A late signal can leave a journal open.
        engine.scheduler.maintain()
    rows = [
        key
        for key, record in run.table.records.items()
        if not (key.startswith(PERMANENT) or record.version in run.oracle.idle_keys)
        and not (run.setup.is_database and _cancels_an_unseen_id(record))
    ]
    world.require(not rows, "a row was left behind", ", ".join(rows))
    world.require(
        not run.bucket.objects, "a payload was left behind", ", ".join(run.bucket.objects)
    )
