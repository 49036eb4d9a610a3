"""The memory queues enforce the limits that they are given, and no others."""

import pytest

from stoker.backends.base import Depth, Outgoing
from stoker.backends.limits import Limits
from stoker.backends.memory import MemoryStack
from stoker.model.times import DAY


@pytest.fixture
def stack():
    return MemoryStack(["default", "orders.fifo"], now=0, limits=Limits(retention=DAY))


def test_a_batch_can_have_any_size_and_any_delay(stack):
    assert stack.queues.send("default", [Outgoing(body="x" * 100_000, delay=DAY)] * 11) == {}
    assert stack.queues.depth("default") == Depth(waiting=0, in_flight=0, delayed=11)


def test_a_fifo_message_needs_a_group_but_no_deduplication_id(stack):
    entries = [Outgoing(body="x", group="g"), Outgoing(body="x")]
    assert stack.queues.send("orders.fifo", entries) == {1: "MissingParameter"}


def test_a_message_neither_expires_nor_becomes_a_dead_letter(stack):
    stack.queues.send("default", [Outgoing(body="x")])
    for _ in range(200):
        [delivery] = stack.queues.receive("default", most=1, wait=0, hide=30)
        stack.queues.hide(delivery, DAY)
        stack.clock.sleep(DAY)
    assert delivery.receives == 200
