"""From a delivery to the job that it is about.

A body is a message, a pointer to one in the bucket, or data for the job that consumes its queue.
A wake-up is none of these: it names a row, which holds the body.
"""

from typing import Any

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from stoker.core import wire
from stoker.core.catalog import Catalog
from stoker.core.errors import InvalidMessage
from stoker.core.job_row import JobRow
from stoker.core.message import Context, Message
from stoker.core.names import clip, quote
from stoker.core.plans import Flow
from stoker.core.quotas import ROW_BODY_BYTES
from stoker.core.reading import Reading, read, read_foreign, unreadable
from stoker.core.row import Kept
from stoker.core.summary import read_summary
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
    is_unopened: bool = False
    """Its payload has not been fetched, so `reading` is only of its summary."""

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
        return known and not self._shares_payload(row) and set(mine).isdisjoint(row.fingerprints)

    def may_clash_with(self, row: JobRow) -> bool:
        """Whether only the payload could tell if this is the row's call, or another with its id."""
        is_same = self._shares_payload(row) or set(self.reading.fingerprints) & {*row.fingerprints}
        return self.is_unopened and self.seen is None and bool(row.queue) and not is_same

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
            if self._shares_payload(row) and not self.is_unopened:  # It may know only the summary.
                row = replace(row, fingerprints=self.reading.fingerprints or row.fingerprints)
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

    def _shares_payload(self, row: JobRow) -> bool:
        return bool(self.kept and self.kept.blob in row.blobs)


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
        if token := arrival.flow.payload:
            summary = read_summary(self.catalog, body, reading.job)
            kept = Kept(body if wire.size(body) <= ROW_BODY_BYTES else "", token)
            return replace(arrival, reading=summary, kept=kept, is_unopened=True)
        return arrival

    def load(self, arrival: Arrival) -> Arrival:
        """An unopened arrival with its payload fetched and parsed."""
        assert arrival.kept is not None
        body = self.payloads.open(JobRow.key(arrival.id), arrival.kept)
        if body is not None:
            reading = self._read(body, arrival.queue, arrival.reading.job, foreign=arrival.foreign)
            return replace(arrival, reading=reading, body=body, is_unopened=False)
        # A payload goes when its job is done with, so this is most likely a late duplicate.
        seen = self.rows.get(JobRow, arrival.id)
        if seen.row and seen.row.body and seen.row.body.blob != arrival.kept.blob:
            return self._from_row(arrival.delivery, seen, seen.row)
        missing, kept = _missing(arrival.reading), seen.row and seen.row.body
        return replace(
            arrival, reading=missing, kept=kept, seen=seen if seen.row else None, is_unopened=False
        )

    def set_aside(self, arrival: Arrival) -> Arrival | None:
        """An unopened call that `may_clash_with` a row, under an id of its own and bound to fail.

        None if its payload is gone, which makes it a late duplicate.
        """
        assert arrival.kept is not None
        assert arrival.kept.blob is not None
        name, token = f"{arrival.id}~{arrival.kept.blob[:20]}", arrival.kept.blob
        if not self.payloads.copy(JobRow.key(arrival.id), JobRow.key(name), token):
            return None
        problem = InvalidMessage(
            f"The id {quote(arrival.id)} is taken, and this call's payload could not be opened to "
            "see if it is a duplicate. Retry this one to run it all the same."
        )
        return replace(arrival, id=name, reading=replace(arrival.reading, problem=problem))

    def keep(self, arrival: Arrival, row: JobRow) -> JobRow:
        """The row, holding the body, so that it no longer needs the message."""
        if row.body is None and arrival.kept is None:
            arrival.kept = self.payloads.keep_call(row.id, arrival.body, arrival.reading)
        body = row.body or arrival.kept
        return replace(row, body=body, foreign=arrival.foreign, traceparent=arrival.traceparent)

    def _woken(self, delivery: Delivery, wake: Wake) -> Arrival | Timer | Ignored | None:
        seen = self.rows.get(JobRow, wake.id) if wake.id else Seen[JobRow]("")
        source = delivery.dead_letter_of or delivery.queue
        if source in self.catalog.consumers and not (seen.row and seen.row.queue == source):
            return None
        if wake.waitlist:
            return Timer(wake.waitlist, wake.at, wake.id)
        if seen.row is None:
            return Ignored("It wakes a job that finished long ago.")
        return replace(self._from_row(delivery, seen, seen.row), generation=wake.generation)

    def _from_row(self, delivery: Delivery, seen: Seen[JobRow], row: JobRow) -> Arrival:
        kept = None if row.settled else row.body
        if kept is None:
            reading = _missing(Reading(Message(row.job)))
        elif kept.blob:
            reading = read_summary(self.catalog, kept.text, row.job)
        else:
            reading = self._read(kept.text, row.queue, row.job, foreign=row.foreign)
        return Arrival(
            id=row.id,
            delivery=delivery,
            reading=reading,
            queue=row.queue or self.catalog.home(delivery.queue, row.job),
            body=kept.text if kept else delivery.body,
            kept=row.body,
            foreign=row.foreign,
            traceparent=row.traceparent,
            seen=seen,
            is_unopened=bool(kept and kept.blob),
        )

    def _read(self, body: str, queue: str, job: str, *, foreign: bool) -> Reading:
        if not foreign:
            return read(self.catalog, body)
        if consumer := self.catalog.consumers.get(queue):
            return read_foreign(consumer, body)
        return unreadable(InvalidMessage(f"No job consumes {queue!r}."), job)


def _missing(summary: Reading) -> Reading:
    """It keeps the summary's workflow, so that a batch still hears of the failure."""
    problem = InvalidMessage("The job's payload is not in the bucket.")
    return Reading(replace(summary.message, job=summary.job), problem=problem)


def _wake_of(delivery: Delivery) -> Wake | None:
    try:
        text = delivery.attributes.get(WAKE)
        return msgspec.json.decode(text, type=Wake) if text else None
    except msgspec.DecodeError:
        return None
