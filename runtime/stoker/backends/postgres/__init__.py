"""The PostgreSQL back end, through psycopg 3."""

from stoker.backends.base import Backend, BackendClock
from stoker.backends.database import assemble
from stoker.backends.database.clock import ServerClock
from stoker.backends.location import Location
from stoker.backends.postgres.driver import PostgresDriver
from stoker.backends.postgres.server import Server
from stoker.model.times import DAY

RETENTION = 7 * DAY


def connect(location: Location, clock: BackendClock | None = None) -> Backend:
    """The back end in a database. No connection is opened until it is used."""
    server = Server(location)
    driver = PostgresDriver(server, clock or ServerClock(server.time))
    return assemble(location, driver, driver.clock, RETENTION, driver)
