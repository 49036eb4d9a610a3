"""Waking the jobs that wait for a limit, in order, as its capacity frees up."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cache, partial
from itertools import islice
from math import ceil, inf

from msgspec import Struct
from msgspec.structs import replace

from stoker.backends.base import Delivery, Query
from stoker.component import Component
from stoker.dispatch.parking import Parking
from stoker.features.limits.rules import Limit, LimitRow, by_row_name, limits_of
from stoker.features.limits.waitlist_rows import (
    Candidate,
    Decision,
    Receipt,
    WaiterRow,
    decide,
    limit_row_of,
    waitlist_name,
    waitlist_partition,
)
from stoker.features.limits.waitlist_timers import Route, WaitlistTimers
from stoker.features.workflows.batches import batch_stop
from stoker.model.errors import StaleReceipt
from stoker.model.job import JobRow
from stoker.storage.rows import Versioned

PAGES = (4, 16, 64, 256)
"""How many waiters a check reads at each step. Most checks need only the first."""


class _Entry(Struct, frozen=True):
    """A waiter's row and its job's, as they were read."""

    waiter: WaiterRow
    job: JobRow
    seen_waiter: Versioned[WaiterRow]
    seen_job: Versioned[JobRow]


class Waitlists(Component):
    """Checks waitlists, and wakes the jobs whose limits have opened."""

    parking: Parking
    timers: WaitlistTimers

    def advance(self, limit_row: str, limit: Limit) -> None:
        """Wake as many of a limit's first waiters as it has capacity for, the strictest first."""
        everyone = (other for job in self.registry.jobs.values() for other in limits_of(job))
        for n in sorted({limit.n, *(other.n for other in everyone if limit.may_share_row(other))}):
            if look := self._look(name := waitlist_name(limit_row, n)):
                self.timers.after_advance(name, *look)

    def unreserve(self, names: Iterable[str], job_ids: Sequence[str]) -> None:
        """Cancel the reservations of jobs that will not arrive."""
        for name in names:
            self.rows.update(LimitRow, name, lambda row: row and row.unreserve(*job_ids))

    def check(self, name: str, route: Route | None) -> None:
        """Wake the jobs that can start, and schedule the next check unless the list is retired."""
        if look := self._look(name):
            self.timers.after_advance(name, look[0], look[1] or route)
        elif not self.timers.retire(name):
            self.timers.after_advance(name, inf, route)

    def route(self, row: JobRow) -> Route:
        """Where to send the timer of a waitlist that this job is on."""
        queue = self.registry.home(row.queue, row.job)
        return Route(queue, row.id if queue in self.registry.consumers else "")

    def _look(self, name: str) -> tuple[float, Route | None] | None:
        """Returns when to check again and by which queue, or None if the waitlist is empty."""
        partition, after, route = waitlist_partition(name), None, None
        for size in PAGES:
            listing = self.backend.store.list(Query([partition], after), page_size=size)
            if not (listed := list(islice(listing, size))):
                return (inf, route) if after else None
            entries = self._read(name, [position.key for position in listed])
            route = self.route(entries[0].job) if entries else route
            if (opening := self._serve(name, entries)) is not None:
                return opening, route
            if len(listed) < size:
                return inf, route
            after = listed[-1]
        return self.clock.now(), route

    def _read(self, name: str, keys: list[str]) -> list[_Entry]:
        """The jobs of these waiters that still wait. The entries of the others are dropped."""
        found = self.rows.get_many(WaiterRow, keys)
        waiters = [(seen, seen.row) for seen in found if seen.row and seen.row.waitlist == name]
        jobs = self.rows.get_many(JobRow, [JobRow.key(waiter.job_id) for _, waiter in waiters])
        entries, gone = [], [seen for seen in found if seen.row is None and seen.version]
        for (seen, waiter), job in zip(waiters, jobs, strict=True):
            if not (job.row and job.row.is_waitlisted):
                gone.append(seen)
                # It may have been woken as it rejoined, with the receipt of its last delivery.
                if job.row and job.row.is_woken and waiter.receipt:
                    self._show(waiter.receipt, self.clock.now())
            # A duplicate delivery may have claimed it. The entry stays, in case that worker dies.
            elif not job.row.is_leased(self.clock.now()):
                entries.append(_Entry(waiter, job.row, seen, job))
        self.backend.parallel(self.rows.drop, gone)
        return entries

    def _serve(self, name: str, entries: list[_Entry]) -> float | None:
        """Wake or move these waiters in order. Returns when the first that stays can start."""
        by_id = {entry.job.id: entry for entry in entries}
        candidates = {c.job_id: c for c in self._candidates(name, entries)}
        now = self.clock.now()
        self._wake([(e, now) for e in entries if e.job.id not in candidates], None)
        if not candidates:
            return None
        decision = self._reserve(limit_row_of(name), list(candidates.values()))
        woken = [(by_id[i], _send_time(candidates[i], at)) for i, at in decision.wake.items()]
        missed = self._wake(woken, limit_row_of(name))
        self._move([(by_id[job_id], other) for job_id, other in decision.move.items()])
        if not missed:
            return decision.opens_at
        self.unreserve({n: None for i in missed for n in candidates[i].limits}, missed)
        rest = [e for i, e in by_id.items() if i in candidates and i not in decision.wake]
        return self._serve(name, [e for e in rest if e.job.id not in decision.move])

    def _candidates(self, name: str, entries: list[_Entry]) -> Iterator[Candidate]:
        """Leaves out the jobs that need no permit: paused, cancelled, or changed by a deploy."""
        controls, now = self.pauses.current(), self.clock.now()
        stopped = cache(partial(batch_stop, self.rows))
        for entry in entries:
            waiter, row, job = entry.waiter, entry.job, self.registry.find(entry.job.job)
            is_held = controls.is_paused if waiter.even_in_maintenance else controls.holds
            membership = waiter.membership and replace(waiter.membership, node="", index=0)
            if (
                job
                and all(limit.key in waiter.filled_keys for limit in limits_of(job))
                and (limits := by_row_name(limits_of(job), waiter.filled_keys))
                and name in [waitlist_name(row_name, it.n) for row_name, it in limits.items()]
                and not is_held(self.registry.home(row.queue, row.job), now)
                and not stopped(membership, spared=row.has_begun)
            ):
                yield Candidate(row.id, limits)

    def _reserve(self, name: str, candidates: list[Candidate]) -> Decision:
        """Decide whom to wake. The write to this limit's row decides a race with another check."""
        others = sorted({other for job in candidates for other in job.limits} - {name})
        found = self.rows.get_many(LimitRow, [LimitRow.key(other) for other in others])
        rows = {other: seen.row or LimitRow() for other, seen in zip(others, found, strict=True)}
        decision, blocks_all = Decision(), cache(self._blocks_all)

        def reserve(limit: str, found: LimitRow | None) -> LimitRow | None:
            nonlocal decision
            now = self.clock.now()
            row = (found or LimitRow()).without_expired(now)
            if limit == name:
                decision = decide(name, candidates, rows | {name: row}, now, blocks_all)
            woken = [c for c in candidates if c.job_id in decision.wake and limit in c.limits]
            for job in woken:
                row = job.limits[limit].reserve(row, job.job_id, decision.wake[job.job_id])
            return row if woken else None

        self.rows.update(LimitRow, name, partial(reserve, name))
        for other in others:
            if any(other in job.limits for job in candidates if job.job_id in decision.wake):
                self.rows.update(LimitRow, other, partial(reserve, other))
        return decision

    def _blocks_all(self, this: Limit, other: Limit) -> bool:
        """Whether `other` holds up every job that can be on the waitlist of `this`."""
        definitions = self.registry.jobs.values()
        jobs = [{limit.identity for limit in limits_of(job)} for job in definitions]
        return other.fields <= this.fields and all(
            other.identity in limits for limits in jobs if this.identity in limits
        )

    def _wake(self, entries: list[tuple[_Entry, float]], reserved_at: str | None) -> list[str]:
        """Have each job delivered at its time. Returns the ids of those that had moved on."""

        def mark(item: tuple[_Entry, float]) -> Versioned[JobRow] | None:
            entry, at = item
            row = replace(entry.job, booked=reserved_at)
            if (receipt := entry.waiter.receipt) is None:
                return self.rows.swap(entry.seen_job, replace(row, parked=at, held=False))
            if marked := self.rows.swap(entry.seen_job, row):
                self._show(receipt, at)
            return marked

        marked = list(zip(entries, self.backend.parallel(mark, entries), strict=True))
        woken = [(entry, seen) for (entry, _), seen in marked if seen]
        self.parking.release([seen for entry, seen in woken if entry.waiter.receipt is None])
        self.backend.parallel(self.rows.drop, [entry.seen_waiter for entry, _ in woken])
        return [entry.job.id for (entry, _), seen in marked if seen is None]

    def _show(self, receipt: Receipt, at: float) -> None:
        delivery = Delivery(
            queue=receipt.queue,
            message_id=receipt.message_id,
            body="",
            sent=0,
            receipt=receipt.handle,
            address=receipt.address,
        )
        with suppress(StaleReceipt):  # It has come back by itself.
            self.backend.queues.hide(delivery, max(ceil(at - self.clock.now()), 0))

    def _move(self, moves: list[tuple[_Entry, str]]) -> None:
        def move(item: tuple[_Entry, str]) -> object:
            entry, name = item
            return self.rows.swap(entry.seen_waiter, replace(entry.waiter, waitlist=name))

        targets = {name: entry for entry, name in moves}
        for name in targets:
            self.timers.watch(name)
        self.backend.parallel(move, moves)
        for name, entry in targets.items():
            self.timers.after_join(name, inf, self.route(entry.job))


def _send_time(job: Candidate, at: float) -> float:
    """A queue's delay rounds up. Where that matters, the job comes early and sleeps instead."""
    return at - 1 if any(limit.needs_exact_timing for limit in job.limits.values()) else at
