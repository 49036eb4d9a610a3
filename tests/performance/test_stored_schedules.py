"""What stored schedules cost a tick on AWS, in requests and on a virtual clock."""

from collections import Counter
from math import ceil

import pytest
from msgspec.structs import replace

from benchmarks.meter import SECOND_ZERO, Metered
from benchmarks.stored_schedules import fill
from stoker import App
from stoker.backends.aws.sharding import SHARDS, ShardedStore
from stoker.backends.system import THREADS
from stoker.model.times import HOUR, MINUTE
from stoker.process.timeouts import Deadline
from stoker.testing.driver import HOSTED

LATENCY = 0.010


class Timed:
    """An app whose requests each take 10 ms of virtual time, 16 of them side by side."""

    def __init__(self, idle=0, due=0, in_code=0, **options):
        self.app = app = App()
        self.job = app.job(lambda number: None, name="task")
        for number in range(in_code):
            app.schedule(f"code:{number}", self.job.bind(number), every=60, **options)
        self.stack = stack = Metered(app)
        fill(app, self.job, stack, idle=idle, due=due, **options)
        self.sends = []
        stack.after_call = self._wait
        stack.calls.clear()
        store = ShardedStore(stack.backend.store.table, self._side_by_side)
        self.backend = replace(stack.backend, store=store, parallel=self._side_by_side)

    def tick(self, limit=180):
        with self.app._connection.connected(self.backend, HOSTED) as engine:
            engine.scheduler.tick(Deadline(self.stack.clock.now() + limit))
        return self.stack.calls

    def _wait(self, call):
        self.stack.clock.sleep(LATENCY)
        if call == "queues.send":
            self.sends.append(self.stack.clock.now())

    def _side_by_side(self, action, items):
        clock, results = self.stack.clock, []
        free = [clock.time] * THREADS
        for item in items:
            clock.time = free.pop(free.index(min(free)))
            results.append(action(item))
            free.append(clock.time)
        clock.time = max(free)
        return results


def test_an_app_with_none_pays_one_read_a_tick():
    timed, keys = Timed(), []
    get = timed.stack.store.get
    timed.stack.store.get = lambda key: keys.append(key) or get(key)
    calls = timed.tick()
    assert [key for key in keys if key.startswith("schedules")] == ["schedules-in-use:stack"]
    assert calls["store.places"] == 3 * SHARDS  # Parked jobs, waitlists and the daily sweep.


def test_a_tick_with_none_due_reads_no_schedule_and_does_not_sleep():
    timed = Timed(idle=1_000)
    assert timed.tick() - Timed().tick() == Counter({"store.places": SHARDS})
    assert timed.stack.clock.now() < SECOND_ZERO - 25


@pytest.mark.parametrize(("total", "due"), [(10_000, 100), (100_000, 1_000)])
def test_a_tick_costs_the_same_whatever_is_not_due_and_sends_within_two_seconds(total, due):
    timed = Timed(idle=total - due, due=due)
    calls = timed.tick()
    assert calls == Timed(due=due).tick()
    assert timed.stack.queues.depth("default").waiting == due
    assert SECOND_ZERO < min(timed.sends) <= max(timed.sends) < SECOND_ZERO + 0.1
    assert calls.total() < 2.2 * due + 140 + SHARDS


@pytest.mark.parametrize("kind", ["due", "in_code"])
def test_slots_without_overlap_take_two_writes_each_before_the_last_is_sent(kind):
    timed = Timed(**{kind: 1_000}, overlap=False)
    calls = timed.tick()
    assert timed.stack.queues.depth("default").waiting == 1_000
    assert calls["queues.send"] == 100
    assert calls["store.get"] < 20
    requests_in_turn = round((max(timed.sends) - SECOND_ZERO) / LATENCY)
    assert requests_in_turn <= 2 * ceil(1_000 / THREADS) + ceil(100 / THREADS) + 2
    keys = Counter(key.partition(":")[0] for key in timed.stack.store.records)
    assert (keys["job"], keys["unique"]) == (1_000, 1_000)


def test_a_tick_that_starts_at_the_last_moment_still_sends_within_two_seconds():
    timed = Timed(due=1_000)
    timed.stack.clock.time = SECOND_ZERO - 0.01
    timed.tick()
    assert timed.stack.queues.depth("default").waiting == 1_000
    assert max(timed.sends) < SECOND_ZERO + 1


def test_a_backlog_spans_ticks_and_delays_no_other_schedule():
    timed = Timed(due=20, cron="* * * * *", missed="all")
    clock, queues = timed.stack.clock, timed.stack.queues
    clock.sleep(20 * HOUR)
    with timed.app._connection.connected(timed.backend, HOSTED):
        timed.app.schedules.put("punctual", timed.job.using(group="p").bind(0), every=60)
    zero = SECOND_ZERO + 20 * HOUR
    clock.time = zero - 2.5
    timed.tick(limit=7)
    messages = queues.queues["default"].messages.values()
    assert clock.now() < zero + 4.6
    assert [m.sent for m in messages if m.entry.group == "p"] == [pytest.approx(zero, abs=0.1)]
    assert len(messages) < 20 * 1_200

    clock.time = zero + MINUTE - 30
    timed.tick()
    bodies = [message.entry.body for message in messages]
    assert len(bodies) == len(set(bodies)) == 20 * 1_202 + 2
