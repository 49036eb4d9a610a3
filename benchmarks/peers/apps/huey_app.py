import sqlite3

from huey import RedisHuey, SqliteHuey

from benchmarks.peers.apps import URL
from benchmarks.peers.probe import Probe


class Normal(sqlite3.Connection):
    """Huey's own option offers only FULL and OFF."""

    def __init__(self, *args, **kwargs):
        super().__init__(*args, **kwargs)
        self.execute("pragma synchronous = normal")


if URL.startswith("sqlite"):
    path = URL.removeprefix("sqlite:///").partition("?")[0]
    huey = SqliteHuey(filename=path, results=False, factory=Normal)
else:
    huey = RedisHuey(url=URL, results=False)
probe = Probe.inherited()


@huey.task()
def noop(n):
    probe.note_job()


def migrate():
    pass


def send(n):
    noop(n)
