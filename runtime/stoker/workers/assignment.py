"""What a supervisor tells a new process, and how that process ties itself to its supervisor."""

import faulthandler
import fcntl
import os
import select
import signal
import sys
from typing import Literal

from msgspec import Struct

from stoker.workers.settings import Settings
from stoker.workers.shared_state import SharedState

TRACEBACK = signal.SIGURG
"""Makes a supervised process print its threads' stacks. By default this signal does nothing."""

_STDERR = 2


class Assignment(Struct, frozen=True, kw_only=True):
    """The work of one supervised process, and the descriptors that it has inherited."""

    role: Literal["worker", "scheduler"] = "worker"
    settings: Settings
    favourite: str | None = None
    """The queue to serve first, for a worker that was added because of its backlog."""
    is_first: bool = False
    """Whether this process is the one to say what is wrong with the app or its back end."""
    memory: int = -1
    lifeline: int = -1

    def by_priority(self, queues: tuple[str, ...]) -> tuple[str, ...]:
        """The queues in the order in which this process serves them."""
        return tuple(sorted(queues, key=lambda queue: queue != self.favourite))

    def attach(self) -> SharedState:
        """Arrange for this process to die with its supervisor, and open the memory they share."""
        _die_when_closed(self.lifeline)
        faulthandler.register(TRACEBACK, file=_STDERR)
        return SharedState(self.memory)


def _die_when_closed(pipe: int) -> None:
    """Only the supervisor has the other end, so the kernel closes it however that process ends."""
    fcntl.fcntl(pipe, fcntl.F_SETOWN, os.getpid())
    if sys.platform == "linux":  # No code of this process has to run, so the GIL does not matter.
        fcntl.fcntl(pipe, fcntl.F_SETSIG, signal.SIGKILL)
    else:
        signal.signal(signal.SIGIO, _die)
    fcntl.fcntl(pipe, fcntl.F_SETFL, fcntl.fcntl(pipe, fcntl.F_GETFL) | os.O_ASYNC)
    if select.select([pipe], [], [], 0)[0]:  # It has gone already.
        _die()


def _die(*_: object) -> None:
    os.kill(os.getpid(), signal.SIGKILL)
