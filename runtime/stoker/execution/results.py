"""What a claim can find."""

from msgspec import Struct

from stoker.execution.job import ClaimedJob, IncomingJob, Reply
from stoker.model.job import JobRow
from stoker.model.outcome import Outcome


class AlreadyFinished(Struct, frozen=True):
    """The delivery is a duplicate."""

    incoming: IncomingJob
    row: JobRow


class NotReady(Struct, frozen=True):
    """The job must wait, and spends no try."""

    incoming: IncomingJob
    row: JobRow
    reason: str
    until: float | None
    """None if that is not known, as on a paused queue."""
    reply: Reply | None = None
    """Set if a feature has already seen to the job's return."""


class Ended(Struct, frozen=True):
    """The job has an outcome with no attempt now: its last worker died, or it must not run."""

    job: ClaimedJob
    outcome: Outcome
    at: float | None = None


class Unfinalized(Struct, frozen=True):
    """The job's outcome is recorded, but what follows from it has not all been done."""

    job: ClaimedJob


class Claimed(Struct, frozen=True):
    """The job is this worker's to run."""

    job: ClaimedJob


Claim = AlreadyFinished | NotReady | Ended | Unfinalized | Claimed
