"""Taking a permit from each of a job's limits, and giving them back."""

from collections.abc import Iterable
from functools import partial

from msgspec import Struct

from stoker.core import templates
from stoker.core.errors import Contended
from stoker.core.limits import ConcurrencyLimit, Limit, LimitRow, RateLimit, Result, by_row_name
from stoker.engine.budget import Budget
from stoker.engine.bus import Bus
from stoker.engine.ledger import Hold
from stoker.engine.persisting import persist
from stoker.engine.rows import Rows, Seen
from stoker.engine.waitlists import Blocked, Waitlists
from stoker.ports import Ports

MAX_SLEEP = 2
"""How long a woken job waits in its worker for a rate to open."""
MAX_RACING = 10
"""How long a job competes with others to write a limit's row, before it joins the waitlist."""


class Permits(Struct, frozen=True):
    """The limits that have let a job in, by the names of their rows."""

    limits: dict[str, Limit]
    was_woken: bool
    rows: dict[str, Seen[LimitRow]] = {}
    """Each row as the job left it, which saves a read if no one else has written since."""

    def except_concurrency(self) -> "Permits":
        limits = {n: it for n, it in self.limits.items() if not isinstance(it, ConcurrencyLimit)}
        return Permits(limits, self.was_woken, self.rows)


NO_PERMITS = Permits({}, was_woken=False)


class Limiter(Struct):
    """Lets a claimed job start only if all of its limits have a place for it."""

    ports: Ports
    rows: Rows
    waitlists: Waitlists
    bus: Bus

    def acquire(self, hold: Hold, budget: Budget) -> Permits | Blocked:
        """Take a permit from every limit, or from none."""
        job, arguments = hold.arrival.reading.call()
        keys = {limit.key: templates.fill(limit.key, arguments) for limit in job.limits}
        permits = Permits(by_row_name(job.limits, keys), hold.row.is_woken)
        clock = self.ports.clock
        latest = clock.now() + (min(MAX_SLEEP, budget.left(clock.now()) / 2) * permits.was_woken)
        while blocker := self._enter_all(hold, permits):
            name, opening = blocker
            if opening > latest or clock.now() >= latest:
                self._give_up_reservations(hold, permits, but=name)
                return Blocked(name, permits.limits[name], opening, keys)
            clock.sleep(max(opening - clock.now(), 0))
        if any(isinstance(limit, RateLimit) for limit in job.limits):
            hold.retry_until = 0  # The start has been counted, so it must happen now or not at all.
        return permits

    def release(self, hold: Hold, permits: Permits, result: Result) -> None:
        """Give back the permits. If the table stays out of reach, they end with the lease."""
        for name, seen in permits.rows.items():
            if (limit := permits.limits.get(name)) and limit.minds(result):
                # A permit is always there to remove, so a stale guess at the row fails safely.
                guess = seen if isinstance(limit, ConcurrencyLimit) else None
                change = partial(self._leave, hold, limit, result)
                with self.bus.tolerating("releasing a limit", hold.row.id):
                    update = partial(self.rows.update, LimitRow, name, change, guess=guess)
                    persist(self.ports, hold.retry_until, update)

    def wake_next(self, permits: Permits) -> None:
        """Offer the places that `release` has freed to the jobs that wait for them."""
        freed = [n for n, limit in permits.limits.items() if isinstance(limit, ConcurrencyLimit)]
        if freed and permits.was_woken:  # Jobs on its other waitlists may need only this place.
            freed += [name for name in permits.limits if name not in freed]
        self._advance(freed)

    def _enter_all(self, hold: Hold, permits: Permits) -> tuple[str, float] | None:
        """Returns the limit that keeps the job out, if any does, and when it opens."""
        found = self.rows.get_many(LimitRow, [LimitRow.key(name) for name in permits.limits])
        seen = dict(zip(permits.limits, found, strict=True))
        now = self.ports.clock.now()
        openings = {
            name: _opening(hold, limit, seen[name].row or LimitRow(), now)
            for name, limit in permits.limits.items()
        }
        if max(openings.values(), default=now) > now:
            return max(openings.items(), key=lambda item: item[1])
        for name, limit in permits.limits.items():
            guess, is_last = None if seen[name].error else seen[name], name == [*seen][-1]
            entered = self._enter(hold, name, limit, guess, is_last=is_last)
            if not isinstance(entered, Seen):
                self.release(hold, permits, "unused")
                self._advance(n for n in permits.rows if permits.limits[n].minds("succeeded"))
                permits.rows.clear()
                return name, entered
            permits.rows[name] = entered
        return None

    def _enter(
        self, hold: Hold, name: str, limit: Limit, guess: Seen[LimitRow] | None, *, is_last: bool
    ) -> Seen[LimitRow] | float:
        """Returns the row with the job inside, or when the limit opens."""
        opening: float | None = None

        def enter(found: LimitRow | None) -> LimitRow | None:
            nonlocal opening
            row, now = found or LimitRow(), self.ports.clock.now()
            if limit.minds("unused"):  # A write that seemed to be refused may have landed.
                row = limit.leave(row, hold.lease, now, "unused")
            if (opening := _opening(hold, limit, row, now)) > now:
                return None
            opening = None
            admit = limit.enter if is_last else limit.enter_provisionally
            row = admit(row.without_expired(now).unreserve(hold.row.id), hold.lease, now)
            return None if row == (found or LimitRow()) else row

        until = self.ports.clock.now() + MAX_RACING
        update = partial(self.rows.update, LimitRow, name, enter, guess=guess)
        try:
            seen = persist(self.ports, until, update, (Contended,))
        except Contended:
            return self.ports.clock.now()
        return seen if opening is None else opening

    def _leave(
        self, hold: Hold, limit: Limit, result: Result, found: LimitRow | None
    ) -> LimitRow | None:
        row = found or LimitRow()
        left = limit.leave(row, hold.lease, self.ports.clock.now(), result)
        return None if left == row else left

    def _give_up_reservations(self, hold: Hold, permits: Permits, *, but: str) -> None:
        if permits.was_woken:
            with self.bus.tolerating("giving up a reservation", hold.row.id):
                self.waitlists.unreserve(permits.limits, [hold.row.id])
            self._advance(name for name in permits.limits if name != but)

    def _advance(self, names: Iterable[str]) -> None:
        for name in names:
            with self.bus.tolerating("waking the jobs that wait for a limit"):  # A tick will.
                self.waitlists.advance(name)


def _opening(hold: Hold, limit: Limit, row: LimitRow, now: float) -> float:
    """A newcomer leaves reserved places alone. A job that was woken takes any that is free."""
    return limit.opening(row.without_reservations() if hold.row.is_woken else row, now)
