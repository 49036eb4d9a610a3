"""Ending jobs by their messages, without running them: dead letters, and a cleared queue."""

from collections.abc import Iterator

from msgspec import Struct
from msgspec.structs import replace

from stoker.core import lifecycle
from stoker.core.catalog import Catalog, dead_queue_of
from stoker.core.job_row import JobRow
from stoker.core.outcome import Outcome, failed
from stoker.engine.bus import Bus
from stoker.engine.intake import Arrival, Intake
from stoker.engine.parking import Parking
from stoker.engine.recorder import Recorder
from stoker.engine.rows import Rows
from stoker.ports import Delivery, Ports

DEAD = failed(
    "dead letter",
    "SQS gave up on the message, as no worker dealt with it. "
    "Look in the worker's logs for errors at import, throttling or missing permissions.",
)


class DeadLetters(Struct):
    catalog: Catalog
    ports: Ports
    rows: Rows
    intake: Intake
    recorder: Recorder
    parking: Parking
    bus: Bus

    def collect(self) -> Iterator[int]:
        """Move dead letters to the failed store, ten at each step."""
        for queue in dict.fromkeys(map(dead_queue_of, self.catalog.queues)):
            while letters := self.ports.queues.receive(queue, most=10, wait=0, hide=120):
                buried = 0
                for letter in letters:
                    with self.bus.tolerating("collecting a dead letter", letter.message_id):
                        self.end(letter, DEAD)
                        buried += 1
                yield buried

    def end(self, delivery: Delivery, outcome: Outcome) -> bool:
        """Delete a message, first ending its job unless something else will. True if it did."""
        arrival = self.intake.open(delivery)
        has_ended = isinstance(arrival, Arrival) and self._end(arrival, outcome)
        self.ports.queues.delete(delivery)
        return has_ended

    def _end(self, arrival: Arrival, outcome: Outcome) -> bool:
        ended: JobRow | None = None

        def end(found: JobRow | None) -> JobRow | None:
            nonlocal ended
            row, now, ended = arrival.describe(found), self.ports.clock.now(), None
            is_another = found and (arrival.clashes_with(found) or arrival.may_clash_with(found))
            if is_another or row.settled or row.generation > arrival.generation:
                return None
            # A job that is running, finished or owed a message has not been lost, so it only parks.
            if not (row.is_finished or row.is_leased(now) or row.parked is not None):
                ended = row = self.recorder.seal(arrival, lifecycle.finish(row, outcome, now))
            if row.settled:
                return row
            return replace(self.intake.keep(arrival, row), parked=lifecycle.next_chance(row, now))

        seen = self.rows.update(JobRow, arrival.id, end, touch=True)
        if ended:
            self.recorder.announce(arrival, ended, ended, outcome)
        if seen.row and not ended and arrival.may_clash_with(seen.row):
            clash = self.intake.set_aside(arrival)
            return clash is not None and self._end(clash, outcome)
        if seen.row and not ended and arrival.clashes_with(seen.row):
            return self._end(arrival.as_clash(), outcome)
        if seen.row and not seen.row.held:
            self.parking.release([seen])
        return ended is not None
