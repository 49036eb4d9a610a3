"""The `signal` module's functions without its enums, which cost several microseconds a call.

This is the one place that uses CPython's `_signal`. It takes and returns plain numbers.
"""

from collections.abc import Callable
from types import FrameType
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import signal as _signal
else:
    import _signal

Handler = Callable[[int, FrameType | None], object] | int | None

SIGALRM, ITIMER_REAL = _signal.SIGALRM, _signal.ITIMER_REAL
SIG_DFL, SIG_IGN = _signal.SIG_DFL, _signal.SIG_IGN
SIG_UNBLOCK, SIG_SETMASK = _signal.SIG_UNBLOCK, _signal.SIG_SETMASK

getsignal = _signal.getsignal
signal = _signal.signal
pthread_sigmask = _signal.pthread_sigmask
setitimer = _signal.setitimer
