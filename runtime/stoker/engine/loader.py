"""Fetching and parsing a payload, which can take more memory than the worker has.

A row is written before the fetch and deleted after the parse. A delivery that finds one left
behind knows that a worker died there, and counts it as a crashed attempt.
"""

from functools import partial

from msgspec import Struct
from msgspec.structs import replace

from stoker.core import lifecycle
from stoker.core.catalog import Catalog
from stoker.core.errors import Contended, StackError
from stoker.core.job_row import JobRow, Lease
from stoker.core.names import digest
from stoker.core.outcome import Fault, Outcome, crashed
from stoker.core.quotas import MEMORY
from stoker.core.row import Row
from stoker.core.summary import is_last_link
from stoker.engine.budget import Budget
from stoker.engine.intake import Arrival, Intake
from stoker.engine.persisting import BRIEFLY, persist
from stoker.engine.recorder import Recorder
from stoker.engine.rows import Rows, Seen
from stoker.engine.waiting import Reply, Waiting, cannot_wait
from stoker.ports import Ports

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
    """The death has been noticed."""
    extra_deaths: int = 0
    """Those that were no attempt at the job."""

    @property
    def expires(self) -> float:
        return self.until + MEMORY


class Loader(Struct):
    """Opens payloads so that one which kills its worker spends tries, and ends as a failed job."""

    catalog: Catalog
    ports: Ports
    rows: Rows
    intake: Intake
    recorder: Recorder
    waiting: Waiting

    def load(self, arrival: Arrival, budget: Budget) -> Arrival | Reply:
        """The arrival with its payload, or still without if that is hopeless. Or else a reply."""
        name, now = digest(arrival.id, arrival.kept and arrival.kept.blob), self.ports.clock.now()
        seen = self.rows.get(LoadRow, name)
        if seen.row and now < seen.row.until:  # A duplicate delivery is opening it.
            return self.waiting.hide(arrival.delivery, seen.row.until - now)
        if seen.row and not seen.row.is_counted:
            return self._after_death(arrival, seen, seen.row, budget)
        # A death before the job is due would spend no try, so a known killer is not opened early.
        job = self.rows.get(JobRow, arrival.id).row if seen.row else None
        if job and lifecycle.admit(job, now) is lifecycle.Standing.EARLY:
            return self.waiting.until(arrival, job.not_before)
        timeout = self.catalog.policy(arrival.reading.definition).timeout
        until = budget.lease("", timeout, now).until
        seen = self._write(seen, LoadRow(until, False, seen.row.extra_deaths if seen.row else 0))
        try:
            loaded = self.intake.load(arrival)
        except StackError:  # The bucket's fault, and not the payload's.
            self._drop(seen)
            raise
        self._drop(seen)
        return self.load(loaded, budget) if loaded.is_unopened else loaded  # Its row has another.

    def _after_death(
        self, arrival: Arrival, seen: Seen[LoadRow], load: LoadRow, budget: Budget
    ) -> Arrival | Reply:
        job = self.rows.get(JobRow, arrival.id).row
        is_attempt = job is None or not (job.is_finished or arrival.may_clash_with(job))
        extra_deaths = load.extra_deaths + (not is_attempt)
        # Noted first, so that one death cannot be counted twice.
        seen = self._write(seen, LoadRow(load.until, True, extra_deaths))
        if is_attempt:
            job = self._record_crash(arrival, load.until)
            if job.settled:
                self._drop(seen)
                return Reply.ACKNOWLEDGE
            if not job.is_finished:
                return self.waiting.until(
                    arrival, lifecycle.next_chance(job, self.ports.clock.now())
                )
        elif job and extra_deaths >= EXTRA_DEATHS:
            if arrival.may_clash_with(job):
                clash = self.intake.set_aside(arrival)
                self._drop(seen)
                return clash or Reply.ACKNOWLEDGE
            if job.state == "skipped" and not (job.settled or is_last_link(arrival.reading)):
                arrival, job = self._fail_instead(arrival, job)
            if job.settled or job.state in ("failed", "cancelled") or is_last_link(arrival.reading):
                self._drop(seen)  # Its summary is enough for what is left to do.
                return arrival
        return self.load(arrival, budget)

    def _record_crash(self, arrival: Arrival, at: float) -> JobRow:
        policy = self.catalog.policy(arrival.reading.definition)
        outcome = replace(crashed(policy), fault=_DIED)
        before: JobRow | None = None

        def crash(found: JobRow | None) -> JobRow | None:
            nonlocal before
            row, before = arrival.describe(found), None
            standing = lifecycle.admit(row, self.ports.clock.now())
            if standing not in (lifecycle.Standing.READY, lifecycle.Standing.CRASHED):
                return row
            before = lifecycle.start(row, Lease("", at), at)
            row = replace(lifecycle.decide(policy, before, outcome, at, 0), lease=None)
            if not row.is_finished and (too_long := cannot_wait(arrival, row.not_before)):
                row = lifecycle.finish(row, too_long, at)
            return self.recorder.seal(arrival, row) if row.is_finished else row

        row = self.rows.update(JobRow, arrival.id, crash).row
        assert row is not None
        if before:
            self.recorder.announce(arrival, before, row, outcome)
        return row

    def _fail_instead(self, arrival: Arrival, job: JobRow) -> tuple[Arrival, JobRow]:
        """The rest of a skipped job's chain is in its payload, which only a failed job keeps."""

        def fail(row: JobRow | None) -> JobRow | None:
            if row is None or row.settled or row.state != "skipped":
                return None
            return replace(row, state="failed", fault=_DIED)

        seen = self.rows.update(JobRow, job.id, fail)
        if seen.row and seen.row.state == "failed":
            self.recorder.announce(arrival, seen.row, seen.row, Outcome("failed", _DIED))
        return replace(arrival, seen=arrival.seen and seen), seen.row or job

    def _write(self, seen: Seen[LoadRow], row: LoadRow) -> Seen[LoadRow]:
        if written := self.rows.swap(seen, row, retry_until=self.ports.clock.now() + BRIEFLY):
            return written
        raise Contended("Another delivery is opening the same payload.")

    def _drop(self, seen: Seen[LoadRow]) -> None:
        persist(self.ports, self.ports.clock.now() + BRIEFLY, partial(self.rows.drop, seen))
