"""Template filters that format values for people."""

from contextlib import suppress
from urllib.parse import quote

import msgspec
from markupsafe import Markup

from stoker.admin.display import amount_done, attempts_used, due_time
from stoker.model.errors import InvalidMessage
from stoker.model.names import clip, counted, plain
from stoker.model.times import DAY, HOUR, MINUTE, to_datetime
from stoker.serialization import shapes, wire
from stoker.storage.pauses import FOREVER

_UNITS = ((DAY, "d"), (HOUR, "h"), (MINUTE, "min"), (1, "s"))


def as_text(value: object) -> object:
    """Escape control characters that could reorder a page. Applied to all that templates print."""
    is_text = isinstance(value, str) and not isinstance(value, Markup)
    return plain(value, lines=True) if is_text else value


def number(value: float) -> str:
    """A whole number with thousands separators."""
    return f"{value:,.0f}"


def duration(seconds: float | None) -> str:
    """A duration in its largest unit, or a dash for None."""
    if seconds is None:
        return "—"
    for size, unit in _UNITS:
        if seconds >= size:
            return f"{round(seconds / size, 1):,g} {unit}"
    return f"{round(seconds * 1000, 1 if seconds < 0.01 else 0):g} ms"


def relative(at: float, now: float) -> str:
    """A time relative to now, such as "in 5 min" or "2 h ago"."""
    distance = abs(at - now)
    for size, unit in _UNITS:
        if distance >= size:
            span = f"{distance / size:,.0f} {unit}"
            return f"in {span}" if at > now else f"{span} ago"
    return "now"


def utc(at: float, pattern: str = "%Y-%m-%d %H:%M:%S UTC") -> str:
    """A time in UTC."""
    return to_datetime(at).strftime(pattern)


def until(at: float) -> str:
    """When a pause ends, as a phrase."""
    return "until it is resumed" if at >= FOREVER else f"until {utc(at)}"


def indented(body: str) -> str:
    """Indent JSON, keeping its numbers and keys as written. Other text is returned unchanged."""
    with suppress(InvalidMessage, msgspec.DecodeError):
        # This refuses nesting that is too deep to indent.
        shapes.normalize(wire.loads(body), shapes.ANY, "body")
        return msgspec.json.format(body)
    return body


FILTERS = {
    "amount_done": amount_done,
    "attempts_used": attempts_used,
    "clip": clip,
    "counted": counted,
    "due_time": due_time,
    "duration": duration,
    "field": quote,
    "indented": indented,
    "number": number,
    "relative": relative,
    "until": until,
    "utc": utc,
}
