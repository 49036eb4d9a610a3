"""Dispatching one call: as a message, or as a parked row that is sent later."""

from math import inf
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from stoker.backends.base import Delivery
from stoker.component import Component
from stoker.dispatch.feature import DispatchFeature, Verdict
from stoker.dispatch.parking import SEND_AHEAD, NewJob, Parking
from stoker.dispatch.publisher import OutgoingMessage, Publisher, message_group
from stoker.model.errors import InvalidCall
from stoker.model.events import JobDispatched, JobSkipped
from stoker.model.job import JobRow
from stoker.model.names import is_fifo, quote
from stoker.model.outcome import Outcome
from stoker.model.plans import CallPlan, Context, Plan, WorkflowMetadata
from stoker.model.quotas import PAYLOAD_BYTES
from stoker.model.times import to_datetime
from stoker.registry import DecodedMessage, FeatureSet, read
from stoker.serialization import wire
from stoker.serialization.message import Message, fingerprint
from stoker.storage.rows import Versioned
from stoker.storage.summary import summarize


class OutgoingCall(Struct, frozen=True):
    """A call, with everything that goes into its message."""

    id: str
    call: CallPlan
    workflow: WorkflowMetadata
    context: Context
    linger: float = 0
    """How long to delay the message, although the job is due."""
    is_urgent: bool = False
    """In bulk, whatever can follow its message waits until the other calls have been sent too."""

    def message(self, now: float) -> Message:
        """The call's message, with any delay counted from `now`."""
        at = max(self.call.at, now + self.call.delay if self.call.delay else 0)
        return Message(self.call.job, self.call.args, self.id, at, self.context, self.workflow)

    def inline_delivery(self, now: float) -> Delivery:
        """A delivery that no queue has made, to run the call in this process."""
        body = self.message(now).encode()
        return Delivery(queue=self.call.queue, message_id=self.id, body=body, sent=now)


class OutgoingWorkflow(Struct, frozen=True):
    """A chain or a batch, with everything that it is sent with."""

    id: str
    plan: Plan
    workflow: WorkflowMetadata
    context: Context
    is_chosen: bool = False
    """Whether the user chose the id, which must then be checked against earlier uses."""


Dispatch = OutgoingCall | OutgoingWorkflow


class Prepared(Struct, frozen=True):
    """What is left to do for a call, once anything that it needs has been stored."""

    id: str
    """The call's own id, or that of the job which holds its unique key."""
    entry: OutgoingMessage | None = None
    """The message to send, unless the job was parked."""
    event: JobDispatched | JobSkipped | None = None
    parked: NewJob | None = None
    """An urgent call's job, which `Bulk` sends together with the others."""


class Dispatcher(Component):
    """Turns calls into messages, rows and payloads."""

    publisher: Publisher
    parking: Parking
    features: FeatureSet[DispatchFeature]

    def send(self, outgoing: OutgoingCall) -> str:
        """Dispatch one call, and return the id of the job that will run it."""
        prepared = self.prepare(outgoing, alone=True)
        if prepared.entry and (errors := self.publisher.send([prepared.entry])):
            raise errors[0]
        self.announce(prepared)
        return prepared.id

    def announce(self, prepared: Prepared) -> None:
        """Emit the event of a call that has been sent."""
        if prepared.event:
            self.bus.emit(prepared.event, timed=False)

    def prepare(self, outgoing: OutgoingCall, *, alone: bool = False) -> Prepared:
        """Store whatever a call needs, and return the message that is left to send.

        A stored job that is sent `alone` is left for its claim to un-park. One of many is not:
        it is likely to wait in its queue, and ticks would have to un-park them all.
        """
        if outgoing.call.delay or outgoing.call.at or self.features_of(outgoing):
            self.clock.synchronize()
        now = self.clock.now()
        message, queue = outgoing.message(now), outgoing.call.queue
        body = _encode(message)
        is_large = wire.size(body) > self.limits.message_bytes
        # A payload is swept unless a row owns it, or its message may not have expired yet.
        needs_owner = is_large and self.limits.message_retention == inf
        needs_row = needs_owner or self.needs_row(outgoing)
        if needs_row and (prepared := self._park(outgoing, body, now, alone)):
            return prepared
        if is_large:
            token = self.payloads.upload(JobRow.key(outgoing.id), body)
            body = summarize(message, fingerprint(message.job, message.args), token)
        due = max(message.at, now + outgoing.linger)
        entry = self.publisher.address(queue, body, due, message_group(outgoing.call.group), {})
        return Prepared(outgoing.id, entry, _dispatched(outgoing, message.at))

    def send_in(self, transaction: object, outgoing: OutgoingCall) -> JobRow:
        """Dispatch in the caller's own transaction, by writing a parked row for a tick to send."""
        self.clock.synchronize()
        now = self.clock.now()
        body = _encode(outgoing.message(now))
        row = self._parked_row(outgoing, read(self.registry, body), body, now)
        self.backend.store.create_in(transaction, self.rows.record(JobRow.key(row.id), row))
        return row

    def features_of(self, outgoing: OutgoingCall) -> list[DispatchFeature]:
        """The features that need the job's row before it is sent. A plain job has none."""
        features = self.features.of_call(self.registry.find(outgoing.call.job), outgoing.workflow)
        return [feature for feature in features if feature.stores_at_dispatch]

    def needs_row(self, outgoing: OutgoingCall) -> bool:
        """Whether the call is stored as a row, and sent as a wake-up."""
        call = outgoing.call
        return (
            max(call.delay, call.at - self.clock.now()) > self.limits.delay
            or call.queue in self.registry.consumers  # A message there would be read as plain data.
            or bool(self.features_of(outgoing))
        )

    def _park(self, outgoing: OutgoingCall, body: str, now: float, alone: bool) -> Prepared | None:
        """Store the job. None if its id has a row, so that a worker must compare the two."""
        decoded = read(self.registry, body)
        row = self._parked_row(outgoing, decoded, body, now)
        for feature in self.features_of(outgoing):
            row = feature.before_store(decoded, row)
        seen = self.rows.create(row.id, row)
        if seen is None and row.queue in self.registry.consumers:
            seen = self._create_over_placeholder(row)
            if seen.row and seen.row != row:  # A duplicate, of which the first may be unsent.
                is_unsent = seen.row.parked is not None
                return Prepared(row.id, self._fifo_wake_up(seen.row) if is_unsent else None)
        if seen is None:
            self._discard_unused_payload(row)
            return None
        # From here the job is safe: a tick sends it, and its worker takes its keys.
        with self.bus.tolerating("sending a job that the table holds", row.id):
            return self._send_parked(outgoing, decoded, seen, row, alone)
        return Prepared(row.id, self._fifo_wake_up(row), _dispatched(outgoing, row.not_before))

    def _discard_unused_payload(self, refused: JobRow) -> None:
        if refused.body and (token := refused.body.blob):
            with self.bus.tolerating("deleting a payload", refused.id):
                # A write can be refused because its own first try has landed, and moved on.
                stored = self.rows.get(JobRow, refused.id).row
                if stored and token not in stored.blobs:
                    self.payloads.discard(JobRow.key(refused.id), token)

    def _fifo_wake_up(self, row: JobRow) -> OutgoingMessage | None:
        """A FIFO job's wake-up is part of its dispatch. Left to a tick, it would be overtaken."""
        return self.parking.wake(row) if is_fifo(row.queue) else None

    def _create_over_placeholder(self, row: JobRow) -> Versioned[JobRow]:
        def create(found: JobRow | None) -> JobRow | None:
            if found and not found.queue:  # Made by cancelling an id that had no row yet.
                return row.finish(Outcome("cancelled", found.fault), found.finished)
            return None if found else row

        seen = self.rows.update(JobRow, row.id, create)
        known = seen.row.fingerprints if seen.row else ()
        if known and set(known).isdisjoint(row.fingerprints):
            raise InvalidCall(f"The id {quote(row.id)} belongs to another call.")
        return seen

    def _send_parked(
        self,
        outgoing: OutgoingCall,
        decoded: DecodedMessage,
        seen: Versioned[JobRow],
        row: JobRow,
        alone: bool,
    ) -> Prepared:
        verdict = Verdict(row)
        for feature in self.features_of(outgoing):
            verdict = verdict if verdict.refusal else feature.after_store(decoded, verdict.row)
        keyed, refusal = verdict.row, verdict.refusal
        is_due = keyed.not_before == row.not_before <= row.created
        is_due_soon = keyed.not_before == row.not_before <= row.created + SEND_AHEAD
        can_send_first = not (refusal or is_fifo(row.queue))
        dispatched = _dispatched(outgoing, row.not_before)
        if can_send_first and alone and is_due:
            self.parking.release_new(seen, keyed)
            return Prepared(row.id, event=dispatched)
        if can_send_first and not alone and outgoing.is_urgent and is_due_soon:
            return Prepared(row.id, event=dispatched, parked=NewJob(seen, keyed))
        if refusal:
            keyed = row.finish(refusal, self.clock.now())
            # A worker has to report the skip to the chain or the batch.
            keyed = keyed if outgoing.workflow.is_linked else keyed.finalize()
        written = seen if keyed == row else self.rows.swap(seen, keyed)
        if written is None and refusal:
            # A tick may only have sent it. Behind a pause, its key would be free by its turn.
            seen = self.rows.get(JobRow, row.id)
            is_untouched = seen.row == replace(row, parked=None)
            written = self.rows.swap(seen, keyed) if is_untouched else None
        if written is None:  # A tick was quicker, and a worker has the job.
            return Prepared(row.id, event=dispatched)
        if refusal and refusal.fault:
            self.parking.release([written])
            skip = JobSkipped(**_facts(outgoing), fault=refusal.fault)
            return Prepared(verdict.instead or row.id, event=skip)
        if (entry := self._fifo_wake_up(row)) is None:
            self.parking.release([written])
        return Prepared(row.id, entry, _dispatched(outgoing, keyed.not_before))

    def _parked_row(
        self, outgoing: OutgoingCall, decoded: DecodedMessage, body: str, now: float
    ) -> JobRow:
        membership, at = outgoing.workflow.membership, decoded.message.at
        acts_now = any(feature.acts_before_wait(decoded) for feature in self.features_of(outgoing))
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
            # Its keys cannot wait until it is due. Taking them postpones this.
            parked=now if acts_now else max(at, now),
            body=self.payloads.keep_call(outgoing.id, body, decoded),
        )


def _encode(message: Message) -> str:
    body = message.encode()
    check_size(message.job, body)
    return body


def check_size(job: str, encoded: str) -> None:
    """Raise `InvalidCall` if a call is too large to send."""
    if (size := wire.size(encoded)) > PAYLOAD_BYTES:
        raise InvalidCall(f"{job} got {size:,} bytes. The limit is {PAYLOAD_BYTES:,}.")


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
