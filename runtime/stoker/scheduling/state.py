"""How far the scheduler has got with each schedule."""

from bisect import bisect_right
from collections.abc import Mapping

from msgspec import Struct
from msgspec.structs import replace

from stoker.model.row import Row
from stoker.model.times import DAY, MINUTE

GRACE = 120
LOOK_BACK = DAY
SILENCE = 3 * MINUTE
"""A scheduler that has not ticked for this long has stopped. Ticks can be two minutes apart."""


class Past(Struct, frozen=True, array_like=True):
    """The last slot of a schedule that was sent, and those that were missed."""

    sent: int = 0
    missed: int = 0
    last_missed: int = 0

    def after(self, sent: list[int], missed: list[int]) -> "Past":
        """The record with these sent and missed slots added. No slot is counted twice."""
        new = len(missed) - bisect_right(missed, self.last_missed)
        last_missed = missed[-1] if new else self.last_missed
        return Past(max([self.sent, *sent]), self.missed + new, last_missed)


class Step(Struct):
    """How far one tick has got with one schedule."""

    reached: int
    """Every slot before this moment has been sent or skipped."""
    ahead: tuple[int, int] | None = None
    """A later span whose slots were handled without waiting for the late ones before it."""
    sent: list[int] = []
    missed: list[int] = []

    def cover(self, since: int, until: int) -> None:
        """Note that every slot from `since` up to `until` has been sent or skipped."""
        if since <= self.reached:
            self.reached = max(self.reached, until)
        elif since < until:
            self.ahead = (self.ahead[0] if self.ahead else since, until)
        if self.ahead and self.ahead[0] <= self.reached:
            self.reached, self.ahead = max(self.reached, self.ahead[1]), None


class AheadRow(Row, frozen=True):
    """The span of current slots that each schedule has handled while it catches up.

    A scheduler that does not read this sends those slots again, and workers drop the duplicates.
    """

    kind = "slots-ahead"

    spans: dict[str, tuple[int, int]] = {}

    @property
    def expires(self) -> float | None:
        """When all of its slots would count as late."""
        return max((until for _, until in self.spans.values()), default=0) + GRACE


class SchedulerRow(Row, frozen=True):
    """The scheduler's lock, and how far it has got with the schedules."""

    kind = "scheduler"

    locked_minute: int
    watermark: int
    """Every slot before this moment has been sent or skipped."""
    last_tick: float
    behind: dict[str, int] = {}
    """Watermarks of their own, for schedules that are paused or could not be sent."""
    past: dict[str, Past] = {}

    def watermark_of(self, schedule: str) -> int:
        """The time before which all of a schedule's slots have been sent or skipped."""
        return self.behind.get(schedule, self.watermark)

    def advance(self, until: int, steps: Mapping[str, Step]) -> "SchedulerRow":
        """Move the watermarks forward. None moves back, although two ticks can overlap."""
        shared = max(self.watermark, until)
        marks = {name: max(self.watermark_of(name), step.reached) for name, step in steps.items()}
        behind = {name: at for name, at in marks.items() if at < shared}
        past = {
            name: self.past.get(name, Past()).after(step.sent, step.missed)
            for name, step in steps.items()
        }
        return replace(self, watermark=shared, behind=behind, past=past)
