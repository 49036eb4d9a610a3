"""A job's stored row, and the pure transitions between its states."""

from enum import Enum, auto
from math import inf
from typing import Literal, Self

from msgspec import Struct, field
from msgspec.structs import replace

from stoker.model.names import clip
from stoker.model.outcome import Fault, Outcome
from stoker.model.retry import Policy
from stoker.model.row import Listing, Row, StoredText, blobs_of

State = Literal["waiting", "running", "succeeded", "failed", "skipped", "cancelled"]

RECENT, WAITING, PARKED, FAILED = "recent", "waiting", "parked", "failed"


def held_partition(queue: str) -> str:
    """The index partition of a paused queue's jobs."""
    return f"held:{queue}"


class Lease(Struct, frozen=True):
    """One worker's exclusive right to act on a job, until a time."""

    token: str
    until: float


class PastAttempt(Struct, frozen=True, omit_defaults=True):
    """One entry in a job's history."""

    number: int
    started: float
    ended: float
    outcome: str
    error: str | None = None


HISTORY = 50
"""How many attempts a row remembers."""
SUSPENDED = "suspended"
"""The outcome, in a job's history, of a run that stopped at a checkpoint."""


class Phase(Enum):
    """What a delivery finds."""

    FINALIZED = auto()
    LEASED = auto()
    UNFINALIZED = auto()
    CRASHED = auto()
    EARLY = auto()
    READY = auto()


class JobRow(Row, frozen=True):
    """Everything that is stored about one job."""

    kind = "job"

    id: str
    created: float
    job: str = ""
    queue: str = ""
    group: str | None = None
    batch: str | None = None
    fingerprints: tuple[str, ...] = ()
    """Of the call as it was sent, and as it was decoded. Either one marks a duplicate."""

    state: State = "waiting"
    generation: int = 0
    """How often the job was retried by hand."""
    tries: int = 0
    exceptions: int = 0
    first_due: float = 0
    not_before: float = 0
    started: float = 0
    finished: float = 0
    fault: Fault | None = None
    history: tuple[PastAttempt, ...] = ()

    lease: Lease | None = None
    parked: float | None = None
    """When the job is due, if it still has to be sent to its queue."""
    sent: bool = False
    """Its wake-up has been sent, and `parked` is left only to save moving it in the index.

    An earlier version ignores this and drops it, which costs a duplicate message at worst.
    """
    held: bool = False
    """The job is to be sent only once its queue is resumed."""
    finalized: bool = field(default=False, name="settled")
    """Whatever follows from the outcome has been done."""
    hook_starts: int = 0
    keyed: bool = False
    """The job has taken its unique keys."""
    keys: tuple[str, ...] = ()
    """The unique keys whose rows are deleted after the write that finalized a success."""
    booked: str | None = None
    """Empty text while the job is on a waitlist, and then the limit that has woken it."""
    forgotten: bool = False

    body: StoredText | None = None
    foreign: bool = False
    """The body is not a Stoker message, but the argument of the job that consumes the queue."""
    traceparent: str | None = None
    additions: StoredText | None = None

    @property
    def is_finished(self) -> bool:
        """Whether the job has its final outcome."""
        return self.state not in ("waiting", "running")

    @property
    def is_in_failed_store(self) -> bool:
        """Whether the job has failed, and is kept so that it can be retried."""
        return self.state == "failed" and not self.forgotten

    @property
    def is_waitlisted(self) -> bool:
        """Whether the job is waiting for a limit."""
        return self.state == "waiting" and self.booked == ""

    @property
    def is_woken(self) -> bool:
        """Whether a limit has reserved a permit for the job."""
        return bool(self.booked)

    @property
    def is_suspended(self) -> bool:
        """Whether a resumable job has stopped at a checkpoint, and has yet to continue."""
        return self.state == "waiting" and any(a.outcome == SUSPENDED for a in self.history[-1:])

    @property
    def was_suspended(self) -> bool:
        """Whether the job has done a part of its work, although its tries may be 0."""
        return any(attempt.outcome == SUSPENDED for attempt in self.history)

    @property
    def has_begun(self) -> bool:
        """Whether any of the job's work has been attempted, even if its tries were reset since."""
        return bool(self.generation or self.tries or self.was_suspended)

    @property
    def due(self) -> float:
        """When the next attempt, or the one under way, became due."""
        return max(self.first_due, self.not_before)

    def is_leased(self, now: float) -> bool:
        """Whether a worker has the job."""
        return self.lease is not None and now < self.lease.until

    @property
    def touched(self) -> float:
        """The latest time at which something happened to the job, or is due to."""
        return max(self.created, self.started, self.finished or self.not_before)

    @property
    def listing(self) -> Listing | None:
        """The partition for its state. A forgotten job is not listed."""
        if self.parked is not None:
            return Listing(held_partition(self.queue) if self.held else PARKED, self.parked)
        if self.forgotten:
            return None
        if self.state == "failed":
            return Listing(FAILED, self.finished)
        if self.state == "waiting":
            return Listing(WAITING, self.created)
        # A success keeps the index position of its claim, which saves two index writes.
        return Listing(RECENT, self.started or self.finished)

    @property
    def retained_from(self) -> float | None:
        """Its last activity. A row that holds a body, or is parked, is kept."""
        if self.body or self.additions or self.parked is not None:
            return None
        return max(self.touched, self.lease.until if self.lease else 0)

    @property
    def awaits_message(self) -> bool:
        """Whether a delivery has yet to run the job, or to finalize it."""
        return not self.finalized and self.state != "succeeded"

    @property
    def blobs(self) -> set[str]:
        """The payloads of its body and of the members that it has added."""
        return blobs_of(self.body, self.additions)

    def phase(self, now: float) -> Phase:
        """What a delivery would find at this time."""
        if self.finalized:
            return Phase.FINALIZED
        if self.is_leased(now):
            return Phase.LEASED
        if self.is_finished:
            return Phase.UNFINALIZED
        if self.state == "running":
            return Phase.CRASHED
        if now < self.not_before:
            return Phase.EARLY
        return Phase.READY

    def next_chance(self, now: float) -> float:
        """The first moment at which a delivery could move the job on."""
        if self.lease and self.is_leased(now):
            return self.lease.until
        return now if self.is_finished else max(now, self.not_before)

    def unpark(self) -> Self:
        """The row of a job whose wake-up has been sent."""
        return replace(self, parked=None, sent=False, held=False)

    def start(self, lease: Lease, now: float) -> Self:
        """Count the try before it runs, or a job that kills its worker would never stop."""
        if self.state != "waiting":
            return self
        # Whoever parked it may yet delete this message, so a crash must not wait for a far date.
        parked = self.parked and min(self.parked, lease.until)
        return replace(
            self,
            state="running",
            lease=lease,
            tries=self.tries + 1,
            started=now,
            parked=parked,
            booked=None,
        )

    def unstart(self) -> Self:
        """Give back the try of an attempt that did not begin after all."""
        if self.state != "running":
            return self
        return replace(self, state="waiting", lease=None, tries=self.tries - 1)

    def waitlist(self, parked: float | None = None) -> Self:
        """A claimed job that a limit has kept out. Once parked, it needs no message."""
        if self.is_finished:
            return self
        return replace(self, lease=None, booked="", parked=parked or self.parked, held=False)

    def decide(self, policy: Policy, outcome: Outcome, now: float, chance: float) -> Self:
        """The row after an attempt: waiting for another, or finished."""
        if self.is_finished:
            return self
        row, fault = self, outcome.fault
        counts = fault is not None and fault.cause in ("exception", "timeout", "crash")
        if row.state == "running":
            row = replace(row.remember(outcome, now), exceptions=row.exceptions + counts)
        if outcome.verdict != "retry":
            return row.finish(outcome, now)
        wait = policy.wait_after(row.tries, chance) if outcome.after is None else outcome.after
        if (
            (policy.tries is not None and row.tries >= policy.tries)
            or (policy.max_exceptions is not None and row.exceptions >= policy.max_exceptions)
            or now + wait > row.retry_deadline(policy)
        ):
            return row.finish(outcome, now)
        return replace(row, fault=fault).defer(now + wait)

    def suspend(self, outcome: Outcome, now: float) -> Self:
        """A job that has stopped at a checkpoint: parked until it continues, with its try back."""
        assert outcome.suspension is not None
        row = self.remember(outcome, now).unstart()
        return replace(row, fault=None).resume(outcome.suspension.until)

    def resume(self, at: float) -> Self:
        """A suspended job, parked until this time. Its retry deadline counts from then."""
        return replace(self, not_before=at, first_due=at, parked=at, held=False)

    def as_first_try(self) -> Self:
        """A running job whose earlier tries no longer count, because it has made progress."""
        return replace(self, tries=1, exceptions=0, first_due=self.started)

    def give_up(self, policy: Policy, start: float) -> Outcome | None:
        """The failure, with its last error, of a retry that could start only after its deadline."""
        return Outcome("failed", self.fault) if start > self.retry_deadline(policy) else None

    def retry_deadline(self, policy: Policy) -> float:
        """The last moment at which the job may be retried. Its first attempt has no deadline."""
        return self.first_due + policy.within if policy.within is not None and self.tries else inf

    def defer(self, until: float) -> Self:
        """The job without its lease, waiting until this time."""
        if self.is_finished:
            return self
        return replace(self, state="waiting", lease=None, not_before=until, booked=None)

    def finish(self, outcome: Outcome, now: float) -> Self:
        """Record an outcome. The first one stands, and a parked row is then due at once."""
        if self.is_finished:
            return self
        return replace(
            self,
            state="failed" if outcome.verdict == "retry" else outcome.verdict,
            fault=outcome.fault,
            finished=now,
            parked=None if self.parked is None else now,
            held=False,
        )

    def finalize(self) -> Self:
        """Drop everything except the outcome and, for a failed job, its body."""
        body = self.body if self.is_in_failed_store else None
        row = self if self.parked is None else self.unpark()
        return replace(row, finalized=True, lease=None, body=body, additions=None)

    def revive(self, now: float) -> Self:
        """A failed job with fresh tries, parked so that it is sent again."""
        return replace(
            self,
            state="waiting",
            generation=self.generation + 1,
            tries=0,
            exceptions=0,
            hook_starts=0,
            first_due=now,
            not_before=now,
            finished=0,
            parked=now,
            finalized=False,
            keyed=False,
        )

    def remember(self, outcome: Outcome, now: float) -> Self:
        """The row with an attempt added to its history."""
        fault = outcome.fault
        result, error = (fault.cause, clip(str(fault), 300)) if fault else ("success", None)
        result = SUSPENDED if outcome.suspension else result
        began = self.started if outcome.duration is None else now - outcome.duration
        attempt = PastAttempt(self.tries, began, now, result, error)
        return replace(self, history=(*self.history, attempt)[-HISTORY:])
