"""What a job costs, in numbers that do not depend on the machine."""

import sys

import pytest

from benchmarks import loads
from benchmarks.meter import Metered
from stoker import App
from stoker.testing.driver import HOSTED

PARTITION_WRITES = 1_000
JOBS_A_SECOND = 10_000


def run(jobs, **options):
    app = App()
    job, stack = app.job(loads.note, **options), Metered(app)
    with app._connection.connected(stack.backend, HOSTED) as engine:
        app.dispatch_many(job.bind(str(number)) for number in range(jobs))
        stack.drain(engine)
    return stack


@pytest.mark.parametrize("size", [10, 1_000_000])
def test_a_success_takes_three_write_units_whatever_its_message_holds(size):
    assert loads.payload(size) == {"AWS calls": 2, "Write units": 3}


@pytest.mark.parametrize("size", [2_000_000, 10_000_000])
def test_a_payload_in_s3_adds_a_fixed_cost(size):
    """Its get and delete, and the get, put and delete of the row that detects a crash on it."""
    assert loads.payload(size) == {"AWS calls": 2 + 5, "Write units": 3 + 2}


def test_a_long_id_and_group_still_take_three_write_units():
    app = App()
    job, stack = app.job(loads.note, name="n" * 60), Metered(app)
    with app._connection.connected(stack.backend, HOSTED) as engine:
        job.using(id="i" * 100, group="g" * 100).dispatch()
        stack.drain(engine)
    assert stack.store.write_units.total() == 3


@pytest.mark.parametrize("options", [{}, {"unique": "{text}"}], ids=["plain", "unique"])
def test_no_key_fills_its_partition_at_ten_thousand_jobs_a_second(options):
    jobs = 1_600
    busiest = max(run(jobs, **options).store.write_units.values())
    assert busiest / jobs * JOBS_A_SECOND < PARTITION_WRITES


def test_the_controls_are_read_once_in_five_seconds():
    app = App()
    job, stack = app.job(loads.note), Metered(app)
    with app._connection.connected(stack.backend, HOSTED) as engine:
        for _ in range(20):
            job.dispatch()
            stack.drain(engine)
            stack.clock.sleep(1)
    assert stack.calls == {"queues.send": 20, "store.put": 40, "store.get": 4}


@pytest.mark.skipif(sys.platform != "linux", reason="The load reads its memory from /proc.")
def test_a_member_of_a_batch_takes_two_calls_more_than_a_job_alone():
    alone = run(1_000).calls.total() / 1_000
    assert alone < loads.batch(1_000)["AWS calls a member"] <= alone + 2.1
