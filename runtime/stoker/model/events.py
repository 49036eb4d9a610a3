"""The events that are logged and passed to listeners. No event holds a job's arguments."""

from datetime import datetime

from msgspec import Struct

from stoker.model.outcome import Fault
from stoker.model.plans import Context


class Event(Struct, frozen=True, kw_only=True):
    """The base class of all events."""


class JobEvent(Event, frozen=True, kw_only=True):
    """The base class of the events about one job."""

    job_id: str
    job: str
    queue: str
    attempt: int = 0
    context: Context = {}
    schedule: str | None = None


class JobDispatched(JobEvent, frozen=True, kw_only=True):
    """A job was enqueued."""

    not_before: datetime | None = None


class JobStarted(JobEvent, frozen=True, kw_only=True):
    """An attempt is about to run."""


class JobDeferred(JobEvent, frozen=True, kw_only=True):
    """A job has to wait, which does not use up a try. `until` is None for a paused queue."""

    reason: str
    until: datetime | None = None


class JobDuplicate(JobEvent, frozen=True, kw_only=True):
    """A message arrived for a job that has already finished."""

    state: str


class JobOutcome(JobEvent, frozen=True, kw_only=True):
    """The base class of the events that report how an attempt or a job ended."""

    duration: float | None = None
    """Seconds that the attempt ran, if there was one."""
    waited: float | None = None
    """Seconds from when the attempt was due to its start."""


class JobSucceeded(JobOutcome, frozen=True, kw_only=True):
    """A job returned without an error."""


class JobSuspended(JobOutcome, frozen=True, kw_only=True):
    """A resumable job stopped at a checkpoint. `until` is None if only a signal can resume it."""

    reason: str
    until: datetime | None = None


class JobSetback(JobOutcome, frozen=True, kw_only=True):
    """The base class of every outcome other than success and suspension."""

    fault: Fault
    exception: BaseException | None = None

    @property
    def error(self) -> str:
        """A one-line description of the fault."""
        return str(self.fault)


class JobReleased(JobSetback, frozen=True, kw_only=True):
    """A job raised `Release`, and will run again at `until`."""

    until: datetime


class JobRetrying(JobSetback, frozen=True, kw_only=True):
    """An attempt failed, and the job will run again at `until`."""

    until: datetime


class JobSkipped(JobSetback, frozen=True, kw_only=True):
    """A job finished without doing its work, and without failing."""

    @property
    def reason(self) -> str:
        """Why the job was skipped."""
        return self.error


class JobFailed(JobSetback, frozen=True, kw_only=True):
    """A job failed, and will not be retried automatically."""


class JobCancelled(JobSetback, frozen=True, kw_only=True):
    """A job was cancelled."""


class JobTimedOut(JobEvent, frozen=True, kw_only=True):
    """An attempt timed out. A `JobRetrying` or a `JobFailed` follows."""

    error: str


class MessageIgnored(Event, frozen=True, kw_only=True):
    """A message that holds no job, such as a test event, was deleted."""

    message_id: str
    queue: str
    reason: str


class TickStarted(Event, frozen=True, kw_only=True):
    """The scheduler began its work for one minute."""

    minute: datetime


class TickFinished(Event, frozen=True, kw_only=True):
    """The scheduler finished its work for one minute."""

    minute: datetime
    sent: int
    released: int
    dead_letters: int


class TickSkipped(Event, frozen=True, kw_only=True):
    """Another tick holds the lock for this minute."""

    minute: datetime


class SlotEvent(Event, frozen=True, kw_only=True):
    """The base class of the events about one slot of a schedule."""

    schedule: str
    slot: datetime


class SlotSent(SlotEvent, frozen=True, kw_only=True):
    """The job for a slot was enqueued, or run inline."""

    job_id: str
    inline: bool


class SlotSkipped(SlotEvent, frozen=True, kw_only=True):
    """`count` slots were skipped for the same reason. `slot` is the last of them."""

    reason: str
    count: int = 1


class QueueBusy(Event, frozen=True, kw_only=True):
    """A queue has more waiting messages than its limit."""

    queue: str
    waiting: int
    limit: int


class Looping(Event, frozen=True, kw_only=True):
    """A resident worker is about to fetch a job. A listener returns False to make it wait."""

    queues: tuple[str, ...]


class WorkerStopping(Event, frozen=True, kw_only=True):
    """A worker process is about to exit."""

    reason: str
    status: int
    replaced: bool = False
    """Whether the process is exiting on purpose during an invocation, which counts as an error."""
    invoked_at: datetime | None = None
    """When that invocation began, which is the time at which the error is counted."""


class Trouble(Event, frozen=True, kw_only=True):
    """Something other than a job failed, such as a listener, a hook or a back-end request."""

    doing: str
    exception: BaseException
    job_id: str | None = None
