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
    """Here and in `paused`, 0 is a hold that an operator has ended, and no tick has dated yet."""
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

    def held_since(self, queue: str, moment: float) -> bool:
        """Whether the queue may have been paused or down at any time after a moment."""
        ends = (self.down_until, self.paused.get(queue))
        return any(end == 0 or end > moment for end in ends if end is not None)

    def hold_ends(self) -> list[float]:
        """When maintenance and each pause end or ended. Empty if there has never been one."""
        return [end for end in (self.down_until, *self.paused.values()) if end is not None]

    def dated(self, moment: float) -> "Controls":
        """These controls, with every hold that an operator has ended given this end."""
        paused = {queue: until or moment for queue, until in self.paused.items()}
        down_until = moment if self.down_until == 0 else self.down_until
        return replace(self, paused=paused, down_until=down_until)

    def pause(self, queue: str, until: float) -> "Controls":
        return replace(self, paused=self.paused | {queue: until})
