"""Deferring a job: a short wait hides its message, and a long one parks it in the table."""

from msgspec.structs import replace

from stoker.backends.base import Delivery
from stoker.backends.limits import Limits
from stoker.component import Component
from stoker.dispatch.parking import Parking
from stoker.execution.decoder import Decoder
from stoker.execution.feature import Features
from stoker.execution.job import IncomingJob, Reply, free_keys
from stoker.execution.results import NotReady
from stoker.model.errors import StaleReceipt
from stoker.model.events import JobDeferred
from stoker.model.job import JobRow
from stoker.model.names import is_fifo
from stoker.model.outcome import Outcome, failed
from stoker.model.times import DAY, MINUTE, to_datetime

RECHECK = 15 * MINUTE
"""The longest that a message is hidden when the length of its wait is unknown."""


class Deferrals(Component):
    """Arranges for a job that cannot run now to be delivered again."""

    features: Features
    decoder: Decoder
    parking: Parking

    def defer(self, wait: NotReady) -> Reply:
        """Log why a job must wait, and arrange for it to be delivered again."""
        incoming, until = wait.incoming, to_datetime(wait.until) if wait.until else None
        facts = incoming.facts(wait.row.tries)
        self.bus.emit(JobDeferred(**facts, reason=wait.reason, until=until))
        if wait.reply:
            return wait.reply
        if wait.until:
            return self.until(incoming, wait.until)
        if is_fifo(incoming.queue):
            return self.hide(incoming.delivery, RECHECK)
        return self.park(incoming, held=True)

    def after_error(self, delivery: Delivery, error: Exception) -> Reply:
        """Log an error in the engine, and have the message delivered again after a backoff."""
        self.bus.trouble("handling a delivery", error, delivery.message_id)
        with self.bus.tolerating("putting a delivery off", delivery.message_id):
            self.hide(delivery, min(10 * delivery.receives, RECHECK))
        return Reply.KEEP

    def until(self, incoming: IncomingJob, until: float) -> Reply:
        """Have a job delivered at this time, by its own message if that lasts long enough."""
        delivery, limits = incoming.delivery, self.limits
        wait = until - self.clock.now()
        if is_fifo(incoming.queue):  # Parking would let the rest of its group go first.
            return self.hide(delivery, wait)
        is_too_old = until > delivery.sent + limits.longest_wait
        if wait > limits.delay or delivery.receives >= limits.receives or is_too_old:
            return self.park(incoming, held=False)
        try:
            return self.hide(delivery, wait)
        except StaleReceipt:  # The message may not be delivered again on time.
            self.park(incoming, held=False)
            return Reply.KEEP

    def hide(self, delivery: Delivery, wait: float) -> Reply:
        """Have a message delivered again after this long, or as late as the limits allow."""
        if delivery.receipt is not None:
            self.backend.queues.hide(delivery, self.limits.hiding_time(wait))
        return Reply.KEEP

    def park(self, incoming: IncomingJob, *, held: bool) -> Reply:
        """Save a job in its row, so that its message can be deleted and a new one sent later."""

        def park(found: JobRow | None) -> JobRow | None:
            row = incoming.describe(found)
            if row.finalized:
                return None
            due = row.next_chance(self.clock.now())
            row = self.decoder.keep(incoming, row)
            return replace(row, parked=due, held=held and not row.is_finished, booked=None)

        # Write even if it is parked already, or a tick that has just sent it could un-park it.
        seen = self.rows.update(JobRow, incoming.id, park, touch=True)
        free_keys(self.features, seen.row)
        if seen.row and not seen.row.held:
            self.parking.release([seen])
        return Reply.ACKNOWLEDGE


def cannot_wait(limits: Limits, incoming: IncomingJob, until: float) -> Outcome | None:
    """The failure of a FIFO job whose message would not outlast a wait."""
    if not is_fifo(incoming.queue):
        return None
    delivery = incoming.delivery
    if until > delivery.sent + limits.longest_wait:
        limit = f"more than {limits.longest_wait / DAY:g} days after it was sent"
    elif delivery.receives >= limits.fifo_receives:
        limit = f"through more than {limits.fifo_receives} deliveries"
    else:
        return None
    return failed("invalid", f"A job on a FIFO queue cannot wait {limit}.")
