"""The queues that are compared, how each one's worker is started, and Stoker's targets."""

from msgspec import Struct

from benchmarks.peers.servers import POSTGRESQL, REDIS, SQLITE

STOKER, UNTRACKED = "Stoker", "Stoker, `track=False`"
PROCRASTINATE, PGQUEUER = "Procrastinate", "PgQueuer, batches of 100"
CELERY, SOLO = "Celery, late acknowledgement", "Celery, late acknowledgement, solo pool"
DRAMATIQ, HUEY = "Dramatiq", "Huey"
CONCURRENT, THREADED = "Procrastinate, 10 jobs at once", "Dramatiq, 50 threads"


class Queue(Struct, frozen=True):
    app: str
    """A module in `apps/`."""
    worker: str
    """The arguments of `python -m`, where `{}` stands for that module."""
    has_bulk: bool = False

    @property
    def module(self) -> str:
        return f"benchmarks.peers.apps.{self.app}"


_STOKER = Queue("stoker_app", "stoker --app {}:app work", has_bulk=True)
_PROCRASTINATE = "procrastinate --log-level warning --app {}.app worker"
_CELERY = "celery --app {} worker --without-gossip --without-mingle --without-heartbeat"
QUEUES = {
    STOKER: _STOKER,
    UNTRACKED: _STOKER,
    PROCRASTINATE: Queue("procrastinate_app", _PROCRASTINATE, has_bulk=True),
    CONCURRENT: Queue("procrastinate_app", f"{_PROCRASTINATE} --concurrency 10", has_bulk=True),
    PGQUEUER: Queue("pgqueuer_app", "{}", has_bulk=True),
    CELERY: Queue("celery_app", f"{_CELERY} --concurrency 1"),
    SOLO: Queue("celery_app", f"{_CELERY} --pool solo"),
    DRAMATIQ: Queue("dramatiq_app", "dramatiq {} --processes 1"),
    THREADED: Queue("dramatiq_app", "dramatiq {} --processes 1 --threads 50"),
    HUEY: Queue("huey_app", "huey.bin.huey_consumer {}.huey --quiet"),
}


class Contender(Struct, frozen=True):
    server: str
    name: str
    jobs: int
    """How many jobs a round has: about a second and a half of work."""

    @property
    def queue(self) -> Queue:
        return QUEUES[self.name]

    @property
    def is_stoker(self) -> bool:
        return self.name in (STOKER, UNTRACKED)


CONTENDERS = (
    Contender(POSTGRESQL, STOKER, 2_000),
    Contender(POSTGRESQL, UNTRACKED, 15_000),
    Contender(POSTGRESQL, PROCRASTINATE, 600),
    Contender(POSTGRESQL, CONCURRENT, 1_000),
    Contender(POSTGRESQL, PGQUEUER, 15_000),
    Contender(REDIS, STOKER, 5_000),
    Contender(REDIS, UNTRACKED, 20_000),
    Contender(REDIS, CELERY, 2_000),
    Contender(REDIS, SOLO, 2_500),
    Contender(REDIS, DRAMATIQ, 4_000),
    Contender(REDIS, THREADED, 5_000),
    Contender(REDIS, HUEY, 8_000),
    Contender(SQLITE, STOKER, 6_000),
    Contender(SQLITE, UNTRACKED, 20_000),
    Contender(SQLITE, HUEY, 20_000),
)

# Each is a server, Stoker's contender, its peers, and any least ratio to the fastest of them.
RATE_TARGETS = (
    (POSTGRESQL, STOKER, (PROCRASTINATE,), 3.5),
    (POSTGRESQL, STOKER, (CONCURRENT,), None),
    (REDIS, STOKER, (CELERY,), 1.5),
    (REDIS, STOKER, (SOLO,), 1.5),
    (REDIS, STOKER, (DRAMATIQ,), 1),
    (REDIS, STOKER, (THREADED,), None),
    (POSTGRESQL, UNTRACKED, (PROCRASTINATE, CONCURRENT, PGQUEUER), 1.2),
    (REDIS, UNTRACKED, (CELERY, SOLO, DRAMATIQ, THREADED, HUEY), 1.2),
    (SQLITE, UNTRACKED, (HUEY,), 1.2),
)
LATENCY_TARGETS = {POSTGRESQL: 20, REDIS: 20, SQLITE: 100}
"""In milliseconds, for the slowest start."""
SAME_COST = 1.25
"""The most that a long backlog may multiply a job's CPU by. Short trials vary by nearly as much."""
FLAT_MEMORY = 2
"""The most megabytes that a worker may gain in a long run."""
