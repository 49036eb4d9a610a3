"""Telling from a statement's text whether it may write."""

import re

_PREAMBLE = r"(?:[\s(]|/\*.*?\*/|--[^\n]*)*+"
_READS = re.compile(
    _PREAMBLE
    + r"(?:select|values|show|set|begin|pragma|with\b(?!.*\b(?:insert|update|delete|merge)\b))\b",
    re.IGNORECASE | re.DOTALL,
)
_SAVEPOINTS = re.compile(_PREAMBLE + r"(?:savepoint|release|rollback)\b", re.IGNORECASE | re.DOTALL)


def is_read(statement: str) -> bool:
    """Whether a statement only reads. A `SELECT` does, whatever functions it calls."""
    return _READS.match(statement) is not None


def is_write(statement: str) -> bool:
    """Whether a statement may store data. A savepoint neither reads nor writes."""
    return not (is_read(statement) or _SAVEPOINTS.match(statement))
