"""Cron expressions in words, such as `every_minutes(15).on_weekdays().between(9, 17)`."""

import re

from stoker.model.errors import ConfigError

__all__ = ["Crontab", "daily", "every_hours", "every_minutes", "hourly", "monthly", "weekly"]

_DAYS = ("sunday", "monday", "tuesday", "wednesday", "thursday", "friday", "saturday")
_HOUR, _WEEKDAY = 1, 4


class Crontab(str):
    """A cron expression. Pass it as a schedule's `cron`."""

    __slots__ = ()

    def on(self, *days: str) -> "Crontab":
        """Run only on these days of the week, such as "monday" or "mon"."""
        if self.split()[2] != "*":
            raise ConfigError("Cron cannot require both a day of the month and a day of the week.")
        return self._with(_WEEKDAY, ",".join(str(_day(day)) for day in days))

    def on_weekdays(self) -> "Crontab":
        """Run only from Monday to Friday."""
        return self.on(*_DAYS[1:6])

    def on_weekends(self) -> "Crontab":
        """Run only on Saturday and Sunday."""
        return self.on("saturday", "sunday")

    def between(self, start: int, end: int) -> "Crontab":
        """Run from the hour `start` until just before the hour `end`. This can span midnight."""
        if start not in range(24) or end not in range(25) or start == end:
            raise ConfigError(f"between() needs two different hours, 0 to 24, not {start}, {end}.")
        hours = self.split()[_HOUR]
        if not hours.startswith("*"):
            raise ConfigError("between() works only on a schedule that repeats during the day.")
        window = range(start, end if start < end else end + 24, int(hours[2:] or 1))
        return self._with(_HOUR, ",".join(str(hour % 24) for hour in window))

    def _with(self, field: int, value: str) -> "Crontab":
        fields = self.split()
        fields[field] = value
        return Crontab(" ".join(fields))


def every_minutes(n: int = 1) -> Crontab:
    """Run every `n` minutes. `n` must divide an hour evenly."""
    return Crontab(f"{_step(n, 60, 'minutes')} * * * *")


def every_hours(n: int, minute: int = 0) -> Crontab:
    """Run every `n` hours, at this minute. `n` must divide a day evenly."""
    return Crontab(f"{minute} {_step(n, 24, 'hours')} * * *")


def hourly(minute: int = 0) -> Crontab:
    """Run every hour, at this minute."""
    return every_hours(1, minute)


def daily(at: str = "00:00") -> Crontab:
    """Run every day, at a time such as "17:30"."""
    return Crontab(f"{_time(at)} * * *")


def weekly(day: str, at: str = "00:00") -> Crontab:
    """Run once a week, on a day such as "monday"."""
    return daily(at).on(day)


def monthly(day: int | str = 1, at: str = "00:00") -> Crontab:
    """Run once a month. `day` is a number, or "last"."""
    return Crontab(f"{_time(at)} {'L' if str(day).lower() == 'last' else day} * *")


def _step(n: int, whole: int, unit: str) -> str:
    if n not in range(1, whole) or whole % n:
        raise ConfigError(f"Cron cannot repeat evenly every {n} {unit}. Use every= instead.")
    return "*" if n == 1 else f"*/{n}"


def _time(at: str) -> str:
    if not (time := re.fullmatch(r"([01]?\d|2[0-3]):([0-5]\d)", str(at).strip())):
        raise ConfigError(f"at must be a 24-hour time, such as '17:30', not {at!r}.")
    return f"{int(time[2])} {int(time[1])}"


def _day(name: str) -> int:
    spelling = str(name).strip().lower()
    for number, day in enumerate(_DAYS):
        if len(spelling) >= 3 and day.startswith(spelling):
            return number
    raise ConfigError(f"{name!r} is not a day of the week.")
