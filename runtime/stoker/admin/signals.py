"""Sending a signal to a resumable job."""

from hashlib import sha256

from msgspec.structs import replace

from stoker.component import Component
from stoker.features.steps.journals import Journals
from stoker.features.steps.rows import UNREAD_SIGNALS, JournalRow, Signal, name_problem
from stoker.features.steps.rules import Resumable
from stoker.features.steps.values import InvalidValue
from stoker.model.errors import InvalidCall, Refused
from stoker.model.job import JobRow
from stoker.model.names import quote
from stoker.model.row import StoredText
from stoker.serialization import wire
from stoker.serialization.encoding import to_json


class SignalAdmin(Component):
    """Keeps each signal in its job's journal, and wakes the job if it is waiting for it."""

    journals: Journals

    def send(self, job_id: str, name: str, value: object) -> None:
        """Send a signal. Sending the same one again is harmless, and finishes a broken send."""
        if problem := name_problem(name):
            raise InvalidCall(f"A signal has an invalid name. {problem}")
        try:
            encoded = to_json("value", value)
        except InvalidCall as error:
            raise InvalidCall(
                f"The signal {quote(name)} cannot be sent. {InvalidValue(error)}"
            ) from None
        fingerprint = sha256(wire.canonical(encoded)).hexdigest()[:16]
        self.clock.synchronize()
        job = self._receiver(job_id)
        stored: StoredText | None = None

        def add(found: JournalRow | None) -> JournalRow | None:
            nonlocal stored
            journal, now = JournalRow.of(job, found), self.clock.now()
            if not _needs(journal, name, fingerprint):
                return None
            stored = stored or self.journals.keep(journal, wire.dumps(encoded))
            journal = journal.with_signal(name, Signal(now, fingerprint, stored)).kept(now)
            # If this process dies before it has woken the job, the next tick's review does that.
            return replace(journal, review_at=now) if journal.open_wait(name) else journal

        journal = self.rows.update(JournalRow, job_id, add).row
        if journal and journal.open_wait(name):
            self.journals.wake(journal)

    def _receiver(self, job_id: str) -> JobRow:
        job, subject = self.rows.get(JobRow, job_id).row, f"The job {quote(job_id)}"
        if job is None:
            raise Refused(f"There is no job {quote(job_id)}, so it cannot be sent a signal.")
        if job.is_finished:
            advice = " Retry it first." if job.is_in_failed_store else ""
            raise Refused(f"{subject} takes no signal: its state is {job.state}.{advice}")
        if (known := self.registry.find(job.job)) and not known.rules_of(Resumable):
            raise Refused(f"{subject} takes no signal: {known.name} is not resumable.")
        return job


def _needs(journal: JournalRow, name: str, fingerprint: str) -> bool:
    """Whether a signal is new to a journal. Raises `Refused` if it could never be read."""
    subject = f"The job {quote(journal.id)}"
    checkpoint, unread = journal.checkpoints.get(name), journal.signals.get(name)
    if checkpoint and checkpoint.kind != "wait":
        raise Refused(f"{subject} has a {checkpoint.kind} named {quote(name)}, and not a wait.")
    if checkpoint and checkpoint.ended and not checkpoint.signal:
        raise Refused(f"{subject} has stopped waiting for {quote(name)}: the wait timed out.")
    earlier = checkpoint.signal if checkpoint else ""
    if unread and not unread.is_rejected:
        earlier = unread.fingerprint
    if earlier and earlier != fingerprint:
        raise Refused(f"{subject} has been sent {quote(name)} already, with another value.")
    if not (earlier or unread or checkpoint) and len(journal.signals) >= UNREAD_SIGNALS:
        raise Refused(f"{subject} has {UNREAD_SIGNALS} signals that it has not read, the limit.")
    return not earlier
