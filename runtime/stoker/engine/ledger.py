"""The claim: deciding, with one conditional write, which delivery may act on a job."""

from collections.abc import Callable
from functools import partial
from typing import TypeVar

from msgspec import Struct
from msgspec.structs import replace

from stoker.core import lifecycle
from stoker.core.catalog import Catalog
from stoker.core.errors import Contended, StokerError
from stoker.core.job_row import JobRow, Lease
from stoker.core.lifecycle import Standing
from stoker.core.outcome import Outcome
from stoker.core.quotas import MEMORY
from stoker.engine.budget import Budget
from stoker.engine.intake import Arrival
from stoker.engine.keys import has_own_keys
from stoker.engine.persisting import BRIEFLY, persist
from stoker.engine.rows import RACES, Rows, Seen
from stoker.engine.screen import Screen
from stoker.ports import Ports

T = TypeVar("T")


class LeaseLost(StokerError):
    pass


class Hold:
    """A lease in hand, and the row as its holder last saw it."""

    def __init__(
        self, ports: Ports, rows: Rows, arrival: Arrival, row: JobRow, lease: Lease
    ) -> None:
        self.arrival = arrival
        self.row = replace(row, lease=lease)
        self.lease = lease
        self.retry_until = ports.clock.now() + BRIEFLY
        """Until when a write that fails is repeated."""
        self._ports = ports
        self._rows = rows
        self.seen = Seen[JobRow](JobRow.key(row.id))

    def confirm(self, seen: Seen[JobRow]) -> bool:
        """Take up a newer view of the row, if the lease in it is this one."""
        if seen.row is None or seen.row.lease is None or seen.row.lease.token != self.lease.token:
            return False
        self.seen, self.row = seen, seen.row
        return True

    def persist(self, request: Callable[[], T]) -> T:
        """Make a request, repeating it through an outage."""
        return persist(self._ports, self.retry_until, request)

    def change(self, change: Callable[[JobRow], JobRow]) -> JobRow:
        """Others may park or cancel the job meanwhile. This goes on while the lease is ours."""
        for _ in range(RACES):
            row = self.persist(lambda: change(self.row))  # It may upload a payload.
            swap = partial(self._rows.swap, self.seen, row, retry_until=self.retry_until)
            if written := self.seen if row == self.row else swap():
                self.seen, self.row, self.lease = written, row, row.lease or self.lease
                return row
            if not self.confirm(self.persist(partial(self._rows.get, JobRow, row.id))):
                raise LeaseLost("The job's lease has ended, and its row has moved on.")
        raise Contended(f"Other writers won a leased job's row {RACES} times running.")


class Settled(Struct, frozen=True):
    row: JobRow


class Clash(Struct, frozen=True):
    """The id is another call's."""


class NotYet(Struct, frozen=True):
    row: JobRow
    until: float


class Paused(Struct, frozen=True):
    row: JobRow


class Unsettled(Struct, frozen=True):
    hold: Hold


class Crashed(Struct, frozen=True):
    hold: Hold
    at: float


class Barred(Struct, frozen=True):
    """The job ends without an attempt."""

    hold: Hold
    outcome: Outcome


class Unkeyed(Struct, frozen=True):
    """The job must wait, but has yet to take the keys that it holds meanwhile."""

    hold: Hold


class Claimed(Struct, frozen=True):
    hold: Hold


Claim = Settled | Clash | NotYet | Paused | Unsettled | Crashed | Barred | Unkeyed | Claimed


class Ledger(Struct):
    catalog: Catalog
    ports: Ports
    rows: Rows
    screen: Screen

    def claim(self, arrival: Arrival, budget: Budget) -> Claim:
        # A first delivery most likely has no row, so it writes without reading.
        seen = arrival.seen or Seen[JobRow](JobRow.key(arrival.id))
        if arrival.seen is None and arrival.delivery.receives > 1:
            seen = self.rows.get(JobRow, arrival.id)
        token = self.ports.token()[:16]
        for _ in range(RACES):
            claim = self._judge(arrival, seen.row, token, budget)
            if isinstance(claim, Settled | Clash):
                return claim
            if isinstance(claim, NotYet | Paused):
                if claim.row == seen.row or self.rows.swap(seen, claim.row):
                    return claim
                seen = self.rows.get(JobRow, arrival.id)
                continue
            # A refused write may still be ours: the SDK repeats one whose answer was lost.
            hold = claim.hold
            written = self.rows.swap(seen, hold.row, retry_until=hold.retry_until)
            seen = written or hold.persist(partial(self.rows.get, JobRow, arrival.id))
            if hold.confirm(seen):
                return claim
        raise Contended(f"Other writers won a job's row {RACES} times running.")

    def _judge(self, arrival: Arrival, found: JobRow | None, token: str, budget: Budget) -> Claim:
        if found and arrival.clashes_with(found):
            return Clash()
        # First, since a process's first request also loads the SDK, which is not the job's time.
        paused = self.screen.is_paused(arrival)
        now = self.ports.clock.now()
        row = _current(arrival, found, now)
        lease = budget.lease(token, self.catalog.policy(arrival.reading.definition).timeout, now)
        hold = partial(Hold, self.ports, self.rows, arrival, lease=lease)
        match standing := lifecycle.admit(row, now):
            case Standing.SETTLED:
                return Settled(row)
            case Standing.LEASED:
                return NotYet(row, lifecycle.next_chance(row, now))
            case Standing.UNSETTLED:
                return Unsettled(hold(row))
            case Standing.CRASHED:
                return Crashed(hold(row), at=row.lease.until if row.lease else now)
        if outcome := self.screen.bars(arrival, row, is_new=found is None, paused=paused):
            return Barred(hold(row), outcome)
        must_wait = paused or standing is Standing.EARLY
        if must_wait and not (row.keyed or row.generation) and has_own_keys(arrival.reading):
            return Unkeyed(hold(row))
        if standing is Standing.EARLY:
            return NotYet(row, row.not_before)
        if paused:
            return Paused(row)
        gated = self.screen.has_gates(arrival)
        return Claimed(hold(row if gated else lifecycle.start(row, lease, now)))


def _current(arrival: Arrival, found: JobRow | None, now: float) -> JobRow:
    row = arrival.describe(found)
    # A failed row outstays its id. After that, a new message with the id is no duplicate.
    is_new_call = arrival.seen is None and arrival.delivery.sent > row.finished + MEMORY
    if row.settled and row.is_in_failed_store and is_new_call:
        return arrival.describe(lifecycle.revive(row, now))
    return row
