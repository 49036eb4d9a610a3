"""Running statements on a driver's own connection.

Django and SQLAlchemy put a statement's parameters in their logs and errors. Here those are job
arguments, so the statements go around them.
"""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from itertools import count
from typing import Any

from msgspec import Struct

from stoker.model.errors import StackError

_LOCK_NOT_AVAILABLE = "55P03"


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
            with explaining_lock_timeouts(), closing(self.cursor()) as cursor:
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


@contextmanager
def explaining_lock_timeouts() -> Iterator[None]:
    """Turn PostgreSQL's lock timeout, from any of its drivers, into one sentence."""
    try:
        yield
    except Exception as error:
        if _LOCK_NOT_AVAILABLE not in (getattr(error, name, "") for name in ("sqlstate", "pgcode")):
            raise
        raise StackError(
            "A statement timed out waiting for a lock on Stoker's tables: check for a migration "
            "or VACUUM FULL, and try again when it has ended."
        ) from None


def restyle(statement: str, paramstyle: str) -> str:
    """Rewrite `%s` placeholders in a driver's own style."""
    if paramstyle in ("format", "pyformat"):
        return statement
    mark = {"numeric_dollar": "${}", "numeric": ":{}"}.get(paramstyle, "?")
    numbers = count(1)
    return re.sub("%[s%]", lambda m: "%" if m[0] == "%%" else mark.format(next(numbers)), statement)
