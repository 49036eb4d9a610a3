"""Reading and throwing the operator's switches."""

from collections.abc import Callable
from math import inf

from msgspec.structs import replace

from stoker.core.controls import Controls
from stoker.engine.rows import Rows
from stoker.ports import Clock

FRESH = 5
_NAME = "stack"


class Switchboard:
    def __init__(self, rows: Rows, clock: Clock) -> None:
        self.ignore_maintenance = False
        """For a resident worker that is forced to run while the app is down."""
        self._rows = rows
        self._clock = clock
        self._controls = Controls()
        self._read_at = -inf

    def current(self, *, fresh: bool = False) -> Controls:
        """The controls, read at most once in five seconds."""
        now = self._clock.now()
        if fresh or not 0 <= now - self._read_at < FRESH:
            self._controls = self._rows.get(Controls, _NAME).row or Controls()
            self._read_at = now
        if self.ignore_maintenance and self._controls.is_down(now):
            return replace(self._controls, down_until=0)  # None would say that no job is held.
        return self._controls

    def change(self, change: Callable[[Controls], Controls]) -> None:
        self._rows.update(Controls, _NAME, lambda controls: change(controls or Controls()))
        self._read_at = -inf
