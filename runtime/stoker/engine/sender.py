"""The producer's side: getting one call onto its queue, or safely into the table."""

from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from stoker.core import lifecycle, wire
from stoker.core.catalog import Catalog
from stoker.core.errors import InvalidCall, InvalidMessage
from stoker.core.events import JobDispatched, JobSkipped
from stoker.core.job_row import JobRow
from stoker.core.message import Context, Message, fingerprint
from stoker.core.names import is_fifo, quote
from stoker.core.outcome import Outcome
from stoker.core.plans import CallPlan, Flow
from stoker.core.quotas import MAX_DELAY, MESSAGE_BYTES, PAYLOAD_BYTES
from stoker.core.reading import Reading, read
from stoker.core.summary import summarize
from stoker.core.times import to_datetime
from stoker.engine.bus import Bus
from stoker.engine.keys import SUPERSEDED, Keys, has_own_keys
from stoker.engine.parking import Parking
from stoker.engine.payloads import Payloads
from stoker.engine.post import Post, Posting, message_group
from stoker.engine.rows import Rows, Seen
from stoker.ports import Ports


class Outbound(Struct, frozen=True):
    """A call, with all that its message will say."""

    id: str
    call: CallPlan
    flow: Flow
    context: Context
    linger: float = 0
    """How long SQS should hold the message back, though the job is due."""

    def message(self, now: float) -> Message:
        at = max(self.call.at, now + self.call.delay if self.call.delay else 0)
        return Message(self.call.job, self.call.args, self.id, at, self.context, self.flow)


class Prepared(Struct, frozen=True):
    id: str
    """The call's own id, or that of the job which holds its unique key."""
    posting: Posting | None = None
    """What is left to send, unless the table has taken the job."""
    event: JobDispatched | JobSkipped | None = None


class Sender(Struct):
    catalog: Catalog
    ports: Ports
    rows: Rows
    payloads: Payloads
    post: Post
    parking: Parking
    keys: Keys
    bus: Bus

    def send(self, outbound: Outbound) -> str:
        prepared = self.prepare(outbound)
        if prepared.posting and (errors := self.post.send([prepared.posting])):
            raise errors[0]
        self.announce(prepared)
        return prepared.id

    def announce(self, prepared: Prepared) -> None:
        if prepared.event:
            self.bus.emit(prepared.event, timed=False)

    def prepare(self, outbound: Outbound) -> Prepared:
        if self._depends_on_time(outbound.call):
            self.ports.synchronize_clock()
        now = self.ports.clock.now()
        message, queue = outbound.message(now), outbound.call.queue
        body = _encode(message)
        self.bus.witness(outbound.id, message)
        if self._needs_row(outbound, message, now) and (
            prepared := self._park(outbound, body, now)
        ):
            return prepared
        if wire.size(body) > MESSAGE_BYTES:
            token = self.payloads.upload(JobRow.key(outbound.id), body)
            body = summarize(message, fingerprint(message.job, message.args), token)
        due = max(message.at, now + outbound.linger)
        posting = self.post.address(queue, body, due, message_group(outbound.call.group), {})
        return Prepared(outbound.id, posting, _dispatched(outbound, message.at))

    def transaction_item(self, outbound: Outbound) -> dict[str, Any]:
        """A parked row is a job that will be sent, so writing one is a dispatch."""
        self.ports.synchronize_clock()
        now = self.ports.clock.now()
        body = _encode(outbound.message(now))
        row = self._parked_row(outbound, read(self.catalog, body), body, now)
        return self.ports.store.as_transaction_item(self.rows.record(JobRow.key(row.id), row))

    def _depends_on_time(self, call: CallPlan) -> bool:
        job = self.catalog.find(call.job)
        return bool(call.delay or call.at or (job and (job.unique or job.debounce)))

    def _needs_row(self, outbound: Outbound, message: Message, now: float) -> bool:
        job = self.catalog.find(message.job)
        return (
            message.at > now + MAX_DELAY
            or outbound.call.queue in self.catalog.consumers  # Any body there would be mere data.
            or bool(job and job.debounce)
            or self.keys.has_unique(Reading(message, definition=job))
        )

    def _park(self, outbound: Outbound, body: str, now: float) -> Prepared | None:
        """None if the id has a row already. A message is then sent, for a worker to judge."""
        reading = read(self.catalog, body)
        row = self.keys.as_latest(reading, self._parked_row(outbound, reading, body, now))
        seen = self.rows.create(row.id, row)
        if seen is None and row.queue in self.catalog.consumers:
            seen = self._create_over_remains(row)
            if seen.row and seen.row != row:  # A duplicate, of which the first may be unsent.
                is_unsent = seen.row.parked is not None
                return Prepared(row.id, self._place_in_line(seen.row) if is_unsent else None)
        if seen is None:
            return None
        # From here the job is safe: a tick sends it, and its worker takes its keys.
        with self.bus.tolerating("sending a job that the table holds", row.id):
            return self._launch(outbound, reading, seen, row)
        return Prepared(row.id, self._place_in_line(row), _dispatched(outbound, row.not_before))

    def _place_in_line(self, row: JobRow) -> Posting | None:
        """A FIFO job's wake-up is part of its dispatch. Left to a tick, it would be overtaken."""
        return self.parking.wake(row) if is_fifo(row.queue) else None

    def _create_over_remains(self, row: JobRow) -> Seen[JobRow]:
        def create(found: JobRow | None) -> JobRow | None:
            if found and not found.queue:  # Made by cancelling. Its workflow has yet to hear.
                return lifecycle.finish(row, Outcome("cancelled", found.fault), found.finished)
            return None if found else row

        seen = self.rows.update(JobRow, row.id, create)
        known = seen.row.fingerprints if seen.row else ()
        if known and set(known).isdisjoint(row.fingerprints):
            raise InvalidCall(f"The id {quote(row.id)} belongs to another call.")
        return seen

    def _launch(
        self, outbound: Outbound, reading: Reading, seen: Seen[JobRow], row: JobRow
    ) -> Prepared:
        try:
            holder, keyed, refusal = self._take_keys(reading, row)
        except InvalidMessage:  # The worker will record why.
            holder, keyed, refusal = row.id, row, None
        if refusal:
            keyed = lifecycle.finish(row, refusal, self.ports.clock.now())
            # A chain or a batch has yet to hear of the skip, and a worker will tell it.
            keyed = keyed if outbound.flow.is_linked else lifecycle.settle(keyed)
        written = seen if keyed == row else self.rows.swap(seen, keyed)
        if written is None:  # A tick was quicker, and the job is in a worker's hands.
            return Prepared(row.id, event=_dispatched(outbound, row.not_before))
        if refusal and refusal.fault:
            self.parking.release([written])
            return Prepared(holder, event=JobSkipped(**_facts(outbound), fault=refusal.fault))
        if (posting := self._place_in_line(row)) is None:
            self.parking.release([written])
        return Prepared(row.id, posting, _dispatched(outbound, keyed.not_before))

    def _take_keys(self, reading: Reading, row: JobRow) -> tuple[str, JobRow, Outcome | None]:
        job, slot = reading.definition, reading.message.flow.slot
        debounce = job.debounce if job else None
        # A slot that is sent early is judged when it is due, by the run that is unfinished then.
        is_early_slot = slot is not None and slot.at > self.ports.clock.now()
        if is_early_slot or not (debounce or self.keys.has_unique(reading)):
            return row.id, row, None
        if lost := self.keys.take(reading, row):
            return lost[0], row, lost[1]
        due = self.keys.debounce(reading, debounce, row, wins_ties=False) if debounce else row
        if due is None:
            return row.id, row, SUPERSEDED
        return row.id, replace(due, keyed=True, parked=due.first_due), None

    def _parked_row(self, outbound: Outbound, reading: Reading, body: str, now: float) -> JobRow:
        ticket, at = outbound.flow.ticket, reading.message.at
        return JobRow(
            outbound.id,
            created=now,
            job=reading.job,
            queue=outbound.call.queue,
            group=message_group(outbound.call.group),
            batch=ticket.batch if ticket else None,
            fingerprints=reading.fingerprints,
            first_due=max(at, now),
            not_before=at,
            # Whoever takes its keys moves this on. They must not wait until it is due.
            parked=now if has_own_keys(reading) else max(at, now),
            body=self.payloads.keep_call(outbound.id, body, reading),
        )


def _encode(message: Message) -> str:
    body = message.encode()
    if (size := wire.size(body)) > PAYLOAD_BYTES:
        raise InvalidCall(f"{message.job} takes {size:,} bytes; a call may take {PAYLOAD_BYTES:,}.")
    return body


def _facts(outbound: Outbound) -> dict[str, Any]:
    slot = outbound.flow.slot
    return {
        "job_id": outbound.id,
        "job": outbound.call.job,
        "queue": outbound.call.queue,
        "context": outbound.context,
        "schedule": slot.schedule if slot else None,
    }


def _dispatched(outbound: Outbound, at: float) -> JobDispatched:
    return JobDispatched(**_facts(outbound), not_before=to_datetime(at) if at else None)
