"""Sending parked jobs, which are stored as rows and still have to be sent to their queues.

A row is written parked, its wake-up is sent, and only then is it un-parked. A crash anywhere
leaves it parked, and a tick sends it again. A new job that is due at once is only marked as sent,
and its claim un-parks it, so that it moves in the index once instead of twice.
"""

from collections.abc import Callable, Iterator, Sequence
from itertools import zip_longest

from msgspec import Struct
from msgspec.structs import replace

from stoker.component import Component
from stoker.dispatch.held_queues import HeldQueues
from stoker.dispatch.publisher import OutgoingMessage, Publisher
from stoker.model.job import PARKED, JobRow, held_partition
from stoker.model.times import MINUTE
from stoker.serialization import wire
from stoker.storage.index import just_after
from stoker.storage.rows import Versioned

HORIZON = 10 * MINUTE
"""How long before it is due a tick sends a parked job. The message's delay covers the rest."""
SEND_AHEAD = 15 * MINUTE
"""A job that is due within this time when it is parked is sent at once, without a tick."""

WAKE_UP = "stoker-wake"
"""The message attribute of a wake-up. On some queues, outsiders control the body."""


class WakeUp(Struct, frozen=True, omit_defaults=True, tag_field="v", tag=1):
    """The attribute of a message that names a parked job, or a waitlist to look at."""

    id: str
    generation: int
    waitlist: str | None = None
    at: float = 0


class NewJob(Struct, frozen=True):
    """A job that has just been stored as `seen`, and whose `row` is saved once it has been sent."""

    seen: Versioned[JobRow]
    row: JobRow


class Parking(Component):
    """Sends the wake-ups of parked jobs."""

    publisher: Publisher
    held_queues: HeldQueues

    def release(self, parked: Sequence[Versioned[JobRow]]) -> int:
        """Send those of these jobs that are due soon, and count them. Ticks send the rest."""
        soon = self.clock.now() + SEND_AHEAD
        due = [
            (seen, row)
            for seen in parked
            if (row := seen.row) and row.parked is not None and row.parked <= soon
        ]
        waking = [row for _, row in due if not row.sent]
        unsent = self._send(waking)
        sent = [(seen, row) for seen, row in due if row.id not in unsent]
        self.backend.parallel(lambda pair: self._unpark(*pair), sent)
        return len(waking) - len(unsent)

    def release_new(self, seen: Versioned[JobRow], row: JobRow) -> None:
        """Send a job that has just been stored and is due, and then save `row` over it."""
        is_sent = not self._send([row])
        # Only at the version held before sending. If a worker was quicker, it has the job.
        self.rows.swap(seen, replace(row, sent=is_sent))

    def send_new(self, jobs: Sequence[NewJob]) -> list[NewJob]:
        """Send jobs in batches, and return them for `save_new`. An unsent one stays parked."""
        unsent = self._send([job.row for job in jobs])
        return [job if job.row.id in unsent else replace(job, row=job.row.unpark()) for job in jobs]

    def save_new(self, jobs: Sequence[NewJob]) -> None:
        """Save the rows that `send_new` returned, unless a worker or a tick has changed them."""

        def save(job: NewJob) -> None:
            with self.bus.tolerating("un-parking a job", job.row.id):
                self.rows.swap(job.seen, job.row)

        self.backend.parallel(save, [job for job in jobs if job.row != job.seen.row])

    def release_due(
        self, select: Callable[[list[Versioned[JobRow]]], list[Versioned[JobRow]]] = list
    ) -> Iterator[int]:
        """Release held jobs, and those nearly due that `select` keeps, in short steps."""
        before = just_after(self.clock.now() + HORIZON)
        parked = self.index.scan_resumably("parked", JobRow, [PARKED], before=before)
        # In turns, so that neither backlog waits for the other.
        released = (self.release(select(chunk)) for chunk in parked)
        yield from map(sum, zip_longest(released, self._find_held(), fillvalue=0))

    def release_held(self) -> Iterator[int]:
        """Release the jobs that were held, if their queues now run or no longer exist."""
        for chunk in self.index.scan_resumably("held", JobRow, self.resumed_partitions()):
            yield self.release([seen for seen in chunk if seen.row and self._may_run(seen.row)])

    def held_partitions(self, queue: str | None = None) -> list[str]:
        """The index partitions that may have held jobs: of one queue, or of all."""
        return [held_partition(name) for name in self.held_queues.names() if queue in (None, name)]

    def resumed_partitions(self) -> list[str]:
        """The index partitions that may have held jobs which are free to run."""
        controls, now = self.pauses.current(), self.clock.now()
        if controls.is_down(now):
            return []
        paused = [queue for queue in self.registry.queues if controls.is_paused(queue, now)]
        return [held_partition(queue) for queue in self.held_queues.names() if queue not in paused]

    def wake(self, row: JobRow) -> OutgoingMessage:
        """The message that has a worker run a job from its row."""
        # The body is for people. If it is ever read as a message, its unknown field is refused.
        body = wire.dumps({"v": 1, "wakes": row.id})
        attributes = {WAKE_UP: wire.dumps(WakeUp(row.id, row.generation))}
        queue = self.registry.home(row.queue, row.job)
        return self.publisher.address(queue, body, row.parked or 0, row.group, attributes)

    def _send(self, rows: Sequence[JobRow]) -> set[str]:
        """Send wake-ups, and return the ids of the jobs that were not sent."""
        unsent = self.publisher.send([self.wake(row) for row in rows])
        for position, error in unsent.items():
            self.bus.trouble("sending a parked job", error, rows[position].id)
        return {rows[position].id for position in unsent}

    def _find_held(self) -> Iterator[int]:
        with self.bus.tolerating("searching the index for held jobs"):
            yield from (0 for _ in self.held_queues.search())
        yield from self.release_held()

    def _may_run(self, row: JobRow) -> bool:
        """A job whose queue is gone obeys the pause of the queue that it is rerouted to."""
        queue = self.registry.home(row.queue, row.job)
        return not self.pauses.current().holds(queue, self.clock.now())

    def _unpark(self, seen: Versioned[JobRow], row: JobRow) -> None:
        # Only at the version held before sending: a later write may have parked it anew.
        with self.bus.tolerating("un-parking a job", row.id):
            self.rows.swap(seen, row.unpark())
