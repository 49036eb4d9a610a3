"""From a delivery to the job that it is about.

A body is a message, a pointer to one in the bucket, or data for the job that consumes its queue.
A wake-up is none of these: it names a row, which holds the body.
"""

from typing import Any

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from stoker.core.catalog import Catalog
from stoker.core.errors import InvalidMessage
from stoker.core.job_row import JobRow
from stoker.core.message import Context, Message
from stoker.core.names import clip, quote
from stoker.core.plans import Flow
from stoker.core.reading import Reading, read, read_foreign, unreadable
from stoker.core.row import Kept
from stoker.engine.payloads import Payloads
from stoker.engine.rows import Rows, Seen
from stoker.ports import Delivery

WAKE = "stoker-wake"
"""The message attribute of a wake-up. Not in the body, which on some queues an outsider writes."""


class Wake(Struct, frozen=True, omit_defaults=True, tag_field="v", tag=1):
    id: str
    generation: int
    waitlist: str | None = None
    at: float = 0


class Timer(Struct, frozen=True):
    """A message that runs no job, but has a worker look at a waitlist."""

    waitlist: str
    at: float
    job_id: str


class Ignored(Struct, frozen=True):
    reason: str


class Arrival(Struct, kw_only=True):
    id: str
    delivery: Delivery
    reading: Reading
    queue: str
    body: str = ""
    kept: Kept | None = None
    foreign: bool = False
    traceparent: str | None = None
    generation: int = 0
    seen: Seen[JobRow] | None = None
    """The row, if it had to be read to open the delivery."""

    @property
    def message(self) -> Message:
        """The message as it was understood."""
        reading = self.reading
        return replace(
            reading.message, job=reading.job, args=reading.tidied or reading.message.args
        )

    @property
    def flow(self) -> Flow:
        return self.reading.message.flow

    @property
    def context(self) -> Context:
        context = self.reading.message.context
        return {"traceparent": self.traceparent} | context if self.traceparent else context

    def facts(self, attempt: int) -> dict[str, Any]:
        """The fields that every event about this job has."""
        return {
            "job_id": self.id,
            "job": self.reading.job,
            "queue": self.queue,
            "attempt": attempt,
            "context": self.context,
            "schedule": self.flow.slot.schedule if self.flow.slot else None,
        }

    def clashes_with(self, row: JobRow) -> bool:
        mine = self.reading.fingerprints
        known = self.seen is None and bool(mine and row.fingerprints)
        return known and set(mine).isdisjoint(row.fingerprints)

    def as_clash(self) -> "Arrival":
        """This call under an id of its own, bound for the failed store."""
        problem = InvalidMessage(
            f"The id {quote(self.id)} belongs to another job, or to other arguments. "
            "Retry this one to run it all the same."
        )
        reading = replace(self.reading, problem=problem)
        return replace(self, id=f"{self.id}~{reading.fingerprints[0]}", reading=reading, kept=None)

    def describe(self, row: JobRow | None) -> JobRow:
        """The job's row, new or not, with what this message knows of it."""
        due = 0 if self.reading.is_hopeless else self.reading.message.at
        if row and row.queue:  # A row made by cancelling has only an id.
            return replace(row, not_before=due) if due > row.not_before else row
        return replace(
            row or JobRow(self.id, self.delivery.sent),
            job=clip(self.reading.job, 200),
            queue=self.queue,
            group=self.delivery.group,
            batch=self.flow.ticket.batch if self.flow.ticket else None,
            fingerprints=self.reading.fingerprints,
            first_due=max(due, self.delivery.sent),
            not_before=due,
            body=self.kept,
        )


class Intake(Struct):
    catalog: Catalog
    rows: Rows
    payloads: Payloads

    def open(self, delivery: Delivery) -> Arrival | Timer | Ignored:
        if (wake := _wake_of(delivery)) and (arrival := self._woken(delivery, wake)):
            return arrival
        source = delivery.dead_letter_of or delivery.queue
        consumer = self.catalog.consumers.get(source)
        body = delivery.body
        reading = read_foreign(consumer, body) if consumer else read(self.catalog, body)
        if reading.is_test_event:
            return Ignored("It is the test event that S3 sends when a notification is set up.")
        # SNS and EventBridge may deliver twice, and to several queues.
        wrapped = reading.wrapper_id and f"{reading.wrapper_id}:{source}"
        arrival = Arrival(
            id=reading.message.id or wrapped or delivery.message_id,
            delivery=delivery,
            reading=reading,
            queue=self.catalog.home(source, reading.job),
            body=body,
            foreign=consumer is not None,
            traceparent=delivery.attributes.get("traceparent", "")[:200] or None,
        )
        return self._follow_pointer(arrival, token) if (token := arrival.flow.payload) else arrival

    def keep(self, arrival: Arrival, row: JobRow) -> JobRow:
        """The row, holding the body, so that it no longer needs the message."""
        if row.body is None and arrival.kept is None:
            arrival.kept = self.payloads.keep(JobRow.key(row.id), arrival.body)
        body = row.body or arrival.kept
        return replace(row, body=body, foreign=arrival.foreign, traceparent=arrival.traceparent)

    def _woken(self, delivery: Delivery, wake: Wake) -> Arrival | Timer | Ignored | None:
        seen = self.rows.get(JobRow, wake.id)
        source = delivery.dead_letter_of or delivery.queue
        if source in self.catalog.consumers and not (seen.row and seen.row.queue == source):
            return None
        if wake.waitlist:
            return Timer(wake.waitlist, wake.at, wake.id)
        if seen.row is None:
            return Ignored("It wakes a job that finished long ago.")
        return replace(self._from_row(delivery, seen, seen.row), generation=wake.generation)

    def _from_row(self, delivery: Delivery, seen: Seen[JobRow], row: JobRow) -> Arrival:
        body = self.payloads.open(seen.key, row.body) if row.body and not row.settled else None
        if body is None:
            reading = _missing(row.job)
        elif row.foreign and (consumer := self.catalog.consumers.get(row.queue)):
            reading = read_foreign(consumer, body)
        elif row.foreign:
            reading = unreadable(InvalidMessage(f"No job consumes {row.queue!r}."), row.job)
        else:
            reading = read(self.catalog, body)
        return Arrival(
            id=row.id,
            delivery=delivery,
            reading=reading,
            queue=row.queue or self.catalog.home(delivery.queue, row.job),
            body=delivery.body if body is None else body,
            kept=row.body,
            foreign=row.foreign,
            traceparent=row.traceparent,
            seen=seen,
        )

    def _follow_pointer(self, pointer: Arrival, token: str) -> Arrival:
        kept = Kept(blob=token)
        body = self.payloads.open(JobRow.key(pointer.id), kept)
        if body is not None:
            return replace(pointer, reading=read(self.catalog, body), body=body, kept=kept)
        # A payload goes when its job is done with, so this is most likely a late duplicate.
        seen = self.rows.get(JobRow, pointer.id)
        if seen.row:
            return self._from_row(pointer.delivery, seen, seen.row)
        return replace(pointer, reading=_missing(pointer.reading.job))


def _missing(job: str) -> Reading:
    return unreadable(InvalidMessage("The job's payload is not in the bucket."), job)


def _wake_of(delivery: Delivery) -> Wake | None:
    try:
        text = delivery.attributes.get(WAKE)
        return msgspec.json.decode(text, type=Wake) if text else None
    except msgspec.DecodeError:
        return None
