"""What the PostgreSQL, SQLite and Redis back ends share. Each of them supplies only a `Driver`."""

from random import SystemRandom

from stoker.backends.base import Backend, BackendClock, CallerSql
from stoker.backends.database.driver import Driver
from stoker.backends.database.metrics import MetricsLog
from stoker.backends.database.queues import DatabaseConsumer, DatabaseQueues
from stoker.backends.database.store import DatabaseStore
from stoker.backends.limits import Limits
from stoker.backends.location import Location
from stoker.backends.system import in_turn
from stoker.model.times import MINUTE


def assemble(
    location: Location,
    driver: Driver,
    clock: BackendClock,
    default_retention: float,
    caller_sql: CallerSql | None = None,
) -> Backend:
    """Make a back end from a driver."""
    log = MetricsLog(driver, clock)
    queues = DatabaseQueues(driver, clock)
    return Backend(
        # The same sizes and delay as on AWS, so that a job is stored and listed alike everywhere.
        limits=Limits(
            retention=location.retention or default_retention,
            delay=15 * MINUTE,
            batch_entries=1_000,
            message_bytes=1024 * 1024,
            row_bytes=32 * 1024,
            keys_per_read=1_000,
        ),
        queues=queues,
        store=DatabaseStore(driver, clock, caller_sql),
        blobs=driver.blobs,
        clock=clock,
        telemetry=log,
        metrics=log,
        random=SystemRandom(),
        parallel=in_turn,  # A thread would need a connection of its own.
        consumer=lambda *_: DatabaseConsumer(driver, queues, log),
        identity=location.identity,
        schema=driver.schema,
        caller_sql=caller_sql,
        free_groups=queues.free_groups,
    )
