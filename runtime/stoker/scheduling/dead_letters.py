"""Ending jobs by their messages, without running them: dead letters, and a cleared queue."""

from collections.abc import Iterator

from msgspec.structs import replace

from stoker.backends.base import Delivery
from stoker.component import Component
from stoker.dispatch.parking import Parking
from stoker.execution.decoder import Decoder
from stoker.execution.finalizer import Finalizer
from stoker.execution.job import IncomingJob
from stoker.model.job import JobRow
from stoker.model.outcome import Outcome, failed

BATCH = 100


class DeadLetters(Component):
    """Ends the jobs of messages that will not be run."""

    decoder: Decoder
    finalizer: Finalizer
    parking: Parking

    def collect(self) -> Iterator[int]:
        """Move dead letters to the failed store, one batch per step."""
        if self.limits.dead_letters is None:
            return
        outcome = failed("dead letter", self.limits.dead_letters.error)
        for queue in self.limits.dead_letter_queues(self.registry.queues):
            while letters := self.receive(queue, wait=0, hide=120):
                collected = 0
                for letter in letters:
                    with self.bus.tolerating("collecting a dead letter", letter.message_id):
                        self.end(letter, outcome)
                        collected += 1
                yield collected

    def receive(self, queue: str, *, wait: int, hide: int) -> list[Delivery]:
        """Take a batch of messages to end."""
        most = min(self.limits.batch_entries, BATCH)
        return self.backend.queues.receive(queue, most=most, wait=wait, hide=hide)

    def end(self, delivery: Delivery, outcome: Outcome) -> bool:
        """Delete a message, first ending its job unless something else will. True if it did."""
        incoming = self.decoder.open(delivery)
        has_ended = isinstance(incoming, IncomingJob) and self._end(incoming, outcome)
        self.backend.queues.delete(delivery)
        return has_ended

    def _end(self, incoming: IncomingJob, outcome: Outcome) -> bool:
        ended: JobRow | None = None

        def end(found: JobRow | None) -> JobRow | None:
            nonlocal ended
            row, now, ended = incoming.describe(found), self.clock.now(), None
            is_another = found and (incoming.clashes_with(found) or incoming.may_clash_with(found))
            if is_another or row.finalized or row.generation > incoming.generation:
                return None
            # A running, finished or parked job has not been lost, so it is parked, not ended.
            if not (row.is_finished or row.is_leased(now) or row.parked is not None):
                ended = row = self.finalizer.seal(incoming, row.finish(outcome, now))
            if row.finalized:
                return row
            return replace(self.decoder.keep(incoming, row), parked=row.next_chance(now))

        seen = self.rows.update(JobRow, incoming.id, end, touch=True)
        self.finalizer.acknowledge(seen.row)
        if ended:
            self.finalizer.announce(incoming, ended, ended, outcome)
        if seen.row and not ended and incoming.may_clash_with(seen.row):
            clash = self.decoder.set_aside(incoming)
            return clash is not None and self._end(clash, outcome)
        if seen.row and not ended and incoming.clashes_with(seen.row):
            return self._end(incoming.as_clash(), outcome)
        if seen.row and not seen.row.held:
            self.parking.release([seen])
        return ended is not None
