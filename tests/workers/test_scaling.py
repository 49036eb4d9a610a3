"""The decisions of a pool: how many processes, for which queue, and how soon after a crash."""

from collections import Counter
from types import SimpleNamespace

import pytest

from stoker import App
from stoker.backends.base import Outgoing
from stoker.workers.scaler import Scaler
from stoker.workers.scaling import COOL_DOWN, TARGET, Load, Plan, plan, shares
from stoker.workers.supervisor import back_off


def load(waiting, mean):
    return Load(waiting, seconds=mean, jobs=1)


@pytest.mark.parametrize(
    ("loads", "expected"),
    [
        ({"a": load(0, 60)}, {}),
        ({"a": load(1_000, 0.001)}, {}),
        ({"a": load(30, 1)}, {"a": 6}),
        ({"a": load(2, 3_600)}, {"a": 2}),
        ({"a": load(3_000, 1), "b": load(100, 10)}, {"a": 9, "b": 3}),
        ({"a": load(1_000_000, 1), "b": load(10, 1)}, {"a": 11, "b": 1}),
        ({"a": Load(waiting=10)}, {"a": 2}),
    ],
)
def test_processes_are_shared_by_time_to_clear(loads, expected):
    assert shares(loads, {}, 12) == expected


def test_with_too_few_processes_the_more_urgent_queue_wins():
    assert shares({"a": load(10, 1), "b": load(10_000, 1)}, {}, 1) == {"a": 1}


def test_a_waiting_job_gets_a_process_beside_those_that_are_busy():
    assert shares({"a": load(1, 3_600)}, {"a": 3}, 12) == {"a": 4}


@pytest.mark.parametrize(("groups", "added"), [(2, 0), (5, 3), (100, 14)])
def test_a_fifo_queue_gets_a_process_only_for_a_group_that_is_free(sqlite_url, groups, added):
    engine = App(["orders.fifo"], backend=sqlite_url)._connection.engine
    queues = engine._backend.queues
    queues.send("orders.fifo", [Outgoing(body="{}", group=f"{n % groups}") for n in range(200)])
    assert len(queues.receive("orders.fifo", most=2, wait=0, hide=3_600)) == 2
    at_once = SimpleNamespace(run=lambda _, request, then: then(request()))
    assert Scaler(engine, ["orders.fifo"], 14, at_once, now=0).plan([], 0).start.total() == added


def test_a_process_that_is_running_a_group_is_kept():
    assert shares({"a.fifo": load(1_000, 1)}, {"a.fifo": 3}, 12, {"a.fifo": 0}) == {"a.fifo": 3}


def test_a_quick_job_behind_another_queues_long_one_gets_a_process():
    stuck = load(1, 0.01).after(TARGET, waiting=1, started=0, busy=0)
    assert shares({"a": stuck}, {}, 4) == {"a": 1}
    assert shares({"a": stuck.after(2, waiting=1, started=5, busy=0.05)}, {}, 4) == {}


def test_the_mean_follows_the_latest_jobs():
    slow = Load().after(100, waiting=1, started=10, busy=100)
    assert slow.time_to_clear == 10
    assert slow.after(2, waiting=1, started=2_000, busy=2).time_to_clear < 0.002


def test_it_grows_at_once_but_only_into_the_room_that_there_is():
    assert plan(Counter(a=8), Counter(a=1), 4, Plan(), 0).start == {"a": 4}


def test_it_shrinks_only_after_an_unbroken_cool_down():
    def retired(*wanted_at):
        last = Plan()
        for wanted, now in wanted_at:
            last = plan(Counter(a=wanted), Counter(a=3), 0, last, now)
        return last.retire

    assert retired((1, 0), (1, COOL_DOWN - 1)) == {}
    assert retired((1, 0), (1, COOL_DOWN)) == {"a": 2}
    assert retired((1, 0), (3, 10), (1, COOL_DOWN)) == {}


def test_a_full_pool_makes_room_for_a_queue_that_is_behind():
    made = plan(Counter(b=1), Counter(a=4), 0, Plan(), 0)
    assert (made.start, made.retire) == ({}, {"a": 1})


def test_a_crash_loop_slows_down():
    assert [back_off(n) for n in (0, 1, 2, 3, 4, 7, 10_000)] == [0, 0, 1, 2, 4, 30, 30]
