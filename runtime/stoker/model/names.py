"""Matching names as people spell them, and showing any text safely."""

import re
from collections.abc import Collection

# Control characters, and those that reorder text.
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def fold(name: str) -> str:
    return name.replace("_", "").replace("-", "").casefold()


def match(name: str, known: Collection[str]) -> str | None:
    """The one known name that this spells, whatever its case, underscores and hyphens."""
    if name in known:
        return name
    folded = fold(name)
    candidates = [candidate for candidate in known if fold(candidate) == folded]
    return candidates[0] if len(candidates) == 1 else None


def suggest(name: str, known: Collection[str]) -> str:
    """A sentence to end an error with, when a known name is near."""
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
    """Text that a terminal or a page can only show."""

    def escape(found: re.Match[str]) -> str:
        return found[0] if lines and found[0] in "\n\t" else ascii(found[0])[1:-1]

    return _UNPRINTABLE.sub(escape, str(value))


def quote(name: str) -> str:
    return repr(clip(name, 100))


def is_fifo(queue: str) -> bool:
    return queue.endswith(".fifo")
