"""Running files through the handlers, one invocation at a time, and then letting time pass."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import groupby
from typing import NamedTuple

import msgspec

from stoker.backends.aws.queue_names import DEAD_QUEUES
from stoker.backends.base import Delivery
from stoker.local import mapping, moto_state, protocol
from stoker.local.container import Container, ContainerConfig, InvocationFailed, Note, Notification
from stoker.local.files import Body, Item, SqsEvent, Tick
from stoker.local.functions import Function
from stoker.local.protocol import Identity
from stoker.model.errors import ConfigError
from stoker.model.events import JobSuspended
from stoker.model.names import suggest
from stoker.model.times import DAY, LAST_MOMENT
from stoker.storage.index import chunks

MAX_DELIVERIES = 2_000
"""Not counting the files' own. A job that comes back each minute for the whole day takes 1,440."""
_JUST_AFTER = 0.002


class Step(NamedTuple):
    """The next thing to do, and when it is due."""

    at: float
    queue: str | None
    """The queue to poll then. None if maintenance is due instead."""


class Replay:
    """Runs the items of files on the local stack, for `stoker run`."""

    def __init__(
        self, config: ContainerConfig, *, queue: str | None = None, limit: int = MAX_DELIVERIES
    ):
        """If `queue` is given, every message goes there, whatever its job or event names."""
        self._config, self._clock = replace(config, observe=self._observe), config.services.clock
        self._show = config.observe
        self._limit = self._left = limit
        self._last_input = self._clock.now()
        self._end = self._last_input + DAY
        self._scheduler = Container(self._config, config.functions.scheduler)
        self._workers: dict[Function, Container] = {}
        self.summary = self._scheduler.start()
        config.services.add_queues(queues := self.summary.queues)
        self._queue = self._queue_of(queue) if queue and ":" in queue else queue
        if queue and self._queue not in queues:
            self._scheduler.close()
            raise ConfigError(f"The app has no queue {queue!r}.{suggest(queue, queues)}")

    def close(self) -> None:
        """Kill every container."""
        for container in (self._scheduler, *self._workers.values()):
            container.close()

    def play(self, items: Sequence[Item]) -> None:
        """Feed in one file's items, and run everything that needs no waiting."""
        for are_bodies, run in groupby(items, lambda item: isinstance(item, Body)):
            if are_bodies:
                self._send([item.text for item in run if isinstance(item, Body)])
                self._work(until=self._clock.now)
                continue
            for item in run:
                if isinstance(item, SqsEvent):
                    self._deliver(item)
                elif isinstance(item, Tick):
                    with suppress(InvocationFailed):
                        self._scheduler.invoke(item.event)
                self._work(until=self._clock.now)

    @property
    def has_more(self) -> bool:
        """Whether anything is left that time alone can start."""
        return self._next() is not None

    def finish(self) -> None:
        """Let up to a day pass, or as long as a resumable job needs, running jobs when due."""
        self._work(until=lambda: self._end)
        if not (step := self._next()):
            return
        if step.at > self._end:
            why = "What is left is not due within a day."
        else:
            why = f"Stopped at {self._limit:,} deliveries beyond the files' own: see --limit."
        self._config.observe(Note(why))

    def undelivered(self) -> list[Identity]:
        """Return the jobs whose messages are still in a queue."""
        queues = (*self.summary.queues, *DEAD_QUEUES)
        left = [delivery for queue in queues for delivery in moto_state.messages(queue)]
        return [identity for identity in self._identify(left) if identity]

    def _observe(self, notification: Notification) -> None:
        """Follow a resumable job to the end of each sleep or timeout, if that costs no time."""
        match notification:
            case JobSuspended(until=until) if until and self._config.skips_sleep:
                self._end = max(self._end, until.timestamp() + DAY)
        self._show(notification)

    def _send(self, bodies: list[str]) -> None:
        defaults = [self._queue] * len(bodies) if self._queue else self._default_queues(bodies)
        for queue, body in zip(defaults, bodies, strict=True):
            moto_state.send(queue, body)
        self._last_input = self._clock.now()

    def _deliver(self, event: SqsEvent) -> None:
        defaults = self._default_queues([record["body"] for record in event.records])
        queues = [
            self._queue or self._queue_of(record.get("eventSourceARN") or "") or default
            for record, default in zip(event.records, defaults, strict=True)
        ]
        worker = self._worker(queues[0])
        send = partial(moto_state.send_and_receive, hide=mapping.visibility(worker.function))
        mapping.deliver(worker, list(map(send, queues, event.records)))

    def _queue_of(self, arn: str) -> str | None:
        """An event saved from any stack names a queue as `<stack>-<queue>`."""
        name = f"-{arn.replace('/', ':').rpartition(':')[2]}"
        named = [queue for queue in self.summary.queues if name.endswith(f"-{queue}")]
        return max(named, key=len, default=None)

    def _default_queues(self, bodies: list[str]) -> list[str]:
        """Each job's own queue, unless a job consumes it: a message there would be read as data."""
        queues = self.summary.queues
        usable = [queue for queue in queues if queue not in self.summary.consumed] or queues
        asked = (Delivery(queue="", message_id="", body=body, sent=0) for body in bodies)
        return [
            it.queue if it and it.queue in usable else usable[0] for it in self._identify(asked)
        ]

    def _identify(self, deliveries: Iterable[Delivery]) -> list[Identity | None]:
        answers = (self._scheduler.ask(protocol.Identify(it)) for it in chunks(deliveries, 500))
        return [it for answer in answers for it in msgspec.convert(answer, list[Identity | None])]

    def _work(self, until: Callable[[], float]) -> None:
        while (step := self._next()) and step.at <= until():
            # The files' own messages do not count, so a runaway job cannot keep them from running.
            if step.queue is None or step.at > self._last_input:
                if not self._left:
                    return
                self._left -= 1
            self._wait_until(step.at)
            if step.queue:
                self._poll(step.queue)
            else:  # Not a whole tick, or a skipped day would run a day's schedules.
                with suppress(InvocationFailed):
                    self._scheduler.perform(protocol.RunMaintenance())

    def _next(self) -> Step | None:
        moments = [
            *((moto_state.next_message(queue), queue) for queue in self.summary.queues),
            *((moto_state.next_message(queue), None) for queue in DEAD_QUEUES),
            (moto_state.next_parked(), None),
        ]
        # A job that waits for a signal with no timeout is parked until the last moment.
        steps = (Step(at, queue) for at, queue in moments if at is not None and at < LAST_MOMENT)
        return min(steps, key=lambda step: step.at, default=None)

    def _wait_until(self, moment: float) -> None:
        if (wait := moment - self._clock.now()) <= 0:
            return
        if self._config.skips_sleep:
            self._clock.skip(wait + _JUST_AFTER)
            self._config.observe(protocol.Skipped(wait))
        else:
            self._clock.sleep(wait + _JUST_AFTER)

    def _poll(self, queue: str) -> None:
        worker = self._worker(queue)
        if records := mapping.receive(self._config.services, queue, worker.function):
            mapping.deliver(worker, records)

    def _worker(self, queue: str) -> Container:
        function = self._config.functions.worker(queue)
        worker = self._workers.setdefault(function, Container(self._config, function))
        worker.start()
        return worker
