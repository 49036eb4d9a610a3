"""The containers of one version of an app, each fed by a thread: pollers, and a ticker."""

import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Self

from stoker.local import mapping
from stoker.local.container import Broke, Container, NoAnswer, Site
from stoker.model.times import MINUTE, rfc3339

CONCURRENCY = 2
"""Containers for each queue: the least that Lambda lets a mapping have."""
TICK_SECOND = 50
"""Late in the minute, so that a tick waiting for second zero seldom holds code since edited."""


class Fleet:
    """Each queue has containers of its own, so that none can starve another."""

    def __init__(self, site: Site, concurrency: int = CONCURRENCY, *, ticks: bool = True) -> None:
        """Loads the app, and creates its queues. Raises `NoAnswer` if it cannot be loaded."""
        self._site = site
        self._retired = threading.Event()
        self._threads: list[threading.Thread] = []
        self._containers: list[Container] = []
        scheduler = Container(site, site.functions.scheduler)
        self.outline = scheduler.start()
        site.services.add_queues(self.outline.queues)
        if ticks:
            self._employ(scheduler, self._tick)
        else:
            scheduler.stop()
        for queue in self.outline.queues * concurrency:
            self._employ(Container(site, site.functions.worker(queue)), partial(self._poll, queue))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.stop()

    @property
    def pids(self) -> list[int]:
        return [child.process.pid for it in self._containers if (child := it.child)]

    @property
    def is_working(self) -> bool:
        return any(thread.is_alive() for thread in self._threads)

    def retire(self) -> None:
        """Take no more work. Each container ends when its invocation has."""
        self._retired.set()

    def stop(self) -> None:
        """End every container now."""
        self.retire()
        self._site = replace(self._site, observe=lambda news: None)
        for container in self._containers:
            container.site = self._site  # A death that was asked for is no news.
        while self.is_working:
            for container in self._containers:
                if child := container.child:
                    child.kill()
            time.sleep(0.02)

    def _employ(self, container: Container, step: Callable[[Container], None]) -> None:
        def work() -> None:
            with container:
                while not self._retired.is_set():
                    try:
                        step(container)
                    except Exception as error:  # Such as a queue that someone has deleted.
                        self._site.observe(Broke(str(error)))
                        self._retired.wait(5)

        self._containers.append(container)
        self._threads.append(thread := threading.Thread(target=work, daemon=True))
        thread.start()

    def _poll(self, queue: str, container: Container) -> None:
        services = self._site.services
        if not (records := mapping.receive(services, queue, container.function, wait=1)):
            return
        if self._retired.is_set():
            mapping.hand_back(services, records)
            return
        try:
            container.start()
        except NoAnswer:
            mapping.hand_back(services, records)
            raise
        mapping.deliver(container, records)

    def _tick(self, container: Container) -> None:
        clock = self._site.services.clock
        minute = clock.now() // MINUTE * MINUTE
        if self._rest_until(minute + TICK_SECOND):
            with suppress(NoAnswer):
                container.invoke(tick_event(clock.now()))
            self._rest_until(minute + MINUTE)

    def _rest_until(self, moment: float) -> bool:
        while self._site.services.clock.now() < moment and not self._retired.wait(0.1):
            pass
        return not self._retired.is_set()


def tick_event(now: float) -> dict[str, object]:
    about = {"source": "aws.scheduler", "detail-type": "Scheduled Event"}
    return {**about, "time": rfc3339(int(now)), "detail": "{}"}
