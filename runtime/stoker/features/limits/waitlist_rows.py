"""The jobs that wait for a limit: their rows, and the pure decision on which to wake."""

from collections.abc import Callable, Iterable, Mapping
from math import inf

from msgspec import Struct

from stoker.features.limits.rules import Limit, LimitRow
from stoker.model.plans import Membership
from stoker.model.row import Listing, Row

WAITLISTS = "waitlists"

LOOK_AHEAD = 3
"""A job is woken once its limit opens within this many seconds."""


def waitlist_name(limit_row: str, n: int) -> str:
    """Jobs can give one key different sizes. Each size has a waitlist, so none blocks another."""
    return f"{limit_row}/{n}"


def limit_row_of(waitlist: str) -> str:
    """The name of the limit's row that a waitlist belongs to."""
    return waitlist.rpartition("/")[0]


def waitlist_partition(waitlist: str) -> str:
    """The index partition that holds a waitlist."""
    return f"waitlist:{waitlist}"


class Receipt(Struct, frozen=True, omit_defaults=True):
    """What it takes to make the hidden message of a FIFO job visible again."""

    queue: str
    message_id: str
    handle: str
    address: str = ""


class WaiterRow(Row, frozen=True):
    """One job's entry in a waitlist. The job's own row says whether it is still waiting."""

    kind = "waiter"

    job_id: str
    waitlist: str
    since: float
    filled_keys: dict[str, str]
    """The digest of each of the job's key templates, so that its arguments need not be loaded."""
    keep_until: float
    receipt: Receipt | None = None
    membership: Membership | None = None
    even_in_maintenance: bool = False

    @property
    def listing(self) -> Listing:
        """On its waitlist, in the order in which the jobs became due."""
        return Listing(waitlist_partition(self.waitlist), self.since)

    @property
    def expires(self) -> float:
        """One retention period after the job's fallback time."""
        return self.keep_until


class WaitlistRow(Row, frozen=True):
    """Says that a limit may have waiters, and when to check them next."""

    kind = "waitlist"

    name: str
    created: float
    check_at: float
    """From this moment on, ticks check the waitlist."""
    timer_at: float = 0
    """When the pending timer message is due, or 0."""
    joined: float = 0
    """No job has joined later than this."""

    @property
    def listing(self) -> Listing:
        """With the other waitlists, by when each is to be checked."""
        return Listing(WAITLISTS, self.check_at)


class Candidate(Struct, frozen=True):
    """A waiting job, with its limits by the names of their rows."""

    job_id: str
    limits: dict[str, Limit]


class Decision(Struct):
    """What to do with the head of a waitlist."""

    wake: dict[str, float] = {}
    """When each job is to start, by its id."""
    move: dict[str, str] = {}
    """The waitlist that each job should move to, by its id."""
    opens_at: float | None = None
    """When the first job that stays can start. None if no candidate stays."""


def decide(
    name: str,
    candidates: Iterable[Candidate],
    rows: Mapping[str, LimitRow],
    now: float,
    blocks_all: Callable[[Limit, Limit], bool],
) -> Decision:
    """Wake, in order, each job for which all of its limits have capacity.

    `blocks_all(this, other)` says whether every job that waits for this limit has the other too.
    """
    decision, rows = Decision(), dict(rows)
    for job in candidates:
        own = job.limits[name]
        if rows[name].is_reserved_for(job.job_id, now):
            continue  # Another process is waking it.
        openings = {n: limit.opening(rows[n], now) for n, limit in job.limits.items()}
        is_closed = openings[name] > now + LOOK_AHEAD
        blocker = name if is_closed else max(openings, key=openings.__getitem__)
        at = openings[blocker]
        if at <= now + LOOK_AHEAD:
            if any(_is_crowded(limit, rows[n], now) for n, limit in job.limits.items()):
                decision.opens_at = now
                break
            decision.wake[job.job_id] = at
            rows |= {n: limit.reserve(rows[n], job.job_id, at) for n, limit in job.limits.items()}
        elif is_closed or blocks_all(own, job.limits[blocker]):
            # Moving them all would cost a write each, whenever the two limits take turns to be
            # full. One is enough to hear of a free permit, and its end brings the others.
            if at == inf and not is_closed:
                decision.move[job.job_id] = waitlist_name(blocker, job.limits[blocker].n)
            decision.opens_at = at
            break
        else:
            decision.move[job.job_id] = waitlist_name(blocker, job.limits[blocker].n)
    return decision


def _is_crowded(limit: Limit, row: LimitRow, now: float) -> bool:
    return len(row.reservations(now)) >= limit.max_reservations(row)
