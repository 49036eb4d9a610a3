"""The test harness: it delivers an app's messages, and moves its clock."""

import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from datetime import UTC, datetime
from functools import partial
from math import inf
from typing import Any, TypeVar

import msgspec

from stoker.admin.status import TimelineEntry
from stoker.api.app import App, connection_of
from stoker.api.resources import Resource
from stoker.backends.base import Outgoing
from stoker.backends.memory import MemoryStack
from stoker.dispatch.parking import HORIZON, WAKE_UP, WakeUp
from stoker.engine import Engine, EngineOptions
from stoker.execution.job import Reply
from stoker.features.limits.waitlist_rows import WAITLISTS
from stoker.features.steps.rows import JOURNALS, JournalRow
from stoker.model.job import PARKED, JobRow
from stoker.model.names import is_fifo
from stoker.model.times import DAY, MINUTE, Duration, moment, next_minute, seconds, to_datetime
from stoker.serialization import wire
from stoker.storage.pauses import ControlsRow
from stoker.testing.assertions import Assertions
from stoker.testing.crashes import Crashes

T = TypeVar("T")
_Guard = Callable[[], AbstractContextManager[None]]

START = datetime(2030, 1, 1, tzinfo=UTC)
VISIBILITY = 12 * MINUTE
DELIVERIES = 1_000_000
HOSTED = EngineOptions(hard_kill=False)
"""A test must not end its process, and pytest uses the same timer as the hard kill."""


class Harness(Assertions):
    """Runs an app's jobs in a test, on the memory back end."""

    def __init__(self, engine: Engine, stack: MemoryStack, exits: ExitStack) -> None:
        super().__init__(engine, stack)
        self.stack = stack
        self.max_deliveries = DELIVERIES
        """More than this in one call is taken for a job that never stops."""
        self._exits = exits
        self._crashes = Crashes(stack)

    @property
    def now(self) -> datetime:
        """The time on the harness's clock."""
        return to_datetime(self.stack.clock.now())

    def drain(self) -> None:
        """Run all that is due now, and all that this makes due. The clock stands still."""
        self._run(until=self.stack.clock.now())

    def advance(self, duration: Duration, *, ticks: bool = False) -> None:
        """Move the clock, running each job as it comes due. With `ticks`, schedules run too."""
        clock = self.stack.clock
        end = clock.now() + seconds(duration, "duration")
        while ticks and (second_zero := next_minute(clock.now())) <= end:
            self._run(until=max(clock.now(), second_zero - 1))
            self.tick()
            self._run(until=max(clock.now(), second_zero))
        self._run(until=end)

    def finish(self, within: Duration = 365 * DAY) -> None:
        """Move the clock through every delay and back-off, until no job is left waiting.

        Sleeps end and waits time out. A job that waits for a signal with no timeout is left.
        """
        self._run(until=self.stack.clock.now() + seconds(within, "within"), stop_when_idle=True)

    def skip_sleeps(self) -> None:
        """Run what is due, and move the clock through each `steps.sleep` until no job sleeps."""
        self.drain()
        while (until := self._next_waking()) < inf:
            self._run(until=until)

    def signal(self, job_id: str, name: str, value: object = True) -> None:
        """Send a job a signal, as `App.signal` does, and run all that is then due."""
        self.engine.admin.signal(job_id, name, value)
        self.drain()

    def crash_at(self, name: str, *, saved: bool = False) -> None:
        """Kill the worker that next saves the checkpoint with this name, and record no outcome.

        By default the checkpoint is lost, so a step's function has run and will run again. With
        `saved`, the worker dies just after saving it. `finish` then reaches the job's next try.
        """
        self._crashes.plan(name, saved=saved)

    def spend(self, duration: Duration) -> None:
        """Move the clock from inside a job, as if its work had taken this long."""
        self.stack.clock.sleep(seconds(duration, "duration"))

    def timeline(self, job_id: str) -> list[TimelineEntry]:
        """A resumable job's steps, cursors, sleeps, waits and unread signals, oldest first."""
        return self.engine.admin.details(self.job(job_id)).timeline

    def tick(self) -> None:
        """Run the scheduler once. If something is due next minute, the clock moves to it."""
        with _as_in_a_worker() as guarded, guarded():
            self.engine.scheduler.tick()

    def send(self, body: object, *, queue: str = "default", group: str | None = None) -> str:
        """Put a body on a queue as any producer could: text as it is, anything else as JSON."""
        text = body if isinstance(body, str) else wire.dumps(body)
        group = group or ("default" if is_fifo(queue) else None)
        return self.stack.queues.add(queue, Outgoing(body=text, group=group))

    def commit(self, *items: dict[str, Any]) -> None:
        """Commit items from `Call.transaction_item`, as the app's own transaction would."""
        for item in items:
            self.stack.store.put(item["Put"], None)

    def override(self, resource: Resource[T], value: T) -> T:
        """Have a resource give this value until the harness closes."""
        # Its state is swapped, not its methods, since the app may hold a reference to `get`.
        self._exits.callback(setattr, resource, "__dict__", vars(resource))
        resource.__dict__ = vars(Resource(lambda: value, "container"))
        return value

    def job(self, job_id: str) -> JobRow:
        """The stored row of a job: its state, tries, fault and history."""
        return self.engine.admin.jobs.require(job_id)

    def retry(self, job_id: str) -> None:
        """Retry a failed job, as `stoker failed retry` does."""
        self.engine.admin.jobs.retry(job_id)

    def _run(self, until: float, *, stop_when_idle: bool = False) -> None:
        clock, maintenance_due = self.stack.clock, True
        with _as_in_a_worker() as guarded:
            for _ in range(self.max_deliveries):
                if self._deliver_one(guarded):
                    continue
                if maintenance_due or self._next_maintenance() <= clock.now():
                    self.engine.scheduler.maintain()
                    maintenance_due = False
                    if self._next_message() <= clock.now():
                        continue
                due = self._next_maintenance()
                if stop_when_idle and due == inf and self._has_only_timers():
                    return
                # Maintenance that is still due has failed, and a tick would try again in a minute.
                upcoming = min(
                    self._next_message(), due if due > clock.now() else clock.now() + MINUTE
                )
                if upcoming > until:
                    clock.time = clock.time if stop_when_idle else max(clock.time, until)
                    return
                maintenance_due, clock.time = due == upcoming, max(clock.time, upcoming)
        raise AssertionError(f"Jobs were still running after {self.max_deliveries:,} deliveries.")

    def _deliver_one(self, guarded: _Guard) -> bool:
        queues = self.stack.queues
        for queue in self.engine.registry.queues:
            for delivery in queues.receive(queue, most=1, wait=0, hide=VISIBILITY):
                reply = Reply.KEEP
                with guarded(), self._crashes.survived():
                    reply = self.engine.executor.execute(delivery)
                if reply is Reply.ACKNOWLEDGE:
                    queues.delete(delivery)
                return True
        return False

    def _next_message(self) -> float:
        firsts = (self.stack.queues.queues[name].first() for name in self.engine.registry.queues)
        return min((first.visible for first in firsts if first), default=inf)

    def _next_waking(self) -> float:
        """When the first sleep that is still under way ends."""
        store, now = self.stack.store, self.stack.clock.now()
        records = (store.records[position.key] for position in store.index[JOURNALS])
        ends = (
            checkpoint.until
            for journal in (msgspec.json.decode(one.data, type=JournalRow) for one in records)
            for checkpoint in journal.checkpoints.values()
            if checkpoint.kind == "sleep" and checkpoint.until > now
            if not self.job(journal.id).is_finished
        )
        return min(ends, default=inf) + 1  # A message is delayed by whole seconds.

    def _has_only_timers(self) -> bool:
        """Whether every message left is a waitlist's timer, which runs no job."""
        queues = (self.stack.queues.queues[name] for name in self.engine.registry.queues)
        wakes = (
            m.entry.attributes.get(WAKE_UP) for queue in queues for m in queue.messages.values()
        )
        return all(wake and msgspec.json.decode(wake, type=WakeUp).waitlist for wake in wakes)

    def _next_waitlist_check(self) -> float:
        """A tick looks at an overdue waitlist each minute."""
        index, now = self.stack.store.index, self.stack.clock.now()
        checks = (position.at for position in index[WAITLISTS])
        return min((at if at > now else next_minute(now) for at in checks), default=inf)

    def _next_maintenance(self) -> float:
        stack, now = self.stack, self.stack.clock.now()
        parked = stack.store.index[PARKED][:1]
        dead_queues = stack.backend.limits.dead_letter_queues(self.engine.registry.queues)
        dead = (stack.queues.queues[name].first() for name in dead_queues)
        record = stack.store.records.get(ControlsRow.key("stack"))
        controls = msgspec.json.decode(record.data, type=ControlsRow) if record else ControlsRow()
        resumptions = [*controls.paused.values(), controls.down_until or 0]
        moments = (
            *(position.at - HORIZON + 1 for position in parked),
            *(letter.visible for letter in dead if letter),
            *(at for at in resumptions if at > now),
            self._next_waitlist_check() if parked else inf,
        )
        return min(moments, default=inf)


@contextmanager
def harness(app: App, *, now: datetime = START) -> Iterator[Harness]:
    """Connect an app to a stack in memory, for the length of a `with` block."""
    connection = connection_of(app)
    stack = MemoryStack(connection.registry.queues, moment(now, "now"))
    with connection.connected(stack.backend, HOSTED) as engine, ExitStack() as exits:
        jobs = Harness(engine, stack, exits)
        yield jobs
        jobs._crashes.require_happened()


@contextmanager
def _as_in_a_worker() -> Iterator[_Guard]:
    """Prepare the test's thread to run jobs. Yields what to wrap each delivery in."""
    with _outside_any_loop() as is_async_test:
        if "django.db" in sys.modules and sys.modules["django.conf"].settings.configured:
            from stoker.testing.django import savepoints, sharing_transactions

            with sharing_transactions(is_async_test=is_async_test) as shared:
                yield partial(savepoints, shared)
        else:
            yield nullcontext


@contextmanager
def _outside_any_loop() -> Iterator[bool]:
    """Hide an async test's loop, which would keep Stoker's from running. True if there is one."""
    asyncio = sys.modules.get("asyncio")
    loop = asyncio and asyncio._get_running_loop()
    if asyncio and loop:
        asyncio._set_running_loop(None)
    try:
        yield bool(loop)
    finally:
        if asyncio and loop:
            asyncio._set_running_loop(loop)
