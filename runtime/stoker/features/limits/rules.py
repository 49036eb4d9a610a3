"""Limits that all workers share, as pure functions over one row for each key.

A row holds permits and reservations. Only permits, and the starts that a rate has counted, decide
what is safe. A reservation stops new jobs from overtaking a job that has been woken.
"""

import re
from abc import ABC, abstractmethod
from math import inf
from string import Formatter
from typing import ClassVar, Literal

from msgspec import Struct
from msgspec.structs import replace

from stoker.model.errors import ConfigError
from stoker.model.job import Lease
from stoker.model.row import Row, digest
from stoker.model.rule import Rule
from stoker.model.times import DAY, Duration, count, seconds
from stoker.registry import JobDefinition

MAX_CONCURRENCY = 1_000
MAX_RESERVATIONS = 50
"""How many woken jobs can be on their way to one limit. More would only race for its row."""
RESERVATION_TIME = 3
"""How many seconds a reservation lasts if the woken job does not arrive."""

_GRAINS = 100
_FIELD = re.compile(r"\{[^{}]*\}")

Result = Literal["unused", "succeeded", "raised", "other"]


class Holder(Struct, frozen=True, array_like=True):
    """A permit, which has the token of a lease, or a reservation."""

    token: str
    since: float
    until: float

    @property
    def is_reservation(self) -> bool:
        """Whether this is a reservation rather than a permit."""
        return self.token.startswith("~")


class Tally(Struct, frozen=True, array_like=True, order=True):
    """Starts or failures that came close together, all counted at the time of the latest."""

    at: float
    count: int


class LimitRow(Row, frozen=True):
    """The state of one limit's key."""

    kind = "limit"

    holders: tuple[Holder, ...] = ()
    tallies: tuple[Tally, ...] = ()
    closed_until: float = 0
    matters_until: float = 0

    @property
    def expires(self) -> float | None:
        """A day after the row last has any effect."""
        return max([self.matters_until, *(holder.until for holder in self.holders)]) + DAY

    def reservations(self, now: float) -> list[Holder]:
        """The reservations that have not expired."""
        return [holder for holder in self.holders if holder.is_reservation and now < holder.until]

    def is_reserved_for(self, job_id: str, now: float) -> bool:
        """Whether this job has a reservation that has not expired."""
        return _reservation_token(job_id) in (holder.token for holder in self.reservations(now))

    def without_reservations(self) -> "LimitRow":
        """The row with only its permits."""
        return replace(self, holders=tuple(h for h in self.holders if not h.is_reservation))

    def unreserve(self, *job_ids: str) -> "LimitRow":
        """The row without the reservations of these jobs."""
        tokens = set(map(_reservation_token, job_ids))
        return replace(self, holders=tuple(h for h in self.holders if h.token not in tokens))

    def without_expired(self, now: float) -> "LimitRow":
        """The row without expired permits and reservations."""
        return replace(self, holders=tuple(h for h in self.holders if now < h.until))


class Limit(Rule, ABC):
    """A rule on when attempts with one key may start."""

    feature = "limits"
    kind: ClassVar[str]
    variant = ""
    """Tells apart limits of one kind on one key, such as ten a second and a hundred a minute."""
    needs_exact_timing = False
    """Whether the whole seconds of a queue's delay would waste much of this limit."""

    def __init__(self, key: str, n: int) -> None:
        self.key = key
        self.n = count(n, "n")

    @property
    def identity(self) -> str:
        """The same for two limits that always share their rows."""
        return self.row_name(self.key)

    @property
    def fields(self) -> set[str]:
        """The arguments on which its key depends."""
        return {field for _, field, _, _ in Formatter().parse(self.key) if field}

    def may_share_row(self, other: "Limit") -> bool:
        """Whether the two keys differ only in the names of their arguments."""
        return _FIELD.sub("{}", self.identity) == _FIELD.sub("{}", other.identity)

    def row_name(self, filled_key: str) -> str:
        """The name of the row that holds this limit's state for one key."""
        return f"{self.kind}-{filled_key}{self.variant}"

    @abstractmethod
    def opening(self, row: LimitRow, now: float) -> float:
        """When one more attempt can start. Infinity if that depends on another one ending."""

    def enter(self, row: LimitRow, lease: Lease, now: float) -> LimitRow:
        """The row with one more attempt started."""
        return row

    def enter_provisionally(self, row: LimitRow, lease: Lease, now: float) -> LimitRow:
        """As `enter`, for a job that a later limit may still keep out."""
        return self.enter(row, lease, now)

    @abstractmethod
    def leave(self, row: LimitRow, lease: Lease, now: float, result: Result) -> LimitRow:
        """The row after an attempt has ended, or has not started after all."""

    def minds(self, result: Result) -> bool:
        """Whether an attempt with this result can change the row when it leaves."""
        return True

    def reserve(self, row: LimitRow, job_id: str, at: float) -> LimitRow:
        """The row with a reservation for a job that is to start at this moment."""
        reservation = Holder(_reservation_token(job_id), at, at + RESERVATION_TIME)
        return replace(row, holders=(*row.unreserve(job_id).holders, reservation))

    def max_reservations(self, row: LimitRow) -> int:
        """How many woken jobs may be on their way to this limit at once."""
        return MAX_RESERVATIONS


class ConcurrencyLimit(Limit):
    """At most `n` attempts at a time."""

    kind = "concurrency"

    def __init__(self, key: str, n: int) -> None:
        super().__init__(key, n)
        if n > MAX_CONCURRENCY:
            raise ConfigError(f"A concurrency limit is at most {MAX_CONCURRENCY:,}, not {n:,}.")

    def opening(self, row: LimitRow, now: float) -> float:
        """Now if a permit is free, or else infinity."""
        return now if sum(now < holder.until for holder in row.holders) < self.n else inf

    def enter(self, row: LimitRow, lease: Lease, now: float) -> LimitRow:
        """Add a permit that lasts as long as the lease."""
        holders = list(row.holders)
        # A job that was woken and came late takes over another's reservation. Its own end then
        # wakes the next job, so a slow queue carries several wake-ups at once.
        if len(holders) >= self.n and (reservations := row.reservations(now)):
            holders.remove(reservations[0])
        return replace(row, holders=(*holders, Holder(lease.token, now, lease.until)))

    def leave(self, row: LimitRow, lease: Lease, now: float, result: Result) -> LimitRow:
        """Remove the lease's permit."""
        return replace(row, holders=tuple(h for h in row.holders if h.token != lease.token))


class _Windowed(Limit):
    def __init__(self, key: str, n: int, per: Duration) -> None:
        super().__init__(key, n)
        self.per = seconds(per, "per", positive=True)
        self.variant = f"-{self.per:g}"


class RateLimit(_Windowed):
    """At most `n` starts in any span of `per`."""

    kind = "rate"

    def __init__(self, key: str, n: int, per: Duration) -> None:
        super().__init__(key, n, per)
        # A little over the period: the body starts a moment after its start is counted.
        self.span = self.per + min(self.per / 50, 2)
        self.needs_exact_timing = self.per < 30

    def opening(self, row: LimitRow, now: float) -> float:
        """When fewer than `n` starts and reservations will be left in the window."""
        reserved = [Tally(holder.since, 1) for holder in row.reservations(now)]
        starts = 0
        for tally in sorted([*row.tallies, *reserved], reverse=True):
            starts += tally.count
            if starts >= self.n:
                return max(tally.at + self.span, now)
        return now

    def enter(self, row: LimitRow, lease: Lease, now: float) -> LimitRow:
        """Count a start."""
        tallies = _count(row.tallies, now, self.span)
        return replace(row, tallies=tallies, matters_until=now + self.span)

    def enter_provisionally(self, row: LimitRow, lease: Lease, now: float) -> LimitRow:
        """Count a start, and record whose it is so that `leave` can undo it."""
        receipt = Holder(lease.token, now, now + RESERVATION_TIME)
        return self.enter(replace(row, holders=(*row.holders, receipt)), lease, now)

    def leave(self, row: LimitRow, lease: Lease, now: float, result: Result) -> LimitRow:
        """Give back a provisional start, which another limit kept from happening."""
        mine = next((holder for holder in row.holders if holder.token == lease.token), None)
        if mine is None:
            return row
        counted = next((tally for tally in row.tallies if tally.at >= mine.since), None)
        tallies = (Tally(t.at, t.count - (t is counted)) for t in row.tallies)
        holders = tuple(holder for holder in row.holders if holder is not mine)
        return replace(row, holders=holders, tallies=tuple(t for t in tallies if t.count))

    def minds(self, result: Result) -> bool:
        """Only a start that did not happen is given back."""
        return result == "unused"


class ExceptionThrottle(_Windowed):
    """No starts for `per`, after `n` exceptions within `per`."""

    kind = "throttle"

    def opening(self, row: LimitRow, now: float) -> float:
        """When the throttle's pause ends."""
        return max(row.closed_until, now)

    def leave(self, row: LimitRow, lease: Lease, now: float, result: Result) -> LimitRow:
        """Reset the count after a success. Count a failure, and pause at the `n`th."""
        if result == "succeeded":
            return replace(row, tallies=(), closed_until=0)
        failures = _count(row.tallies, now, self.per)
        has_tripped = sum(tally.count for tally in failures) >= self.n
        closed = now + self.per if has_tripped else row.closed_until
        return replace(row, tallies=failures, closed_until=closed, matters_until=now + self.per)

    def minds(self, result: Result) -> bool:
        """Only successes and exceptions count."""
        return result in ("succeeded", "raised")

    def max_reservations(self, row: LimitRow) -> int:
        """Until a job succeeds, wake no more than it takes to close the throttle again."""
        return min(self.n, MAX_RESERVATIONS) if row.closed_until else MAX_RESERVATIONS


def without_overlapping(key: str) -> Limit:
    """One attempt with this key runs at a time."""
    return ConcurrencyLimit(key, 1)


def concurrency_limit(key: str, n: int) -> Limit:
    """At most `n` attempts with this key run at a time."""
    return ConcurrencyLimit(key, n)


def rate_limit(key: str, n: int, per: Duration) -> Limit:
    """At most `n` attempts with this key start in any span of `per`."""
    return RateLimit(key, n, per)


def throttle_exceptions(key: str, n: int, per: Duration) -> Limit:
    """After `n` exceptions within `per`, attempts with this key wait for `per`."""
    return ExceptionThrottle(key, n, per)


def limits_of(job: JobDefinition) -> tuple[Limit, ...]:
    """A job's limits, as it lists them."""
    return tuple(rule for rule in job.rules if isinstance(rule, Limit))


def by_row_name(limits: tuple[Limit, ...], filled_keys: dict[str, str]) -> dict[str, Limit]:
    """A job's limits by the names of their rows, in the order in which to enter them.

    Rates come last, and the shortest of them last of all, so that the job starts right after that
    one has counted it.
    """
    strictest_last = sorted(limits, key=lambda limit: -limit.n)
    named = {limit.row_name(filled_keys[limit.key]): limit for limit in strictest_last}
    order = {name: -it.per if isinstance(it, RateLimit) else -inf for name, it in named.items()}
    return {name: named[name] for name in sorted(named, key=lambda name: (order[name], name))}


def _reservation_token(job_id: str) -> str:
    return f"~{digest(job_id)[:12]}"


def _count(tallies: tuple[Tally, ...], now: float, span: float) -> tuple[Tally, ...]:
    """Add one, and drop those that are too old. Near moments share a tally, so rows stay small."""
    tallies = tuple(tally for tally in tallies if tally.at > now - span)
    grain = span / _GRAINS
    if tallies and now // grain <= tallies[-1].at // grain:
        return (*tallies[:-1], Tally(max(now, tallies[-1].at), tallies[-1].count + 1))
    return (*tallies, Tally(now, 1))
