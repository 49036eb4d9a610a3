import pytest

from stoker import StackError
from stoker.backends.base import Depth, Outgoing
from stoker.model.times import DAY


@pytest.fixture
def queues(world):
    return world.backend.queues


def take(queues, queue="default", most=10):
    return queues.receive(queue, most=most, wait=0, hide=30)


def fifo(body, group):
    return Outgoing(body=body, group=group, deduplication=body)


def test_a_message_arrives_whole(world, queues):
    assert queues.send("default", [Outgoing(body="Zoë\r\n🚀", attributes={"a": "b"})]) == {}
    [delivery] = take(queues)
    assert (delivery.queue, delivery.body, delivery.attributes) == (
        "default",
        "Zoë\r\n🚀",
        {"a": "b"},
    )
    assert delivery.receives == 1
    assert 0 <= world.backend.clock.now() - delivery.sent < 30


def test_a_message_comes_again_until_it_is_deleted(world, queues):
    queues.send("default", [Outgoing(body="x")])
    [first] = take(queues)
    assert take(queues) == []
    world.skip(31)
    [second] = take(queues)
    assert (second.message_id, second.receives) == (first.message_id, 2)
    queues.delete(second)
    world.skip(31)
    assert take(queues) == []


def test_delaying_and_hiding(world, queues):
    queues.send("default", [Outgoing(body="now"), Outgoing(body="later", delay=300)])
    [delivery] = take(queues)
    queues.hide(delivery, 600)
    assert queues.depth("default") == Depth(waiting=0, in_flight=1, delayed=1)
    world.skip(301)
    [later] = take(queues)
    queues.delete(later)
    world.skip(300)
    assert [later.body, *(again.body for again in take(queues))] == ["later", "now"]


def test_a_fifo_group_waits_for_its_head_and_others_do_not(queues):
    queues.send("orders.fifo", [fifo("a1", "a"), fifo("a2", "a"), fifo("b1", "b")])
    [a1], [b1] = take(queues, "orders.fifo", 1), take(queues, "orders.fifo", 1)
    assert (a1.body, b1.body, b1.group, take(queues, "orders.fifo")) == ("a1", "b1", "b", [])
    queues.delete(a1)
    assert [delivery.body for delivery in take(queues, "orders.fifo")] == ["a2"]


def test_fifo_drops_a_repeated_deduplication_id(world, queues):
    if not world.backend.limits.deduplicates:
        pytest.skip("It does not deduplicate.")
    for _ in range(2):
        assert queues.send("orders.fifo", [fifo("a1", "a")]) == {}
    assert queues.depth("orders.fifo").waiting == 1


def test_a_message_received_too_often_is_a_dead_letter_that_names_its_queue(world, queues):
    if not (dead_letters := world.backend.limits.dead_letters):
        pytest.skip("It has no dead-letter queues.")
    queues.send("default", [Outgoing(body="x")])
    while take(queues):
        world.skip(31)
    [letter] = take(queues, dead_letters.queue_of("default"))
    assert (letter.body, letter.dead_letter_of) == ("x", "default")


def test_a_missing_queue_is_named(world, queues):
    if world.backend.schema:
        pytest.skip("A database has every queue.")
    with pytest.raises(StackError, match="'nowhere'"):
        queues.send("nowhere", [Outgoing(body="x")])


def test_the_time_is_that_by_which_messages_are_dated(world, queues):
    earliest, _ = world.backend.clock.bounds()
    queues.send("default", [Outgoing(body="x")])
    _, latest = world.backend.clock.bounds()
    assert earliest <= take(queues)[0].sent <= latest


def test_the_declared_limits_can_be_used_in_full(world, queues):
    limits = world.backend.limits
    entries, delay = min(limits.batch_entries, 500), int(min(limits.delay, 100 * DAY))
    assert queues.send("default", [Outgoing(body="x", delay=delay)] * entries) == {}
    assert queues.send("high", [Outgoing(body="x" * min(limits.message_bytes, 2**22))]) == {}
    queues.hide(take(queues, "high")[0], int(min(limits.hide, 100 * DAY)))
    assert (queues.depth("default").delayed, queues.depth("high").in_flight) == (entries, 1)
