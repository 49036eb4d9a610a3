"""Fetching and parsing a payload, which can take more memory than the worker has.

A row is written before the fetch and deleted after the parse. A delivery that finds one left
behind knows that a worker died there, and counts it as a crashed attempt.
"""

from functools import partial

from msgspec.structs import replace

from stoker.backends.base import Record
from stoker.component import Component
from stoker.execution.decoder import Decoder
from stoker.execution.deferrals import Deferrals
from stoker.execution.finalizer import Finalizer
from stoker.execution.job import IncomingJob, Reply
from stoker.model.errors import Contended, StackError
from stoker.model.job import JobRow, Lease, Phase
from stoker.model.names import is_fifo
from stoker.model.outcome import Fault, Outcome, crashed
from stoker.model.row import Row, digest
from stoker.model.times import DAY
from stoker.process.timeouts import SKEW, Deadline
from stoker.storage.rows import BRIEFLY, Versioned, persist
from stoker.storage.summary import is_last_link

EXTRA_DEATHS = 3
"""How many workers may die over a payload that is needed only for a failure's follow-ups, or to
compare it with another call of the same id."""

_DIED = Fault(
    "crash",
    "The worker died while it opened the job's payload, most likely for lack of memory. "
    "Give the function more, or pass a reference to the data instead.",
)


class LoadRow(Row, frozen=True):
    """A worker is opening a payload, or died doing so."""

    kind = "load"

    until: float
    is_counted: bool = False
    """Whether the worker's death has been recorded."""
    extra_deaths: int = 0
    """How many workers died when the payload was not being opened for an attempt."""
    is_kept: bool = False
    """Whether a write that failed may yet be applied, which it would be if the row were deleted."""

    @property
    def expires(self) -> float:
        """Long after the attempt, since the retention may end while the job's message waits."""
        return self.until + 30 * DAY


class Loader(Component):
    """Loads payloads. One that kills its worker uses up the job's tries, so the job fails."""

    decoder: Decoder
    finalizer: Finalizer
    deferrals: Deferrals

    def load(self, incoming: IncomingJob, deadline: Deadline) -> IncomingJob | Reply:
        """Return the job with its payload, or a reply if the delivery can go no further.

        If the payload keeps killing workers, the job is returned with only its summary.
        """
        name = digest(incoming.id, incoming.blob)
        now = self.clock.now()
        seen = self.rows.get(LoadRow, name)
        if seen.row and now < seen.row.until:  # A duplicate delivery is opening it.
            return self._wait_for_other(incoming, seen.row.until)
        if seen.row and not seen.row.is_counted:
            return self._after_death(incoming, seen, seen.row, deadline)
        # A crash before the job is due would use no try, so after one, wait until it is due.
        # Not so if the row may be another call's: parking that row would lose this call.
        job = self.rows.get(JobRow, incoming.id).row if seen.row else None
        if job and job.phase(now) is Phase.EARLY and not incoming.may_clash_with(job):
            return self.deferrals.until(incoming, job.not_before)
        timeout = self.registry.policy(incoming.decoded.definition).timeout
        lease, deaths = deadline.lease("", timeout, now), seen.row.extra_deaths if seen.row else 0
        seen = self._write(seen, LoadRow(lease.until, False, deaths), deadline)
        try:
            loaded = self.decoder.load(incoming)
        except StackError:  # An outage, which says nothing about the payload.
            self._drop(seen, deadline)
            raise
        self._drop(seen, deadline)
        return self.load(loaded, deadline) if loaded.is_unopened else loaded  # Its row has another.

    def _wait_for_other(self, incoming: IncomingJob, until: float) -> Reply:
        """Wait for another worker's load. It may die, so a message near its expiry is replaced."""
        delivery = incoming.delivery
        if until > delivery.sent + self.limits.longest_wait and not is_fifo(incoming.queue):
            job = self.rows.get(JobRow, incoming.id).row
            # Parking deletes the message, which would lose a new call with the same id.
            if job is None or not (job.finalized or incoming.may_clash_with(job)):
                return self.deferrals.park(incoming, held=False)
        return self.deferrals.hide(delivery, until - self.clock.now())

    def _after_death(
        self, incoming: IncomingJob, seen: Versioned[LoadRow], load: LoadRow, deadline: Deadline
    ) -> IncomingJob | Reply:
        job = self.rows.get(JobRow, incoming.id).row
        is_attempt = job is None or not (job.is_finished or incoming.may_clash_with(job))
        extra_deaths = load.extra_deaths + (not is_attempt)
        # Noted first, so that one death cannot be counted twice.
        seen = self._write(seen, LoadRow(load.until, True, extra_deaths), deadline)
        if is_attempt:
            job = self._record_crash(incoming, load.until)
            if incoming.may_clash_with(job):  # Another call has taken the id meanwhile.
                return self.load(incoming, deadline)
            if job.finalized:
                self._drop(seen, deadline)
                return self.finalizer.acknowledge(job)
            if not job.is_finished:
                return self.deferrals.until(incoming, job.next_chance(self.clock.now()))
        elif job and extra_deaths >= EXTRA_DEATHS:
            if incoming.may_clash_with(job):
                clash = self.decoder.set_aside(incoming)
                self._drop(seen, deadline)
                return clash or self.finalizer.acknowledge(job)
            is_last = is_last_link(incoming.decoded)
            if job.state == "skipped" and not (job.finalized or is_last):
                incoming, job = self._fail_instead(incoming, job)
            if job.finalized or is_last or job.state in ("failed", "cancelled"):
                self._drop(seen, deadline)  # Its summary is enough for what is left to do.
                return incoming
        return self.load(incoming, deadline)

    def _record_crash(self, incoming: IncomingJob, at: float) -> JobRow:
        policy = self.registry.policy(incoming.decoded.definition)
        outcome = replace(crashed(policy), fault=_DIED)
        before: JobRow | None = None

        def crash(found: JobRow | None) -> JobRow | None:
            nonlocal before
            row, before = incoming.describe(found), None
            if found and incoming.may_clash_with(found):
                return None
            if row.phase(self.clock.now()) not in (Phase.READY, Phase.CRASHED):
                return row
            before = row.start(Lease("", at), at)
            row = replace(before.decide(policy, outcome, at, 0), lease=None)
            return self.finalizer.conclude(incoming, row, at, None)

        row = self.rows.update(JobRow, incoming.id, crash).row
        assert row is not None
        if before:
            self.finalizer.announce(incoming, before, row, outcome)
        return row

    def _fail_instead(self, incoming: IncomingJob, job: JobRow) -> tuple[IncomingJob, JobRow]:
        """Fail a skipped job, so that it keeps the payload that holds the rest of its chain."""

        def fail(row: JobRow | None) -> JobRow | None:
            if row is None or row.finalized or row.state != "skipped":
                return None
            return replace(row, state="failed", fault=_DIED)

        seen = self.rows.update(JobRow, job.id, fail)
        if seen.row and seen.row.state == "failed":
            self.finalizer.announce(incoming, seen.row, seen.row, Outcome("failed", _DIED))
        return replace(incoming, seen=incoming.seen and seen), seen.row or job

    def _write(
        self, seen: Versioned[LoadRow], row: LoadRow, deadline: Deadline
    ) -> Versioned[LoadRow]:
        is_kept = bool(seen.row and seen.row.is_kept)
        row = replace(row, is_kept=is_kept)

        def put(record: Record, replacing: str | None) -> bool:
            nonlocal is_kept
            try:
                return self.backend.store.put(record, replacing)
            except StackError:
                is_kept |= replacing is None  # Any other write needs a version that is gone.
                raise

        until = self._last_write(row, deadline)
        if written := self.rows.swap(seen, row, retry_until=until, put=put):
            return replace(written, row=replace(row, is_kept=is_kept))
        raise Contended("Another delivery is opening the same payload.")

    def _drop(self, seen: Versioned[LoadRow], deadline: Deadline) -> None:
        until = self._last_write(seen.row, deadline)
        if seen.row and seen.row.is_kept:
            over = LoadRow(self.clock.now() - SKEW, is_counted=True, is_kept=True)
            self.rows.swap(seen, over, retry_until=until)
        else:
            persist(self.backend, until, partial(self.rows.drop, seen))

    def _last_write(self, row: LoadRow | None, deadline: Deadline) -> float:
        """A row that is left behind would be taken for a death, so an outage is waited out."""
        soonest = self.clock.now() + BRIEFLY
        return deadline.last_write(Lease("", max(row.until if row else 0, soonest)))
