"""Producers that commit their dispatches to an outbox, and the sweeps that send what they leave.

The table is real SQLite on the simulation's clock. Each statement is a request that can fail.
"""

import sqlite3
from functools import partial

from msgspec.structs import replace

import stoker
from stoker.model.times import MINUTE
from stoker.outbox.dialects import SQLITE
from stoker.outbox.entries import OutboxRow, pack
from stoker.outbox.relay import Relay
from stoker.outbox.sql import Sql
from stoker.outbox.table import Table

TARGET = "this back end"
DIALECT = replace(SQLITE, now="true_time()")
FOREIGN = OutboxRow("foreign", "[]")
WATCH_LEASES = """
    CREATE TRIGGER leased AFTER UPDATE OF lease ON stoker_outbox
    BEGIN SELECT leased(old.due, old.target); END
"""


class Requests:
    """A connection to the app's database, as one process sees it."""

    def __init__(self, process, sql):
        self._process, self._sql = process, sql

    def run(self, statement, parameters=()):
        """Make a statement a request of the process."""
        verb, action = statement.split()[0], partial(self._sql.run, statement, parameters)
        return self._process.call("database", f"outbox {verb}", action, writes=verb != "SELECT")


class Outbox:
    """The app's database, with everything that uses it."""

    def __init__(self, run):
        self.run, self.world = run, run.world
        self._database = database = sqlite3.connect(":memory:", isolation_level=None)
        database.create_function("true_time", 0, self.world.now)
        database.create_function("leased", 2, self._check_lease)
        self._sql = Sql(database.cursor, sqlite3.paramstyle)
        self._table = Table(self._sql, DIALECT)
        self._table.create()
        self._sql.run(WATCH_LEASES)
        self._table.insert("another back end", FOREIGN)
        self._is_sweeping = False

    def __del__(self):
        self._database.close()

    def commit(self, calls, workflow=None):
        """Have a producer dispatch these in one transaction. It may die on either side of it."""
        jobs = [self.run.oracle.expect(f"id-{call.tag[1:-1]}", call) for call in calls]

        def produce(process, deadline):
            with stoker.context(request="outbox"):
                bound = [job.call.bind().using(id=job.id) for job in jobs]
                dispatches = [one.outgoing() for one in bound]
                dispatches += [workflow.bind().outgoing()] if workflow else []
            packed = pack(process.backend.token(), dispatches)
            store = partial(self._store, packed, jobs, workflow)
            process.call("database", "commit", store, writes=True)
            if self.run.faults.strikes("death at the commit", 0.5):
                process.die("dies at the commit")
            table = self._table_of(process)
            Relay(process.engine, TARGET, "the app").deliver(packed, lambda work: work(table))

        self.run.platform.invoke("producer", produce)

    def _store(self, packed, jobs, workflow):
        if jobs[0].is_accepted:  # Unlike a request to AWS, a commit is never repeated.
            return
        for row, _ in packed:
            self._table.insert(TARGET, row)
        for job in jobs:
            job.is_accepted = True
        if workflow:
            workflow.id = packed[-1][1][-1].id
            self.run.producers.workflows.append(workflow)
        self.world.saw("outbox commit")
        if not self._is_sweeping:
            self._is_sweeping = True
            self.world.after(self.world.random.uniform(0, MINUTE), self._every_minute)

    def _every_minute(self):
        self._is_sweeping = self._sql.value("SELECT count(*) FROM stoker_outbox") > 1
        if not self._is_sweeping:
            return
        self._sweep()
        if self.run.faults.strikes("doubled sweep", 0.5):
            self.world.after(self.world.pick(0, 0, 0.1, 20), self._sweep)
        self.world.after(MINUTE, self._every_minute)

    def _sweep(self):
        def sweep(process, deadline):
            relay = Relay(process.engine, TARGET, "the app", reroutes=True)
            for sent in relay.sweep(self._table_of(process)):
                self.world.saw("swept outbox row" if sent else "failed sweep of a row")

        self.run.platform.invoke("sweeper", sweep)

    def _table_of(self, process):
        return Table(Requests(process, self._sql), DIALECT)

    def _check_lease(self, due, target):
        self.world.require(target == TARGET, "a sweep took another back end's row")
        self.world.require(due <= self.world.time, "a sweep took a row that was not free")
