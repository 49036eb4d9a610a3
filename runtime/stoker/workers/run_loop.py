"""The life of a resident process: it takes steps, rides out outages, and says why it stops."""

import sys
from collections.abc import Callable
from dataclasses import dataclass
from math import inf

from stoker.engine import Engine
from stoker.model.errors import Contended, StackError
from stoker.model.events import WorkerStopping
from stoker.workers.replacement import Progress
from stoker.workers.signals import Handlers, Signals

GLANCE = 0.2
"""How often a resting process looks for signals."""
LONGEST_BACK_OFF = 30

Step = Callable[[], WorkerStopping | None]


def stopping(reason: str, status: int = 0) -> WorkerStopping:
    return WorkerStopping(reason=reason, status=status)


@dataclass
class RunLoop:
    engine: Engine
    progress: Progress
    ends: float = inf
    must_connect: bool = False
    """Give up if the stack cannot be reached at the start."""

    @property
    def signals(self) -> Signals:
        return self.progress.signals

    def run(self, step: Step) -> WorkerStopping:
        back_off, paused, stop, handlers = 1, False, None, Handlers()
        while stop is None:
            handlers.restore()
            self.progress.reap_children()
            if paused != self.signals.paused:
                paused = not paused
                print("Paused until SIGCONT." if paused else "Resumed.", file=sys.stderr)
            try:
                stop = self.reason_to_stop() or step()
                back_off = 1
            except (StackError, Contended) as error:
                if self.must_connect and self.progress.restart is None:
                    raise
                self.engine.executor.trouble("asking for work", error)
                self.rest(back_off)
                back_off = min(2 * back_off, LONGEST_BACK_OFF)
        self.progress.continues = stop.reason == self.engine.executor.replacement
        self.engine.executor.emit(stop)
        return stop

    def reason_to_stop(self) -> WorkerStopping | None:
        if stop := self._reason_of_its_own():
            return stop
        restart = self.engine.admin.controls().restart
        if self.progress.restart is None:
            self.progress.restart = restart
        return None if restart == self.progress.restart else stopping("A restart was asked for.")

    def rest(self, seconds: float) -> None:
        """Sleep, until any signal comes."""
        clock, paused = self.engine.clock, self.signals.paused
        end = clock.now() + seconds
        while paused == self.signals.paused and not self._reason_of_its_own():
            if (left := end - clock.now()) <= 0:
                return
            clock.sleep(min(left, GLANCE))

    def _reason_of_its_own(self) -> WorkerStopping | None:
        if self.signals.stop:
            return stopping(f"It received {self.signals.stop}.")
        if self.engine.clock.now() >= self.ends:
            return stopping("It reached --max-time.")
        if reason := self.engine.executor.replacement:
            return stopping(reason)
        return None
