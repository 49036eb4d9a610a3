"""Matching names however they are spelled, and making any text safe to display."""

import re
from collections.abc import Collection

from stoker.model.errors import ConfigError

RESERVED_QUEUES = ("dead", "dead.fifo")

_QUEUE_NAME = re.compile(r"[A-Za-z0-9_-]{1,70}(\.fifo)?")
# Control characters, and those that reorder text.
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def fold(name: str) -> str:
    """A name without its case, underscores and hyphens."""
    return name.replace("_", "").replace("-", "").casefold()


def match(name: str, known: Collection[str]) -> str | None:
    """The one known name that matches, ignoring case, underscores and hyphens."""
    if name in known:
        return name
    folded = fold(name)
    candidates = [candidate for candidate in known if fold(candidate) == folded]
    return candidates[0] if len(candidates) == 1 else None


def suggest(name: str, known: Collection[str]) -> str:
    """A "Did you mean" sentence to append to an error, or "" if no known name is close."""
    from difflib import get_close_matches

    nearest = get_close_matches(name[:100], known, n=1)
    return f" Did you mean {nearest[0]!r}?" if nearest else ""


def clip(text: str, length: int) -> str:
    """At most `length` characters of valid Unicode, keeping both ends."""
    if len(text) > length:
        half = (length - 1) // 2
        text = f"{text[:half]}…{text[-half:]}"
    return text.encode(errors="replace").decode()


def plain(value: object, *, lines: bool = False) -> str:
    """Text with its control characters escaped, for a terminal or a page."""

    def escape(found: re.Match[str]) -> str:
        return found[0] if lines and found[0] in "\n\t" else ascii(found[0])[1:-1]

    return _UNPRINTABLE.sub(escape, str(value))


def quote(name: str) -> str:
    """A name in quotes, shortened to fit in an error message."""
    return repr(clip(name, 100))


def check_queue_name(name: str) -> None:
    """Raise `ConfigError` unless an app can have a queue of this name, on every back end."""
    if name in RESERVED_QUEUES:
        raise ConfigError(f"The queue name {name!r} is reserved for a dead-letter queue.")
    if not isinstance(name, str) or not _QUEUE_NAME.fullmatch(name):
        raise ConfigError(
            f"{name!r} is not a valid queue name. Use up to 70 letters, digits, hyphens and "
            "underscores, and end a FIFO queue's name with .fifo."
        )


def is_fifo(queue: str) -> bool:
    """Whether a queue delivers the messages of each group in order."""
    return queue.endswith(".fifo")


def counted(number: int, noun: str = "job", plural: str = "") -> str:
    """A number with its noun, such as "1 job" or "2,000 jobs"."""
    return f"{number:,} {noun if number == 1 else plural or noun + 's'}"
