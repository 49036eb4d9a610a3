"""The main loop of a resident process."""

import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from math import inf

from stoker.engine import Engine
from stoker.model.errors import Contended, StackError
from stoker.model.events import WorkerStopping
from stoker.workers.replacement import Progress
from stoker.workers.signals import Handlers, Signals

SIGNAL_CHECK = 0.2
"""How often a sleeping process checks for signals, in seconds."""
AWS_BACK_OFF = (1, 2, 4, 8, 16, 30)
DATABASE_BACK_OFF = (0.25, 0.5, 1, 2)
"""The seconds to wait after each failure in a row. A database's restart is soon over."""

RESTART = "A restart was asked for."

Step = Callable[[], WorkerStopping | None]


def stopping(reason: str, status: int = 0) -> WorkerStopping:
    """The event that says why a process stops, and with what exit status."""
    return WorkerStopping(reason=reason, status=status)


@dataclass
class RunLoop:
    """Repeats a step until there is a reason to stop, and backs off during outages."""

    engine: Engine
    progress: Progress
    ends: float = inf
    must_connect: bool = False
    """Give up if the stack cannot be reached at the start."""
    back_off: Sequence[float] = AWS_BACK_OFF

    @property
    def signals(self) -> Signals:
        """The signals that the process has received."""
        return self.progress.signals

    def run(self, step: Step) -> WorkerStopping:
        """Call `step` until it, a signal, a time limit or a restart stops the loop."""
        failures, paused, stop, handlers = 0, False, None, Handlers()
        progress, signals = self.progress, self.signals
        while stop is None:
            handlers.restore()
            if progress.children:
                progress.reap_children()
            if paused != signals.paused:
                paused = not paused
                print("Paused until SIGCONT." if paused else "Resumed.", file=sys.stderr)
            try:
                stop = self.reason_to_stop() or step()
                failures = 0
            except (StackError, Contended) as error:
                if self.must_connect and self.progress.restart is None:
                    raise
                self.engine.executor.trouble("asking for work", error)
                self.rest(self.back_off[min(failures, len(self.back_off) - 1)])
                failures += 1
        self.progress.continues = stop.reason == self.engine.executor.replacement
        self.engine.executor.emit(stop)
        return stop

    def reason_to_stop(self) -> WorkerStopping | None:
        """Why the process should stop now, if it should."""
        if stop := self._local_reason_to_stop():
            return stop
        restart = self.engine.admin.controls().restart
        if self.progress.restart is None:
            self.progress.restart = restart
        return None if restart == self.progress.restart else stopping(RESTART)

    def rest(self, seconds: float) -> None:
        """Sleep for this long, or until the process is paused, resumed or due to stop."""
        clock, paused = self.engine.clock, self.signals.paused
        end = clock.now() + seconds
        while paused == self.signals.paused and not self._local_reason_to_stop():
            if (left := end - clock.now()) <= 0:
                return
            clock.sleep(min(left, SIGNAL_CHECK))

    def _local_reason_to_stop(self) -> WorkerStopping | None:
        if received := self.progress.signals.stop:
            return stopping(f"It received {received}.")
        if self.ends < inf and self.engine.clock.now() >= self.ends:
            return stopping("It reached --max-time.")
        if reason := self.engine.executor.replacement:
            return stopping(reason)
        return None
