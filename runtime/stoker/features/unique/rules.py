"""Unique and debounced jobs: the options, their rows, and who wins a key."""

from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from stoker.model.errors import ConfigError
from stoker.model.job import JobRow
from stoker.model.row import Row
from stoker.model.rule import Rule
from stoker.model.times import Duration, seconds

_BURSTS = 100


class Unique(Rule):
    """At most one call with this key waits or runs at a time. The others are skipped."""

    feature = "unique"

    def __init__(
        self,
        key: str,
        until: Literal["finished", "started"] = "finished",
        for_: Duration | None = None,
    ) -> None:
        if until not in ("finished", "started"):
            raise ConfigError(f"until must be 'finished' or 'started', not {until!r}.")
        self.key = key
        self.until = until
        self.for_ = None if for_ is None else seconds(for_, "for_", positive=True)


class Debounce(Rule):
    """Of calls with this key that come less than `wait` apart, only the last one runs."""

    feature = "unique"

    def __init__(self, key: str, wait: Duration, max_wait: Duration | None = None) -> None:
        self.key = key
        self.wait = seconds(wait, "wait", positive=True)
        self.max_wait = None if max_wait is None else seconds(max_wait, "max_wait")
        if self.max_wait is not None and self.max_wait < self.wait:
            raise ConfigError(f"max_wait={self.max_wait:g} is less than wait={self.wait:g}.")


class UniqueRow(Row, frozen=True):
    """Names the job that took a key last. That job's own row says whether it still holds it."""

    kind = "unique"

    holder: str
    generation: int = 0
    ends: float | None = None

    @property
    def expires(self) -> float | None:
        """When the key's `for_` period ends, if it has one."""
        return self.ends

    def names(self, job: JobRow) -> bool:
        """Whether the key was taken by this job, since it was last retried by hand."""
        return (self.holder, self.generation) == (job.id, job.generation)

    def is_held_by(self, holder: JobRow | None, rule: Unique, now: float, lifetime: float) -> bool:
        """Whether the job still holds the key. No message of its own outlives `lifetime`."""
        if holder is None or not self.names(holder):
            return False
        if rule.until == "started" and (holder.tries or holder.was_suspended):
            return False
        if holder.state == "cancelled":
            return holder.is_leased(now)  # Its attempt may still be under way.
        message_can_exist = holder.parked is not None or now < holder.touched + lifetime
        return not holder.is_finished and message_can_exist


class Burst(Struct, frozen=True):
    """Calls that came close together, and the last of them."""

    winner: str
    sent: float
    began: float
    due: float


class DebounceRow(Row, frozen=True):
    """A burst ends when its winner is due. It stays here until a later winner runs.

    Were only the newest call kept, a steady stream could replace each one before its delivery.
    """

    kind = "debounce"

    bursts: tuple[Burst, ...] = ()
    last_due: float = 0
    """The latest due time of any call, so that a long-delayed one finds that it was replaced."""

    @property
    def retained_from(self) -> float:
        """When the last call is due."""
        return self.last_due

    def is_older(self, sent: float) -> bool:
        """Whether every call recorded here was sent before this time."""
        return not self.bursts or self.bursts[-1].sent < sent

    def won_by(self, job_id: str) -> Burst | None:
        """The burst whose last call is this job, if there is one."""
        return next((burst for burst in self.bursts if burst.winner == job_id), None)

    def enter(self, debounce: Debounce, job: JobRow, now: float) -> "DebounceRow":
        """The row with this call as its latest, unless it has the call or a later one."""
        last = self.bursts[-1] if self.bursts else None
        if self.won_by(job.id) or (last and job.created < last.sent):
            return self
        ended, began = self.bursts, now
        if last and now < last.due:
            ended, began = self.bursts[:-1], last.began
        due = now + debounce.wait
        if debounce.max_wait is not None:
            due = min(due, began + debounce.max_wait)
        burst = Burst(job.id, job.created, began, max(due, job.not_before))
        return DebounceRow((*ended, burst)[-_BURSTS:], max(self.last_due, burst.due))

    def from_burst(self, burst: Burst) -> "DebounceRow":
        """Without the bursts before this one, so that no older call runs after its winner."""
        return replace(self, bursts=self.bursts[self.bursts.index(burst) :])
