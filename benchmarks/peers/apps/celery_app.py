from celery import Celery

from benchmarks.peers.apps import URL
from benchmarks.peers.probe import Probe

app, probe = Celery(broker=URL), Probe.inherited()
app.conf.update(task_acks_late=True, task_ignore_result=True)


@app.task(name="noop")
def noop(n):
    probe.note_job()


def migrate():
    pass


def send(n):
    noop.delay(n)
