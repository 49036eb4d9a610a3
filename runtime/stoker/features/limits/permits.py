"""Taking a permit from each of a job's limits, renewing them, and giving them back."""

from functools import partial

from msgspec import Struct
from msgspec.structs import replace

from stoker.backends.base import Backend
from stoker.execution.job import ClaimedJob
from stoker.features.limits.rules import ConcurrencyLimit, Limit, LimitRow, RateLimit, Result
from stoker.features.limits.waitlists import Waitlists
from stoker.model.errors import Contended, StackError
from stoker.model.job import Lease
from stoker.model.outcome import Outcome
from stoker.storage.rows import Rows, Versioned, persist
from stoker.telemetry.bus import EventBus

MAX_SLEEP = 2
"""How long a woken job waits in its worker for a rate to open."""
MAX_RACING = 10
"""How long a job competes with others to write a limit's row, before it joins the waitlist."""

Blocker = tuple[str, float]
"""The row name of a limit that is reached, and when it opens: infinity if an attempt must end."""


class Permits(Struct):
    """One attempt's permits, from all of its job's limits."""

    backend: Backend
    rows: Rows
    bus: EventBus
    waitlists: Waitlists
    claimed: ClaimedJob
    limits: dict[str, Limit]
    """By the names of their rows, in the order in which to enter them."""
    was_woken: bool
    entered: dict[str, Versioned[LimitRow]] = {}
    """Each row as the job left it, which saves a read if no one else has written since."""

    def acquire(self) -> Blocker | None:
        """Take a permit from every limit, or take none and say which limit is reached."""
        clock = self.backend.clock
        patience = min(MAX_SLEEP, self.claimed.deadline.left(clock.now()) / 2)
        latest = clock.now() + (patience if self.was_woken else 0)
        while blocker := self._enter_all_or_none():
            name, opening = blocker
            if opening > latest or clock.now() >= latest:
                self._give_up_reservations(but=name)
                return blocker
            clock.sleep(max(opening - clock.now(), 0))
        if any(isinstance(limit, RateLimit) for limit in self.limits.values()):
            self.claimed.retry_until = 0  # The start is counted, so it happens now or not at all.
        self.claimed.renew_with_lease(tuple(self._concurrency_limits()))
        return None

    def release(self, outcome: Outcome | None, *, is_still_working: bool = False) -> None:
        """Give back the permits. If the table stays out of reach, they end with the lease."""
        if is_still_working:  # Its threads keep their permits until the lease ends.
            for name in self._concurrency_limits():
                del self.limits[name]
        else:
            self.claimed.renew_with_lease(())
        result = _result(outcome)
        for name, seen in self.entered.items():
            if (limit := self.limits.get(name)) and limit.minds(result):
                # A permit is always there to remove, so a stale guess at the row fails safely.
                guess = seen if seen.version and isinstance(limit, ConcurrencyLimit) else None
                change = partial(self._leave, limit, result)
                with self.bus.tolerating("releasing a limit", self.claimed.row.id):
                    update = partial(self.rows.update, LimitRow, name, change, guess=guess)
                    persist(self.backend, self.claimed.retry_until, update)

    def hand_over(self) -> None:
        """Offer the capacity that `release` has freed to the jobs that wait for it."""
        freed = self._concurrency_limits()
        if freed and self.was_woken:  # Jobs on its other waitlists may need only this permit.
            freed += [name for name in self.limits if name not in freed]
        self._advance(freed)

    def _concurrency_limits(self) -> list[str]:
        return [name for name, limit in self.limits.items() if isinstance(limit, ConcurrencyLimit)]

    def _enter_all_or_none(self) -> Blocker | None:
        try:
            return self._enter_all()
        except StackError:  # Even the write that failed may have landed.
            self.claimed.keep_trying()
            self.entered |= {name: Versioned(LimitRow.key(name)) for name in self.limits}
            self.release(None)
            raise

    def _enter_all(self) -> Blocker | None:
        found = self.rows.get_many(LimitRow, [LimitRow.key(name) for name in self.limits])
        seen, now = dict(zip(self.limits, found, strict=True)), self.backend.clock.now()
        openings = {name: self._opening(name, seen[name].row or LimitRow(), now) for name in seen}
        if max(openings.values(), default=now) > now:
            return max(openings.items(), key=lambda item: item[1])
        for name in self.limits:
            entered = self._enter(name, None if seen[name].error else seen[name])
            if not isinstance(entered, Versioned):
                self.release(None)
                self._advance([n for n in self.entered if self.limits[n].minds("succeeded")])
                self.entered.clear()
                return name, entered
            self.entered[name] = entered
        return None

    def _enter(self, name: str, guess: Versioned[LimitRow] | None) -> Versioned[LimitRow] | float:
        """Returns the row with the job's permit in it, or when the limit opens."""
        claimed, limit = self.claimed, self.limits[name]
        admit = limit.enter if name == [*self.limits][-1] else limit.enter_provisionally
        opening: float | None = None

        def enter(found: LimitRow | None) -> LimitRow | None:
            nonlocal opening
            row, now = found or LimitRow(), self.backend.clock.now()
            if limit.minds("unused"):  # A write that seemed to be refused may have landed.
                row = limit.leave(row, claimed.lease, now, "unused")
            if (opening := self._opening(name, row, now)) > now:
                return None
            opening = None
            row = admit(row.without_expired(now).unreserve(claimed.row.id), claimed.lease, now)
            return None if row == (found or LimitRow()) else row

        until = self.backend.clock.now() + MAX_RACING
        update = partial(self.rows.update, LimitRow, name, enter, guess=guess)
        try:
            seen = persist(self.backend, until, update, (Contended,))
        except Contended:
            return self.backend.clock.now()
        return seen if opening is None else opening

    def _opening(self, name: str, row: LimitRow, now: float) -> float:
        """A new job must respect reservations. One that was woken may take any free capacity."""
        return self.limits[name].opening(row.without_reservations() if self.was_woken else row, now)

    def _leave(self, limit: Limit, result: Result, found: LimitRow | None) -> LimitRow | None:
        row = found or LimitRow()
        left = limit.leave(row, self.claimed.lease, self.backend.clock.now(), result)
        return None if left == row else left

    def _give_up_reservations(self, *, but: str) -> None:
        if self.was_woken:
            with self.bus.tolerating("giving up a reservation", self.claimed.row.id):
                self.waitlists.unreserve(self.limits, [self.claimed.row.id])
            self._advance([name for name in self.limits if name != but])

    def _advance(self, names: list[str]) -> None:
        for name in names:
            with self.bus.tolerating("waking the jobs that wait for a limit"):  # A tick will.
                self.waitlists.advance(name, self.limits[name])


def renew_permit(rows: Rows, name: str, lease: Lease) -> bool:
    """Make a lease's permit last as long as the lease. False if the limit's row has lost it."""

    def extend(row: LimitRow | None) -> LimitRow | None:
        if row is None:
            return None
        holders = (
            replace(it, until=max(it.until, lease.until)) if it.token == lease.token else it
            for it in row.holders
        )
        return replace(row, holders=tuple(holders))

    row = rows.update(LimitRow, name, extend).row
    return row is not None and any(holder.token == lease.token for holder in row.holders)


def _result(outcome: Outcome | None) -> Result:
    if outcome is None:
        return "unused"
    if outcome.fault is None:
        return "succeeded"
    return "raised" if outcome.fault.cause in ("exception", "timeout") else "other"
