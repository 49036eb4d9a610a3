"""How limits take part in a job's life: it takes its permits, or else it joins a waitlist.

A waiting job is an ordinary parked job, due at a distant fallback time, so it is listed, cancelled
and kept like any other. A FIFO job keeps its message instead, to keep its position in its group.
"""

from collections.abc import Iterator
from functools import partial
from math import inf

from msgspec.structs import replace

from stoker.backends.base import Delivery
from stoker.component import Component
from stoker.dispatch.parking import HORIZON
from stoker.execution.decoder import Decoder
from stoker.execution.deferrals import Deferrals
from stoker.execution.feature import Feature, Wait
from stoker.execution.job import ClaimedJob, Reply, Timer
from stoker.features.limits.permits import Permits
from stoker.features.limits.rules import by_row_name, limits_of
from stoker.features.limits.waitlist_rows import Receipt, WaiterRow, waitlist_name
from stoker.features.limits.waitlist_timers import Route
from stoker.features.limits.waitlists import Waitlists
from stoker.model.job import JobRow
from stoker.model.names import is_fifo
from stoker.model.times import DAY, HOUR, MINUTE
from stoker.registry import DecodedMessage
from stoker.serialization import key_templates
from stoker.storage.index import chunks
from stoker.storage.rows import Versioned


class LimitsFeature(Feature, Component):
    """Lets a job start if all of its limits have capacity, or else puts it on a waitlist."""

    decoder: Decoder
    deferrals: Deferrals
    waitlists: Waitlists

    def gates_start(self, decoded: DecodedMessage, row: JobRow) -> bool:
        """Every attempt needs its permits."""
        return True

    def admit(self, claimed: ClaimedJob) -> Wait | None:
        """Take a permit from each of the job's limits."""
        job, arguments = claimed.incoming.decoded.call()
        keys = {limit.key: key_templates.fill(limit.key, arguments) for limit in limits_of(job)}
        limits, is_woken = by_row_name(limits_of(job), keys), claimed.row.is_woken
        permits = Permits(
            self.backend, self.rows, self.bus, self.waitlists, claimed, limits, is_woken
        )
        if (blocker := permits.acquire()) is None:
            claimed.permits.append(permits)
            return None
        name, opening = blocker
        reason = f"The {limits[name].kind} limit {limits[name].key!r} is reached."
        join = partial(self._join, claimed, waitlist_name(name, limits[name].n), opening, keys)
        return Wait(reason, opening if opening < inf else None, join)

    def on_timer(self, timer: Timer, delivery: Delivery) -> Reply:
        """Act on a timer message. One on a FIFO queue comes at once, and waits hidden."""
        if (early := timer.at - self.clock.now()) > 0:
            return self.deferrals.hide(delivery, early)
        route = Route(self.registry.home(delivery.queue, ""), timer.job_id)
        self.waitlists.check(timer.subject, route)
        return Reply.ACKNOWLEDGE

    def maintain(self) -> Iterator[int]:
        """Check each waitlist whose permit holder may have died, or whose wake-up was lost."""

        def check(name: str) -> None:
            with self.bus.tolerating("checking a waitlist"):
                self.waitlists.check(name, None)

        for names in chunks(self.waitlists.timers.overdue(), 16):
            yield len(self.backend.parallel(check, names))

    def postpone(self, due: list[Versioned[JobRow]]) -> list[Versioned[JobRow]]:
        """Postpone the fallback time of jobs that are still on a waitlist. Returns the others."""
        listed = [seen for seen in due if seen.row and seen.row.is_waitlisted]
        waitlists = self.backend.parallel(self._postpone, listed)
        for name in sorted({name for name in waitlists if name}):
            self.waitlists.timers.watch(name)
        postponed = {seen.key for seen, name in zip(listed, waitlists, strict=True) if name}
        return [seen for seen in due if seen.key not in postponed]

    def _join(
        self, claimed: ClaimedJob, name: str, opening: float, keys: dict[str, str]
    ) -> Reply | None:
        """Put a claimed job on a waitlist. None if it was cancelled meanwhile."""
        incoming, now = claimed.incoming, self.clock.now()
        delivery, fifo = incoming.delivery, is_fifo(incoming.queue)
        fallback = self._fallback(claimed.row, self._first_wait(claimed.row, name, fifo))
        if fifo:
            self.waitlists.timers.watch(name)  # Once hidden, its message will not come back soon.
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
            name,
            since=row.due,
            filled_keys=keys,
            keep_until=fallback + self.limits.retention,
            receipt=receipt,
            membership=incoming.workflow.membership,
            even_in_maintenance=bool(schedule and schedule.even_in_maintenance),
        )
        # Written even if it is there, so that a check which is about to drop it does not.
        self.rows.update(WaiterRow, row.id, lambda _: waiter, touch=True)
        self.waitlists.timers.after_join(name, opening, self.waitlists.route(row))
        self.waitlists.parking.release([claimed.seen])  # Only if its deadline is near.
        return reply

    def _postpone(self, seen: Versioned[JobRow]) -> str | None:
        """Returns the job's waitlist, or None if the job is to be sent."""
        assert seen.row is not None
        now, waiter = self.clock.now(), self.rows.get(WaiterRow, seen.row.id)
        fallback = self._fallback(seen.row, max(now - seen.row.due, HOUR))
        if waiter.row is None or fallback <= now + HORIZON:
            return None
        keep_until = fallback + self.limits.retention
        self.rows.swap(waiter, replace(waiter.row, keep_until=keep_until))
        self.rows.swap(seen, replace(seen.row, parked=fallback))
        return waiter.row.waitlist

    def _first_wait(self, row: JobRow, name: str, fifo: bool) -> float:
        if fifo:
            return min(max(self.clock.now() - row.due, 15 * MINUTE), HOUR)
        # A waitlist that has grown for long may be huge. Spreading its fallback times keeps the
        # ticks that postpone them from falling behind with other parked jobs.
        spread = min(24 * self.waitlists.timers.age(name), DAY - HOUR)
        return HOUR + self.backend.random.uniform(0, spread)

    def _fallback(self, row: JobRow, wait: float) -> float:
        """When the job comes back if no one wakes it, as after a rollback or at its deadline."""
        deadline = row.retry_deadline(self.registry.policy(self.registry.find(row.job)))
        return min(self.clock.now() + wait, deadline + 1)
