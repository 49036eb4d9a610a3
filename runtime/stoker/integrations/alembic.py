"""Keeps Alembic's autogenerate from dropping Stoker's tables, which no model declares.

Alembic 1.18 and later load this as a plugin. For earlier versions, SQLAlchemy's `install` does.
"""

import re
from functools import cache
from typing import Any

_TABLES = re.compile(r"stoker(?:_\w+)?[._](?:outbox|migrations|messages|records|blobs|metrics)")
"""The outbox and a back end's tables, after their schema or their prefix."""


def setup(plugin: Any) -> None:
    """Hide the tables when a comparison begins. Alembic calls this while it is half imported."""
    from alembic.util import DispatchPriority

    first = DispatchPriority.FIRST
    plugin.add_autogenerate_comparator(lambda *_: hide_tables(), "autogenerate", priority=first)


@cache
def hide_tables() -> None:
    """Filter the names that Alembic reflects, as an `include_name` in `env.py` would."""
    from alembic.autogenerate.api import AutogenContext

    is_included = AutogenContext.run_name_filters

    def run_name_filters(self: AutogenContext, name: Any, type_: Any, parent_names: Any) -> bool:
        if type_ == "table":
            key = ".".join(filter(None, (parent_names.get("schema_name"), name)))
            if _TABLES.fullmatch(key) and key not in self.table_key_to_table:
                return False
        return is_included(self, name, type_, parent_names)

    AutogenContext.run_name_filters = run_name_filters  # type: ignore[method-assign]
