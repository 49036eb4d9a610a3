"""The containers of one version of an app, each with a thread that polls a queue or ticks."""

import threading
import time
from collections.abc import Callable
from contextlib import closing, suppress
from functools import partial

from stoker.local import mapping
from stoker.local.container import Container, ContainerConfig, Crashed, InvocationFailed
from stoker.model.times import MINUTE, rfc3339

CONCURRENCY = 2
"""Containers for each queue: the lowest maximum concurrency that Lambda allows a mapping."""
TICK_SECOND = 50
"""Late in the minute, so that a tick waiting for second zero rarely runs outdated code."""


class Fleet:
    """Runs jobs and ticks. Each queue has its own containers, so none can starve another."""

    def __init__(self, config: ContainerConfig) -> None:
        """Load the app and create its queues. Raises `InvocationFailed` if it cannot be loaded."""
        self._config = config
        self._draining = threading.Event()
        self._threads: list[threading.Thread] = []
        self._containers: list[Container] = []
        scheduler = Container(config, config.functions.scheduler)
        self.summary = scheduler.start()
        config.services.add_queues(self.summary.queues)
        self._start_thread(scheduler, self._tick)
        for queue in self.summary.queues * CONCURRENCY:
            self._start_thread(
                Container(config, config.functions.worker(queue)), partial(self._poll, queue)
            )

    @property
    def is_working(self) -> bool:
        """Whether any container's thread is still running."""
        return any(thread.is_alive() for thread in self._threads)

    def drain(self) -> None:
        """Take no more work. Each container exits once its invocation has finished."""
        self._draining.set()

    def close(self) -> None:
        """Kill every container now."""
        self.drain()
        self._config.observe = lambda notification: None  # These deaths are not crashes.
        while self.is_working:
            for container in self._containers:
                if child := container.child:
                    child.kill()
            time.sleep(0.02)

    def _start_thread(self, container: Container, step: Callable[[Container], None]) -> None:
        def work() -> None:
            with closing(container):
                while not self._draining.is_set():
                    try:
                        step(container)
                    except Exception as error:  # Such as a queue that someone has deleted.
                        self._config.observe(Crashed(str(error)))
                        self._draining.wait(5)

        self._containers.append(container)
        self._threads.append(thread := threading.Thread(target=work, daemon=True))
        thread.start()

    def _poll(self, queue: str, container: Container) -> None:
        services = self._config.services
        if not (records := mapping.receive(services, queue, container.function, wait=1)):
            return
        if self._draining.is_set():
            mapping.release(services, records)
            return
        try:
            container.start()
        except InvocationFailed:
            mapping.release(services, records)
            raise
        mapping.deliver(container, records)

    def _tick(self, container: Container) -> None:
        clock = self._config.services.clock
        minute = clock.now() // MINUTE * MINUTE
        if self._sleep_until(minute + TICK_SECOND):
            with suppress(InvocationFailed):
                container.invoke(_tick_event(clock.now()))
            self._sleep_until(minute + MINUTE)

    def _sleep_until(self, moment: float) -> bool:
        while self._config.services.clock.now() < moment and not self._draining.wait(0.1):
            pass
        return not self._draining.is_set()


def _tick_event(now: float) -> dict[str, object]:
    about = {"source": "aws.scheduler", "detail-type": "Scheduled Event"}
    return {**about, "time": rfc3339(int(now)), "detail": "{}"}
