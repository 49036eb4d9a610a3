"""Processes that send to and fetch from one database's queues as fast as they can."""

import fcntl
from itertools import count
from pathlib import Path
from random import Random

import psycopg

from stoker.backends.base import Finished, Outgoing, Record, Renewal, Write
from stoker.backends.location import Location

QUEUES = ("orders.fifo", "default")
EACH = 120
GROUPS = "abc"


def produce(url, producer):
    """Send to both queues. Each FIFO group gets messages from every producer."""
    queues = Location.choose(url).connect().queues
    for number in range(EACH):
        for queue in QUEUES:
            queues.send(queue, [_entry(queue, producer, number)])


def produce_in_transactions(url, producer):
    """As `produce`, but each transaction commits after one that began later, or rolls back."""
    sql, random = Location.choose(url).connect().caller_sql, Random(producer)
    with psycopg.connect(url) as early, psycopg.connect(url) as late:
        for number in range(EACH):
            for connection, name in ((late, f"{producer}-late"), (early, producer)):
                for queue in QUEUES:
                    connection.execute(*sql.insert(queue, [_entry(queue, name, number)]))
            early.commit()
            early.execute(*sql.insert(QUEUES[0], [_entry(QUEUES[0], "undone", number)]))
            early.execute("select pg_sleep(%s)", [random.uniform(0, 0.005)])
            late.commit()
            early.rollback()


def consume(url, folder, seed):
    """Claim, record or hand back messages, until the folder has a `sent` file and none is left.

    Each body goes into the file of its FIFO group, which no other process may have open.
    """
    backend, random, folder = Location.choose(url).connect(), Random(seed), Path(folder)
    consumer, finished = backend.consumer(backend, bool, False), []
    for turn in count():
        is_all_sent = (folder / "sent").exists()
        queues = QUEUES[:: 1 if turn % 2 else -1]
        result = consumer.exchange(finished, None, queues, random.choice((1, 5)))
        assert all(result.recorded)
        finished = []
        for delivery in result.fetched:
            if random.random() < 0.1:
                consumer.release([delivery])
                continue
            assert delivery.receives == 1
            claim, record = (Record(key=delivery.body, version=v, data="") for v in "12")
            assert consumer.renew(Renewal(delivery, 600, Write(claim, None)))
            with (folder / f"ran-{delivery.group}").open("a") as file:
                if delivery.group:
                    fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    backend.clock.sleep(0.001)
                file.write(f"{delivery.body}\n")
            finished.append(Finished(delivery, Write(record, claim.version)))
        if not result.fetched:
            if is_all_sent:
                return
            backend.clock.sleep(0.002)


def _entry(queue, producer, number):
    group = GROUPS[number % len(GROUPS)] if queue.endswith(".fifo") else None
    return Outgoing(body=f"{queue} {producer} {number}", group=group)
