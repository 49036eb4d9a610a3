"""The states of a job, as functions from one row to the next."""

from enum import Enum, auto
from math import inf

from msgspec.structs import replace

from stoker.core.job_row import JobRow, Lease, PastAttempt
from stoker.core.names import clip
from stoker.core.outcome import Outcome
from stoker.core.retry import Policy

HISTORY = 50


class Standing(Enum):
    """What a delivery finds."""

    SETTLED = auto()
    LEASED = auto()
    UNSETTLED = auto()
    CRASHED = auto()
    EARLY = auto()
    READY = auto()


def admit(row: JobRow, now: float) -> Standing:
    if row.settled:
        return Standing.SETTLED
    if row.is_leased(now):
        return Standing.LEASED
    if row.is_finished:
        return Standing.UNSETTLED
    if row.state == "running":
        return Standing.CRASHED
    if now < row.not_before:
        return Standing.EARLY
    return Standing.READY


def next_chance(row: JobRow, now: float) -> float:
    """The first moment at which a delivery could move the job on."""
    if row.lease and row.is_leased(now):
        return row.lease.until
    return now if row.is_finished else max(now, row.not_before)


def start(row: JobRow, lease: Lease, now: float) -> JobRow:
    """Count the try before it runs, or a job that kills its worker would never stop."""
    if row.state != "waiting":
        return row
    return replace(row, state="running", lease=lease, tries=row.tries + 1, started=now, booked=None)


def unstart(row: JobRow) -> JobRow:
    """Give back the try of an attempt that did not begin after all."""
    if row.state != "running":
        return row
    return replace(row, state="waiting", lease=None, tries=row.tries - 1)


def waitlist(row: JobRow, parked: float | None = None) -> JobRow:
    """A claimed job that a limit has kept out. If it is parked, its message is no longer needed."""
    if row.is_finished:
        return row
    return replace(row, lease=None, booked="", parked=parked or row.parked, held=False)


def decide(policy: Policy, row: JobRow, outcome: Outcome, now: float, chance: float) -> JobRow:
    """The row after an attempt: waiting for another, or finished."""
    if row.is_finished:
        return row
    fault = outcome.fault
    counts = fault is not None and fault.cause in ("exception", "timeout", "crash")
    if row.state == "running":
        row = replace(remember(row, outcome, now), exceptions=row.exceptions + counts)
    if outcome.verdict != "retry":
        return finish(row, outcome, now)
    due = now + (policy.wait_after(row.tries, chance) if outcome.after is None else outcome.after)
    if (
        (policy.tries is not None and row.tries >= policy.tries)
        or (policy.max_exceptions is not None and row.exceptions >= policy.max_exceptions)
        or due > retry_deadline(policy, row)
    ):
        return finish(row, outcome, now)
    return defer(replace(row, fault=fault), due)


def give_up(policy: Policy, row: JobRow, turn: float) -> Outcome | None:
    """The failure, with its last error, of a retry whose turn comes too late."""
    return Outcome("failed", row.fault) if turn > retry_deadline(policy, row) else None


def retry_deadline(policy: Policy, row: JobRow) -> float:
    """The last moment at which the job may be retried. Its first attempt has no deadline."""
    return row.first_due + policy.within if policy.within is not None and row.tries else inf


def defer(row: JobRow, until: float) -> JobRow:
    if row.is_finished:
        return row
    return replace(row, state="waiting", lease=None, not_before=until, booked=None)


def finish(row: JobRow, outcome: Outcome, now: float) -> JobRow:
    """Record an outcome. The first one stands, and a parked row is then due at once."""
    if row.is_finished:
        return row
    return replace(
        row,
        state="failed" if outcome.verdict == "retry" else outcome.verdict,
        fault=outcome.fault,
        finished=now,
        parked=None if row.parked is None else now,
        held=False,
    )


def settle(row: JobRow) -> JobRow:
    """Let go of everything but the outcome, and the body of a failed job."""
    body = row.body if row.is_in_failed_store else None
    return replace(
        row, settled=True, lease=None, parked=None, held=False, body=body, additions=None
    )


def revive(row: JobRow, now: float) -> JobRow:
    """A failed job with fresh tries, owing its queue a message."""
    return replace(
        row,
        state="waiting",
        generation=row.generation + 1,
        tries=0,
        exceptions=0,
        hook_starts=0,
        first_due=now,
        not_before=now,
        finished=0,
        parked=now,
        settled=False,
        keyed=False,
    )


def remember(row: JobRow, outcome: Outcome, now: float) -> JobRow:
    fault = outcome.fault
    result, error = (fault.cause, clip(str(fault), 300)) if fault else ("success", None)
    began = row.started if outcome.duration is None else now - outcome.duration
    attempt = PastAttempt(row.tries, began, now, result, error)
    return replace(row, history=(*row.history, attempt)[-HISTORY:])
