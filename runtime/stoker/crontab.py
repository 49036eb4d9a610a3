"""Cron expressions in words, such as `every_minutes(15).on_weekdays().between(9, 17)`."""

import re

from stoker.model.errors import ConfigError

__all__ = [
    "Crontab",
    "daily",
    "every_hours",
    "every_minutes",
    "hourly",
    "monthly",
    "weekly",
]

_DAYS = ("sunday", "monday", "tuesday", "wednesday", "thursday", "friday", "saturday")
_HOUR, _WEEKDAY = 1, 4


class Crontab(str):
    """A cron expression. Pass it as a schedule's `cron`."""

    __slots__ = ()

    def on(self, *days: str) -> "Crontab":
        if self.split()[2] != "*":
            raise ConfigError("Cron would run on that day of the month or these days, not on both.")
        return self._with(_WEEKDAY, ",".join(str(_day(day)) for day in days))

    def on_weekdays(self) -> "Crontab":
        return self.on(*_DAYS[1:6])

    def on_weekends(self) -> "Crontab":
        return self.on("saturday", "sunday")

    def between(self, start: int, end: int) -> "Crontab":
        """From the hour `start` up to, but not including, the hour `end`. It can span midnight."""
        if start not in range(24) or end not in range(25) or start == end:
            raise ConfigError(
                f"between takes two different hours from 0 to 24, not {start}, {end}."
            )
        hours = self.split()[_HOUR]
        if not hours.startswith("*"):
            raise ConfigError("between needs a schedule that repeats through the day.")
        window = range(start, end if start < end else end + 24, int(hours[2:] or 1))
        return self._with(_HOUR, ",".join(str(hour % 24) for hour in window))

    def _with(self, field: int, value: str) -> "Crontab":
        fields = self.split()
        fields[field] = value
        return Crontab(" ".join(fields))


def every_minutes(n: int = 1) -> Crontab:
    return Crontab(f"{_step(n, 60, 'minutes')} * * * *")


def every_hours(n: int, minute: int = 0) -> Crontab:
    return Crontab(f"{minute} {_step(n, 24, 'hours')} * * *")


def hourly(minute: int = 0) -> Crontab:
    return every_hours(1, minute)


def daily(at: str = "00:00") -> Crontab:
    return Crontab(f"{_time(at)} * * *")


def weekly(day: str, at: str = "00:00") -> Crontab:
    return daily(at).on(day)


def monthly(day: int | str = 1, at: str = "00:00") -> Crontab:
    """`day` is a number, or "last"."""
    return Crontab(f"{_time(at)} {'L' if str(day).lower() == 'last' else day} * *")


def _step(n: int, whole: int, unit: str) -> str:
    if n not in range(1, whole) or whole % n:
        raise ConfigError(f"Cron cannot repeat evenly every {n} {unit}. Use every= instead.")
    return "*" if n == 1 else f"*/{n}"


def _time(at: str) -> str:
    if not (time := re.fullmatch(r"([01]?\d|2[0-3]):([0-5]\d)", str(at).strip())):
        raise ConfigError(f"at is a time on the 24-hour clock, such as '17:30', not {at!r}.")
    return f"{int(time[2])} {int(time[1])}"


def _day(name: str) -> int:
    spelt = str(name).strip().lower()
    for number, day in enumerate(_DAYS):
        if len(spelt) >= 3 and day.startswith(spelt):
            return number
    raise ConfigError(f"{name!r} is no day of the week.")
