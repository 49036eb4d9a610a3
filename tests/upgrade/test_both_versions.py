"""During a deploy, either version's worker or scheduler may get any piece of work."""

from collections import Counter
from random import Random

import pytest

import stoker
from stoker.backends.memory import MemoryStack
from stoker.testing.driver import HOSTED, START
from tests.support.released import connect_released, released, released_engine
from tests.support.table import put_on_a_table
from tests.upgrade.shop import BIG, define


@pytest.mark.parametrize("seed", range(10))
def test_each_job_runs_once_whichever_version_gets_it(seed):
    random, new, old = Random(seed), define(stoker), define(released())
    old.ran = new.ran
    stack = put_on_a_table(MemoryStack(new.app._registry.queues, START.timestamp()))
    with (
        new.app._connection.connected(stack.backend, HOSTED) as engine,
        connect_released(old.app, stack.backend),
    ):
        shop = random.choice([new, old])
        app, plain = shop.app, shop.plain
        members = [shop.locked.bind(f"member {n}") for n in range(5)] + [plain.bind("big", BIG)]
        links = [plain.bind("first"), app.batch(members, then=plain.bind("then"))]
        named = {"id": "import"} if shop is new else {}
        app.chain(*links, plain.using(delay=3_600).bind("last", BIG), **named).dispatch()
        app.dispatch_many(shop.slow.bind(f"rate {n}") for n in range(5))

        queues = stack.queues
        engines = [engine, released_engine(old.app, stack.backend)]
        for _ in range(300):
            random.choice(engines).scheduler.tick(max_sleep=0)
            while deliveries := queues.receive("default", most=1, wait=60, hide=720):
                if random.choice(engines).executor.execute(deliveries[0]).value == "acknowledge":
                    queues.delete(deliveries[0])
            if len(new.ran) == 14:
                break

    assert Counter(Counter(new.ran).values()) == {1: 14}
    logged = {type(event).__name__ for event in stack.telemetry.events}
    assert not logged & {"Trouble", "JobFailed", "JobRetrying"}
