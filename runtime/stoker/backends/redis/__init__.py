"""The Redis back end, through redis-py. It also works on Valkey."""

from stoker.backends.base import Backend, BackendClock
from stoker.backends.database import assemble
from stoker.backends.database.clock import ServerClock
from stoker.backends.location import Location
from stoker.backends.redis.driver import RedisDriver
from stoker.backends.redis.server import Server
from stoker.model.times import HOUR

RETENTION = 6 * HOUR
"""Shorter than elsewhere, because each finished job takes about a kilobyte of memory."""


def connect(location: Location, clock: BackendClock | None = None) -> Backend:
    """The back end on a server. No connection is opened until it is used."""
    server = Server(location)
    clock = clock or ServerClock(server.time)
    return assemble(location, RedisDriver(server, clock), clock, RETENTION)
