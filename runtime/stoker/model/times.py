"""Durations and moments. Inside Stoker both are seconds, and moments count from the Unix epoch."""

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
    if not isinstance(when, datetime):
        raise ConfigError(f"{name} must be a datetime, not {type(when).__name__}.")
    if when.utcoffset() is None:
        raise ConfigError(f"{name} has no time zone, so it could mean any of several moments.")
    return min(max(when.timestamp(), 0), LAST_MOMENT)


def next_minute(now: float) -> int:
    """The first start of a minute that is later than this moment."""
    return (int(now) // MINUTE + 1) * MINUTE


def to_datetime(at: float) -> datetime:
    return datetime.fromtimestamp(at, UTC)


def rfc3339(at: float) -> str:
    return to_datetime(at).isoformat().replace("+00:00", "Z")


def count(value: int, name: str) -> int:
    if isinstance(value, bool) or not isinstance(value, int) or value < 1:
        raise ConfigError(f"{name} must be a whole number from 1, not {value!r}.")
    return value
