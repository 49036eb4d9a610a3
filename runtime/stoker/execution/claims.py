"""The claim: deciding, with one conditional write, which delivery may act on a job."""

from collections.abc import Callable
from functools import partial
from typing import TypeVar

from msgspec import Struct
from msgspec.structs import replace

from stoker.backends.base import Backend
from stoker.execution.decoder import IncomingJob
from stoker.execution.preconditions import Preconditions
from stoker.features.unique.keys import has_own_keys
from stoker.model.errors import Contended, StokerError
from stoker.model.job import JobRow, Lease, Phase
from stoker.model.outcome import Outcome
from stoker.model.quotas import MEMORY
from stoker.process.timeouts import Deadline
from stoker.registry import Registry
from stoker.storage.rows import BRIEFLY, RACES, Rows, Versioned, persist

T = TypeVar("T")


class LeaseLost(StokerError):
    pass


class ClaimedJob:
    """A lease in hand, and the row as its holder last saw it."""

    def __init__(
        self, backend: Backend, rows: Rows, incoming: IncomingJob, row: JobRow, lease: Lease
    ) -> None:
        self.incoming = incoming
        self.row = replace(row, lease=lease)
        self.lease = lease
        self.retry_until = backend.clock.now() + BRIEFLY
        """Until when a write that fails is repeated."""
        self._backend = backend
        self._rows = rows
        self.seen = Versioned[JobRow](JobRow.key(row.id))

    def confirm(self, seen: Versioned[JobRow]) -> bool:
        """Take up a newer view of the row, if the lease in it is this one."""
        if seen.row is None or seen.row.lease is None or seen.row.lease.token != self.lease.token:
            return False
        self.seen, self.row = seen, seen.row
        return True

    def persist(self, request: Callable[[], T]) -> T:
        """Make a request, repeating it through an outage."""
        return persist(self._backend, self.retry_until, request)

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


class AlreadyFinished(Struct, frozen=True):
    row: JobRow


class Clash(Struct, frozen=True):
    """The id is another call's."""


class NotYet(Struct, frozen=True):
    row: JobRow
    until: float


class Paused(Struct, frozen=True):
    row: JobRow


class Unfinalized(Struct, frozen=True):
    claimed: ClaimedJob


class Crashed(Struct, frozen=True):
    claimed: ClaimedJob
    at: float


class Barred(Struct, frozen=True):
    """The job ends without an attempt."""

    claimed: ClaimedJob
    outcome: Outcome


class Unkeyed(Struct, frozen=True):
    """The job must wait, but has yet to take the keys that it holds meanwhile."""

    claimed: ClaimedJob


class Claimed(Struct, frozen=True):
    claimed: ClaimedJob


Claim = (
    AlreadyFinished | Clash | NotYet | Paused | Unfinalized | Crashed | Barred | Unkeyed | Claimed
)


class Claims(Struct):
    registry: Registry
    backend: Backend
    rows: Rows
    preconditions: Preconditions

    def claim(self, incoming: IncomingJob, deadline: Deadline) -> Claim:
        # A first delivery most likely has no row, so it writes without reading.
        seen = incoming.seen or Versioned[JobRow](JobRow.key(incoming.id))
        if incoming.seen is None and incoming.delivery.receives > 1:
            seen = self.rows.get(JobRow, incoming.id)
        token = self.backend.token()[:16]
        for _ in range(RACES):
            claim = self._judge(incoming, seen.row, token, deadline)
            if isinstance(claim, AlreadyFinished | Clash):
                return claim
            if isinstance(claim, NotYet | Paused):
                if claim.row == seen.row or self.rows.swap(seen, claim.row):
                    return claim
                seen = self.rows.get(JobRow, incoming.id)
                continue
            # A refused write may still be ours: the SDK repeats one whose answer was lost.
            claimed = claim.claimed
            written = self.rows.swap(seen, claimed.row, retry_until=claimed.retry_until)
            seen = written or claimed.persist(partial(self.rows.get, JobRow, incoming.id))
            if claimed.confirm(seen):
                return claim
        raise Contended(f"Other writers won a job's row {RACES} times running.")

    def _judge(
        self, incoming: IncomingJob, found: JobRow | None, token: str, deadline: Deadline
    ) -> Claim:
        if found and incoming.clashes_with(found):
            return Clash()
        # First, since a process's first request also loads the SDK, which is not the job's time.
        paused = self.preconditions.is_paused(incoming)
        now = self.backend.clock.now()
        row = _current(incoming, found, now)
        lease = deadline.lease(
            token, self.registry.policy(incoming.decoded.definition).timeout, now
        )
        claimed = partial(ClaimedJob, self.backend, self.rows, incoming, lease=lease)
        match standing := row.phase(now):
            case Phase.FINALIZED:
                return AlreadyFinished(row)
            case Phase.LEASED:
                return NotYet(row, row.next_chance(now))
            case Phase.UNFINALIZED:
                return Unfinalized(claimed(row))
            case Phase.CRASHED:
                return Crashed(claimed(row), at=row.lease.until if row.lease else now)
        if outcome := self.preconditions.bars(incoming, row, is_new=found is None, paused=paused):
            return Barred(claimed(row), outcome)
        must_wait = paused or standing is Phase.EARLY
        if must_wait and not (row.keyed or row.generation) and has_own_keys(incoming.decoded):
            return Unkeyed(claimed(row))
        if standing is Phase.EARLY:
            return NotYet(row, row.not_before)
        if paused:
            return Paused(row)
        gated = self.preconditions.has_gates(incoming)
        return Claimed(claimed(row if gated else row.start(lease, now)))


def _current(incoming: IncomingJob, found: JobRow | None, now: float) -> JobRow:
    row = incoming.describe(found)
    # A failed row outstays its id. After that, a new message with the id is no duplicate.
    is_new_call = incoming.seen is None and incoming.delivery.sent > row.finished + MEMORY
    if row.finalized and row.is_in_failed_store and is_new_call:
        return incoming.describe(row.revive(now))
    return row
