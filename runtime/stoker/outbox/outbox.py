"""An app's outbox: saving dispatches as their transaction commits, and sweeping what is left."""

import logging
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache
from math import inf

from stoker.dispatch.dispatcher import Dispatch, Prepared
from stoker.engine import Engine
from stoker.model.errors import StokerError
from stoker.model.times import MINUTE
from stoker.outbox.database import Committing, Database
from stoker.outbox.dialects import DIALECTS, Dialect
from stoker.outbox.entries import Entry, divide, pack
from stoker.outbox.relay import Relay
from stoker.outbox.sweeps import start_sweep
from stoker.outbox.table import Table

_log = logging.getLogger("stoker.transactions")

SendSaved = Callable[[], list[StokerError]]
"""Sends what was saved. Returns the errors that a sweep will not cure."""


class Outbox:
    """The databases that an app has installed, and what is done with each."""

    def __init__(self) -> None:
        self.sources: list[Callable[[], Iterable[Database]]] = []
        """Each lists the databases of one `install`."""
        self._swept: dict[str, float] = {}

    def databases(self) -> list[Database]:
        """Every installed database."""
        return list({one.name: one for source in self.sources for one in source()}.values())

    def save(self, engine: Engine, committing: Committing, entries: Sequence[Entry]) -> SendSaved:
        """Write entries in a transaction. If this raises, the transaction must not commit."""
        database, sql = committing.database, committing.sql
        edits, dispatches = divide(entries)
        inserted, rest = _insert_plain_calls(engine, committing, dispatches)
        if edits:
            edits = engine.admin.stored_schedules.dated(edits)
        packed = pack(engine.dispatcher.new_id(), [*edits, *rest])
        if packed:
            database.require_table(sql)
        for row, _ in packed:
            Table(sql, database.dialect).insert(engine.dispatcher.target, row)

        def with_table(work: Callable[[Table], None]) -> None:
            committing.reconnect(lambda sql: work(Table(sql, database.dialect)))

        def after_commit() -> list[StokerError]:
            relay = Relay(engine, engine.dispatcher.target, database.name)
            engine.dispatcher.caller.committed(inserted)
            refusals = relay.deliver(packed, with_table)
            if time.monotonic() >= self._swept.get(database.name, -inf) + MINUTE:
                self._swept[database.name] = time.monotonic()
                with engine.executor.tolerating("starting to sweep an outbox"):
                    start_sweep(database, relay)
            return refusals

        return after_commit

    def sweep(self, engine: Engine) -> Iterator[int]:
        """Sweep every database at once, and wait in short steps. This is a task of each tick."""
        if not engine.dispatcher.target:
            return
        sweeps = [
            start_sweep(
                database, Relay(engine, engine.dispatcher.target, database.name, reroutes=True)
            )
            for database in self.databases()
        ]
        for sweep in filter(None, sweeps):
            yield from sweep.wait()


def _insert_plain_calls(
    engine: Engine, committing: Committing, dispatches: Sequence[Dispatch]
) -> tuple[list[Prepared], Sequence[Dispatch]]:
    """If the back end is this database, insert what can be. Returns that, and the rest."""
    backend, sql = engine.dispatcher.caller_sql, committing.sql
    if backend is None or backend.vendor != committing.database.dialect.name:
        return [], dispatches
    if not backend.is_same_database(sql.run(*backend.probe), committing.database.address):
        return [], dispatches
    plain, rest = engine.dispatcher.caller.divide(dispatches)
    statements, inserted = engine.dispatcher.caller.messages(plain)
    for statement in statements:
        sql.run(*statement)
    return inserted, rest


@cache
def dialect_of(vendor: str) -> Dialect | None:
    """The outbox's SQL for a kind of database. If there is none, this warns once."""
    if vendor not in DIALECTS:
        _log.warning(
            "Stoker has no outbox for %s, so a job is lost if the process dies between the commit "
            "and the send. Pass outbox=False to install() to accept that.",
            vendor,
        )
    return DIALECTS.get(vendor)
