"""Real processes send, fetch, hand back and acknowledge on one database at the same time."""

from concurrent.futures import ProcessPoolExecutor

from stoker.backends.base import Depth
from stoker.backends.location import Location
from tests.races.contending import EACH, GROUPS, QUEUES, consume, produce, produce_in_transactions
from tests.races.processes import processes

PRODUCERS, CONSUMERS = ("p", "q"), 3


def contend(url, folder, producer):
    with ProcessPoolExecutor(len(PRODUCERS) + CONSUMERS, processes) as pool:
        consumers = [pool.submit(consume, url, folder, seed) for seed in range(CONSUMERS)]
        try:
            list(pool.map(producer, [url] * len(PRODUCERS), PRODUCERS))
        finally:
            (folder / "sent").touch()
        for consumer in consumers:
            consumer.result()


def assert_each_ran_once_in_order(url, folder, producers):
    ran = {group: (folder / f"ran-{group}").read_text().splitlines() for group in (None, *GROUPS)}
    sent = [f"{queue} {who} {n}" for queue in QUEUES for who in producers for n in range(EACH)]
    assert sorted(body for bodies in ran.values() for body in bodies) == sorted(sent)
    for group in GROUPS:
        for producer in producers:
            numbers = [int(n) for _, who, n in map(str.split, ran[group]) if who == producer]
            assert numbers == sorted(numbers)
    queues = Location.choose(url).connect().queues
    assert {queues.depth(queue) for queue in QUEUES} == {Depth(0, 0, 0)}


def test_each_message_goes_to_one_process_and_a_group_to_one_at_a_time(backend_url, tmp_path):
    contend(backend_url, tmp_path, produce)
    assert_each_ran_once_in_order(backend_url, tmp_path, PRODUCERS)


def test_the_same_holds_when_producers_commit_late_or_roll_back(postgres_url, tmp_path):
    contend(postgres_url, tmp_path, produce_in_transactions)
    assert_each_ran_once_in_order(postgres_url, tmp_path, [*PRODUCERS, "p-late", "q-late"])
