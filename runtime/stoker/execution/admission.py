"""The keys and limits that a claimed job must pass before it starts."""

from functools import partial

from msgspec import Struct
from msgspec.structs import replace

from stoker.backends.base import Backend
from stoker.execution.claims import ClaimedJob
from stoker.features.limits.limiter import Limiter, Permits
from stoker.features.limits.waitlists import Blocked
from stoker.features.unique.keys import SUPERSEDED, Keys, has_own_keys
from stoker.features.unique.rules import Debounce
from stoker.model.errors import InvalidMessage
from stoker.model.job import JobRow
from stoker.model.names import is_fifo
from stoker.model.outcome import Outcome, failed, invalid
from stoker.process.timeouts import Deadline

KEY_WAIT = 10


class Turn(Struct, frozen=True):
    """When to come back."""

    at: float
    reason: str


class Admission(Struct):
    backend: Backend
    keys: Keys
    limiter: Limiter

    def enter(self, claimed: ClaimedJob, deadline: Deadline) -> Permits | Blocked | Turn | Outcome:
        try:
            if lost := self.take_keys(claimed):
                return self._await_key(claimed, lost) if claimed.row.generation else lost
            return self._pass_debounce(claimed) or self.limiter.acquire(claimed, deadline)
        except InvalidMessage as problem:
            return _unreadable(problem)

    def take_keys(self, claimed: ClaimedJob) -> Outcome | None:
        """Take the keys that the job's producer did not. Returns its outcome if it loses one."""
        decoded, row, debounce = claimed.incoming.decoded, claimed.row, _debounce_of(claimed)
        if row.keyed or not (has_own_keys(decoded) or self.keys.has_unique(decoded)):
            return None
        try:
            if lost := self.keys.take(decoded, row):
                return lost[1]
            due = self.keys.debounce(decoded, debounce, row, wins_ties=True) if debounce else row
        except InvalidMessage as problem:
            return _unreadable(problem)
        if due is None:
            return SUPERSEDED
        claimed.change(partial(_keyed, due))
        return None

    def _await_key(self, claimed: ClaimedJob, lost: Outcome) -> Turn | Outcome:
        """A job that is retried by hand is never skipped, which would drop its payload."""
        if lost.verdict != "skipped":
            return lost
        if is_fifo(claimed.incoming.queue):  # The holder may be behind it in its group.
            return failed("invalid", f"{lost.fault} Retry this one once that has ended.")
        now = self.backend.clock.now()
        return Turn(now + max((now - claimed.row.first_due) / 4, KEY_WAIT), str(lost.fault))

    def _pass_debounce(self, claimed: ClaimedJob) -> Turn | Outcome | None:
        if (debounce := _debounce_of(claimed)) is None:
            return None
        if self.backend.clock.now() < claimed.row.not_before:
            return Turn(claimed.row.not_before, "It is debounced.")
        return (
            None
            if self.keys.has_won(claimed.incoming.decoded, debounce, claimed.row)
            else SUPERSEDED
        )


def _debounce_of(claimed: ClaimedJob) -> Debounce | None:
    # An operator's retry is meant to run, so it is not debounced.
    job = claimed.incoming.decoded.definition
    return None if job is None or claimed.row.generation else job.debounce


def _unreadable(problem: InvalidMessage) -> Outcome:
    return replace(invalid(problem), verdict="failed")


def _keyed(due: JobRow, row: JobRow) -> JobRow:
    return replace(row, keyed=True, not_before=due.not_before, first_due=due.first_due)
