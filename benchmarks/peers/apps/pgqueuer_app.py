import json
from functools import cache

import asyncpg
import uvloop
from pgqueuer import PgQueuer, Queries

from benchmarks.peers.apps import URL
from benchmarks.peers.probe import Probe

probe = Probe.inherited()


async def work():
    queuer = PgQueuer.from_asyncpg_connection(await asyncpg.connect(URL))

    @queuer.entrypoint("noop")
    async def noop(job):
        probe.note_job()

    await queuer.run(batch_size=100)


def migrate():
    run(lambda queries: queries.install())


def send(n):
    run(lambda queries: queries.enqueue("noop", json.dumps({"n": n}).encode()))


def send_many(numbers):
    payloads = [json.dumps({"n": n}).encode() for n in numbers]
    count = len(payloads)
    run(lambda queries: queries.enqueue(["noop"] * count, payloads, [0] * count))


def run(request):
    loop, queries = _producer()
    loop.run_until_complete(request(queries))


@cache
def _producer():
    async def connect():
        return Queries.from_asyncpg_connection(await asyncpg.connect(URL))

    loop = uvloop.new_event_loop()
    return loop, loop.run_until_complete(connect())


if __name__ == "__main__":
    uvloop.run(work())  # As `pgq run` does, which fails to start with the pinned Typer.
