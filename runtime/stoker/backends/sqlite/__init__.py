"""The SQLite back end: one file, shared by the processes of one machine."""

from stoker.backends.base import Backend, BackendClock
from stoker.backends.database import assemble
from stoker.backends.location import Location
from stoker.backends.sqlite.driver import SqliteDriver
from stoker.backends.sqlite.file import DatabaseFile
from stoker.backends.system import LocalClock
from stoker.model.times import DAY

RETENTION = 7 * DAY


def connect(location: Location, clock: BackendClock | None = None) -> Backend:
    """The back end in a file, which is not opened until it is used."""
    driver = SqliteDriver(DatabaseFile(location), clock or LocalClock())
    return assemble(location, driver, driver.clock, RETENTION, driver)
