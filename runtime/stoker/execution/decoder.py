"""Decoding a delivery into the job that it carries.

A body is a message, a pointer to a payload, or data for the job that consumes its queue.
A wake-up is none of these: it names a row, which holds the body.
"""

from math import inf

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from stoker.backends.base import Delivery
from stoker.component import Component
from stoker.dispatch.parking import WAKE_UP, WakeUp
from stoker.execution.job import IncomingJob, Timer
from stoker.model.errors import InvalidMessage
from stoker.model.job import JobRow
from stoker.model.names import quote
from stoker.model.row import StoredText
from stoker.registry import DecodedMessage, read, read_foreign, unreadable
from stoker.serialization import wire
from stoker.serialization.message import Message
from stoker.storage.rows import Versioned
from stoker.storage.summary import SUMMARY_BYTES, read_summary


class Ignored(Struct, frozen=True):
    """A message that is not a job, and can be deleted."""

    reason: str


class Decoder(Component):
    """Works out which job a delivery is for, and loads that job's payload."""

    def open(self, delivery: Delivery) -> IncomingJob | Timer | Ignored:
        """Decode a delivery without fetching its payload. A wake-up's row is read."""
        wake = _wake_of(delivery) if WAKE_UP in delivery.attributes else None
        if wake and (incoming := self._woken(delivery, wake)):
            return incoming
        source = delivery.dead_letter_of or delivery.queue
        consumer = self.registry.consumers.get(source)
        body = delivery.body
        decoded = read_foreign(consumer, body) if consumer else read(self.registry, body)
        if decoded.is_test_event:
            return Ignored("It is the test event that S3 sends when a notification is set up.")
        # SNS and EventBridge may deliver twice, and to several queues.
        wrapped = decoded.wrapper_id and f"{decoded.wrapper_id}:{source}"
        incoming = IncomingJob(
            id=decoded.message.id or wrapped or delivery.message_id,
            delivery=delivery,
            decoded=decoded,
            queue=self.registry.home(source, decoded.job),
            body=body,
            foreign=consumer is not None,
            traceparent=delivery.attributes.get("traceparent", "")[:200] or None,
        )
        if token := decoded.message.workflow.payload:
            summary = read_summary(self.registry, body, decoded.job)
            stored = StoredText(body if wire.size(body) <= SUMMARY_BYTES else "", token)
            return replace(incoming, decoded=summary, stored=stored, is_unopened=True)
        return incoming

    def load(self, incoming: IncomingJob) -> IncomingJob:
        """Fetch and parse the payload of a job that so far has only its summary."""
        assert incoming.stored is not None
        body = self.payloads.open(JobRow.key(incoming.id), incoming.stored)
        if body is not None:
            job, foreign = incoming.decoded.job, incoming.foreign
            decoded = self._read(body, incoming.queue, job, foreign=foreign)
            return replace(incoming, decoded=decoded, body=body, is_unopened=False)
        # A payload is deleted when its job finishes, so this is most likely a late duplicate.
        seen = self.rows.get(JobRow, incoming.id)
        if seen.row and seen.row.body and seen.row.body.blob != incoming.stored.blob:
            return self._from_row(incoming.delivery, seen, seen.row)
        incoming = replace(incoming, decoded=_missing(incoming.decoded), is_unopened=False)
        return replace(incoming, stored=seen.row and seen.row.body, seen=seen if seen.row else None)

    def set_aside(self, incoming: IncomingJob) -> IncomingJob | None:
        """Give a new id to an unopened call that may clash with a row, and mark it as invalid.

        Returns None if its payload is gone, which means that it is a late duplicate.
        """
        assert incoming.blob is not None
        name, token = f"{incoming.id}~{incoming.blob[:20]}", incoming.blob
        if not self.payloads.copy(JobRow.key(incoming.id), JobRow.key(name), token):
            return None
        problem = InvalidMessage(
            f"The id {quote(incoming.id)} is taken, and this call's payload could not be opened to "
            "see if it is a duplicate. Retry this one to run it anyway."
        )
        return replace(incoming, id=name, decoded=replace(incoming.decoded, problem=problem))

    def keep(self, incoming: IncomingJob, row: JobRow) -> JobRow:
        """Add the job's body to its row, so that the message can be deleted."""
        if row.body is None and incoming.stored is None:
            incoming.stored = self.payloads.keep_call(row.id, incoming.body, incoming.decoded)
        body = row.body or incoming.stored
        return replace(row, body=body, foreign=incoming.foreign, traceparent=incoming.traceparent)

    def _woken(self, delivery: Delivery, wake: WakeUp) -> IncomingJob | Timer | Ignored | None:
        seen = self.rows.get(JobRow, wake.id) if wake.id else Versioned[JobRow]("")
        source = delivery.dead_letter_of or delivery.queue
        is_ours = seen.row.queue == source if seen.row else self._may_have_outlived_row(delivery)
        if source in self.registry.consumers and not is_ours:
            return None
        if wake.waitlist:
            return Timer("limits", wake.waitlist, wake.at, wake.id)
        if seen.row is None:
            return Ignored("It wakes a job that finished long ago.")
        return replace(self._from_row(delivery, seen, seen.row), generation=wake.generation)

    def _may_have_outlived_row(self, delivery: Delivery) -> bool:
        """Whether a wake-up has waited so long, where messages never expire."""
        age = self.clock.now() - delivery.sent
        return self.limits.message_retention == inf and age > self.limits.retention / 2

    def _from_row(self, delivery: Delivery, seen: Versioned[JobRow], row: JobRow) -> IncomingJob:
        stored = None if row.finalized else row.body
        if stored is None:
            decoded = _missing(DecodedMessage(Message(row.job)))
        elif stored.blob:
            decoded = read_summary(self.registry, stored.text, row.job)
        else:
            decoded = self._read(stored.text, row.queue, row.job, foreign=row.foreign)
        return IncomingJob(
            id=row.id,
            delivery=delivery,
            decoded=decoded,
            queue=row.queue or self.registry.home(delivery.queue, row.job),
            body=stored.text if stored else delivery.body,
            stored=row.body,
            foreign=row.foreign,
            traceparent=row.traceparent,
            seen=seen,
            is_unopened=bool(stored and stored.blob),
        )

    def _read(self, body: str, queue: str, job: str, *, foreign: bool) -> DecodedMessage:
        if not foreign:
            return read(self.registry, body)
        if consumer := self.registry.consumers.get(queue):
            return read_foreign(consumer, body)
        return unreadable(InvalidMessage(f"No job consumes {queue!r}."), job)


def _missing(summary: DecodedMessage) -> DecodedMessage:
    """The result for a missing payload. It keeps the workflow, so that a batch is notified."""
    problem = InvalidMessage("The job's payload is missing from storage.")
    return DecodedMessage(replace(summary.message, job=summary.job), problem=problem)


def _wake_of(delivery: Delivery) -> WakeUp | None:
    try:
        return msgspec.json.decode(delivery.attributes[WAKE_UP], type=WakeUp)
    except msgspec.DecodeError:
        return None
