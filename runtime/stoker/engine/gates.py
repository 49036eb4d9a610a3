"""The keys and limits that a claimed job must pass before it starts."""

from functools import partial

from msgspec import Struct
from msgspec.structs import replace

from stoker.core.errors import InvalidMessage
from stoker.core.job_row import JobRow
from stoker.core.keys import Debounce
from stoker.core.names import is_fifo
from stoker.core.outcome import Outcome, failed, invalid
from stoker.engine.budget import Budget
from stoker.engine.keys import SUPERSEDED, Keys, has_own_keys
from stoker.engine.ledger import Hold
from stoker.engine.limiter import Limiter, Permits
from stoker.engine.waitlists import Blocked
from stoker.ports import Ports

KEY_WAIT = 10


class Turn(Struct, frozen=True):
    """When to come back."""

    at: float
    reason: str


class Gates(Struct):
    ports: Ports
    keys: Keys
    limiter: Limiter

    def enter(self, hold: Hold, budget: Budget) -> Permits | Blocked | Turn | Outcome:
        try:
            if lost := self.take_keys(hold):
                return self._await_key(hold, lost) if hold.row.generation else lost
            return self._pass_debounce(hold) or self.limiter.acquire(hold, budget)
        except InvalidMessage as problem:
            return _unreadable(problem)

    def take_keys(self, hold: Hold) -> Outcome | None:
        """Take the keys that the job's producer did not. Returns its outcome if it loses one."""
        reading, row, debounce = hold.arrival.reading, hold.row, _debounce_of(hold)
        if row.keyed or not (has_own_keys(reading) or self.keys.has_unique(reading)):
            return None
        try:
            if lost := self.keys.take(reading, row):
                return lost[1]
            due = self.keys.debounce(reading, debounce, row, wins_ties=True) if debounce else row
        except InvalidMessage as problem:
            return _unreadable(problem)
        if due is None:
            return SUPERSEDED
        hold.change(partial(_keyed, due))
        return None

    def _await_key(self, hold: Hold, lost: Outcome) -> Turn | Outcome:
        """A job that is retried by hand is never skipped, which would drop its payload."""
        if lost.verdict != "skipped":
            return lost
        if is_fifo(hold.arrival.queue):  # The holder may be behind it in its group.
            return failed("invalid", f"{lost.fault} Retry this one once that has ended.")
        now = self.ports.clock.now()
        return Turn(now + max((now - hold.row.first_due) / 4, KEY_WAIT), str(lost.fault))

    def _pass_debounce(self, hold: Hold) -> Turn | Outcome | None:
        if (debounce := _debounce_of(hold)) is None:
            return None
        if self.ports.clock.now() < hold.row.not_before:
            return Turn(hold.row.not_before, "It is debounced.")
        return None if self.keys.has_won(hold.arrival.reading, debounce, hold.row) else SUPERSEDED


def _debounce_of(hold: Hold) -> Debounce | None:
    # An operator's retry is meant to run, so it is not debounced.
    job = hold.arrival.reading.definition
    return None if job is None or hold.row.generation else job.debounce


def _unreadable(problem: InvalidMessage) -> Outcome:
    return replace(invalid(problem), verdict="failed")


def _keyed(due: JobRow, row: JobRow) -> JobRow:
    return replace(row, keyed=True, not_before=due.not_before, first_due=due.first_due)
