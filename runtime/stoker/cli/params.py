"""Parsing and completing command-line parameters."""

import re
from collections.abc import Callable, Collection, Iterable
from functools import reduce
from typing import Any, TypeVar

import click

from stoker.cli.session import Session
from stoker.model.errors import StokerError
from stoker.model.names import match, quote
from stoker.model.times import DAY, HOUR, LONGEST, MINUTE
from stoker.registry import Registry

_UNITS = {
    spelling: length
    for length, spellings in {
        1: "s sec secs second seconds",
        MINUTE: "m min mins minute minutes",
        HOUR: "h hr hrs hour hours",
        DAY: "d day days",
        7 * DAY: "w week weeks",
    }.items()
    for spelling in spellings.split()
}
_NUMBER = r"\d{1,12}(?:\.\d{1,9})?"
_PART = rf"({_NUMBER}) ?([a-z]+) ?"

F = TypeVar("F", bound=Callable[..., Any])
Completer = Callable[[click.Context, click.Parameter, str], list[str]]


class Seconds(click.ParamType[float]):
    """A duration, as a number of seconds or with units, such as `1h30m`."""

    name = "duration"

    def __init__(self, *, zero: bool = False) -> None:
        self._zero = zero

    def convert(self, value: Any, param: click.Parameter | None, ctx: Any) -> float:
        """Parse a duration into seconds."""
        text = " ".join(str(value).lower().split())
        text += "s" if re.fullmatch(_NUMBER, text) else ""
        parts = re.findall(_PART, text) if re.fullmatch(f"(?:{_PART})+", text) else []
        if not parts or any(unit not in _UNITS for _, unit in parts):
            self.fail(f"{quote(str(value))} is not a duration, such as 90, 10m, 1h30m or 3d.")
        total = sum(float(number) * _UNITS[unit] for number, unit in parts)
        if total > LONGEST or not (total or self._zero):
            self.fail("it must be more than 0 and at most 100 years.")
        return total


def combined(*options: Callable[[Any], Any]) -> Callable[[F], F]:
    """One decorator that adds these options to a command, in this order."""
    return lambda command: reduce(lambda so_far, option: option(so_far), reversed(options), command)


def commas(values: Iterable[str]) -> list[str]:
    """Split comma-separated values into one list."""
    return [part.strip() for value in values for part in value.split(",")]


def queue_named(registry: Registry, name: str) -> str:
    """The app's queue that a typed name means. Raises `ConfigError` if there is none."""
    return registry.check_queue(match(name.strip(), registry.queues) or name)


def queues_named(registry: Registry, values: Iterable[str]) -> list[str]:
    """The queues that comma-separated names mean, without repeats."""
    return list(dict.fromkeys(queue_named(registry, name) for name in commas(values)))


def completing(names: Callable[[Registry], Collection[str]]) -> Completer:
    """A shell completer for names from the app's registry."""

    def complete(ctx: click.Context, param: click.Parameter, prefix: str) -> list[str]:
        try:
            registry = Session(ctx.find_root().params.get("app"), None, ctx).registry
        except StokerError:
            return []
        return [name for name in names(registry) if name.startswith(prefix)]

    return complete


complete_queue = completing(lambda registry: registry.queues)
complete_job = completing(lambda registry: registry.jobs)
complete_schedule = completing(lambda registry: registry.schedules)
