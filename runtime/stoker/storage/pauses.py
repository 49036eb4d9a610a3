"""Pauses, maintenance mode and restart requests, which are all kept in one row."""

from collections.abc import Callable
from math import inf

from msgspec.structs import replace

from stoker.backends.base import Clock
from stoker.model.row import Row
from stoker.model.times import LAST_MOMENT
from stoker.storage.rows import Rows

FOREVER = LAST_MOMENT


class ControlsRow(Row, frozen=True):
    """What operators have paused or asked for."""

    kind = "controls"

    paused: dict[str, float] = {}
    """Until when each queue is paused. An entry outlives its pause: jobs may still be held."""
    down_until: float | None = None
    """Here and in `paused`, 0 means that an operator ended it, and a tick has yet to note when."""
    cleared: dict[str, float] = {}
    paused_schedules: frozenset[str] = frozenset()
    restart: str = ""
    """Changes when resident workers are asked to stop."""

    def is_down(self, now: float) -> bool:
        """Whether the app is down for maintenance."""
        return self.down_until is not None and now < self.down_until

    def is_paused(self, queue: str, now: float) -> bool:
        """Whether this queue itself is paused."""
        return now < self.paused.get(queue, 0)

    def holds(self, queue: str, now: float) -> bool:
        """Whether a queue's jobs must wait, for a pause or for maintenance."""
        return self.is_down(now) or self.is_paused(queue, now)

    def held_since(self, queue: str, moment: float) -> bool:
        """Whether the queue may have been paused or down at any time after a moment."""
        ends = (self.down_until, self.paused.get(queue))
        return any(end == 0 or end > moment for end in ends if end is not None)

    def hold_ends(self) -> list[float]:
        """When maintenance and each pause end or ended. Empty if there has never been one."""
        return [end for end in (self.down_until, *self.paused.values()) if end is not None]

    def dated(self, moment: float) -> "ControlsRow":
        """These controls, with every hold that an operator has ended given this end."""
        paused = {queue: until or moment for queue, until in self.paused.items()}
        down_until = moment if self.down_until == 0 else self.down_until
        return replace(self, paused=paused, down_until=down_until)

    def pause(self, queue: str, until: float) -> "ControlsRow":
        """These controls, with a queue paused until this time."""
        return replace(self, paused=self.paused | {queue: until})


FRESH = 5
_NAME = "stack"


class PauseState:
    """Reads, caches and changes the controls."""

    def __init__(self, rows: Rows, clock: Clock, *, ignore_maintenance: bool = False) -> None:
        self._ignore_maintenance = ignore_maintenance
        """For a resident worker that is forced to run while the app is down."""
        self._rows = rows
        self._clock = clock
        self._controls = ControlsRow()
        self._read_at = -inf

    def current(self, *, fresh: bool = False) -> ControlsRow:
        """The controls, read at most once in five seconds."""
        now = self._clock.now()
        if fresh or not 0 <= now - self._read_at < FRESH:
            self._controls = self._rows.get(ControlsRow, _NAME).row or ControlsRow()
            self._read_at = now
        if self._ignore_maintenance and self._controls.is_down(now):
            return replace(self._controls, down_until=0)  # None would say that no job is held.
        return self._controls

    def change(self, change: Callable[[ControlsRow], ControlsRow]) -> None:
        """Apply a change to the stored controls."""
        self._rows.update(ControlsRow, _NAME, lambda controls: change(controls or ControlsRow()))
        self._read_at = -inf
