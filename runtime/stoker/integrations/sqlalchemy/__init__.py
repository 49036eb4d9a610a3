"""SQLAlchemy: dispatching inside transactions, and cleaning connections around attempts."""

from stoker.integrations.sqlalchemy.transactions import install

__all__ = ["install"]
