"""Earlier versions list and run a unique job that is still parked, and marked as sent."""

from itertools import product

import pytest

import stoker
from stoker.backends.memory import MemoryStack
from stoker.testing.driver import HOSTED, START
from tests.support.released import aws_only, earlier_engine, released
from tests.support.table import put_on_a_table
from tests.upgrade.shop import define


@pytest.mark.parametrize("version", [released, aws_only])
@pytest.mark.parametrize(("ticks", "works"), list(product(["old", "new", None], ["old", "new"])))
def test_it_runs_once_and_frees_its_key_whichever_version_gets_it(version, ticks, works):
    new, old = define(stoker), define(version())
    old.ran = new.ran
    stack = put_on_a_table(MemoryStack(new.app._registry.queues, START.timestamp()))
    with new.app._connection.connected(stack.backend, HOSTED) as engine:
        engines = {"new": engine, "old": earlier_engine(version, old.app, stack.backend)}

        def listed(state):
            admin = earlier_engine(aws_only, define(aws_only()).app, stack.backend).admin
            return [row.id for row in admin.jobs.each(aws_only("admin.jobs").Filter(state=state))]

        job_id = new.once.dispatch("first")
        assert new.once.dispatch("second") == job_id
        assert listed("waiting") == [job_id]
        if ticks:
            engines[ticks].scheduler.tick(max_sleep=0)
        while deliveries := stack.queues.receive("default", most=1, wait=60, hide=720):
            assert engines[works].executor.execute(deliveries[0]).value == "acknowledge"
            stack.queues.delete(deliveries[0])

        assert (new.ran, listed("waiting"), listed("succeeded")) == (["first"], [], [job_id])
        assert new.once.dispatch("third") != job_id
