"""Taking a permit from each of a job's limits, and giving them back."""

from functools import partial

from msgspec import Struct

from stoker.backends.base import Backend
from stoker.execution.job import ClaimedJob
from stoker.features.limits.rules import (
    ConcurrencyLimit,
    Limit,
    LimitRow,
    RateLimit,
    Result,
    by_row_name,
    limits_of,
)
from stoker.features.limits.waitlist_rows import waitlist_name
from stoker.features.limits.waitlists import Blocked, Waitlists
from stoker.model.errors import Contended, StackError
from stoker.serialization import key_templates
from stoker.storage.rows import Rows, Versioned, persist
from stoker.telemetry.bus import EventBus

MAX_SLEEP = 2
"""How long a woken job waits in its worker for a rate to open."""
MAX_RACING = 10
"""How long a job competes with others to write a limit's row, before it joins the waitlist."""


class Permits(Struct, frozen=True):
    """The limits that have let a job in, by the names of their rows."""

    limits: dict[str, Limit]
    was_woken: bool
    rows: dict[str, Versioned[LimitRow]] = {}
    """Each row as the job left it, which saves a read if no one else has written since."""

    def except_concurrency(self) -> "Permits":
        """The same permits, without those of concurrency limits."""
        limits = {n: it for n, it in self.limits.items() if not isinstance(it, ConcurrencyLimit)}
        return Permits(limits, self.was_woken, self.rows)


class Limiter(Struct):
    """Lets a claimed job start only if all of its limits have capacity."""

    backend: Backend
    rows: Rows
    waitlists: Waitlists
    bus: EventBus

    def acquire(self, claimed: ClaimedJob) -> Permits | Blocked:
        """Take a permit from every limit, or from none."""
        job, arguments = claimed.incoming.decoded.call()
        limits = limits_of(job)
        keys = {limit.key: key_templates.fill(limit.key, arguments) for limit in limits}
        permits = Permits(by_row_name(limits, keys), claimed.row.is_woken)
        clock = self.backend.clock
        patience = min(MAX_SLEEP, claimed.deadline.left(clock.now()) / 2)
        latest = clock.now() + (patience if permits.was_woken else 0)
        while blocker := self._enter_all_or_none(claimed, permits):
            name, opening = blocker
            if opening > latest or clock.now() >= latest:
                self._give_up_reservations(claimed, permits, but=name)
                limit = permits.limits[name]
                return Blocked(waitlist_name(name, limit.n), limit, opening, keys)
            clock.sleep(max(opening - clock.now(), 0))
        if any(isinstance(limit, RateLimit) for limit in limits):
            claimed.retry_until = (
                0  # The start has been counted, so it must happen now or not at all.
            )
        return permits

    def release(self, claimed: ClaimedJob, permits: Permits, result: Result) -> None:
        """Give back the permits. If the table stays out of reach, they end with the lease."""
        for name, seen in permits.rows.items():
            if (limit := permits.limits.get(name)) and limit.minds(result):
                # A permit is always there to remove, so a stale guess at the row fails safely.
                guess = seen if seen.version and isinstance(limit, ConcurrencyLimit) else None
                change = partial(self._leave, claimed, limit, result)
                with self.bus.tolerating("releasing a limit", claimed.row.id):
                    update = partial(self.rows.update, LimitRow, name, change, guess=guess)
                    persist(self.backend, claimed.retry_until, update)

    def wake_next(self, permits: Permits) -> None:
        """Offer the capacity that `release` has freed to the jobs that wait for them."""
        freed = [n for n, limit in permits.limits.items() if isinstance(limit, ConcurrencyLimit)]
        if freed and permits.was_woken:  # Jobs on its other waitlists may need only this permit.
            freed += [name for name in permits.limits if name not in freed]
        self._advance(permits, freed)

    def _enter_all_or_none(self, claimed: ClaimedJob, permits: Permits) -> tuple[str, float] | None:
        try:
            return self._enter_all(claimed, permits)
        except StackError:  # Even the write that failed may have landed.
            claimed.keep_trying()
            permits.rows.update({name: Versioned(LimitRow.key(name)) for name in permits.limits})
            self.release(claimed, permits, "unused")
            raise

    def _enter_all(self, claimed: ClaimedJob, permits: Permits) -> tuple[str, float] | None:
        """Returns the limit that keeps the job out, if any does, and when it opens."""
        found = self.rows.get_many(LimitRow, [LimitRow.key(name) for name in permits.limits])
        seen = dict(zip(permits.limits, found, strict=True))
        now = self.backend.clock.now()
        openings = {
            name: _opening(claimed, limit, seen[name].row or LimitRow(), now)
            for name, limit in permits.limits.items()
        }
        if max(openings.values(), default=now) > now:
            return max(openings.items(), key=lambda item: item[1])
        for name, limit in permits.limits.items():
            guess, is_last = None if seen[name].error else seen[name], name == [*seen][-1]
            entered = self._enter(claimed, name, limit, guess, is_last=is_last)
            if not isinstance(entered, Versioned):
                self.release(claimed, permits, "unused")
                self._advance(
                    permits, [n for n in permits.rows if permits.limits[n].minds("succeeded")]
                )
                permits.rows.clear()
                return name, entered
            permits.rows[name] = entered
        return None

    def _enter(
        self,
        claimed: ClaimedJob,
        name: str,
        limit: Limit,
        guess: Versioned[LimitRow] | None,
        *,
        is_last: bool,
    ) -> Versioned[LimitRow] | float:
        """Returns the row with the job inside, or when the limit opens."""
        opening: float | None = None

        def enter(found: LimitRow | None) -> LimitRow | None:
            nonlocal opening
            row, now = found or LimitRow(), self.backend.clock.now()
            if limit.minds("unused"):  # A write that seemed to be refused may have landed.
                row = limit.leave(row, claimed.lease, now, "unused")
            if (opening := _opening(claimed, limit, row, now)) > now:
                return None
            opening = None
            admit = limit.enter if is_last else limit.enter_provisionally
            row = admit(row.without_expired(now).unreserve(claimed.row.id), claimed.lease, now)
            return None if row == (found or LimitRow()) else row

        until = self.backend.clock.now() + MAX_RACING
        update = partial(self.rows.update, LimitRow, name, enter, guess=guess)
        try:
            seen = persist(self.backend, until, update, (Contended,))
        except Contended:
            return self.backend.clock.now()
        return seen if opening is None else opening

    def _leave(
        self, claimed: ClaimedJob, limit: Limit, result: Result, found: LimitRow | None
    ) -> LimitRow | None:
        row = found or LimitRow()
        left = limit.leave(row, claimed.lease, self.backend.clock.now(), result)
        return None if left == row else left

    def _give_up_reservations(self, claimed: ClaimedJob, permits: Permits, *, but: str) -> None:
        if permits.was_woken:
            with self.bus.tolerating("giving up a reservation", claimed.row.id):
                self.waitlists.unreserve(permits.limits, [claimed.row.id])
            self._advance(permits, [name for name in permits.limits if name != but])

    def _advance(self, permits: Permits, names: list[str]) -> None:
        for name in names:
            with self.bus.tolerating("waking the jobs that wait for a limit"):  # A tick will.
                self.waitlists.advance(name, permits.limits[name])


def _opening(claimed: ClaimedJob, limit: Limit, row: LimitRow, now: float) -> float:
    """A newcomer must respect reservations. A job that was woken may take any free capacity."""
    return limit.opening(row.without_reservations() if claimed.row.is_woken else row, now)
