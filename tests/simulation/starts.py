"""What must be true whenever a job's body starts. All of it is judged in true time."""

from math import inf

from stoker import Release
from stoker.model.times import HOUR, MINUTE
from stoker.storage.pauses import FRESH
from tests.simulation import app


def check(oracle, job, attempt):
    """Apply every rule to an attempt that is starting."""
    for rule in RULES:
        if broken := rule(oracle, job, attempt):
            oracle.world.require(False, broken, job)


def _not_twice(oracle, job, attempt):
    if job.is_running:
        return "two attempts overlap"
    if "succeeded" in job.outcomes:
        return "a recorded success ran again"
    if any(past.succeeded and past.had_time_to_record for past in job.attempts):
        return "a success ran again without cause"
    if job.cancelled < attempt.invocation.began:
        return "a cancelled job ran"
    if job.call.cancelled < attempt.invocation.began:
        return "a link of a cancelled chain ran"
    if job.call.batch and job.call.batch.was_cancelled_by(attempt.invocation.began):
        return "a member of a cancelled batch ran"
    return None


def _not_early(oracle, job, attempt):
    due = job.slot or job.began + job.call.delay
    if earlier := job.current_attempts():
        last = earlier[-1]
        backoff = app.LONG_BACKOFF if job.call.kind == "patient" else app.BACKOFF
        wait = backoff[min(last.number, len(backoff)) - 1]
        if last.raised is Release:  # If that was not recorded, it counts as a crash.
            asked = app.RELEASES[last.step]
            wait = min(asked, wait) if last.invocation.met_fault else asked
        due = last.ended + wait
    return "a job ran early" if attempt.began < due - oracle.tolerance else None


def _tries_add_up(oracle, job, attempt):
    earlier = job.current_attempts()
    if len(earlier) >= app.TRIES or attempt.number > app.TRIES:
        return "a job ran with no try left"
    if earlier and attempt.number <= earlier[-1].number:
        return "an attempt spent no try"
    if attempt.number > 1 + len(earlier) + job.faults_met:
        return "waiting spent a try"
    return None


def _not_paused(oracle, job, attempt):
    for queue, since, until in oracle.pauses:
        is_inside = since + FRESH < attempt.invocation.began and attempt.began < until
        is_rerouted = queue == "mail" and oracle.run.version is not app.FIRST
        if is_inside and queue in (None, job.call.queue) and not is_rerouted:
            return "a job ran while paused"
    return None


def _in_order(oracle, job, attempt):
    if job.call.queue in oracle.cleared or job.generation:
        return None
    for earlier in (other for call in job.call.behind for other in call.jobs):
        oracle.world.saw("FIFO order")
        has_left_the_group = earlier.dead_generation >= 0 or earlier.generation
        if not has_left_the_group and (earlier.is_running or not earlier.outcomes):
            return f"FIFO order was broken, ahead of {earlier}"
    return None


def _within_limits(oracle, job, attempt):
    kind, jobs = job.call.kind, oracle.jobs.values()
    for kinds, most in app.CONCURRENCY.items():
        if kind in kinds and sum(j.is_running for j in jobs if j.call.kind in kinds) >= most:
            return "a concurrency limit was exceeded"
    for kinds, period in app.PERIODS.items():
        if kind not in kinds:
            continue
        # A start is counted at some moment between its delivery and its body.
        since = attempt.began - period + oracle.tolerance
        rated = [attempt, *(a for j in jobs if j.call.kind in kinds for a in j.attempts)]
        if sum(a.invocation.began > since for a in rated) > app.RATE:
            return "a rate limit was exceeded"
    return None


def _not_beside_an_idle_limit(oracle, job, attempt):
    """A waiter starts soon after a permit is free. After a fault, a tick may have to wake it."""
    run, faults = oracle.run, oracle.run.faults
    if job.blocked == inf or oracle.world.counts["old message"]:
        return None
    limited = [other for other in oracle.jobs.values() if other.call.kind in app.LIMITED]
    spans = sorted((a.began, a.ended) for other in limited for a in other.attempts)
    idle, busy_until = 0, max(job.blocked, faults.last_trouble, oracle.last_saturated)
    for began, ended in [*spans, (attempt.began, inf)]:
        idle, busy_until = max(idle, began - busy_until), max(busy_until, ended)
    if job.call.group and oracle.world.counts["stale receipt"]:
        patience = HOUR  # Only its receipt can bring its message back before the fallback time.
    elif faults.struck or faults.send_time or run.operator.has_acted:
        patience = 30 * MINUTE
    elif faults.last_trouble or faults.lag or faults.slowest > 0.1:
        patience = 5 * MINUTE
    else:
        patience = 15
    oracle.world.saw("woken from a waitlist")
    if idle > app.LIMITED[job.call.kind] + patience:
        return "a job waited beside an idle limit"
    return None


def _alone_with_its_key(oracle, job, attempt):
    if job.call.kind == "unique":
        rivals = oracle.like(job)
    elif job.slot and not oracle.slots.allows_overlap(job.call.tag):
        rivals = [other for other in job.call.jobs if other is not job]
    else:
        return None
    for other in rivals:
        if other.is_running or (other.current_attempts() and not other.row.is_finished):
            return f"two jobs with one unique key are under way, the other being {other}"
    return None


def _first_with_its_key(oracle, job, attempt):
    """A call that came and went while another was waiting with its key may not run."""
    if job.call.kind not in ("unique", "unique until started") or job.generation:
        return None
    for other in oracle.like(job):
        # A first try that was counted, but died before its body, has started all the same.
        first = next((a for a in other.attempts if (a.generation, a.number) == (0, 1)), None)
        came_meanwhile = first and job.was_seen_before(first.invocation.began - oracle.tolerance)
        if came_meanwhile and other.was_seen_before(job.began):
            return f"a unique job ran though {other} held its key"
    return None


def _debounced(oracle, job, attempt):
    if not job.call.kind.startswith("debounced") or job.generation:
        return None
    others, tolerance = oracle.like(job), oracle.tolerance
    due = job.began + app.WAIT
    if job.call.kind == "debounced with max_wait":
        due = min(due, min(other.began for other in (job, *others)) + app.MAX_WAIT)
    if attempt.began < due - tolerance:
        return "a debounced job ran early"
    for later in (other for other in others if other.began > job.first_write + tolerance):
        if later.sent_cleanly and not later.cancel_asked and later.returned < due - tolerance:
            return f"a debounced call ran though {later} replaced it"
        memory = oracle.run.limits.retention * 0.9
        remembered = (a for a in later.attempts if attempt.began < a.began + memory)
        if any(a.began < attempt.invocation.began and not a.generation for a in remembered):
            return f"an old debounced call ran after {later}"
    return None


RULES = (
    _not_twice,
    _not_early,
    _tries_add_up,
    _not_paused,
    _in_order,
    _within_limits,
    _not_beside_an_idle_limit,
    _alone_with_its_key,
    _first_with_its_key,
    _debounced,
)
