"""A request to the local stack does the same work however much the stack holds."""

import random
import sys

import pytest
from botocore.exceptions import ClientError

from stoker.backends.aws.sharding import StoredItem
from stoker.backends.aws.store import attributes_of
from stoker.backends.base import Depth, Outgoing
from stoker.local import dynamodb, moto_state
from stoker.local.server import MotoApp
from stoker.local.services import Services


@pytest.fixture
def services():
    with Services(["default", "orders.fifo"]) as services:
        yield services


@pytest.fixture
def work_of(monkeypatch):
    """Count the lines of Python that the server runs to answer an action's requests."""
    lines, answer = [0], MotoApp.__call__

    def trace(frame, event, argument):
        lines[0] += 1
        return trace

    def traced(*arguments):
        sys.settrace(trace)
        try:
            return answer(*arguments)
        finally:
            sys.settrace(None)

    def work_of(action):
        action()  # Fills caches.
        lines[0] = 0
        with monkeypatch.context() as patch:
            patch.setattr(MotoApp, "__call__", traced)
            action()
        return lines[0]

    return work_of


def listed(key, place, shelf="recent"):
    return StoredItem(key=key, version="1", data="{}", shelf=shelf, place=place)


def places(store, shelf="recent", after="0", before="a", newest_first=False, most=100):
    return store.places(shelf, after=after, before=before, newest_first=newest_first, most=most)


@pytest.mark.parametrize("queue", ["default", "orders.fifo"])
def test_sqs_requests_do_not_slow_as_a_queue_grows(services, work_of, queue):
    queues, numbers = services.backend().queues, iter(range(100))

    def use():
        fifo = {"group": "g", "deduplication": f"{next(numbers)}"} if "fifo" in queue else {}
        queues.send(queue, [Outgoing(body="x", **fifo)])
        [delivery] = queues.receive(queue, most=1, wait=0, hide=30)
        queues.hide(delivery, 60)
        queues.depth(queue)
        queues.delete(delivery)

    shallow = work_of(use)
    for _ in range(3_000):
        moto_state.send(queue, "x")
    assert 0 < work_of(use) < shallow + 1_000


def test_dynamodb_requests_do_not_slow_as_the_table_grows(services, work_of):
    store, numbers = services.backend().store.table, iter(range(100))

    def fill(rows):
        for row in rows:
            dynamodb.table().put_item(attributes_of(listed(f"row-{row}", f"{row:05}")))

    def use():
        key = f"new-{next(numbers)}"
        item = store.as_transaction_item(listed(key, "00001#"))
        services.stack.client("dynamodb", 60).transact_write_items(TransactItems=[item])
        assert store.mark(key, "seen") == store.get(key)
        assert len(places(store, most=5)) == len(places(store, newest_first=True, most=5)) == 5
        assert store.delete(key, "1")

    fill(range(20))
    shallow = work_of(use)
    fill(range(20, 3_000))
    assert 0 < work_of(use) < shallow + 1_000


def test_the_index_follows_every_kind_of_write(services):
    store, client = services.backend().store.table, services.stack.client("dynamodb", 60)
    for key in "123":
        store.put(listed(key, key), None)
    assert places(store) == ["1", "2", "3"]
    store.put(listed("1", "1", shelf="failed"), "1")
    store.delete("2", "1")
    move = {
        "TableName": "local",
        "Key": {"pk": {"S": "3"}},
        "UpdateExpression": "SET place = :place",
    }
    client.update_item(**move, ExpressionAttributeValues={":place": {"S": "4"}})
    assert (places(store), places(store, "failed")) == (["4"], ["1"])

    doomed = [
        {"Update": move | {"ExpressionAttributeValues": {":place": {"S": "5"}}}},
        store.as_transaction_item(listed("6", "6")),
        store.as_transaction_item(listed("1", "1")),
    ]
    with pytest.raises(ClientError, match="TransactionCanceled"):
        client.transact_write_items(TransactItems=doomed)
    assert (places(store), store.get("3").place, store.get("6")) == (["4"], "4", None)


@pytest.mark.parametrize("forward", [True, False])
def test_pages_of_a_query_hold_each_entry_once_and_in_order(services, forward):
    order = random.Random(1).sample(range(20), 20)
    for row in order:
        dynamodb.table().put_item(attributes_of(listed(f"row-{row}", f"{row:02}")))
    model = services.backend().store.table.model
    found = model.shelves.query(
        "recent", model.place.between("03", "16"), scan_index_forward=forward, page_size=4
    )
    assert [int(item.place) for item in found] == sorted(range(3, 17), reverse=not forward)


def test_a_purged_queue_is_empty_and_still_works(services):
    queues = services.backend().queues
    queues.send("default", [Outgoing(body="old"), Outgoing(body="old", delay=60)])
    services.stack.client("sqs", 60).purge_queue(QueueUrl=queues.url("default"))
    queues.send("default", [Outgoing(body="new")])
    assert queues.depth("default") == Depth(waiting=1, in_flight=0, delayed=0)
    assert [it.body for it in queues.receive("default", most=10, wait=0, hide=30)] == ["new"]


def test_a_deduplication_id_is_remembered_for_five_minutes_even_after_a_delete(services):
    queues, entry = services.backend().queues, Outgoing(body="x", group="g", deduplication="d")
    queues.send("orders.fifo", [entry])
    queues.delete(*queues.receive("orders.fifo", most=1, wait=0, hide=30))
    waiting = []
    for _ in range(2):
        queues.send("orders.fifo", [entry])
        waiting.append(queues.depth("orders.fifo").waiting)
        services.clock.skip(301)
    assert waiting == [0, 1]
