"""What listeners are told. No event holds a job's arguments."""

from datetime import datetime

from msgspec import Struct

from stoker.model.outcome import Fault
from stoker.model.plans import Context


class Event(Struct, frozen=True, kw_only=True):
    pass


class JobEvent(Event, frozen=True, kw_only=True):
    job_id: str
    job: str
    queue: str
    attempt: int = 0
    context: Context = {}
    schedule: str | None = None


class JobDispatched(JobEvent, frozen=True, kw_only=True):
    not_before: datetime | None = None


class JobStarted(JobEvent, frozen=True, kw_only=True):
    pass


class JobDeferred(JobEvent, frozen=True, kw_only=True):
    """A delivery must wait, and spends no try. A paused queue gives no time."""

    reason: str
    until: datetime | None = None


class JobDuplicate(JobEvent, frozen=True, kw_only=True):
    """A message came for a job that has already finished."""

    state: str


class JobOutcome(JobEvent, frozen=True, kw_only=True):
    duration: float | None = None
    """Seconds that the attempt ran, if there was one."""
    waited: float | None = None
    """Seconds from when the attempt was due to its start."""


class JobSucceeded(JobOutcome, frozen=True, kw_only=True):
    pass


class JobSetback(JobOutcome, frozen=True, kw_only=True):
    fault: Fault
    exception: BaseException | None = None

    @property
    def error(self) -> str:
        return str(self.fault)


class JobReleased(JobSetback, frozen=True, kw_only=True):
    until: datetime


class JobRetrying(JobSetback, frozen=True, kw_only=True):
    until: datetime


class JobSkipped(JobSetback, frozen=True, kw_only=True):
    @property
    def reason(self) -> str:
        return self.error


class JobFailed(JobSetback, frozen=True, kw_only=True):
    pass


class JobCancelled(JobSetback, frozen=True, kw_only=True):
    pass


class JobTimedOut(JobEvent, frozen=True, kw_only=True):
    """Comes just before the `JobRetrying` or `JobFailed` that the timeout led to."""

    error: str


class MessageIgnored(Event, frozen=True, kw_only=True):
    message_id: str
    queue: str
    reason: str


class TickStarted(Event, frozen=True, kw_only=True):
    minute: datetime


class TickFinished(Event, frozen=True, kw_only=True):
    minute: datetime
    sent: int
    released: int
    dead_letters: int


class TickSkipped(Event, frozen=True, kw_only=True):
    """Another tick holds the lock for this minute."""

    minute: datetime


class SlotEvent(Event, frozen=True, kw_only=True):
    schedule: str
    slot: datetime


class SlotSent(SlotEvent, frozen=True, kw_only=True):
    job_id: str
    inline: bool


class SlotSkipped(SlotEvent, frozen=True, kw_only=True):
    """`slot` is the last of `count` slots that were skipped for one reason."""

    reason: str
    count: int = 1


class QueueBusy(Event, frozen=True, kw_only=True):
    queue: str
    waiting: int
    limit: int


class Looping(Event, frozen=True, kw_only=True):
    """A resident worker is about to ask for a job. A listener that returns False holds it."""

    queues: tuple[str, ...]


class WorkerStopping(Event, frozen=True, kw_only=True):
    """A worker process is about to exit."""

    reason: str
    status: int
    replaced: bool = False
    """Whether a Lambda process is exiting on purpose, which Lambda counts as an error."""
    invoked_at: datetime | None = None
    """When the Lambda invocation began, which is the time that Lambda gives to that error."""


class Trouble(Event, frozen=True, kw_only=True):
    """Something around a job went wrong, such as a listener, a hook or a call to AWS."""

    doing: str
    exception: BaseException
    job_id: str | None = None
