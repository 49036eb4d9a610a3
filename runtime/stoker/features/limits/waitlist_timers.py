"""Scheduling the next check of a waitlist: by a delayed message if it is soon, or by a tick."""

from collections.abc import Callable, Iterator
from math import floor, inf

from msgspec import Struct
from msgspec.structs import replace

from stoker.component import Component
from stoker.dispatch.parking import HORIZON, SEND_AHEAD, WAKE_UP, WakeUp
from stoker.dispatch.publisher import Publisher
from stoker.features.limits.waitlist_rows import LOOK_AHEAD, WAITLISTS, WaitlistRow
from stoker.model.names import is_fifo
from stoker.model.times import MINUTE
from stoker.serialization import wire
from stoker.storage.index import just_after

INDEX_LAG = 2
"""How long a new waiter may take to show in the index. If it takes longer, a tick finds it."""
LONGEST_INDEX_LAG = 5 * MINUTE
"""For how long after a job has joined it an empty listing does not prove a waitlist empty."""


_Change = Callable[[WaitlistRow | None], WaitlistRow | None]


class Route(Struct, frozen=True):
    """Where a timer message goes."""

    queue: str
    job_id: str
    """Empty, so that an older worker ignores the message. On a consumed queue it must name a job
    of that queue, or the message would be taken for data."""


class WaitlistTimers(Component):
    """Keeps each `WaitlistRow`, and sends the timer messages that it records."""

    publisher: Publisher

    def watch(self, name: str) -> None:
        """Have ticks check a waitlist. Call it before a job joins, in case this process dies."""
        self.after_join(name, inf, None)

    def after_join(self, name: str, opening: float, route: Route | None) -> None:
        """Schedule a check for a new waiter, which the index may not show yet."""
        now = self.clock.now()

        def joined(row: WaitlistRow) -> WaitlistRow:
            row = replace(row, joined=now + 1) if row.joined < now else row  # One write a second.
            planned = _plan(row, opening, now, can_send=route is not None)
            return replace(planned, check_at=min(planned.check_at, row.check_at))

        self._update(name, lambda row: joined(row or WaitlistRow(name, now, inf)), route)

    def after_advance(self, name: str, opening: float, route: Route | None) -> None:
        """Schedule the next check, given when the job at the head of the waitlist can start."""
        now, can_send = self.clock.now(), route is not None
        self._update(name, lambda row: row and _plan(row, opening, now, can_send=can_send), route)

    def age(self, name: str) -> float:
        """How long a limit has had waiters."""
        row = self.rows.get(WaitlistRow, name).row
        return self.clock.now() - row.created if row else 0

    def retire(self, name: str) -> bool:
        """Forget a waitlist that was found empty, unless a job has joined it lately."""
        seen = self.rows.get(WaitlistRow, name)
        now = self.clock.now()
        is_quiet = seen.row is None or seen.row.joined + LONGEST_INDEX_LAG < now
        return is_quiet and self.rows.drop(seen)

    def overdue(self) -> Iterator[str]:
        """The waitlists that a tick should check."""
        before = just_after(self.clock.now())
        return (row.name for row in self.index.each(WaitlistRow, [WAITLISTS], before=before))

    def _update(self, name: str, change: _Change, route: Route | None) -> None:
        timer_at: float | None = None

        def noting_timer(found: WaitlistRow | None) -> WaitlistRow | None:
            nonlocal timer_at
            row, pending = change(found), found.timer_at if found else 0
            timer_at = row.timer_at if row and row.timer_at != pending else None
            return row

        self.rows.update(WaitlistRow, name, noting_timer)
        if timer_at and route:
            attributes = {WAKE_UP: wire.dumps(WakeUp(route.job_id, -1, name, timer_at))}
            body = wire.dumps({"v": 1, "checks": name})
            group = self.backend.token() if is_fifo(route.queue) else None
            timer = self.publisher.address(route.queue, body, timer_at, group, attributes)
            for error in self.publisher.send([timer]).values():
                raise error


def _plan(row: WaitlistRow, opening: float, now: float, *, can_send: bool) -> WaitlistRow:
    if row.timer_at <= now:  # Or a worker with a slower clock would take it for pending.
        row = replace(row, timer_at=0)
    if opening == inf:  # Releasing a permit checks the list, but may miss a job that just joined.
        check_at, wanted = now // MINUTE * MINUTE, row.joined + INDEX_LAG + 1
        if wanted <= now + 1:
            return replace(row, check_at=check_at)
    elif opening > now + SEND_AHEAD:
        return replace(row, check_at=opening - HORIZON)
    else:
        check_at, wanted = inf, opening - LOOK_AHEAD + 1
    wanted = now + max(floor(wanted - now), 1)  # A queue delays by whole seconds.
    is_pending = now < row.timer_at < wanted + 1
    timer_at = row.timer_at if is_pending or not can_send else wanted
    return replace(row, timer_at=timer_at, check_at=min(check_at, timer_at))
