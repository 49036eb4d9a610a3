"""Signals, as flags that the loop reads between jobs."""

import os
import signal
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from types import FrameType

STOPPING = (signal.SIGTERM, signal.SIGQUIT, signal.SIGINT)
HANDLED = (*STOPPING, signal.SIGUSR2, signal.SIGCONT)


@dataclass
class Signals:
    """What the signals received so far ask the process to do."""

    stop: str | None = None
    """The name of the signal that asked for a stop."""
    paused: bool = False

    def handle(self, number: int, frame: FrameType | None = None) -> None:
        """Record a signal. A second SIGINT raises `KeyboardInterrupt`."""
        if number in (signal.SIGUSR2, signal.SIGCONT):
            self.paused = number == signal.SIGUSR2
        elif number == signal.SIGINT and self.stop == "SIGINT":
            raise KeyboardInterrupt
        else:
            self.stop = signal.Signals(number).name

    def block(self) -> None:
        """Keep signals pending across an exec, until the new process handles them."""
        signal.pthread_sigmask(signal.SIG_BLOCK, HANDLED)
        # Another thread could still take one, and the exec would lose it. Exiting is better.
        for number in STOPPING:
            signal.signal(number, signal.SIG_DFL)


class Handlers:
    """The handlers that the worker's signals have now, so that a job cannot take them over."""

    def __init__(self) -> None:
        self._handlers = {number: signal.getsignal(number) for number in HANDLED}

    def restore(self) -> None:
        """Put back any that has been replaced."""
        for number, handler in self._handlers.items():
            if handler is not None and signal.getsignal(number) is not handler:
                signal.signal(number, handler)
                signal.siginterrupt(number, False)


@contextmanager
def handling_signals(signals: Signals) -> Iterator[Signals]:
    """Record the signals that stop, pause and resume a process, while in the block."""
    previous = {number: signal.signal(number, signals.handle) for number in HANDLED}
    for number in HANDLED:
        signal.siginterrupt(number, False)  # C code in a job may not expect EINTR.
    signal.pthread_sigmask(signal.SIG_UNBLOCK, HANDLED)

    def restore() -> None:
        while previous:
            signal.signal(*previous.popitem())

    # A process that a job forks must still exit on SIGTERM, as multiprocessing expects.
    os.register_at_fork(after_in_child=restore)
    try:
        yield signals
    finally:
        restore()
