"""Running files through the handlers, one invocation at a time, and then letting time pass."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from functools import partial
from itertools import groupby
from typing import NamedTuple, Self

import msgspec

from stoker.backends.base import Delivery
from stoker.local import mapping, moto_state, protocol
from stoker.local.container import Container, NoAnswer, Note, Site
from stoker.local.files import Body, Item, SqsEvent, Tick
from stoker.local.functions import Function
from stoker.local.protocol import Identity
from stoker.model.errors import ConfigError
from stoker.model.names import suggest
from stoker.model.times import DAY
from stoker.registry import DEAD_QUEUES
from stoker.storage.index import chunks

MOST_DELIVERIES = 2_000
"""Beyond the files' own. A job that comes back each minute for the whole day takes 1,440."""
_JUST_AFTER = 0.002


class Step(NamedTuple):
    at: float
    queue: str | None
    """The queue to poll then. None if it is housekeeping that is due."""


class Replay:
    def __init__(self, site: Site, *, queue: str | None = None, limit: int = MOST_DELIVERIES):
        """`queue` takes every message, in place of the queue that its job or its event names."""
        self._site, self._clock = site, site.services.clock
        self._limit = self._left = limit
        self._fed = self._clock.now()
        self._end = self._fed + DAY
        self._scheduler = Container(site, site.functions.scheduler)
        self._workers: dict[Function, Container] = {}
        self.outline = self._scheduler.start()
        site.services.add_queues(queues := self.outline.queues)
        self._queue = self._queue_of(queue) if queue and ":" in queue else queue
        if queue and self._queue not in queues:
            self._scheduler.stop()
            raise ConfigError(f"The app has no queue {queue!r}.{suggest(queue, queues)}")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        for container in (self._scheduler, *self._workers.values()):
            container.stop()

    def play(self, items: Sequence[Item]) -> None:
        """Feed one file, and do all that then needs no waiting."""
        for are_bodies, run in groupby(items, lambda item: isinstance(item, Body)):
            if are_bodies:
                self._send([item.text for item in run if isinstance(item, Body)])
                self._work(until=self._clock.now)
                continue
            for item in run:
                if isinstance(item, SqsEvent):
                    self._deliver(item)
                elif isinstance(item, Tick):
                    with suppress(NoAnswer):
                        self._scheduler.invoke(item.event)
                self._work(until=self._clock.now)

    @property
    def has_more(self) -> bool:
        return self._next() is not None

    def finish(self) -> None:
        self._work(until=lambda: self._end)
        if not (step := self._next()):
            return
        if step.at > self._end:
            why = "What is left is not due within a day."
        else:
            why = f"Stopped at {self._limit:,} deliveries beyond the files' own: see --limit."
        self._site.observe(Note(why))

    def undelivered(self) -> list[Identity]:
        queues = (*self.outline.queues, *DEAD_QUEUES)
        left = [delivery for queue in queues for delivery in moto_state.messages(queue)]
        return [identity for identity in self._identify(left) if identity]

    def _send(self, bodies: list[str]) -> None:
        homes = [self._queue] * len(bodies) if self._queue else self._homes(bodies)
        for queue, body in zip(homes, bodies, strict=True):
            moto_state.send(queue, body)
        self._fed = self._clock.now()

    def _deliver(self, event: SqsEvent) -> None:
        homes = self._homes([record["body"] for record in event.records])
        queues = [
            self._queue or self._queue_of(record.get("eventSourceARN") or "") or home
            for record, home in zip(event.records, homes, strict=True)
        ]
        worker = self._worker(queues[0])
        send = partial(moto_state.send_and_receive, hide=mapping.visibility(worker.function))
        mapping.deliver(worker, list(map(send, queues, event.records)))

    def _queue_of(self, arn: str) -> str | None:
        """An event saved from any stack names a queue as `<stack>-<queue>`."""
        name = f"-{arn.replace('/', ':').rpartition(':')[2]}"
        named = [queue for queue in self.outline.queues if name.endswith(f"-{queue}")]
        return max(named, key=len, default=None)

    def _homes(self, bodies: list[str]) -> list[str]:
        """Each job's own queue, unless a job consumes it: a message there would be mere data."""
        queues = self.outline.queues
        usable = [queue for queue in queues if queue not in self.outline.consumed] or queues
        asked = (Delivery(queue="", message_id="", body=body, sent=0) for body in bodies)
        return [
            it.queue if it and it.queue in usable else usable[0] for it in self._identify(asked)
        ]

    def _identify(self, deliveries: Iterable[Delivery]) -> list[Identity | None]:
        answers = (self._scheduler.ask(protocol.Identify(it)) for it in chunks(deliveries, 500))
        return [it for answer in answers for it in msgspec.convert(answer, list[Identity | None])]

    def _work(self, until: Callable[[], float]) -> None:
        while (step := self._next()) and step.at <= until():
            # The files' own messages are free, so that one runaway cannot keep them from running.
            if step.queue is None or step.at > self._fed:
                if not self._left:
                    return
                self._left -= 1
            self._wait_until(step.at)
            if step.queue:
                self._poll(step.queue)
            else:  # Not a whole tick, or a skipped day would run a day's schedules.
                with suppress(NoAnswer):
                    self._scheduler.perform(protocol.DoChores())

    def _next(self) -> Step | None:
        moments = [
            *((moto_state.next_message(queue), queue) for queue in self.outline.queues),
            *((moto_state.next_message(queue), None) for queue in DEAD_QUEUES),
            (moto_state.next_parked(), None),
        ]
        steps = (Step(at, queue) for at, queue in moments if at is not None)
        return min(steps, key=lambda step: step.at, default=None)

    def _wait_until(self, moment: float) -> None:
        if (wait := moment - self._clock.now()) <= 0:
            return
        if self._site.skips_sleep:
            self._clock.skip(wait + _JUST_AFTER)
            self._site.observe(protocol.Skipped(wait))
        else:
            self._clock.sleep(wait + _JUST_AFTER)

    def _poll(self, queue: str) -> None:
        worker = self._worker(queue)
        if records := mapping.receive(self._site.services, queue, worker.function):
            mapping.deliver(worker, records)

    def _worker(self, queue: str) -> Container:
        function = self._site.functions.worker(queue)
        worker = self._workers.setdefault(function, Container(self._site, function))
        worker.start()
        return worker
