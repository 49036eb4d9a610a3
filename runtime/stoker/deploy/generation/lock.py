"""template.lock: what was generated last time, which tells the user's edits from Stoker's own."""

import json
from typing import Any, Self

import msgspec
from msgspec import Struct

from stoker.model.errors import ConfigError

LOCK = "template.lock"

_FORMAT = 1
_ABOUT = "What `stoker template` last generated. Commit this file, and do not edit it."


class Lock(Struct, frozen=True, kw_only=True):
    """The generated files as plain data, and the settings that the app stated for each queue."""

    format: int = _FORMAT
    stated: dict[str, list[str]] = {}
    template: dict[str, Any]
    alarms: dict[str, Any]

    @classmethod
    def parse(cls, text: str) -> Self:
        """Read a lock file's text."""
        try:
            lock = msgspec.json.decode(text, type=cls)
        except msgspec.DecodeError as error:
            raise ConfigError(f"{LOCK} cannot be read: {error}. Restore or delete it.") from None
        if lock.format != _FORMAT:
            raise ConfigError(f"{LOCK} was written by a newer version of Stoker: upgrade.")
        return lock

    def __str__(self) -> str:
        return _spread({"about": _ABOUT} | msgspec.structs.asdict(self), depth=3) + "\n"


def _spread(value: Any, depth: int, margin: str = "") -> str:
    """JSON with a line for each resource, so that version control can merge it."""
    if not (depth and value and isinstance(value, dict)):
        return json.dumps(value)
    inner = f"{margin}  "
    lines = (f"{inner}{json.dumps(k)}: {_spread(it, depth - 1, inner)}" for k, it in value.items())
    return "{\n" + ",\n".join(lines) + f"\n{margin}}}"
