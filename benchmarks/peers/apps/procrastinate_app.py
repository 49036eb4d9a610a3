from procrastinate import App, PsycopgConnector

from benchmarks.peers.apps import URL
from benchmarks.peers.probe import Probe

app, probe = App(connector=PsycopgConnector(conninfo=URL)), Probe.inherited()


@app.task(name="noop")
async def noop(n):  # A sync task would pay for a hop to a thread.
    probe.note_job()


def migrate():
    app.open()
    app.schema_manager.apply_schema()


def send(n):
    noop.defer(n=n)


def send_many(numbers):
    noop.batch_defer(*({"n": n} for n in numbers))
