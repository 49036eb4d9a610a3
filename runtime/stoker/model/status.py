"""What a producer can learn about one job."""

from math import isfinite
from numbers import Integral, Real
from typing import Literal

from msgspec import Struct

from stoker.model.errors import InvalidCall, StokerError
from stoker.model.job import State
from stoker.model.names import clip

NOTE_LENGTH = 200


class JobProgress(Struct, frozen=True, omit_defaults=True):
    """What a job last passed to `current_attempt().report`."""

    done: int | float
    total: int | float | None = None
    note: str = ""

    @property
    def fraction(self) -> float | None:
        """The share that is done, from 0 to 1. None if there is no total."""
        if self.total is None:
            return None
        return min(self.done / self.total, 1.0) if self.total else 1.0


class Status(Struct, frozen=True):
    """A job's state, as returned by `App.status`.

    Attributes:
        id: The job's id.
        state: `"unknown"` if the job has no record. A suspended job is `"waiting"`.
        attempts: How many tries it has used, including one that is under way.
        error: Why it failed, was skipped or was cancelled, or why its last attempt failed.
        progress: Its last report, if it has made one.
    """

    id: str
    state: State | Literal["unknown"]
    attempts: int = 0
    error: str | None = None
    progress: JobProgress | None = None

    @property
    def is_finished(self) -> bool:
        """Whether the job has its final outcome."""
        return self.state not in ("unknown", "waiting", "running")


class NoResult(StokerError):
    """A job has no result to return.

    Attributes:
        status: The job's status, which says whether a result may still come.
    """

    def __init__(self, message: str, status: Status) -> None:
        super().__init__(message, status)  # Both, so that it can be pickled.
        self.status = status

    def __str__(self) -> str:
        return str(self.args[0])


def checked_progress(done: float, total: float | None, note: str) -> JobProgress:
    """Validate the arguments of a report."""
    if not isinstance(note, str):
        raise InvalidCall(f"A report's note must be text, not {type(note).__name__}.")
    whole = None if total is None else _amount("total", total)
    return JobProgress(_amount("done", done), whole, clip(note, NOTE_LENGTH))


def _amount(name: str, value: object) -> int | float:
    if isinstance(value, bool) or not isinstance(value, Real):  # NumPy's scalars are Real.
        raise InvalidCall(f"A report's {name} must be a number, not {type(value).__name__}.")
    amount = int(value) if isinstance(value, Integral) else float(value)
    if not (0 <= amount < 2**63 and isfinite(amount)):
        raise InvalidCall(f"A report's {name} must be 0 or more, and less than 2**63.")
    return amount
