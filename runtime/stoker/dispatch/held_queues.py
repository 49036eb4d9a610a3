"""Which queues may have held jobs, so that only their index partitions are queried.

A held job is indexed under the name that its queue had, and the app may no longer have that name.
So ticks search the index for such names: while anything is paused or down, and again afterwards.
"""

from collections.abc import Iterator

from msgspec import Struct
from msgspec.structs import replace

from stoker.component import Component
from stoker.model.job import held_partition
from stoker.model.row import Row
from stoker.model.times import DAY, HOUR, MINUTE
from stoker.process.timeouts import SKEW
from stoker.storage.pauses import ControlsRow

SETTLING = 5 * MINUTE
"""How long after a pause a held job may still appear: workers cache it, and the index lags."""

_NAME = "stack"
_PREFIX = held_partition("")


class Search(Struct, frozen=True):
    """A search of the index that is under way."""

    began: float
    queues: frozenset[str]
    after: str | None = None


class HeldQueuesRow(Row, frozen=True):
    """The result of the last complete search, and the position of the next."""

    kind = "held-queues"

    queues: frozenset[str] = frozenset()
    searched: float = 0
    search: Search | None = None

    def is_outdated(self, controls: ControlsRow, now: float) -> bool:
        """Whether to search again. The later searches find what a stalled worker held."""
        ends = controls.hold_ends()
        is_active = self.queues or max(ends) > now
        return now >= self.searched + (SETTLING if is_active else DAY) or any(
            self.searched < end + delay <= now for end in ends for delay in (0, SETTLING, HOUR)
        )


class HeldQueues(Component):
    """Tracks the queues that may have held jobs. It costs nothing until the first pause."""

    def names(self) -> list[str]:
        """Every queue that may have held jobs, including those that the app no longer has."""
        controls = self.pauses.current()
        if not controls.hold_ends():
            return []
        known = self.rows.get(HeldQueuesRow, _NAME).row or HeldQueuesRow()
        unsettled = (
            q for q in self.registry.queues if controls.held_since(q, known.searched - SETTLING)
        )
        return sorted(known.queues.union(unsettled))

    def search(self) -> Iterator[None]:
        """Search the index if that is due, a page at each step. Another tick can continue it."""
        controls = self._date_ended_holds()
        if not controls.hold_ends():
            return
        seen, now = self.rows.get(HeldQueuesRow, _NAME), self.clock.now()
        known = seen.row or HeldQueuesRow()
        if known.search is None and not known.is_outdated(controls, now):
            return
        # A queue that is paused now can gain its first held job, and be renamed, at any moment.
        holding = frozenset(queue for queue in self.registry.queues if controls.holds(queue, now))
        search = known.search or Search(now, holding)
        while True:
            page = self.backend.store.partitions(_PREFIX, search.after)
            queues = search.queues.union(name.removeprefix(_PREFIX) for name in page.items)
            if page.cursor is None:
                break
            search = Search(search.began, queues, page.cursor)
            if (written := self.rows.swap(seen, replace(known, search=search))) is None:
                return
            seen = written
            yield
        self.rows.swap(seen, HeldQueuesRow(queues, searched=search.began))

    def _date_ended_holds(self) -> ControlsRow:
        if 0 in self.pauses.current().hold_ends():
            # In the past for every worker, even one whose clock is behind.
            self.pauses.change(lambda c: c.dated(self.clock.now() - SKEW))
        return self.pauses.current()
