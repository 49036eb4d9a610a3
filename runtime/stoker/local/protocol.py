"""The requests that a container's process takes, and the reports that it sends back.

Reports are written to standard output after a marker, so they keep their order with job output.
"""

from typing import Any, Self

import msgspec
from msgspec import Struct

from stoker.backends.base import Delivery
from stoker.model import events, tracebacks
from stoker.model.names import clip


class Setup(Struct, frozen=True, kw_only=True):
    """What a process needs to start. `clock` is the shared clock's file descriptor."""

    app: str
    function: str
    handler: str | None
    is_scheduler: bool
    clock: int
    skips_sleep: bool
    marker: str


class Invoke(Struct, frozen=True, tag=True):
    """Call the function's handler with an event."""

    event: Any
    timeout: int


class Identify(Struct, frozen=True, tag=True):
    """Decode these deliveries, and return the `Identity` of each one's job."""

    deliveries: list[Delivery]


class RunMaintenance(Struct, frozen=True, tag=True):
    """Do a tick's maintenance, without running its schedules."""


Request = Invoke | Identify | RunMaintenance


class Identity(Struct, frozen=True):
    """A job's id, its name, and the queue that it belongs on."""

    id: str
    job: str
    queue: str


class AppSummary(Struct, frozen=True):
    """The app's queues, its jobs, and the queues that a job consumes."""

    queues: list[str]
    jobs: list[str]
    consumed: list[str]


class Returned(Struct, frozen=True, tag=True):
    """The result of a request, or of starting."""

    value: Any = None


class Raised(Struct, frozen=True, tag=True):
    """A request, or starting, raised an exception."""

    error: str


class Skipped(Struct, frozen=True, tag=True):
    """The clock skipped a wait."""

    seconds: float


class RemoteError(Exception):
    """An exception that was raised in another process."""

    def __init__(self, summary: str, location: str) -> None:
        super().__init__(summary)
        self.location = location


class Emitted(Struct, frozen=True, tag=True):
    """One of Stoker's events, serialized."""

    kind: str
    fields: dict[str, Any]

    @classmethod
    def of(cls, event: events.Event) -> Self:
        """Serialize an event. Its exceptions become a summary and a location."""
        # Not by an `enc_hook`, which msgspec skips for an exception that is also a dataclass.
        fields = {
            name: _summarise(value) if isinstance(value, BaseException) else value
            for name, value in msgspec.structs.asdict(event).items()
        }
        return cls(type(event).__name__, msgspec.to_builtins(fields))

    def event(self) -> events.Event:
        """Rebuild the event."""
        kind: type[events.Event] = getattr(events, self.kind)
        return msgspec.convert(self.fields, kind, dec_hook=lambda _, parts: RemoteError(*parts))


Report = Returned | Raised | Skipped | Emitted


def _summarise(error: BaseException) -> list[str]:
    summary = f"{type(error).__name__}: {tracebacks.message_of(error)}".removesuffix(": ")
    stack = tracebacks.frames_of(error)
    frames = ([f for f in stack if tracebacks.library_of(f.filename) is None] or stack)[-1:]
    location = "".join(f"{frame.filename}:{frame.lineno} in {frame.name}" for frame in frames)
    return [clip(summary, 2_000), clip(location, 2_000)]
