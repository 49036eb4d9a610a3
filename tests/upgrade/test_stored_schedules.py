"""Schedules that are made at run time, beside a release that knows nothing of them."""

from random import Random

import pytest

import stoker
from stoker.backends.memory import MemoryStack
from stoker.model.times import HOUR, MINUTE
from stoker.testing.driver import HOSTED, START
from tests.support.released import released, released_engine
from tests.support.table import put_on_a_table
from tests.upgrade.shop import define


@pytest.fixture
def both():
    """Today's app, with `.new` and `.old` engines on one stack. Either one's jobs add to `.ran`."""
    shop, old = define(stoker), define(released())
    old.ran = shop.ran
    shop.stack = stack = put_on_a_table(MemoryStack(shop.app._registry.queues, START.timestamp()))
    with shop.app._connection.connected(stack.backend, HOSTED) as shop.new:
        shop.old = released_engine(old.app, stack.backend)
        yield shop
    logged = {type(event).__name__ for event in stack.telemetry.events}
    assert not logged & {"Trouble", "JobFailed", "JobRetrying"}


def minute(shop, scheduler, worker):
    """Tick at second 30, and work until second 30 of the next minute."""
    clock, queues = shop.stack.clock, shop.stack.queues
    clock.time = clock.time // MINUTE * MINUTE + 30
    end = clock.time + MINUTE
    scheduler.scheduler.tick()
    while clock.time < end:
        for queue in ("default", "orders.fifo"):
            while deliveries := queues.receive(queue, most=1, wait=0, hide=720):
                if worker.executor.execute(deliveries[0]).value == "acknowledge":
                    queues.delete(deliveries[0])
        clock.sleep(5)


def stored_rows(shop):
    return {k: row for k, row in shop.stack.store.records.items() if k.startswith("schedule:")}


@pytest.mark.parametrize("seed", range(5))
def test_each_slot_runs_once_whichever_version_ticks_or_works(both, seed):
    random, put, plain = Random(seed), both.app.schedules.put, both.plain
    put("plain", plain.bind("plain"), every=60, missed="all")
    put("alone", plain.bind("alone"), every=600, overlap=False)
    put("early", plain.bind("early"), every=450, overlap=False)
    put("fifo", plain.using(queue="orders.fifo").bind("fifo"), cron="*/2 * * * *", missed="all")
    for _ in range(29):
        minute(both, *random.choices([both.new, both.old], k=2))
    minute(both, both.new, both.old)
    counts = {name: both.ran.count(name) for name in ("plain", "alone", "early", "fifo")}
    assert counts == {"plain": 30, "alone": 3, "early": 4, "fifo": 15}


def test_a_rollback_leaves_the_rows_alone_and_their_slots_are_caught_up_afterwards(both):
    both.app.schedules.put("digest", both.plain.bind("digest"), cron="10,20 * * * *")
    before = stored_rows(both)
    both.plain.using(delay=HOUR / 2).dispatch("parked")
    for _ in range(40):
        minute(both, both.old, both.old)
    assert (both.ran, stored_rows(both)) == (["parked"], before)
    minute(both, both.new, both.new)
    assert both.ran == ["parked", "digest"]


def test_overlap_is_refused_while_only_released_workers_run(both):
    call = both.plain.using(delay=130).bind("slow")
    both.app.schedules.put("slow", call, every=60, overlap=False)
    for _ in range(7):
        minute(both, both.new, both.old)
    assert both.ran == ["slow"] * 2
