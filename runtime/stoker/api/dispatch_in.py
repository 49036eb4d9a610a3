"""Dispatching in the transaction of a plain psycopg or sqlite3 connection."""

import sys
from functools import partial
from typing import Any

from stoker.backends.base import Address, CallerSql, Statement
from stoker.dispatch.dispatcher import OutgoingCall
from stoker.engine import Engine
from stoker.model.errors import ConfigError, InvalidCall
from stoker.outbox.sql import Sql, explaining_lock_timeouts

_ELSEWHERE = (
    "dispatch_in needs a connection to the back end's own database, which `stoker migrate` has "
    "prepared and the connection's role may write to. For another database, use the Django or "
    "SQLAlchemy integration, or `with app.after_commit():`."
)


def dispatch_in(engine: Engine, connection: Any, outgoing: OutgoingCall) -> str:
    """Insert a call on a connection, without committing."""
    if _is(connection, "psycopg", "Connection"):
        vendor, sql = "postgresql", Sql(partial(_psycopg_cursor, "Cursor", connection), "format")
        address: Address | None = _address(connection)
    elif _is(connection, "sqlite3", "Connection"):
        vendor, sql = "sqlite", Sql(partial(_sqlite_cursor, connection), "qmark")
        address = None
    else:
        kind = type(connection).__name__
        raise InvalidCall(
            f"dispatch_in takes a psycopg 3 or sqlite3 Connection, not {kind}. "
            "For psycopg's AsyncConnection, await dispatch_in_async."
        )
    if not engine.dispatcher.target:  # The test harness.
        return engine.dispatcher.send(outgoing)
    backend = _backend_sql(engine, vendor)
    for statement in _statements(engine, backend, sql.run(*backend.probe), address, outgoing):
        sql.run(*statement)
    return outgoing.id


async def dispatch_in_async(engine: Engine, connection: Any, outgoing: OutgoingCall) -> str:
    """Do the same as `dispatch_in`, on an async connection."""
    import asyncio

    if not _is(connection, "psycopg", "AsyncConnection"):
        kind = type(connection).__name__
        raise InvalidCall(f"dispatch_in_async takes a psycopg 3 AsyncConnection, not {kind}.")
    if not engine.dispatcher.target:
        return await asyncio.to_thread(engine.dispatcher.send, outgoing)
    backend = _backend_sql(engine, "postgresql")
    async with _psycopg_cursor("AsyncCursor", connection) as cursor:
        await cursor.execute(*backend.probe)
        rows = await cursor.fetchall()
        make = partial(_statements, engine, backend, rows, _address(connection), outgoing)
        for statement in await asyncio.to_thread(make):
            with explaining_lock_timeouts():
                await cursor.execute(*statement)
    return outgoing.id


def _backend_sql(engine: Engine, vendor: str) -> CallerSql:
    backend = engine.dispatcher.caller_sql
    if backend is None or backend.vendor != vendor:
        raise ConfigError(_ELSEWHERE)
    return backend


def _statements(
    engine: Engine,
    backend: CallerSql,
    probed: list[Any],
    address: Address | None,
    outgoing: OutgoingCall,
) -> list[Statement]:
    if not backend.is_same_database(probed, address):
        raise ConfigError(_ELSEWHERE)
    return engine.dispatcher.caller.statements(outgoing)


def _address(connection: Any) -> Address:
    info = connection.info
    return Address(info.host, info.port, info.dbname, info.user)


def _is(connection: object, module: str, name: str) -> bool:
    return module in sys.modules and isinstance(connection, getattr(sys.modules[module], name))


# The app's own cursors may have other placeholders, and rows that are not tuples.
def _psycopg_cursor(kind: str, connection: Any) -> Any:
    psycopg = sys.modules["psycopg"]
    return getattr(psycopg, kind)(connection, row_factory=psycopg.rows.tuple_row)


def _sqlite_cursor(connection: Any) -> Any:
    cursor = connection.cursor()
    cursor.row_factory = None
    return cursor
