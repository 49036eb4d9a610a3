"""One supervised process, as its supervisor sees it."""

import os
import signal
from contextlib import suppress
from functools import partial
from math import inf

from msgspec.structs import replace

from stoker.engine import Engine
from stoker.execution import leases
from stoker.execution.leases import HeldLease, LeaseWatch
from stoker.execution.prefetch import HAND_BACK_AFTER
from stoker.workers.assignment import TRACEBACK, Assignment
from stoker.workers.background import Background
from stoker.workers.replacement import Launch, Progress
from stoker.workers.shared_state import Activity, SharedState, monotonic

PRINTING = 0.2
"""How long a process gets to print its traceback before a hard kill."""
MOST_RENEWALS = 3
"""How many may be under way at once. Each holds a connection for as long as the server stalls."""

IGNORED_TIMEOUT = "Its job ignored its timeout."
LEASE_ENDING = "Its job's lease could not be renewed."


class Child:
    """Starts a process, keeps its lease and its message, and kills it when it must."""

    def __init__(
        self, launch: Launch, assignment: Assignment, progress: Progress, background: Background
    ) -> None:
        self.assignment, self._background = assignment, background
        memory, (lifeline, self._lifeline) = SharedState.allocate(), os.pipe()
        try:
            self.state = SharedState(memory)
            progress.assignment = replace(assignment, memory=memory, lifeline=lifeline)
            self.pid = launch.spawn(progress, (memory, lifeline))
        except OSError:
            os.close(self._lifeline)
            raise
        finally:
            os.close(memory)
            os.close(lifeline)
        self.born = monotonic()
        self.engine: Engine | None = None
        """On the process's back end, once it has said which that is."""
        self.activity: Activity | None = None
        self.stop_signal: int | None = None
        self.killed_because: str | None = None
        self._kill_at = inf
        self._lease = LeaseWatch()
        self._renewals = 0
        self._hide_at = -inf
        self._settled_fetch = -inf

    @property
    def is_worker(self) -> bool:
        """Whether it runs jobs from queues, and is not the scheduler."""
        return self.assignment.role == "worker"

    @property
    def is_retiring(self) -> bool:
        """Whether it has been asked to stop."""
        return self.stop_signal is not None

    def send(self, number: int) -> None:
        """Send the process a signal."""
        with suppress(ProcessLookupError):
            os.kill(self.pid, number)

    def retire(self) -> None:
        """Have the process finish its job and exit."""
        if not self.is_retiring:
            self.stop_signal = signal.SIGTERM
            self.send(signal.SIGTERM)

    def look_after(self, now: float) -> None:
        """Do whatever is due for the process. This never blocks."""
        self.activity, held = self.state.activity.read(), self.state.held.read()
        self._kill_if_due(held, now)
        if self.engine and not self.killed_because:
            if held and self._renewals < MOST_RENEWALS and self._lease.is_renewal_due(held, now):
                self._renew(self.engine, held, now)
            if self.activity and now >= max(
                self.activity.began + leases.RENEW_EVERY, self._hide_at
            ):
                self._keep_hidden(self.engine, self.activity, now)
            self._hand_back(fetched_before=now - HAND_BACK_AFTER)

    def close(self) -> None:
        """Settle what the process has left, now that it has ended."""
        os.close(self._lifeline)
        self._hand_back(fetched_before=inf)

    def _kill_if_due(self, held: HeldLease | None, now: float) -> None:
        kill_at = self.state.kill_at
        is_unsafe = held is not None and kill_at < inf and self._lease.must_kill(held, now)
        # Read again, or the code that is running now might not be the lease's.
        if is_unsafe and self.state.held.read() == held:
            self.killed_because, self._kill_at = self.killed_because or LEASE_ENDING, now
        elif now >= kill_at and not self.killed_because:
            self.killed_because, self._kill_at = IGNORED_TIMEOUT, now + PRINTING
            self.send(TRACEBACK)
        if now >= self._kill_at:
            self.send(signal.SIGKILL)

    def _renew(self, engine: Engine, held: HeldLease, began: float) -> None:
        def note(renewed: bool | None) -> None:
            self._renewals -= 1
            self._lease = self._lease.after(held, began, renewed, monotonic())

        self._renewals += 1
        self._lease = self._lease.renewing(held, began)
        self._background.run("renewing a lease", partial(engine.executor.leases.renew, held), note)

    def _keep_hidden(self, engine: Engine, activity: Activity, now: float) -> None:
        def note(_: None) -> None:
            self._hide_at = now + leases.RENEW_EVERY

        # Apart from the lease, which must not wait for it. SQS refuses this after 12 hours.
        self._hide_at = inf
        hide = partial(engine.executor.leases.keep_hidden, activity.message.delivery())
        self._background.run("keeping a message hidden", hide, note)

    def _hand_back(self, fetched_before: float) -> None:
        left = self.state.leftovers(fetched_before)
        if left and self.engine and left.fetched_at > self._settled_fetch:
            self._settled_fetch = left.fetched_at
            if left.unstarted or left.finished:
                settle = partial(
                    self.engine.executor.leases.hand_back, left.unstarted, left.finished
                )
                self._background.run("handing messages back", settle)
