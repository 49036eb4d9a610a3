"""What a container's process is asked, and what it reports.

Reports travel among the lines that jobs print, behind a mark, so the two keep their order.
"""

from typing import Any, Self

import msgspec
from msgspec import Struct

from stoker.backends.base import Delivery
from stoker.model import events, tracebacks
from stoker.model.names import clip


class Setup(Struct, frozen=True, kw_only=True):
    app: str
    function: str
    handler: str | None
    is_scheduler: bool
    clock: int
    skips_sleep: bool
    mark: str


class Invoke(Struct, frozen=True, tag=True):
    event: Any
    timeout: int


class Identify(Struct, frozen=True, tag=True):
    """Which job is each of these, and on which queue does it belong?"""

    deliveries: list[Delivery]


class DoChores(Struct, frozen=True, tag=True):
    """A tick's housekeeping, without its schedules."""


Request = Invoke | Identify | DoChores


class Identity(Struct, frozen=True):
    id: str
    job: str
    queue: str


class Outline(Struct, frozen=True):
    """The answer to starting: what the app holds."""

    queues: list[str]
    jobs: list[str]
    consumed: list[str]


class Returned(Struct, frozen=True, tag=True):
    value: Any = None


class Raised(Struct, frozen=True, tag=True):
    error: str


class Skipped(Struct, frozen=True, tag=True):
    seconds: float


class Relayed(Exception):
    """An exception of another process."""

    def __init__(self, summary: str, place: str) -> None:
        super().__init__(summary)
        self.place = place


class Emitted(Struct, frozen=True, tag=True):
    kind: str
    fields: dict[str, Any]

    @classmethod
    def of(cls, event: events.Event) -> Self:
        # Not by an `enc_hook`, which msgspec skips for an exception that is also a dataclass.
        fields = {
            name: _summarise(value) if isinstance(value, BaseException) else value
            for name, value in msgspec.structs.asdict(event).items()
        }
        return cls(type(event).__name__, msgspec.to_builtins(fields))

    def event(self) -> events.Event:
        kind: type[events.Event] = getattr(events, self.kind)
        return msgspec.convert(self.fields, kind, dec_hook=lambda _, parts: Relayed(*parts))


Report = Returned | Raised | Skipped | Emitted


def _summarise(error: BaseException) -> list[str]:
    summary = f"{type(error).__name__}: {tracebacks.message_of(error)}".removesuffix(": ")
    stack = tracebacks.frames_of(error)
    frames = ([f for f in stack if tracebacks.library_of(f.filename) is None] or stack)[-1:]
    place = "".join(f"{frame.filename}:{frame.lineno} in {frame.name}" for frame in frames)
    return [clip(summary, 2_000), clip(place, 2_000)]
