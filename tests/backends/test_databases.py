"""What PostgreSQL, SQLite and Redis must do beyond the contract that they share with AWS."""

import os
from concurrent.futures import ThreadPoolExecutor

import pytest

from stoker import StackError
from stoker.backends.base import Depth, Finished, Outgoing, Record
from stoker.backends.location import Location
from stoker.backends.memory import VirtualClock
from stoker.model.errors import StaleReceipt
from stoker.testing.driver import START
from tests.support.servers import connect_with


@pytest.fixture
def backend(backend_url):
    return connect_with(VirtualClock(START.timestamp()), backend_url)


@pytest.fixture
def consumer(backend):
    return backend.consumer(backend, bool, True)


def send(backend, bodies, queue="default", group=None):
    for body in bodies:
        backend.queues.send(queue, [Outgoing(body=body, group=group)])
        backend.clock.sleep(0.001)


def bodies(deliveries):
    return "".join(delivery.body for delivery in deliveries)


def test_messages_that_are_handed_back_keep_their_place_and_count_no_receive(backend, consumer):
    send(backend, "abcd")
    fetched = consumer.exchange([], None, ["default"], 3).fetched
    consumer.release(fetched[1:])
    again = consumer.exchange([], None, ["default"], 10).fetched
    assert (bodies(again), {delivery.receives for delivery in again}) == ("bcd", {1})


def test_a_stale_receipt_neither_hides_nor_hands_back(backend, consumer):
    send(backend, "a")
    [stale] = consumer.exchange([], None, ["default"]).fetched
    consumer.release([stale])
    assert consumer.exchange([], None, ["default"]).fetched
    consumer.release([stale])
    with pytest.raises(StaleReceipt):
        backend.queues.hide(stale, 0)
    assert backend.queues.depth("default") == Depth(waiting=0, in_flight=1, delayed=0)


def test_a_long_fifo_group_does_not_hide_the_next_one(backend, consumer):
    backend.queues.send("orders.fifo", [Outgoing(body="a", group="a")] * 700)
    [head] = consumer.exchange([], None, ["orders.fifo"], 10).fetched
    send(backend, "b", "orders.fifo", "b")
    assert bodies(consumer.exchange([], None, ["orders.fifo"], 10).fetched) == "b"
    assert bodies(consumer.exchange([Finished(head)], None, ["orders.fifo"], 10).fetched) == "a"
    assert backend.queues.depth("orders.fifo") == Depth(waiting=698, in_flight=2, delayed=0)


def test_only_groups_that_could_start_a_job_are_free(backend, consumer):
    def free():
        return backend.free_groups("orders.fifo")

    for group in "ab":
        send(backend, "123", "orders.fifo", group)
    assert free() == 2
    [head] = consumer.exchange([], None, ["orders.fifo"]).fetched
    assert free() == 1
    consumer.exchange([], None, ["orders.fifo"])
    send(backend, "4", "orders.fifo", "a")
    assert free() == 0
    send(backend, "12", "orders.fifo", "c")
    assert free() == 1
    consumer.exchange([Finished(head)], None, [])
    assert free() == 2


@pytest.mark.parametrize("backend_url", ["postgres", "redis"], indirect=True)
def test_messages_beyond_the_sample_count_as_a_group_until_a_fetch_has_seen_them(backend, consumer):
    send(backend, "a", "orders.fifo", "a")
    consumer.exchange([], None, ["orders.fifo"])
    backend.queues.send("orders.fifo", [Outgoing(body="a", group="a")] * 700)
    assert backend.free_groups("orders.fifo") == 1
    assert not consumer.exchange([], None, ["orders.fifo"]).fetched
    assert backend.free_groups("orders.fifo") == 0


def test_stacks_on_one_server_are_kept_apart(backend, backend_url):
    other = connect_with(backend.clock, backend_url, "other-shop")
    other.schema.migrate()
    send(other, "a")
    other.store.put(Record(key="k", version="1", data="{}"), None)
    assert (backend.schema.queue_names(), backend.store.get("k")) == ([], None)
    assert other.schema.queue_names() == ["default"]


def test_many_may_migrate_at_once_and_only_one_changes_anything(backend_url, tmp_path):
    url = backend_url.replace("jobs.db", "new.db")
    with ThreadPoolExecutor(6) as threads:
        runs = [
            threads.submit(Location.choose(url, "new").connect().schema.migrate) for _ in "abcdef"
        ]
    assert sorted(run.result() for run in runs) == [(0, 1)] + [(1, 1)] * 5


@pytest.mark.parametrize("kind", ["sqlite", "postgres"])
def test_a_missing_migration_is_named(request, kind):
    backend = Location.choose(request.getfixturevalue(f"{kind}_url"), "new").connect()
    with pytest.raises(StackError, match="run `stoker migrate`"):
        backend.store.get("k")


@pytest.mark.parametrize(
    "url", ["postgresql://app:s3cret@127.0.0.1:9/x", "redis://:s3cret@127.0.0.1:9"]
)
def test_an_unreachable_server_gets_one_sentence_without_the_password(url):
    with pytest.raises(
        StackError, match=r"^[^\n]*check that the server is running[^\n]*$"
    ) as raised:
        Location.choose(url).connect().store.get("k")
    assert "s3cret" not in str(raised.value)


def test_a_forked_child_and_its_parent_both_keep_working(backend):
    send(backend, "a")
    if (child := os.fork()) == 0:
        try:
            send(backend, "b" * 20)
        finally:
            os._exit(0)
    send(backend, "c" * 20)
    os.waitpid(child, 0)
    assert backend.queues.depth("default").waiting == 41


@pytest.mark.parametrize("kind", ["postgres", "redis"])
def test_a_wrong_clock_follows_the_servers(request, monkeypatch, kind):
    from time import time

    backend = Location.choose(request.getfixturevalue(f"{kind}_url")).connect()
    monkeypatch.setattr("time.time", lambda: time() - 7_200)
    backend.queues.send("default", [Outgoing(body="x")])
    assert backend.clock.now() == pytest.approx(time(), abs=60)
