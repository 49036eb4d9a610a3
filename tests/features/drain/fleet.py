"""Many workers and a scheduler on virtual time, where every call to AWS takes 10 ms."""

import json
from collections import Counter, deque
from contextlib import nullcontext
from contextvars import Context
from heapq import heappop, heappush
from itertools import count
from types import SimpleNamespace

from greenlet import getcurrent, greenlet
from msgspec.structs import replace

from stoker import StackError
from stoker.backends.aws.sharding import ShardedStore
from stoker.backends.memory import MemoryStack
from stoker.engine import Engine
from stoker.testing.driver import HOSTED
from tests.support.table import put_on_a_table

START = 1_893_456_000.0
CALL = 0.01
THREADS = 16
VISIBILITY = 720


class Fleet:
    """Runs an app's real engine in every worker. A job calls `fleet.work(seconds)` to take time."""

    def __init__(self, app, *, workers=20, index_lag=0, queue_lag=0, seed=1):
        self.app = app
        self.stack = put_on_a_table(MemoryStack(app._registry.queues, START, seed))
        self.stack.telemetry.scope = lambda keys: nullcontext()
        self.engine = Engine(app._registry, self.stack.backend, HOSTED)
        """For producers and operators, whose calls take no time."""
        self.calls = Counter()
        self.deliveries = Counter()
        """By job id. Timer messages count under None."""
        self.spans = []
        """When each attempt began and ended, in seconds from the start."""
        self.versions = [lambda backend: Engine(app._registry, backend, HOSTED)]
        """What makes the engine of each version that is live. An invocation gets any of them."""
        self.table_outage = (0, 0)
        """From when until when the table fails, in seconds from the start."""
        self._agenda, self._order = [], count()
        self._free, self._queue_lag = workers, queue_lag
        self._engines = {}
        self._hub = getcurrent()
        self._backend = replace(
            self.stack.backend,
            **{name: _Slow(self, name) for name in ("queues", "blobs")},
            store=ShardedStore(_Slow(self, "store"), self._parallel),
            clock=SimpleNamespace(
                now=self.stack.clock.now, sleep=self.sleep, synchronize=self.stack.clock.synchronize
            ),
            parallel=self._parallel,
        )
        if index_lag:
            self._delay_the_index(index_lag)
        self._spawn(self._tick_each_minute)

    @property
    def elapsed(self):
        return self.stack.clock.time - START

    def connected(self):
        return self.app._connection.connected(self.stack.backend, HOSTED)

    def work(self, seconds):
        began = self.elapsed
        self.sleep(seconds)
        self.spans.append((began, self.elapsed))

    def run(self, until, *, within=1e6):
        """Until a condition holds, or for so many seconds."""
        clock, end = self.stack.clock, self.stack.clock.time + within
        while not until() and clock.time < end:
            visible = self._hand_out()
            if visible < self._agenda[0][0]:
                clock.time = min(visible, end)
            elif self._agenda[0][0] > end:
                clock.time = end
            else:
                clock.time, _, resume = heappop(self._agenda)
                resume()

    def drain(self, jobs, *, within=1e6):
        self.run(lambda: len(self.spans) >= jobs, within=within)
        assert len(self.spans) == jobs

    def sleep(self, seconds):
        self._after(seconds, getcurrent().switch)
        self._hub.switch()

    def _after(self, seconds, action):
        at = self.stack.clock.time + max(seconds, 1e-6)
        heappush(self._agenda, (at, next(self._order), action))

    def _spawn(self, action):
        task = greenlet(action, parent=self._hub)
        task.gr_context = Context()
        self._after(0, task.switch)

    def _hand_out(self):
        """Give visible messages to free workers. Returns when a free one would next get any."""
        queues, soonest = self.stack.queues, float("inf")
        for name in self.app._registry.queues:
            while self._free and (first := queues.queues[name].first()):
                if first.visible > self.stack.clock.time:
                    soonest = min(soonest, first.visible)
                    break
                for delivery in queues.receive(name, most=1, wait=0, hide=VISIBILITY):
                    self._free -= 1
                    self._spawn(lambda delivery=delivery: self._invoke(delivery))
        return soonest if self._free else float("inf")

    def _invoke(self, delivery):
        self.sleep(CALL + self._queue_lag)
        self.deliveries[_job_id(delivery)] += 1
        if self._process().executor.execute(delivery).value == "acknowledge":
            self._backend.queues.delete(delivery)
        self._free += 1

    def _tick_each_minute(self):
        while True:
            self.sleep(60 - (self.elapsed - 30) % 60)
            self._process().scheduler.tick()

    def _process(self):
        make = self.stack.backend.random.choice(self.versions)
        if make not in self._engines:
            engine = self._engines[make] = make(self._backend)
            # Timeouts use signals, which do not follow the virtual clock.
            engine._timeouts.limit = lambda seconds, action, *hooks: action()
        return self._engines[make]

    def _parallel(self, action, items):
        if len(items) < 2:
            return [action(item) for item in items]
        waiting, results, parent = deque(enumerate(items)), [None] * len(items), getcurrent()
        running, errors = min(THREADS, len(items)), []

        def thread():
            nonlocal running
            while waiting:
                position, item = waiting.popleft()
                try:
                    results[position] = action(item)
                except StackError as error:
                    errors.append(error)
            running -= 1
            if not running:
                self._after(0, parent.switch)

        for _ in range(running):
            self._spawn(thread)
        self._hub.switch()
        if errors:
            raise errors[0]
        return results

    def _delay_the_index(self, lag):
        store, lagging = self.stack.store, type(self.stack.store)()
        put, delete, store.places = store.put, store.delete, lagging.places

        def mirror(key):
            record = store.get(key)

            def apply():
                if old := lagging.get(key):
                    lagging.delete(key, old.version)
                if record:
                    lagging.put(record, None)

            self._after(lag, apply)

        store.put = lambda record, seen: (put(record, seen), mirror(record.key))[0]
        store.delete = lambda key, version: (delete(key, version), mirror(key))[0]


class _Slow:
    """An adapter whose calls take effect halfway through their time."""

    def __init__(self, fleet, name):
        self._fleet, self._name = fleet, name

    def __getattr__(self, method):
        fleet = self._fleet

        def call(*args, **kwargs):
            fleet.calls[f"{self._name}.{method}"] += 1
            fleet.sleep(CALL / 2)
            try:
                began, ends = fleet.table_outage
                if self._name == "store" and began < fleet.elapsed < ends:
                    raise StackError("AWS answered InternalServerError.")
                return getattr(getattr(fleet.stack, self._name), method)(*args, **kwargs)
            finally:
                fleet.sleep(CALL / 2)

        return call


def _job_id(delivery):
    message = json.loads(delivery.body)
    return message.get("id") or message.get("wakes")
