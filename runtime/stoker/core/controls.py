"""The switches that an operator throws, all in one row."""

from msgspec.structs import replace

from stoker.core.row import Row
from stoker.core.times import LAST_MOMENT

FOREVER = LAST_MOMENT


class Controls(Row, frozen=True):
    kind = "controls"

    paused: dict[str, float] = {}
    """Until when each queue is paused. An entry outlives its pause: jobs may still be held."""
    down_until: float | None = None
    cleared: dict[str, float] = {}
    paused_schedules: frozenset[str] = frozenset()
    restart: str = ""
    """Changes when resident workers are asked to stop."""

    def is_down(self, now: float) -> bool:
        return self.down_until is not None and now < self.down_until

    def is_paused(self, queue: str, now: float) -> bool:
        return now < self.paused.get(queue, 0)

    def holds(self, queue: str, now: float) -> bool:
        return self.is_down(now) or self.is_paused(queue, now)

    def may_have_held(self, queue: str) -> bool:
        return self.down_until is not None or queue in self.paused

    def pause(self, queue: str, until: float) -> "Controls":
        return replace(self, paused=self.paused | {queue: until})
