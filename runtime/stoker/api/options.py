"""Where and when a call is sent."""

from datetime import datetime
from numbers import Integral
from typing import TypedDict
from uuid import UUID

from msgspec import Struct
from msgspec.structs import replace

from stoker.model.errors import ConfigError, InvalidCall
from stoker.model.names import suggest
from stoker.model.plans import Context
from stoker.model.quotas import ID_LENGTH
from stoker.model.times import Duration, moment, seconds

Id = str | int | UUID


class Using(TypedDict, total=False):
    """The options of `Job.using` and `Call.using`.

    Attributes:
        queue: The queue to send to, instead of the job's own.
        delay: How long to wait before the job runs, in seconds or as a `timedelta`.
        at: The earliest time to run the job. It needs a time zone, and excludes `delay`.
        id: The job's id. Dispatching the same call with the same id runs it only once.
        group: The message group. A FIFO queue runs the jobs of each group in order.
    """

    queue: str
    delay: Duration | None
    at: datetime | None
    id: Id | None
    group: Id | None


class Options(Struct, frozen=True):
    """The validated dispatch options of a call."""

    queue: str | None = None
    delay: float = 0
    at: float = 0
    id: str | None = None
    group: str | None = None
    context: Context | None = None
    """For a call that was not sent, the context of its first dispatch."""

    def using(self, given: Using) -> "Options":
        """Return a copy with the given options applied. Raises `InvalidCall` for a bad one."""
        for name in given.keys() - Using.__annotations__.keys():
            raise InvalidCall(f"There is no option {name!r}.{suggest(name, Using.__annotations__)}")
        options, delay, at = self, given.get("delay"), given.get("at")
        if delay is not None and at is not None:
            raise InvalidCall("Give delay or at, not both.")
        try:
            if delay is not None:
                options = replace(options, delay=seconds(delay, "delay"), at=0)
            if at is not None:
                options = replace(options, at=moment(at, "at"), delay=0)
        except ConfigError as error:
            raise InvalidCall(str(error)) from None
        return replace(
            options,
            queue=given.get("queue", self.queue),
            id=as_text("id", given.get("id", self.id)),
            group=as_text("group", given.get("group", self.group)),
        )


def plain_text(value: object) -> str:
    """`str(value)`, but never a subclass, as it is for Django's `SafeString`."""
    return str.__str__(str(value))


def as_text(name: str, value: object) -> str | None:
    """An id or a group as text. Raises `InvalidCall` for one that cannot be stored."""
    if value is None:
        return None
    text = plain_text(value)
    if not isinstance(value, str | Integral | UUID) or not 0 < len(text) <= ID_LENGTH:
        raise InvalidCall(f"{name} must be text of 1 to {ID_LENGTH} characters.")
    if text.encode(errors="replace").decode() != text:
        raise InvalidCall(f"{name} is not valid Unicode: it has an unpaired surrogate.")
    return text
