"""What an operator can see of queues, and do to them."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import repeat

from msgspec import Struct
from msgspec.structs import replace

from stoker.core.catalog import Catalog
from stoker.core.controls import FOREVER
from stoker.core.errors import StaleReceipt
from stoker.core.events import QueueBusy
from stoker.core.job_row import JobRow, held_shelf
from stoker.core.outcome import cancelled
from stoker.engine.bus import Bus
from stoker.engine.dead_letters import DeadLetters
from stoker.engine.intake import WAKE
from stoker.engine.jobs import Filter, Jobs
from stoker.engine.screen import CLEARED
from stoker.engine.switchboard import FRESH, Switchboard
from stoker.ports import Delivery, Ports


class QueueStatus(Struct, frozen=True, kw_only=True):
    name: str
    waiting: int
    in_flight: int
    """Running, or waiting out a short back-off."""
    delayed: int
    parked: int
    parked_is_exact: bool
    """False if the stack has too many parked jobs to count, so that `parked` is a lower bound."""
    paused_until: float | None
    down: bool


class QueueDesk(Struct):
    catalog: Catalog
    ports: Ports
    switchboard: Switchboard
    jobs: Jobs
    dead_letters: DeadLetters
    bus: Bus

    def status(self) -> list[QueueStatus]:
        controls, now = self.switchboard.current(fresh=True), self.ports.clock.now()
        depths = self.ports.parallel(self.ports.queues.depth, self.catalog.queues)
        parked, is_exact = self.jobs.count_parked()
        return [
            QueueStatus(
                name=queue,
                waiting=depth.waiting,
                in_flight=depth.in_flight,
                delayed=depth.delayed,
                parked=parked[queue],
                parked_is_exact=is_exact,
                paused_until=controls.paused[queue] if controls.is_paused(queue, now) else None,
                down=controls.is_down(now),
            )
            for queue, depth in zip(self.catalog.queues, depths, strict=True)
        ]

    def pause(self, queue: str, seconds: float | None = None) -> None:
        self.catalog.check_queue(queue)
        self.switchboard.change(lambda controls: controls.pause(queue, self._until(seconds)))

    def resume(self, queue: str) -> None:
        """The next tick sends the jobs that were held."""
        self.catalog.check_queue(queue)
        self.switchboard.change(lambda c: c.pause(queue, 0) if queue in c.paused else c)

    def down(self, seconds: float | None = None) -> None:
        self.switchboard.change(lambda c: replace(c, down_until=self._until(seconds)))

    def up(self) -> None:
        self.switchboard.change(lambda c: c if c.down_until is None else replace(c, down_until=0))

    def release_held(self) -> Iterator[int]:
        """Send the jobs that were held on queues which now run, a few hundred at each step."""
        controls, now = self.switchboard.current(), self.ports.clock.now()
        shelves = [held_shelf(q) for q in self.catalog.queues if not controls.holds(q, now)]
        if self.jobs.shelves.page(JobRow, shelves, before=None, size=10).items:
            self.ports.clock.sleep(FRESH)  # A worker that is yet to hear would hold them again.
            yield from self.jobs.parking.release_held()

    def cannot_hold(self, queues: Iterable[str]) -> list[str]:
        """The untracked jobs on these queues. They read no pause, and so run through one."""
        wanted, jobs = set(queues), self.catalog.jobs.values()
        return [j.name for j in jobs if not j.track and self.catalog.route(j.name, j) in wanted]

    def clear(self, queue: str) -> Iterator[None]:
        """Cancel every job that is waiting on a queue, yielding once for each.

        A message that SQS is delaying is out of reach, and is cancelled when it arrives.
        """
        self.catalog.check_queue(queue)
        began = self.ports.clock.now()
        self.switchboard.change(lambda c: replace(c, cleared=c.cleared | {queue: began}))
        yield from self._drain(queue, began)
        rows = self.jobs.each(Filter(state="waiting", queue=queue))
        for _ in self.jobs.cancel_each((row for row in rows if row.created <= began), CLEARED):
            yield

    def monitor(self, most: int, queues: Iterable[str] | None = None) -> list[QueueBusy]:
        """Raise `QueueBusy` for each queue with more than this many messages waiting."""
        names = [self.catalog.check_queue(queue) for queue in queues or self.catalog.queues]
        depths = self.ports.parallel(self.ports.queues.depth, names)
        busy = [
            QueueBusy(queue=queue, waiting=depth.waiting, limit=most)
            for queue, depth in zip(names, depths, strict=True)
            if depth.waiting > most
        ]
        for event in busy:
            self.bus.emit(event, timed=False)
        return busy

    def restart_workers(self) -> None:
        token = self.ports.token()
        self.switchboard.change(lambda controls: replace(controls, restart=token))

    def _drain(self, queue: str, began: float) -> Iterator[None]:
        """Newer messages and wake-ups stay hidden until the end, or they would mask the rest."""
        queues, passed = self.ports.queues, dict[str, Delivery]()
        # Each cancelled job adds a wake-up. Far more than that, and a producer is keeping pace.
        patience = 2 * queues.depth(queue).waiting + 100
        try:
            while patience > 0 and (batch := queues.receive(queue, most=10, wait=1, hide=60)):
                old = [d for d in batch if d.sent <= began and WAKE not in d.attributes]
                passed |= {d.message_id: d for d in batch if d not in old}
                patience -= len(batch) - len(old)
                yield from repeat(None, sum(self.ports.parallel(self._cancel, old)))
        finally:
            self.ports.parallel(self._hand_back, list(passed.values()))

    def _cancel(self, delivery: Delivery) -> bool:
        return self.dead_letters.end(delivery, cancelled(CLEARED))

    def _hand_back(self, delivery: Delivery) -> None:
        with suppress(StaleReceipt):  # It has come back by itself.
            self.ports.queues.hide(delivery, 0)

    def _until(self, seconds: float | None) -> float:
        return FOREVER if seconds is None else self.ports.clock.now() + seconds
