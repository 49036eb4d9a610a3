"""A job's journal: its progress, result, checkpoints and signals.

The journal is a row of its own beside the job's. Earlier versions never read, write or list it,
so they can handle the job's row during a deploy without erasing any of this.
"""

from typing import Literal, Self

from msgspec import Struct
from msgspec.structs import replace

from stoker.model.job import JobRow
from stoker.model.row import Listing, Row, StoredText, blobs_of
from stoker.model.status import JobProgress
from stoker.model.times import DAY, MINUTE
from stoker.serialization import wire

JOURNALS = "journals"
"""The index partition of the journals that do not expire by themselves."""
REVIEW = 7 * DAY
"""How often such a journal is compared with its job, which an earlier version may have ended."""

# Together, these keep a journal within DynamoDB's 400 KB.
CHECKPOINTS = 1_000
UNREAD_SIGNALS = 100
NAME_BYTES = 100
_INLINE_VALUE = 4 * 1024
_INLINE_TOTAL = 32 * 1024
_TOKEN_BYTES = 34

Kind = Literal["step", "cursor", "sleep", "wait"]


class Checkpoint(Struct, frozen=True, omit_defaults=True):
    """A step that has run, a cursor that has moved, or a sleep or a wait that has begun."""

    kind: Kind
    started: float
    ended: float = 0
    """When a cursor last moved, or anything else ended."""
    until: float = 0
    """When a sleep ends, or a wait times out."""
    value: StoredText | None = None
    moves: int = 0
    """How often a cursor has been advanced."""
    signal: str = ""
    """The fingerprint of the signal that ended a wait."""


class Signal(Struct, frozen=True, omit_defaults=True):
    """A signal that no wait has taken yet."""

    sent: float
    fingerprint: str
    value: StoredText | None = None
    is_rejected: bool = False
    """It did not fit its wait's type, so another may replace it."""


class Result(Struct, frozen=True):
    """What an attempt returned. It counts only if that attempt's success was recorded."""

    attempt_started: float
    value: StoredText


class JournalRow(Row, frozen=True, tag=2):
    """Everything that a job has saved about its own work."""

    kind = "journal"

    id: str
    created: float
    """That of the job's row, since an id can be used again once its row has expired."""
    updated: float = 0
    review_at: float | None = None
    """Set while a resumable job may still need its checkpoints, which keeps them from expiring."""
    progress: JobProgress | None = None
    result: Result | None = None
    checkpoints: dict[str, Checkpoint] = {}
    signals: dict[str, Signal] = {}
    children: StoredText | None = None
    """The dispatches that a replay would make again: see `children.py`."""
    advanced_in: float | None = None
    """When the latest run started, if that run has saved a new checkpoint."""

    @classmethod
    def of(cls, job: JobRow, found: Self | None) -> Self:
        """A job's journal: the one that was found under its id, or else an empty one."""
        return found if found and found.created == job.created else cls(job.id, job.created)

    @property
    def listing(self) -> Listing | None:
        """By the time of its next review."""
        return None if self.review_at is None else Listing(JOURNALS, self.review_at)

    @property
    def retained_from(self) -> float | None:
        """A little after its last write, so that a result outlasts its job's row."""
        return self.updated + MINUTE if self.review_at is None else None

    @property
    def blobs(self) -> set[str]:
        """The payloads of its values."""
        return blobs_of(*self._values())

    def has_room_for(self, text: str) -> bool:
        """Whether a value can be kept in the row itself, and not as a payload."""
        if len(text) > _INLINE_VALUE or (size := _stored_size(text)) > _INLINE_VALUE:
            return False
        if size <= _TOKEN_BYTES:
            return True
        sizes = (_stored_size(value.text) for value in self._values() if value)
        return size + sum(one for one in sizes if one > _TOKEN_BYTES) <= _INLINE_TOTAL

    def kept(self, now: float) -> Self:
        """The journal of a resumable job that has yet to finish."""
        return self if self.review_at is not None else replace(self, review_at=now + REVIEW)

    def with_checkpoint(self, name: str, checkpoint: Checkpoint) -> Self:
        """The journal with a checkpoint added or replaced."""
        return replace(self, checkpoints=self.checkpoints | {name: checkpoint})

    def with_signal(self, name: str, signal: Signal) -> Self:
        """The journal with an unread signal added or replaced."""
        return replace(self, signals=self.signals | {name: signal})

    def open_wait(self, name: str) -> Checkpoint | None:
        """The wait with this name, if it has begun and has not ended."""
        wait = self.checkpoints.get(name)
        return wait if wait and wait.kind == "wait" and not wait.ended else None

    def answered_waits(self) -> list[Checkpoint]:
        """The open waits whose signals have come."""
        waits = (self.open_wait(name) for name, it in self.signals.items() if not it.is_rejected)
        return [wait for wait in waits if wait]

    def is_answered(self, until: float) -> bool:
        """Whether a signal has come for a wait that times out at this moment."""
        return any(wait.until == until for wait in self.answered_waits())

    def take_signal(self, name: str, now: float) -> Self:
        """End a wait with its signal."""
        signal, others = self.signals[name], {n: s for n, s in self.signals.items() if n != name}
        wait = self.checkpoints[name]
        wait = replace(wait, ended=now, value=signal.value, signal=signal.fingerprint)
        return replace(self, signals=others).with_checkpoint(name, wait)

    def closed(self, job: JobRow) -> Self:
        """The journal of a job that will never run again. It expires with the job's row."""
        if job.forgotten:
            return type(self)(self.id, self.created, job.finished)
        return replace(
            self,
            updated=job.finished,
            review_at=None,
            children=None,
            checkpoints={n: replace(one, value=None) for n, one in self.checkpoints.items()},
            signals={n: replace(one, value=None) for n, one in self.signals.items()},
        )

    def result_of(self, job: JobRow) -> StoredText | None:
        """The result of the attempt that succeeded, if it saved one."""
        result = self.result if job.state == "succeeded" else None
        return result.value if result and result.attempt_started == job.started else None

    def _values(self) -> list[StoredText | None]:
        return [
            self.children,
            self.result.value if self.result else None,
            *(checkpoint.value for checkpoint in self.checkpoints.values()),
            *(signal.value for signal in self.signals.values()),
        ]


def name_problem(name: object) -> str | None:
    """Why something cannot be the name of a checkpoint or a signal, if it cannot."""
    if isinstance(name, str) and name and name.isprintable() and _stored_size(name) <= NAME_BYTES:
        return None
    return f"A name must be printable text of 1 to {NAME_BYTES} bytes."


def _stored_size(text: str) -> int:
    return wire.size(wire.dumps(str(text))) - len('""')
