"""Sweeping in a thread, since a database that does not answer must not hold anything else up."""

import atexit
import logging
import threading
import time
from collections.abc import Iterator

from stoker.outbox.database import Database, summary
from stoker.outbox.relay import Relay
from stoker.outbox.table import Table

PATIENCE = 5
"""For how many seconds a tick, or a process that is exiting, waits for a sweep to make progress."""
STEP = 0.1
MOST_STUCK = 3
"""While this many sweeps of one database are still running, no other starts."""

_log = logging.getLogger("stoker.transactions")


class Sweep(threading.Thread):
    """One sweep of one database."""

    def __init__(self, database: Database, relay: Relay) -> None:
        super().__init__(name="stoker-outbox", daemon=True)
        self.database, self._relay = database, relay
        self._progressed = time.monotonic()

    def run(self) -> None:
        """Sweep. A failure is only a warning, since a scheduler need not reach every database."""
        try:
            self.database.run(self._sweep)
        except Exception as error:
            self._warn(summary(error))

    def wait(self) -> Iterator[int]:
        """Wait in short steps, until the sweep ends or stops making progress."""
        while self.is_alive():
            if time.monotonic() > self._progressed + PATIENCE:
                self._warn(f"no answer for {PATIENCE} s.")
                return
            self.join(STEP)
            yield 0

    def _sweep(self) -> None:
        with self.database.connect() as sql:
            table = Table(sql, self.database.dialect)
            if (state := table.state()) == "denied":
                self._warn("this role may not write to the table.")
            elif state == "ready":
                for _ in self._relay.sweep(table):
                    self._progressed = time.monotonic()

    def _warn(self, reason: str) -> None:
        _log.warning("Could not sweep the outbox of %s: %s", self.database.name, reason)


def start_sweep(database: Database, relay: Relay) -> Sweep | None:
    """Start a sweep, unless there is no such database yet or too many sweeps are stuck on it."""
    if not database.exists():
        return None
    if sum(sweep.database.name == database.name for sweep in _running()) >= MOST_STUCK:
        _log.warning("Could not sweep the outbox of %s: earlier sweeps are stuck.", database.name)
        return None
    sweep = Sweep(database, relay)
    sweep.start()
    return sweep


@atexit.register
def finish_sweeps() -> None:
    """Give running sweeps a moment, or a producer that exits at once would never complete one."""
    until = time.monotonic() + PATIENCE
    for sweep in _running():
        sweep.join(max(until - time.monotonic(), 0))


def _running() -> list[Sweep]:
    return [one for one in threading.enumerate() if isinstance(one, Sweep) and one.is_alive()]
