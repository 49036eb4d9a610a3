"""Making a delivery wait: in its queue for a short while, in the table for a long one."""

from enum import Enum
from math import ceil

from msgspec import Struct
from msgspec.structs import replace

from stoker.core import lifecycle
from stoker.core.errors import StaleReceipt
from stoker.core.job_row import JobRow
from stoker.core.names import is_fifo
from stoker.core.outcome import Outcome, failed
from stoker.core.quotas import MAX_AGE, MAX_DELAY, MAX_FIFO_RECEIVES, MAX_HIDE, MAX_RECEIVES
from stoker.core.times import DAY
from stoker.engine.intake import Arrival, Intake
from stoker.engine.parking import Parking
from stoker.engine.rows import Rows
from stoker.ports import Delivery, Ports


class Reply(Enum):
    ACKNOWLEDGE = "acknowledge"
    """The message is no longer needed."""
    KEEP = "keep"
    """The message must come again."""


class Waiting(Struct):
    ports: Ports
    rows: Rows
    intake: Intake
    parking: Parking

    def until(self, arrival: Arrival, until: float) -> Reply:
        delivery = arrival.delivery
        wait = until - self.ports.clock.now()
        if is_fifo(arrival.queue):  # Parking would let the rest of its group go first.
            return self.hide(delivery, wait)
        if wait > MAX_DELAY or delivery.receives >= MAX_RECEIVES or until > delivery.sent + MAX_AGE:
            return self.park(arrival, held=False)
        try:
            return self.hide(delivery, wait)
        except StaleReceipt:  # Nothing is sure to bring this message back on time.
            self.park(arrival, held=False)
            return Reply.KEEP

    def for_resume(self, arrival: Arrival) -> Reply:
        if is_fifo(arrival.queue):
            return self.hide(arrival.delivery, MAX_DELAY)
        return self.park(arrival, held=True)

    def hide(self, delivery: Delivery, wait: float) -> Reply:
        if delivery.receipt is not None:
            self.ports.queues.hide(delivery, min(max(ceil(wait), 0), MAX_HIDE))
        return Reply.KEEP

    def park(self, arrival: Arrival, *, held: bool) -> Reply:
        def park(found: JobRow | None) -> JobRow | None:
            row = arrival.describe(found)
            if row.settled:
                return None
            due = lifecycle.next_chance(row, self.ports.clock.now())
            row = self.intake.keep(arrival, row)
            return replace(row, parked=due, held=held and not row.is_finished, booked=None)

        # Write even if it is parked already, or a tick that has just sent it could un-park it.
        seen = self.rows.update(JobRow, arrival.id, park, touch=True)
        if seen.row and not seen.row.held:
            self.parking.release([seen])
        return Reply.ACKNOWLEDGE


def cannot_wait(arrival: Arrival, until: float) -> Outcome | None:
    """The failure of a FIFO job whose message would not outlast a wait."""
    if not is_fifo(arrival.queue):
        return None
    delivery = arrival.delivery
    if until > delivery.sent + MAX_AGE:
        limit = f"more than {MAX_AGE // DAY} days after it was sent"
    elif delivery.receives >= MAX_FIFO_RECEIVES:
        limit = f"through more than {MAX_FIFO_RECEIVES} deliveries"
    else:
        return None
    return failed("invalid", f"A job on a FIFO queue cannot wait {limit}.")
