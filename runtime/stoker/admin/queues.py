"""Inspecting, pausing and clearing queues, and maintenance mode."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import repeat

from msgspec import Struct
from msgspec.structs import replace

from stoker.admin.description import needs_code
from stoker.admin.jobs import Filter, JobAdmin
from stoker.backends.base import Delivery
from stoker.component import Component
from stoker.dispatch.parking import WAKE_UP
from stoker.execution.claims import CLEARED
from stoker.model.errors import StackError, StaleReceipt
from stoker.model.events import QueueBusy
from stoker.model.outcome import cancelled
from stoker.scheduling.dead_letters import DeadLetters
from stoker.storage.pauses import FOREVER, FRESH


class QueueStatus(Struct, frozen=True, kw_only=True):
    """How many jobs a queue has, and whether it is paused."""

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


class QueueAdmin(Component):
    """An operator's actions on queues."""

    jobs: JobAdmin
    dead_letters: DeadLetters

    def status(self) -> list[QueueStatus]:
        """The status of each of the app's queues."""
        controls, now = self.pauses.current(fresh=True), self.clock.now()
        depths = self.backend.parallel(self.backend.queues.depth, self.registry.queues)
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
            for queue, depth in zip(self.registry.queues, depths, strict=True)
        ]

    def pause(self, queue: str, seconds: float | None = None) -> float:
        """Hold a queue's jobs. Returns when the pause ends, by the back end's clock."""
        self.registry.check_queue(queue)
        until = self._until(seconds)
        self.pauses.change(lambda controls: controls.pause(queue, until))
        return until

    def resume(self, queue: str) -> None:
        """End a pause, even of a queue that the app no longer has. A tick sends the held jobs."""
        if queue not in self.paused():
            self.registry.check_queue(queue)
        self.pauses.change(lambda c: c.pause(queue, 0) if queue in c.paused else c)

    def paused(self) -> list[str]:
        """The queues that are paused, including any that the app no longer has."""
        controls, now = self.pauses.current(), self.clock.now()
        return [queue for queue in controls.paused if controls.is_paused(queue, now)]

    def down(self, seconds: float | None = None) -> float:
        """Begin maintenance. Returns when it ends, by the back end's clock."""
        until = self._until(seconds)
        self.pauses.change(lambda controls: replace(controls, down_until=until))
        return until

    def up(self) -> None:
        """End maintenance."""
        self.pauses.change(lambda c: c if c.down_until is None else replace(c, down_until=0))

    def release_held(self) -> Iterator[int]:
        """Send the jobs that were held on queues which now run, a few hundred at each step."""
        if not self.index.is_empty(self.jobs.parking.resumed_partitions()):
            # Wait, or a worker that has cached the pause would hold them again.
            self.clock.sleep(FRESH)
            yield from self.jobs.parking.release_held()

    def cannot_hold(self, queues: Iterable[str]) -> list[str]:
        """The untracked jobs on these queues. They never check for a pause, so they still run."""
        wanted, jobs = set(queues), self.registry.jobs.values()
        return [j.name for j in jobs if not j.track and self.registry.route(j.name, j) in wanted]

    def clear(self, queue: str) -> Iterator[None]:
        """Cancel every job that is waiting on a queue, yielding once for each.

        A message that is still delayed is out of reach, and is cancelled when it arrives. So is
        every message if the app's code is missing, since only that can decode one.
        """
        self.registry.check_queue(queue)
        if not self.registry.has_code and (untracked := self.cannot_hold([queue])):
            raise needs_code(f"Clearing the untracked {', '.join(untracked)}")
        # Waiting for `began` to pass spares every job that is dispatched after the command.
        earliest, began = self.clock.bounds()
        self.clock.sleep(began - earliest)
        self.pauses.change(lambda c: replace(c, cleared=c.cleared | {queue: began}))
        if self.registry.has_code:
            yield from self._drain(queue, began)
        rows = self.jobs.each(Filter(state="waiting", queue=queue))
        for _ in self.jobs.cancel_each((row for row in rows if row.created <= began), CLEARED):
            yield

    def monitor(self, most: int, queues: Iterable[str] | None = None) -> list[QueueBusy]:
        """Emit `QueueBusy` for each queue with more than this many messages waiting."""
        if not self.registry.has_code and self.registry.is_listening_for(QueueBusy):
            raise needs_code("Calling the listeners for QueueBusy")
        names = [self.registry.check_queue(queue) for queue in queues or self.registry.queues]
        depths = self.backend.parallel(self.backend.queues.depth, names)
        busy = [
            QueueBusy(queue=queue, waiting=depth.waiting, limit=most)
            for queue, depth in zip(names, depths, strict=True)
            if depth.waiting > most
        ]
        for event in busy:
            self.bus.emit(event, timed=False)
        return busy

    def restart_workers(self) -> None:
        """Ask every resident worker to finish its job and exit."""
        token = self.backend.token()
        self.pauses.change(lambda controls: replace(controls, restart=token))

    def _drain(self, queue: str, began: float) -> Iterator[None]:
        """Messages that are passed over stay hidden until the end, or they would mask the rest."""
        errors: list[StackError] = []
        queues, passed = self.backend.queues, dict[str, Delivery]()
        # Each cancelled job adds a wake-up. Far more than that, and a producer is keeping pace.
        allowance = 2 * queues.depth(queue).waiting + 100
        try:
            while allowance > 0 and (batch := self.dead_letters.receive(queue, wait=1, hide=60)):
                old = [d for d in batch if d.sent <= began and WAKE_UP not in d.attributes]
                results = self.backend.parallel(self._cancel, old)
                errors += [result for result in results if isinstance(result, StackError)]
                gone = [d for d, r in zip(old, results, strict=True) if isinstance(r, bool)]
                passed |= {d.message_id: d for d in batch if d not in gone}
                allowance -= len(batch) - len(gone)
                yield from repeat(None, results.count(True))
            if errors:
                self.bus.trouble(f"cancelling {len(errors):,} of the messages (skipped)", errors[0])
        finally:
            self.backend.parallel(self._hand_back, list(passed.values()))

    def _cancel(self, delivery: Delivery) -> bool | StackError:
        try:
            return self.dead_letters.end(delivery, cancelled(CLEARED))
        except StackError as error:  # Such as a row that only a newer version can read.
            return error

    def _hand_back(self, delivery: Delivery) -> None:
        with suppress(StaleReceipt):  # It has come back by itself.
            self.backend.queues.hide(delivery, 0)

    def _until(self, seconds: float | None) -> float:
        return FOREVER if seconds is None else min(self.clock.bounds()) + seconds
