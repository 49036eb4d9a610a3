"""Rewriting cron expressions, as other schedulers spell them, into the five fields of cronsim.

What two schedulers would read differently is refused, with a way to write each meaning.
"""

import re
from typing import NamedTuple

from stoker.model.errors import ConfigError
from stoker.model.times import DAY, HOUR, MINUTE

_NICKNAMES = {
    "@HOURLY": "0 * * * *",
    "@DAILY": "0 0 * * *",
    "@MIDNIGHT": "0 0 * * *",
    "@WEEKLY": "0 0 * * 0",
    "@MONTHLY": "0 0 1 * *",
    "@YEARLY": "0 0 1 1 *",
    "@ANNUALLY": "0 0 1 1 *",
}
_WEEKDAYS = ("SUN", "MON", "TUE", "WED", "THU", "FRI", "SAT")
_MONTHS = ("JAN", "FEB", "MAR", "APR", "MAY", "JUN", "JUL", "AUG", "SEP", "OCT", "NOV", "DEC")
_UNITS = {"MINUTE": MINUTE, "HOUR": HOUR, "DAY": DAY}
_WEEKDAY_NUMBER = re.compile(r"(?<![#/\d])\d{1,9}", re.A)  # Not a step, nor the 2 of `TUE#2`.
_EVERY_DAY = ("*", "*/1")


class _Field(NamedTuple):
    name: str
    first: int
    last: int
    names: tuple[str, ...] = ()

    def number(self, text: str) -> int | None:
        if text in self.names:
            return self.first + self.names.index(text)
        return int(text) if re.fullmatch(r"[0-9]{1,2}", text) else None


_FIELDS = (
    _Field("minute", 0, 59),
    _Field("hour", 0, 23),
    _Field("day", 1, 31),
    _Field("month", 1, 12, _MONTHS),
    _Field("weekday", 0, 6, _WEEKDAYS),
)
_FULL_NAME = re.compile(
    r"\b(?:(?:SUN|MON|TUES|WEDNES|THURS|FRI|SATUR)DAY|JANUARY|FEBRUARY|MARCH|APRIL|JUNE|JULY"
    r"|AUGUST|SEPTEMBER|OCTOBER|NOVEMBER|DECEMBER)\b"
)


def standardize(expression: str) -> str:
    """The five fields that an expression means. A `ConfigError` continues "cron='...' "."""
    text = " ".join(re.sub("[\u2010-\u2015\u2212]", "-", expression).upper().split())
    text = _FULL_NAME.sub(lambda name: name[0][:3], re.sub(" ?, ?", ",", text))
    fields = _five_fields(_NICKNAMES.get(text, text))
    for position, field in enumerate(_FIELDS):
        fields[position] = ",".join(_term(term, field) for term in fields[position].split(","))
    _refuse_ambiguous_days(fields)
    return " ".join(fields)


def _five_fields(text: str) -> list[str]:
    if rate := re.fullmatch(r"RATE ?\( ?([0-9]{1,9}) ?(MINUTE|HOUR|DAY)S? ?\)", text):
        raise ConfigError(
            f"is an EventBridge rate. Write every={int(rate[1]) * _UNITS[rate[2]]:.0f}, which "
            "counts from the Unix epoch, and not from when the schedule was created."
        )
    if re.match(r"(RATE|AT) ?\(", text):
        raise ConfigError(
            "is EventBridge's syntax. For an interval use every=, and to run a job once, "
            "dispatch it with using(at=...)."
        )
    if text.startswith("@"):
        names = ", ".join(_NICKNAMES).lower()
        raise ConfigError(f"is not one of {names}. For an interval, use every=.")
    wrapped = re.fullmatch(r"CRON ?\((.*)\)", text)
    fields = (wrapped[1] if wrapped else text).split()
    # Quartz also has six fields, but it starts with seconds, so its `?` comes one field later.
    if wrapped or (len(fields) == 6 and "?" in (fields[2], fields[4])):
        return _from_eventbridge(fields)
    if len(fields) != 5:
        advice = " For seconds, use every=." if len(fields) > 5 else ""
        raise ConfigError(
            f"has {len(fields)} fields, but cron takes five fields "
            f"(minute, hour, day, month, weekday).{advice}"
        )
    if fields[2] == "?" and _WEEKDAY_NUMBER.search(weekday := fields[4]):
        raise ConfigError(
            "is ambiguous: `?` comes from Quartz and EventBridge, where Sunday is 1, but in cron "
            f"Monday is 1. Write the weekday as {_named(weekday, sunday=1)} for their meaning, "
            f"or as {_named(weekday, sunday=0)} for cron's."
        )
    return _without_question_marks(fields)


def _from_eventbridge(fields: list[str]) -> list[str]:
    if len(fields) != 6:
        raise ConfigError(
            f"has {len(fields)} fields, but EventBridge's cron(...) takes six, ending with the "
            "year. For standard cron, leave out cron( and )."
        )
    *fields, year = _without_question_marks(fields)
    day, weekday = fields[2], fields[4]
    if "*" not in (day, weekday):
        raise ConfigError("is not valid in EventBridge, where the day or the weekday must be `?`.")
    if "/" in weekday or any(not 1 <= int(n) <= 7 for n in _WEEKDAY_NUMBER.findall(weekday)):
        raise ConfigError("is not valid in EventBridge, whose weekdays are 1 to 7, with no step.")
    fields[4] = "SAT" if weekday == "L" else _named(weekday, sunday=1)
    if re.search(r"\dW|L-", day):
        raise ConfigError(
            f"uses EventBridge's {day}, which cron lacks. Write "
            f"cron={_spell(fields, day='*')!r}, and choose the day with when=."
        )
    if year != "*":
        raise ConfigError(
            f"uses EventBridge's year field, which cron lacks. Write cron={_spell(fields)!r}, "
            "and check the year with when=."
        )
    return fields


def _without_question_marks(fields: list[str]) -> list[str]:
    return ["*" if text == "?" and i in (2, 4) else text for i, text in enumerate(fields)]


def _named(weekday: str, *, sunday: int) -> str:
    """A weekday field with names in place of its numbers."""
    return _WEEKDAY_NUMBER.sub(lambda number: _WEEKDAYS[(int(number[0]) - sunday) % 7], weekday)


def _term(term: str, field: _Field) -> str:
    """One item of a field's list, with its step checked and a range that wraps around split."""
    span, slash, step = term.partition("/")
    size = field.last - field.first + 1
    if step.isdecimal() and float(step) > size:
        raise ConfigError(
            f"has a step of {step} in its {field.name} field, which starts again after {size}. "
            "For a longer interval, use every=."
        )
    if field.names is _WEEKDAYS and span[:3] in _WEEKDAYS and span[3:] == "L":
        return f"{_WEEKDAYS.index(span[:3])}L{slash}{step}"  # cronsim takes only a number here.
    start, _, end = span.partition("-")
    low, high = field.number(start), field.number(end)
    if low is None or high is None or low <= high:
        return term
    if field.names is _WEEKDAYS and high == 0:
        return f"{start}-7{slash}{step}"  # Sunday is both 0 and 7.
    if slash:
        raise ConfigError(f"has a step in the range {span}, which wraps around. List the values.")
    return f"{start}-{max(low, field.last)},{field.first}-{end}"


def _refuse_ambiguous_days(fields: list[str]) -> None:
    day, weekday = fields[2], fields[4]
    if day in _EVERY_DAY or weekday in _EVERY_DAY or "*" not in (day[0], weekday[0]):
        return
    either = _spell(fields, day=day.replace("*", "1-31"), weekday=weekday.replace("*", "0-6"))
    raise ConfigError(
        "is ambiguous: some schedulers run it when either the day or the weekday matches, and "
        f"others only when both do. For either, write cron={either!r}. For both, write "
        f"cron={_spell(fields, weekday='*')!r} and check the weekday with when=."
    )


def _spell(fields: list[str], **changes: str) -> str:
    return " ".join(changes.get(f.name, text) for f, text in zip(_FIELDS, fields, strict=True))
