"""SQLAlchemy: dispatching inside transactions, and cleaning connections around attempts."""

from importlib import import_module
from typing import TYPE_CHECKING

__all__ = ["install"]

if TYPE_CHECKING:
    from stoker.integrations.sqlalchemy.transactions import install
else:

    def __getattr__(name):
        """Import `install` on first use: it needs the ORM, which an app on Core never loads."""
        if name != "install":
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return import_module(f"{__name__}.transactions").install
