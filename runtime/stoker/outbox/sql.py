"""Running statements on a driver's own connection.

Django and SQLAlchemy put a statement's parameters in their logs and errors. Here those are job
arguments, so the statements go around them.
"""

import re
from collections.abc import Callable, Sequence
from contextlib import closing
from itertools import count
from typing import Any

from msgspec import Struct


class Sql(Struct, frozen=True):
    """A DB-API connection, which takes statements with `%s` placeholders."""

    cursor: Callable[[], Any]
    paramstyle: str
    commit: Callable[[], object] = bool
    """Called after each statement. It does nothing in the caller's transaction."""
    rollback: Callable[[], object] = bool

    def run(self, statement: str, parameters: Sequence[object] = ()) -> list[tuple[Any, ...]]:
        """Run one statement, and return any rows."""
        try:
            with closing(self.cursor()) as cursor:
                cursor.execute(restyle(statement, self.paramstyle), tuple(parameters))
                rows = [tuple(row) for row in cursor.fetchall()] if cursor.description else []
        except Exception:
            self.rollback()
            raise
        self.commit()
        return rows

    def value(self, query: str) -> Any:
        """The result of a query for one value."""
        return self.run(query)[0][0]


def restyle(statement: str, paramstyle: str) -> str:
    """Rewrite `%s` placeholders in a driver's own style."""
    if paramstyle in ("format", "pyformat"):
        return statement
    mark = {"numeric_dollar": "${}", "numeric": ":{}"}.get(paramstyle, "?")
    numbers = count(1)
    return re.sub("%[s%]", lambda m: "%" if m[0] == "%%" else mark.format(next(numbers)), statement)
