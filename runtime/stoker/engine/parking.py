"""Paying the messages that parked rows owe.

A row is written parked, its wake-up is sent, and only then is it un-parked. A crash anywhere
leaves it parked, and a tick sends it again.
"""

from collections.abc import Callable, Iterator, Sequence
from itertools import zip_longest

from msgspec import Struct
from msgspec.structs import replace

from stoker.core import wire
from stoker.core.catalog import Catalog
from stoker.core.job_row import PARKED, JobRow, held_shelf
from stoker.core.quotas import MAX_DELAY
from stoker.core.times import MINUTE
from stoker.engine.bus import Bus
from stoker.engine.held_queues import HeldQueues
from stoker.engine.index import just_after
from stoker.engine.intake import WAKE, Wake
from stoker.engine.post import Post, Posting
from stoker.engine.rows import Rows, Seen
from stoker.engine.shelves import Shelves
from stoker.engine.switchboard import Switchboard
from stoker.ports import Ports

HORIZON = 10 * MINUTE
"""How long before it is due a tick sends a parked job. SQS's delay covers the rest."""


class Parking(Struct):
    catalog: Catalog
    ports: Ports
    rows: Rows
    shelves: Shelves
    post: Post
    switchboard: Switchboard
    held_queues: HeldQueues
    bus: Bus

    def release(self, parked: Sequence[Seen[JobRow]]) -> int:
        """Send those that SQS can delay for long enough. Whatever fails is left to the ticks."""
        soon = self.ports.clock.now() + MAX_DELAY
        owing = [
            (seen, row)
            for seen in parked
            if (row := seen.row) and row.parked is not None and row.parked <= soon
        ]
        unsent = self.post.send([self.wake(row) for _, row in owing])
        for position, error in unsent.items():
            self.bus.trouble("sending a parked job", error, owing[position][1].id)
        sent = [pair for position, pair in enumerate(owing) if position not in unsent]
        self.ports.parallel(lambda pair: self._unpark(*pair), sent)
        return len(sent)

    def release_due(
        self, select: Callable[[list[Seen[JobRow]]], list[Seen[JobRow]]] = list
    ) -> Iterator[int]:
        """Release held jobs, and those nearly due that `select` keeps, some hundreds a step."""
        before = just_after(self.ports.clock.now() + HORIZON)
        parked = self.shelves.scan_resumably("parked", JobRow, [PARKED], before=before)
        # In turns, so that neither backlog waits for the other.
        released = (self.release(select(chunk)) for chunk in parked)
        yield from map(sum, zip_longest(released, self._find_held(), fillvalue=0))

    def release_held(self) -> Iterator[int]:
        """Release the jobs that were held, if their queues now run or no longer exist."""
        for chunk in self.shelves.scan_resumably("held", JobRow, self.resumed_shelves()):
            yield self.release([seen for seen in chunk if seen.row and self._may_run(seen.row)])

    def held_shelves(self, queue: str | None = None) -> list[str]:
        """The shelves that may have held jobs: of one queue, or of all."""
        return [held_shelf(name) for name in self.held_queues.names() if queue in (None, name)]

    def resumed_shelves(self) -> list[str]:
        """The shelves that may have held jobs which are free to run."""
        controls, now = self.switchboard.current(), self.ports.clock.now()
        if controls.is_down(now):
            return []
        paused = [queue for queue in self.catalog.queues if controls.is_paused(queue, now)]
        return [held_shelf(queue) for queue in self.held_queues.names() if queue not in paused]

    def wake(self, row: JobRow) -> Posting:
        # The body is for people. If it is ever read as a message, its unknown field is refused.
        body = wire.dumps({"v": 1, "wakes": row.id})
        attributes = {WAKE: wire.dumps(Wake(row.id, row.generation))}
        queue = self.catalog.home(row.queue, row.job)
        return self.post.address(queue, body, row.parked or 0, row.group, attributes)

    def _find_held(self) -> Iterator[int]:
        with self.bus.tolerating("searching the index for held jobs"):
            yield from (0 for _ in self.held_queues.search())
        yield from self.release_held()

    def _may_run(self, row: JobRow) -> bool:
        """A job whose queue is gone obeys the pause of the queue that it is rerouted to."""
        queue = self.catalog.home(row.queue, row.job)
        return not self.switchboard.current().holds(queue, self.ports.clock.now())

    def _unpark(self, seen: Seen[JobRow], row: JobRow) -> None:
        # Only at the version held before sending: a later write may have parked it anew.
        with self.bus.tolerating("un-parking a job", row.id):
            self.rows.swap(seen, replace(row, parked=None, held=False))
