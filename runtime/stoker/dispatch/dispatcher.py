"""The producer's side: getting one call onto its queue, or safely into the table."""

from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from stoker.backends.base import Backend
from stoker.dispatch.parking import Parking
from stoker.dispatch.publisher import OutgoingMessage, Publisher, message_group
from stoker.features.unique.keys import SUPERSEDED, Keys, has_own_keys
from stoker.model.errors import InvalidCall, InvalidMessage
from stoker.model.events import JobDispatched, JobSkipped
from stoker.model.job import JobRow
from stoker.model.names import is_fifo, quote
from stoker.model.outcome import Outcome
from stoker.model.plans import CallPlan, WorkflowMetadata
from stoker.model.quotas import MAX_DELAY, MESSAGE_BYTES, PAYLOAD_BYTES
from stoker.model.times import to_datetime
from stoker.registry import DecodedMessage, Registry, read
from stoker.serialization import wire
from stoker.serialization.message import Context, Message, fingerprint
from stoker.storage.payloads import Payloads
from stoker.storage.rows import Rows, Versioned
from stoker.storage.summary import summarize
from stoker.telemetry.bus import EventBus


class OutgoingCall(Struct, frozen=True):
    """A call, with all that its message will say."""

    id: str
    call: CallPlan
    workflow: WorkflowMetadata
    context: Context
    linger: float = 0
    """How long SQS should hold the message back, though the job is due."""

    def message(self, now: float) -> Message:
        at = max(self.call.at, now + self.call.delay if self.call.delay else 0)
        return Message(self.call.job, self.call.args, self.id, at, self.context, self.workflow)


class Prepared(Struct, frozen=True):
    id: str
    """The call's own id, or that of the job which holds its unique key."""
    outgoing_message: OutgoingMessage | None = None
    """What is left to send, unless the table has taken the job."""
    event: JobDispatched | JobSkipped | None = None


class Dispatcher(Struct):
    registry: Registry
    backend: Backend
    rows: Rows
    payloads: Payloads
    publisher: Publisher
    parking: Parking
    keys: Keys
    bus: EventBus

    def send(self, outgoing: OutgoingCall) -> str:
        prepared = self.prepare(outgoing)
        if prepared.outgoing_message and (
            errors := self.publisher.send([prepared.outgoing_message])
        ):
            raise errors[0]
        self.announce(prepared)
        return prepared.id

    def announce(self, prepared: Prepared) -> None:
        if prepared.event:
            self.bus.emit(prepared.event, timed=False)

    def prepare(self, outgoing: OutgoingCall) -> Prepared:
        if self._depends_on_time(outgoing.call):
            self.backend.synchronize_clock()
        now = self.backend.clock.now()
        message, queue = outgoing.message(now), outgoing.call.queue
        body = _encode(message)
        self.bus.witness(outgoing.id, message)
        if self._needs_row(outgoing, message, now) and (
            prepared := self._park(outgoing, body, now)
        ):
            return prepared
        if wire.size(body) > MESSAGE_BYTES:
            token = self.payloads.upload(JobRow.key(outgoing.id), body)
            body = summarize(message, fingerprint(message.job, message.args), token)
        due = max(message.at, now + outgoing.linger)
        outgoing_message = self.publisher.address(
            queue, body, due, message_group(outgoing.call.group), {}
        )
        return Prepared(outgoing.id, outgoing_message, _dispatched(outgoing, message.at))

    def transaction_item(self, outgoing: OutgoingCall) -> dict[str, Any]:
        """A parked row is a job that will be sent, so writing one is a dispatch."""
        self.backend.synchronize_clock()
        now = self.backend.clock.now()
        body = _encode(outgoing.message(now))
        row = self._parked_row(outgoing, read(self.registry, body), body, now)
        return self.backend.store.as_transaction_item(self.rows.record(JobRow.key(row.id), row))

    def _depends_on_time(self, call: CallPlan) -> bool:
        job = self.registry.find(call.job)
        return bool(call.delay or call.at or (job and (job.unique or job.debounce)))

    def _needs_row(self, outgoing: OutgoingCall, message: Message, now: float) -> bool:
        job = self.registry.find(message.job)
        return (
            message.at > now + MAX_DELAY
            or outgoing.call.queue in self.registry.consumers  # Any body there would be mere data.
            or bool(job and job.debounce)
            or self.keys.has_unique(DecodedMessage(message, definition=job))
        )

    def _park(self, outgoing: OutgoingCall, body: str, now: float) -> Prepared | None:
        """None if the id has a row already. A message is then sent, for a worker to judge."""
        decoded = read(self.registry, body)
        row = self.keys.as_latest(decoded, self._parked_row(outgoing, decoded, body, now))
        seen = self.rows.create(row.id, row)
        if seen is None and row.queue in self.registry.consumers:
            seen = self._create_over_remains(row)
            if seen.row and seen.row != row:  # A duplicate, of which the first may be unsent.
                is_unsent = seen.row.parked is not None
                return Prepared(row.id, self._place_in_line(seen.row) if is_unsent else None)
        if seen is None:
            return None
        # From here the job is safe: a tick sends it, and its worker takes its keys.
        with self.bus.tolerating("sending a job that the table holds", row.id):
            return self._launch(outgoing, decoded, seen, row)
        return Prepared(row.id, self._place_in_line(row), _dispatched(outgoing, row.not_before))

    def _place_in_line(self, row: JobRow) -> OutgoingMessage | None:
        """A FIFO job's wake-up is part of its dispatch. Left to a tick, it would be overtaken."""
        return self.parking.wake(row) if is_fifo(row.queue) else None

    def _create_over_remains(self, row: JobRow) -> Versioned[JobRow]:
        def create(found: JobRow | None) -> JobRow | None:
            if found and not found.queue:  # Made by cancelling. Its workflow has yet to hear.
                return row.finish(Outcome("cancelled", found.fault), found.finished)
            return None if found else row

        seen = self.rows.update(JobRow, row.id, create)
        known = seen.row.fingerprints if seen.row else ()
        if known and set(known).isdisjoint(row.fingerprints):
            raise InvalidCall(f"The id {quote(row.id)} belongs to another call.")
        return seen

    def _launch(
        self, outgoing: OutgoingCall, decoded: DecodedMessage, seen: Versioned[JobRow], row: JobRow
    ) -> Prepared:
        try:
            holder, keyed, refusal = self._take_keys(decoded, row)
        except InvalidMessage:  # The worker will record why.
            holder, keyed, refusal = row.id, row, None
        if refusal:
            keyed = row.finish(refusal, self.backend.clock.now())
            # A chain or a batch has yet to hear of the skip, and a worker will tell it.
            keyed = keyed if outgoing.workflow.is_linked else keyed.finalize()
        written = seen if keyed == row else self.rows.swap(seen, keyed)
        if written is None:  # A tick was quicker, and the job is in a worker's hands.
            return Prepared(row.id, event=_dispatched(outgoing, row.not_before))
        if refusal and refusal.fault:
            self.parking.release([written])
            return Prepared(holder, event=JobSkipped(**_facts(outgoing), fault=refusal.fault))
        if (outgoing_message := self._place_in_line(row)) is None:
            self.parking.release([written])
        return Prepared(row.id, outgoing_message, _dispatched(outgoing, keyed.not_before))

    def _take_keys(
        self, decoded: DecodedMessage, row: JobRow
    ) -> tuple[str, JobRow, Outcome | None]:
        job, slot = decoded.definition, decoded.message.workflow.slot
        debounce = job.debounce if job else None
        # A slot that is sent early is judged when it is due, by the run that is unfinished then.
        is_early_slot = slot is not None and slot.at > self.backend.clock.now()
        if is_early_slot or not (debounce or self.keys.has_unique(decoded)):
            return row.id, row, None
        if lost := self.keys.take(decoded, row):
            return lost[0], row, lost[1]
        due = self.keys.debounce(decoded, debounce, row, wins_ties=False) if debounce else row
        if due is None:
            return row.id, row, SUPERSEDED
        return row.id, replace(due, keyed=True, parked=due.first_due), None

    def _parked_row(
        self, outgoing: OutgoingCall, decoded: DecodedMessage, body: str, now: float
    ) -> JobRow:
        membership, at = outgoing.workflow.membership, decoded.message.at
        return JobRow(
            outgoing.id,
            created=now,
            job=decoded.job,
            queue=outgoing.call.queue,
            group=message_group(outgoing.call.group),
            batch=membership.batch if membership else None,
            fingerprints=decoded.fingerprints,
            first_due=max(at, now),
            not_before=at,
            # Whoever takes its keys moves this on. They must not wait until it is due.
            parked=now if has_own_keys(decoded) else max(at, now),
            body=self.payloads.keep_call(outgoing.id, body, decoded),
        )


def _encode(message: Message) -> str:
    body = message.encode()
    if (size := wire.size(body)) > PAYLOAD_BYTES:
        raise InvalidCall(f"{message.job} takes {size:,} bytes; a call may take {PAYLOAD_BYTES:,}.")
    return body


def _facts(outgoing: OutgoingCall) -> dict[str, Any]:
    slot = outgoing.workflow.slot
    return {
        "job_id": outgoing.id,
        "job": outgoing.call.job,
        "queue": outgoing.call.queue,
        "context": outgoing.context,
        "schedule": slot.schedule if slot else None,
    }


def _dispatched(outgoing: OutgoingCall, at: float) -> JobDispatched:
    return JobDispatched(**_facts(outgoing), not_before=to_datetime(at) if at else None)
