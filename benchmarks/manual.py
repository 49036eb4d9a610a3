"""Putting measured tables into the manual."""

import re

_TABLE = re.compile(r"^\|.*(?:\n\|.*)+", re.MULTILINE)
_MACHINE = re.compile(r"^Python [\d.]+ on Linux, .*$", re.MULTILINE)


def updated(page: str, printed: str) -> str:
    """The page with the printed machine and tables. A table is known by its heading."""
    tables = {table.partition("\n")[0]: table for table in _TABLE.findall(printed)}
    page = _TABLE.sub(lambda old: tables.get(old[0].partition("\n")[0], old[0]), page)
    machine = _MACHINE.search(printed)
    return _MACHINE.sub(lambda _: machine[0], page, count=1) if machine else page
