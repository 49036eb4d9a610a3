import dramatiq
from dramatiq.brokers.redis import RedisBroker

from benchmarks.peers.apps import URL
from benchmarks.peers.probe import Probe

dramatiq.set_broker(RedisBroker(url=URL))
probe = Probe.inherited()


@dramatiq.actor
def noop(n):
    probe.note_job()


def migrate():
    pass


def send(n):
    noop.send(n)
