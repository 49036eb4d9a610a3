"""Signals, as flags that the loop reads between jobs."""

import os
import signal
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from types import FrameType

from stoker.process import raw_signals

STOPPING = (signal.SIGTERM, signal.SIGQUIT, signal.SIGINT)
HANDLED = (*STOPPING, signal.SIGUSR2, signal.SIGCONT)


@dataclass
class Signals:
    """What the signals received so far ask the process to do."""

    stop: str | None = None
    """The name of the signal that asked for a stop."""
    paused: bool = False

    def handle(self, number: int) -> None:
        """Record a signal."""
        if number in (signal.SIGUSR2, signal.SIGCONT):
            self.paused = number == signal.SIGUSR2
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
        self._numbers = [*map(int, HANDLED)]
        self._handlers = [*map(raw_signals.getsignal, self._numbers)]

    def restore(self) -> None:
        """Put back any that has been replaced."""
        if [*map(raw_signals.getsignal, self._numbers)] == self._handlers:
            return
        for number, handler in zip(self._numbers, self._handlers, strict=True):
            if raw_signals.getsignal(number) is not handler and handler is not None:
                signal.signal(number, handler)
                signal.siginterrupt(number, False)


@contextmanager
def handling_signals(
    signals: Signals, is_aborting: Callable[[], bool] | None = None
) -> Iterator[Signals]:
    """Record the signals that stop, pause and resume a process, while in the block.

    A second SIGINT raises `KeyboardInterrupt`. A supervised process gets each Ctrl-C twice, from
    the terminal and from its supervisor, so there `is_aborting` says which is the second.
    """
    is_second = is_aborting or (lambda: signals.stop == "SIGINT")

    def handle(number: int, frame: FrameType | None) -> None:
        if number == signal.SIGINT and is_second():
            if not (is_aborting and isinstance(sys.exception(), KeyboardInterrupt)):
                raise KeyboardInterrupt
        else:
            signals.handle(number)

    previous = {number: signal.signal(number, handle) for number in HANDLED}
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
