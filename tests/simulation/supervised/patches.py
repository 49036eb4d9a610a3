"""What the simulation changes in the supervisor: its system calls, and the size of a fetch."""

import mmap
import signal
from types import SimpleNamespace

from tests.simulation.app import Active


def _do_nothing(*_):
    pass


def _send(worker, number):
    if number == signal.SIGKILL:
        worker.killed_by_supervisor()


PATCHES = {
    # A simulated worker is its own process id, and needs no descriptors.
    "stoker.workers.child.os": SimpleNamespace(pipe=lambda: (0, 0), close=_do_nothing, kill=_send),
    "stoker.workers.shared_state.SharedState.allocate": int,
    "stoker.workers.shared_state.mmap": SimpleNamespace(mmap=lambda _, size: mmap.mmap(-1, size)),
    "stoker.workers.shared_state.clock_gettime": lambda _: Active.run.world.time,
    # Jobs and requests are slow here, and would otherwise be fetched one by one.
    "stoker.execution.prefetch.WORTH": 2,
}
