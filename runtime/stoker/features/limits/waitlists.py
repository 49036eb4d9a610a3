"""Waitlists of the jobs that wait for a limit. Releasing a permit wakes the next job.

A waiting job is an ordinary parked job, due at a distant fallback time, so it is listed, cancelled
and kept like any other. A FIFO job keeps its message instead, to keep its position in its group.
"""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cache, partial
from itertools import islice
from math import ceil, inf

from msgspec import Struct
from msgspec.structs import replace

from stoker.backends.base import Backend, Delivery, Query
from stoker.dispatch.parking import HORIZON, Parking
from stoker.execution.decoder import Decoder
from stoker.execution.deferrals import Deferrals
from stoker.execution.job import ClaimedJob, Reply, Timer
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
from stoker.model.names import is_fifo
from stoker.model.times import DAY, HOUR, MINUTE
from stoker.registry import Registry
from stoker.storage.index import chunks
from stoker.storage.pauses import PauseState
from stoker.storage.rows import Rows, Versioned
from stoker.telemetry.bus import EventBus

PAGES = (4, 16, 64, 256)
"""How many waiters a check reads at each step. Most checks need only the first."""


class Blocked(Struct, frozen=True):
    """The limit that keeps a job from starting."""

    waitlist: str
    limit: Limit
    opening: float
    """Infinity if it depends on another attempt's end."""
    filled_keys: dict[str, str]


class _Entry(Struct, frozen=True):
    """A waiter's row and its job's, as they were read."""

    waiter: WaiterRow
    job: JobRow
    seen_waiter: Versioned[WaiterRow]
    seen_job: Versioned[JobRow]


class Waitlists(Struct):
    """Puts jobs on waitlists, and wakes them as their limits open."""

    registry: Registry
    backend: Backend
    rows: Rows
    decoder: Decoder
    parking: Parking
    deferrals: Deferrals
    pauses: PauseState
    timers: WaitlistTimers
    bus: EventBus

    def join(self, claimed: ClaimedJob, blocked: Blocked) -> Reply | None:
        """Put a claimed job on the waitlist. None if it was cancelled meanwhile."""
        incoming, delivery, now = (
            claimed.incoming,
            claimed.incoming.delivery,
            self.backend.clock.now(),
        )
        fifo = is_fifo(incoming.queue)
        fallback = self._fallback(
            claimed.row, self._first_wait(claimed.row, blocked.waitlist, fifo=fifo)
        )
        if fifo:
            row = claimed.change(JobRow.waitlist)
        else:
            keep = partial(self.decoder.keep, incoming)
            row = claimed.change(lambda row: keep(row).waitlist(parked=fallback))
        if row.is_finished:
            return None
        reply, receipt = Reply.ACKNOWLEDGE, None
        if fifo:  # Hidden before anyone can wake it, or this would undo the waking.
            reply = self.deferrals.hide(delivery, fallback - now)
            handle = delivery.receipt or ""
            receipt = Receipt(delivery.queue, delivery.message_id, handle, delivery.address)
        schedule = self.registry.schedule_of(incoming.workflow)
        waiter = WaiterRow(
            row.id,
            blocked.waitlist,
            since=row.due,
            filled_keys=blocked.filled_keys,
            keep_until=fallback + self.backend.limits.retention,
            receipt=receipt,
            membership=incoming.workflow.membership,
            even_in_maintenance=bool(schedule and schedule.even_in_maintenance),
        )
        # Written even if it is there, so that a check which is about to drop it does not.
        self.rows.update(WaiterRow, row.id, lambda _: waiter, touch=True)
        self.timers.after_join(blocked.waitlist, blocked.opening, self._route(row))
        self.parking.release([claimed.seen])  # Only if its deadline is near.
        return reply

    def advance(self, limit_row: str, limit: Limit) -> None:
        """Wake as many of a limit's first waiters as it has capacity for, the strictest first."""
        everyone = (other for job in self.registry.jobs.values() for other in limits_of(job))
        for n in sorted({limit.n, *(other.n for other in everyone if limit.may_share_row(other))}):
            if look := self._look(name := waitlist_name(limit_row, n)):
                self.timers.after_advance(name, *look)

    def on_timer(self, timer: Timer, delivery: Delivery) -> Reply:
        """Act on a timer message. One on a FIFO queue comes at once, and waits hidden."""
        if (early := timer.at - self.backend.clock.now()) > 0:
            return self.deferrals.hide(delivery, early)
        self._check(timer.subject, Route(self.registry.home(delivery.queue, ""), timer.job_id))
        return Reply.ACKNOWLEDGE

    def maintain(self) -> Iterator[int]:
        """Check each waitlist whose permit holder may have died, or whose wake-up was lost."""

        def check(name: str) -> None:
            with self.bus.tolerating("checking a waitlist"):
                self._check(name, None)

        for names in chunks(self.timers.overdue(), 16):
            yield len(self.backend.parallel(check, names))

    def postpone(self, due: list[Versioned[JobRow]]) -> list[Versioned[JobRow]]:
        """Postpone the fallback time of jobs that are still on a waitlist. Returns the others."""
        listed = [seen for seen in due if seen.row and seen.row.is_waitlisted]
        waitlists = self.backend.parallel(self._postpone, listed)
        for name in sorted({name for name in waitlists if name}):
            self.timers.after_join(name, inf, None)
        postponed = {seen.key for seen, name in zip(listed, waitlists, strict=True) if name}
        return [seen for seen in due if seen.key not in postponed]

    def unreserve(self, names: Iterable[str], job_ids: Sequence[str]) -> None:
        """Cancel the reservations of jobs that will not arrive."""
        for name in names:
            self.rows.update(LimitRow, name, lambda row: row and row.unreserve(*job_ids))

    def _check(self, name: str, route: Route | None) -> None:
        if look := self._look(name):
            self.timers.after_advance(name, look[0], look[1] or route)
        elif not self.timers.retire(name):
            self.timers.after_advance(name, inf, route)

    def _look(self, name: str) -> tuple[float, Route | None] | None:
        """Returns when to check again and by which queue, or None if the waitlist is empty."""
        partition, after, route = waitlist_partition(name), None, None
        for size in PAGES:
            listing = self.backend.store.list(Query([partition], after), page_size=size)
            if not (listed := list(islice(listing, size))):
                return (inf, route) if after else None
            entries = self._read(name, [position.key for position in listed])
            route = self._route(entries[0].job) if entries else route
            if (opening := self._serve(name, entries)) is not None:
                return opening, route
            if len(listed) < size:
                return inf, route
            after = listed[-1]
        return self.backend.clock.now(), route

    def _read(self, name: str, keys: list[str]) -> list[_Entry]:
        """The jobs of these waiters that still wait. The entries of the others are dropped."""
        found = self.rows.get_many(WaiterRow, keys)
        waiters = [(seen, seen.row) for seen in found if seen.row and seen.row.waitlist == name]
        jobs = self.rows.get_many(JobRow, [JobRow.key(waiter.job_id) for _, waiter in waiters])
        entries, gone = [], [seen for seen in found if seen.row is None and seen.version]
        for (seen, waiter), job in zip(waiters, jobs, strict=True):
            if not (job.row and job.row.is_waitlisted):
                gone.append(seen)
            # A duplicate delivery may have claimed it. The entry stays, in case that worker dies.
            elif not job.row.is_leased(self.backend.clock.now()):
                entries.append(_Entry(waiter, job.row, seen, job))
        self.backend.parallel(self.rows.drop, gone)
        return entries

    def _serve(self, name: str, entries: list[_Entry]) -> float | None:
        """Wake or move these waiters in order. Returns when the first that stays can start."""
        by_id = {entry.job.id: entry for entry in entries}
        candidates = {c.job_id: c for c in self._candidates(name, entries)}
        now = self.backend.clock.now()
        self._wake([(e, now) for e in entries if e.job.id not in candidates], None)
        if not candidates:
            return None
        decision = self._reserve(limit_row_of(name), list(candidates.values()))
        missed = self._wake(
            [(by_id[i], _send_time(candidates[i], at)) for i, at in decision.wake.items()],
            limit_row_of(name),
        )
        self._move([(by_id[job_id], other) for job_id, other in decision.move.items()])
        if not missed:
            return decision.opens_at
        self.unreserve({n: None for i in missed for n in candidates[i].limits}, missed)
        rest = [e for i, e in by_id.items() if i in candidates and i not in decision.wake]
        return self._serve(name, [e for e in rest if e.job.id not in decision.move])

    def _candidates(self, name: str, entries: list[_Entry]) -> Iterator[Candidate]:
        """Leaves out the jobs that need no permit: paused, cancelled, or changed by a deploy."""
        controls, now = self.pauses.current(), self.backend.clock.now()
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
                and not stopped(membership, spared=bool(row.generation or row.tries))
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
            now = self.backend.clock.now()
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
            self.backend.queues.hide(delivery, max(ceil(at - self.backend.clock.now()), 0))

    def _move(self, moves: list[tuple[_Entry, str]]) -> None:
        def move(item: tuple[_Entry, str]) -> object:
            entry, name = item
            return self.rows.swap(entry.seen_waiter, replace(entry.waiter, waitlist=name))

        self.backend.parallel(move, moves)
        for name, entry in {name: entry for entry, name in moves}.items():
            self.timers.after_join(name, inf, self._route(entry.job))

    def _postpone(self, seen: Versioned[JobRow]) -> str | None:
        """Returns the job's waitlist, or None if the job is to be sent."""
        assert seen.row is not None
        now, waiter = self.backend.clock.now(), self.rows.get(WaiterRow, seen.row.id)
        fallback = self._fallback(seen.row, max(now - seen.row.due, HOUR))
        if waiter.row is None or fallback <= now + HORIZON:
            return None
        self.rows.swap(
            waiter, replace(waiter.row, keep_until=fallback + self.backend.limits.retention)
        )
        self.rows.swap(seen, replace(seen.row, parked=fallback))
        return waiter.row.waitlist

    def _first_wait(self, row: JobRow, name: str, *, fifo: bool) -> float:
        if fifo:
            return min(max(self.backend.clock.now() - row.due, 15 * MINUTE), HOUR)
        # A waitlist that has grown for long may be huge. Spreading its fallback times keeps the
        # ticks that postpone them from falling behind with other parked jobs.
        spread = min(24 * self.timers.age(name), DAY - HOUR)
        return HOUR + self.backend.random.uniform(0, spread)

    def _fallback(self, row: JobRow, wait: float) -> float:
        """When the job comes back if no one wakes it, as after a rollback or at its deadline."""
        deadline = row.retry_deadline(self.registry.policy(self.registry.find(row.job)))
        return min(self.backend.clock.now() + wait, deadline + 1)

    def _route(self, row: JobRow) -> Route:
        queue = self.registry.home(row.queue, row.job)
        return Route(queue, row.id if queue in self.registry.consumers else "")


def _send_time(job: Candidate, at: float) -> float:
    """A queue's delay rounds up. Where that matters, the job comes early and sleeps instead."""
    return at - 1 if any(limit.needs_exact_timing for limit in job.limits.values()) else at
