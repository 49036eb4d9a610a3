"""How long the app's code may run, and stopping it when that time is up.

`Deadline` works out the time. `Timeouts` enforces it: first by raising `JobTimeout` from a signal
handler, and then by killing the process if the code is still running.
"""

import faulthandler
import os
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from math import inf
from time import CLOCK_MONOTONIC, clock_gettime
from types import FrameType
from typing import TypeVar

from msgspec import Struct

from stoker.model.errors import JobTimeout
from stoker.model.job import Lease
from stoker.process.children import Position, StartedProcesses, current_position, marker_of
from stoker.process.exiting import exit_fork
from stoker.process.threads import has_working_threads

T = TypeVar("T")
Hook = Callable[[], object] | None
Watchdog = Callable[[Position | None], None]
"""Told the position in the order of processes where user code begins, and None when it ends."""

HARD_KILL = 5
"""Seconds after a timeout at which the process is killed, if the job is still running."""
RECORDING = 2
"""Seconds reserved before a deadline, to record the outcome."""
SKEW = 5
"""Seconds by which the clocks of two workers may differ."""
SLACK = 30
"""Seconds that a lease adds to a timeout, for limits, listeners, a hard kill and recording."""
LEAST = 0.1
"""No job is started with less time than this."""

_REPEAT = 1
_STDERR = 2


class Deadline(Struct, frozen=True):
    """The time at which the process will be stopped, and the function that has that limit."""

    at: float = inf
    function: str = ""

    def left(self, now: float) -> float:
        """The seconds that remain for the app's code."""
        return self.at - RECORDING - now

    def lease(self, token: str, timeout: float, now: float) -> Lease:
        """A lease that lasts as long as an attempt with this timeout can."""
        return Lease(token, now + min(timeout + SLACK, self.left(now) + HARD_KILL + SKEW))

    def last_write(self, lease: Lease) -> float:
        """The last moment at which to try to record an outcome."""
        return min(lease.until, self.at - RECORDING / 4)

    def allowance(self, timeout: float, lease: Lease | None, now: float) -> float:
        """The timeout, shortened so that even a hard kill comes before the lease ends."""
        leased = lease.until - HARD_KILL - SKEW - now if lease else inf
        return min(timeout, self.left(now), leased)

    def explain(self, job: str, timeout: float, allowed: float) -> str:
        """The error message for a job that was stopped after `allowed` seconds."""
        if allowed >= timeout:
            return f"{job} ran past its timeout of {timeout:g} s."
        if self.at == inf:
            return f"{job} was stopped after {allowed:.1f} s, as its lease was about to end."
        return (
            f"{job} has timeout={timeout:g}, but was stopped after {allowed:.1f} s by the time "
            f"limit of the function {self.function}. Lower the timeout, or give the job a queue "
            "whose function has a longer time limit."
        )


UNLIMITED = Deadline()


class Timeouts:
    """Enforces timeouts, and knows when the process is no longer fit to run jobs."""

    def __init__(self, *, hard_kill: bool, watchdog: Watchdog | None = None) -> None:
        self._watchdog = watchdog
        self.owns_process = hard_kill
        self._guarding = False
        self._processes: StartedProcesses | None = None
        self._interrupted = False
        self.left_threads = False
        """Threads outlived a timeout, and may still be doing their job's work."""
        self.replacement: str | None = None
        """Why this process must be replaced before it runs another job."""

    def request_replacement(self, reason: str) -> None:
        """Have the process exit once the outcome is recorded. The test harness never exits."""
        if self.owns_process:
            self.replacement = self.replacement or reason

    def limit(self, seconds: float, action: Callable[[], T], before_interrupt: Hook = None) -> T:
        """Run an action, raising `JobTimeout` if it overran, even if nothing could interrupt it.

        Only the main thread gets signals. On any other, only a hard kill can stop the action.
        `before_interrupt` is called once, from the signal handler, just before `JobTimeout` is
        raised.
        """
        # Not `time.monotonic`, which the libraries that freeze time in tests replace.
        pid, ends_at = os.getpid(), clock_gettime(CLOCK_MONOTONIC) + seconds
        on_main_thread = threading.current_thread() is threading.main_thread()
        error: BaseException | None = None
        try:
            timed = partial(self._interrupt_after, seconds, action, before_interrupt)
            result = timed() if on_main_thread else action()
        except BaseException as raised:
            error = raised
        if os.getpid() != pid:
            exit_fork(error)
        overran = clock_gettime(CLOCK_MONOTONIC) >= ends_at
        if overran and not isinstance(error, JobTimeout | KeyboardInterrupt):
            if on_main_thread:  # The action may have handled the signal itself.
                self._note_interruption()
            raise JobTimeout(f"ran for more than {seconds:.3g} s") from error
        if error is None:
            return result
        try:
            raise error
        finally:
            error = None  # Or the traceback would hold this frame, and this frame the traceback.

    @contextmanager
    def hard_kill(self, seconds: float) -> Iterator[None]:
        """End the process, with a traceback, if the code inside is still running soon after.

        If the code times out, the processes that it started are killed.
        """
        if self._guarding:
            yield
            return
        self._guarding = True
        threads, timed_out = threading.enumerate(), False
        if self.owns_process:
            faulthandler.dump_traceback_later(max(seconds, 0) + HARD_KILL, exit=True, file=_STDERR)
        try:
            self._track_processes()
            yield
        except JobTimeout:
            timed_out = True
            raise
        finally:
            if timed_out or self._interrupted:
                self._clean_up(threads)
            if self._watchdog:
                self._watchdog(None)
            if self.owns_process:
                faulthandler.cancel_dump_traceback_later()
            self._processes, self._interrupted, self._guarding = None, False, False

    def guard(self, seconds: float, action: Callable[[], T]) -> T:
        """Run an action under both `limit` and `hard_kill`."""
        with self.hard_kill(seconds):
            return self.limit(seconds, action)

    def _interrupt_after(self, seconds: float, action: Callable[[], T], before: Hook) -> T:
        """Run an action under SIGALRM, then restore the handler, the timer and the signal mask."""
        armed = False
        fired: list[JobTimeout] = []

        def interrupt(number: int, frame: FrameType | None) -> None:
            if not armed:
                return
            fired.append(JobTimeout(f"stopped after {seconds:.3g} s"))
            if before and len(fired) == 1:
                before()
            # The action has until the second signal to stop its processes gracefully.
            if self._processes and len(fired) == 1:
                self._processes.find()
            elif self._processes:
                self._processes.kill()
            raise fired[-1]

        previous = signal.signal(signal.SIGALRM, interrupt)
        mask = signal.pthread_sigmask(signal.SIG_UNBLOCK, (signal.SIGALRM,))
        outer = signal.getitimer(signal.ITIMER_REAL)
        try:
            # Disarmed inline: the signal could arrive between a body and a context manager's exit.
            try:
                armed = True
                signal.setitimer(signal.ITIMER_REAL, max(seconds, 1e-4), _REPEAT)
                result = action()
            finally:
                armed = False
        except BaseException as error:
            if not fired or isinstance(error, KeyboardInterrupt):
                raise
        finally:
            armed = False
            signal.setitimer(signal.ITIMER_REAL, 0)
            if signal.SIGALRM in signal.sigpending():  # The action blocked it. This discards it.
                signal.signal(signal.SIGALRM, signal.SIG_IGN)
            signal.signal(signal.SIGALRM, previous or signal.SIG_DFL)
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)
            if outer[0]:
                signal.setitimer(signal.ITIMER_REAL, *outer)
        if fired:
            self._note_interruption()
            raise fired[0]
        return result

    def _note_interruption(self) -> None:
        """Code that stopped at an arbitrary point can leave a reply unread, or a lock held."""
        self._interrupted = self._guarding
        self.request_replacement("A timeout interrupted the app's code.")

    def _track_processes(self) -> None:
        # Off the main thread, a new process may belong to a job on another thread.
        if threading.current_thread() is threading.main_thread():
            self._processes = StartedProcesses(current_position(), marker_of(os.getpid()))
            if self._watchdog:
                self._watchdog(self._processes.since)

    def _clean_up(self, threads_before: list[threading.Thread]) -> None:
        if self._processes and self._processes.kill():
            # The app may have meant to keep one, such as a browser that it starts on first use.
            self.request_replacement("A job timed out, and its child processes were killed.")
        if self.owns_process and has_working_threads(threads_before):
            self.left_threads = True
            self.request_replacement("A job timed out and left threads running.")
