"""The possible results of claiming a job."""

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
    """Set if a feature has already arranged the next delivery."""


class Ended(Struct, frozen=True):
    """The job has an outcome without running: its last worker died, or it must not run."""

    job: ClaimedJob
    outcome: Outcome
    at: float | None = None


class Unfinalized(Struct, frozen=True):
    """The job's outcome is recorded, but its follow-ups are not complete."""

    job: ClaimedJob


class Claimed(Struct, frozen=True):
    """This worker holds the lease, and is to run the job."""

    job: ClaimedJob


Claim = AlreadyFinished | NotReady | Ended | Unfinalized | Claimed
