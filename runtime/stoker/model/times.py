"""Durations and times. Inside Stoker both are seconds, and times count from the Unix epoch."""

from datetime import UTC, datetime, timedelta
from decimal import Decimal
from numbers import Integral, Real

from stoker.model.errors import ConfigError

Duration = float | timedelta

MINUTE = 60
HOUR = 60 * MINUTE
DAY = 24 * HOUR
LONGEST = 100 * 365 * DAY
LAST_MOMENT = datetime(9999, 1, 1, tzinfo=UTC).timestamp()


def seconds(duration: Duration, name: str, *, positive: bool = False) -> float:
    """Validate the duration given for the option `name`, and convert it to seconds."""
    value: object = duration.total_seconds() if isinstance(duration, timedelta) else duration
    if isinstance(value, bool) or not isinstance(value, Real):  # NumPy's scalars are Real.
        raise ConfigError(f"{name} must be seconds or a timedelta, not {type(duration).__name__}.")
    value = int(value) if isinstance(value, Integral) else float(value)
    if not 0 <= value <= LONGEST or (positive and value == 0):
        least = "more than 0" if positive else "0 or more"
        given = f"{Decimal(value):.6g}"  # A whole number can be too large for a float.
        raise ConfigError(f"{name} must be {least} seconds and at most 100 years, not {given}.")
    return float(value)


def moment(when: datetime, name: str) -> float:
    """Validate the datetime given for the option `name`, and convert it to a timestamp."""
    if not isinstance(when, datetime):
        raise ConfigError(f"{name} must be a datetime, not {type(when).__name__}.")
    if when.utcoffset() is None:
        raise ConfigError(f"{name} has no time zone, so it is ambiguous.")
    return min(max(when.timestamp(), 0), LAST_MOMENT)


def next_minute(now: float) -> int:
    """The first start of a minute that is later than this moment."""
    return (int(now) // MINUTE + 1) * MINUTE


def to_datetime(at: float) -> datetime:
    """A timestamp as a datetime in UTC."""
    return datetime.fromtimestamp(at, UTC)


def rfc3339(at: float) -> str:
    """A timestamp as text, such as 2027-01-04T09:00:00Z."""
    return to_datetime(at).isoformat().replace("+00:00", "Z")


def count(value: int, name: str) -> int:
    """Validate that the option `name` is a positive integer."""
    if isinstance(value, bool) or not isinstance(value, int) or value < 1:
        raise ConfigError(f"{name} must be a whole number of at least 1, not {value!r}.")
    return value
