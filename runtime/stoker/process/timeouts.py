"""How long the app's code may run, and stopping it when that time is up.

`Deadline` works out the time. `Timeouts` enforces it: first by raising `JobTimeout` from a signal
handler, and then by killing the process if the code is still running.
"""

import faulthandler
import os
import threading
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from math import inf
from time import CLOCK_MONOTONIC, clock_gettime
from types import FrameType
from typing import TypeVar

from msgspec import Struct

from stoker.model.errors import JobTimeout
from stoker.model.job import Lease
from stoker.process import raw_signals
from stoker.process.children import Position, StartedProcesses, current_position, marker_of
from stoker.process.exiting import exit_fork
from stoker.process.threads import has_working_threads

T = TypeVar("T")
Hook = Callable[[], object] | None
Watchdog = Callable[[Position | None], None]
"""Told the position in the order of processes where user code begins, and None when it ends."""
KillTimer = Callable[[float | None], None]
"""Has the process killed after so many seconds, even if it holds the GIL. None calls that off."""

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

_REPEAT = 0.9
"""It must not divide `HARD_KILL`, or the stack could change while the hard kill prints it."""
_STDERR = 2
_ALARM = (raw_signals.SIGALRM,)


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

    def last_claim(self, lease: Lease, briefly: float) -> float:
        """The last moment at which to repeat a claim. Waiting uses up the job's own time."""
        return briefly

    def last_write(self, lease: Lease) -> float:
        """The last moment at which to try to record an outcome."""
        return min(lease.until, self.at - RECORDING / 4)

    def allowance(self, timeout: float, lease: Lease | None, now: float) -> float:
        """The timeout, shortened so that even a hard kill comes before the lease ends."""
        leased = lease.until - HARD_KILL - SKEW - now if lease else inf
        return min(timeout, self.left(now), leased)

    def hold(self, job_id: str, lease: Lease | None, permits: tuple[str, ...]) -> None:
        """Note the lease and the permits that the worker now has. A fixed lease needs nothing."""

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


def _kill_from_thread(seconds: float | None) -> None:
    if seconds is None:
        faulthandler.cancel_dump_traceback_later()
    else:
        faulthandler.dump_traceback_later(seconds, exit=True, file=_STDERR)


class _Alarm(Struct):
    """One call of `Timeouts.limit`, as the signal handler sees it."""

    seconds: float
    before_interrupt: Hook
    fired: JobTimeout | None = None


class Timeouts:
    """Enforces timeouts, and knows when the process is no longer fit to run jobs."""

    def __init__(
        self,
        *,
        hard_kill: bool,
        watchdog: Watchdog | None = None,
        kill_timer: KillTimer | None = None,
    ) -> None:
        self.owns_process = hard_kill
        kill_timer = (kill_timer or _kill_from_thread) if hard_kill else None
        self._guard = _Guard(self, watchdog, kill_timer)
        self._alarm: _Alarm | None = None
        self._handler = self._interrupt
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
        on_main_thread = threading.get_ident() == threading.main_thread().ident
        error: BaseException | None = None
        try:
            if on_main_thread:
                result = self._under_alarm(_Alarm(seconds, before_interrupt), action)
            else:
                result = action()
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

    def hard_kill(self, seconds: float) -> AbstractContextManager[None]:
        """End the process, with a traceback, if the code inside is still running soon after.

        If the code times out, the processes that it started are killed.
        """
        if self._guard.is_active:
            return nullcontext()
        self._guard.seconds = seconds
        return self._guard

    def guard(self, seconds: float, action: Callable[[], T]) -> T:
        """Run an action under both `limit` and `hard_kill`."""
        with self.hard_kill(seconds):
            return self.limit(seconds, action)

    def _under_alarm(self, alarm: _Alarm, action: Callable[[], T]) -> T:
        """Run an action under SIGALRM, then restore the handler, the timer and the signal mask."""
        signals, handler, outer = raw_signals, self._handler, self._alarm
        if (previous := signals.getsignal(signals.SIGALRM)) is not handler:
            signals.signal(signals.SIGALRM, handler)
        mask = signals.pthread_sigmask(signals.SIG_UNBLOCK, _ALARM)
        timer = (0.0, 0.0)
        try:
            # Disarmed inline: the signal could arrive between a body and a context manager's exit.
            try:
                self._alarm = alarm
                timer = signals.setitimer(signals.ITIMER_REAL, max(alarm.seconds, 1e-4), _REPEAT)
                result = action()
            finally:
                self._alarm = None
        except BaseException as error:
            if not alarm.fired or isinstance(error, KeyboardInterrupt):
                raise
        finally:
            self._alarm = None
            signals.setitimer(signals.ITIMER_REAL, 0)
            if previous is not handler or signals.getsignal(signals.SIGALRM) is not handler:
                self._restore_handler(previous)
            signals.pthread_sigmask(signals.SIG_SETMASK, mask)
            self._alarm = outer
            if timer[0]:
                signals.setitimer(signals.ITIMER_REAL, *timer)
        if alarm.fired:
            self._note_interruption()
            raise alarm.fired
        return result

    def _restore_handler(self, previous: raw_signals.Handler) -> None:
        """Put back the app's or the host's handler. If there is none, ours stays for next time."""
        unused = self._handler if self.owns_process else raw_signals.SIG_DFL
        raw_signals.signal(raw_signals.SIGALRM, raw_signals.SIG_IGN)  # Discards a blocked one.
        raw_signals.signal(raw_signals.SIGALRM, previous or unused)

    def _interrupt(self, number: int, frame: FrameType | None) -> None:
        if (alarm := self._alarm) is None:
            return
        timeout, is_first = JobTimeout(f"stopped after {alarm.seconds:.3g} s"), not alarm.fired
        alarm.fired = alarm.fired or timeout
        if alarm.before_interrupt and is_first:
            alarm.before_interrupt()
        # The action has until the second signal to stop its processes gracefully.
        if (processes := self._guard.processes()) and is_first:
            processes.find()
        elif processes:
            processes.kill()
        raise timeout

    def _note_interruption(self) -> None:
        """Code that stopped at an arbitrary point can leave a reply unread, or a lock held."""
        self._guard.was_interrupted = self._guard.is_active
        self.request_replacement("A timeout interrupted the app's code.")


class _Guard:
    """The context manager of `Timeouts.hard_kill`. One serves every attempt of a process."""

    def __init__(
        self, timeouts: Timeouts, watchdog: Watchdog | None, kill_timer: KillTimer | None
    ) -> None:
        self._timeouts, self._watchdog, self._kill_timer = timeouts, watchdog, kill_timer
        self.seconds = 0.0
        self.is_active = self.was_interrupted = False
        self._threads: list[threading.Thread] = []
        self._since: Position | None = None
        self._marker = ""
        self._processes: StartedProcesses | None = None

    def __enter__(self) -> None:
        self.is_active, self._threads = True, threading.enumerate()
        if self._kill_timer:
            self._kill_timer(max(self.seconds, 0) + HARD_KILL)
        # Off the main thread, a new process may belong to a job on another thread.
        if threading.get_ident() == threading.main_thread().ident:
            self._marker, self._since = marker_of(os.getpid()), current_position()
            if self._watchdog:
                self._watchdog(self._since)

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if self.was_interrupted or isinstance(error, JobTimeout):
            self._clean_up()
        if self._watchdog:
            self._watchdog(None)
        if self._kill_timer:
            self._kill_timer(None)
        self._since = self._processes = None
        self.is_active = self.was_interrupted = False

    def processes(self) -> StartedProcesses | None:
        """The processes that the guarded code has started, if they are being tracked."""
        if self._since and not self._processes:
            self._processes = StartedProcesses(self._since, self._marker)
        return self._processes

    def _clean_up(self) -> None:
        timeouts, processes = self._timeouts, self.processes()
        if processes and processes.kill():
            # The app may have meant to keep one, such as a browser that it starts on first use.
            timeouts.request_replacement("A job timed out, and its child processes were killed.")
        if timeouts.owns_process and has_working_threads(self._threads):
            timeouts.left_threads = True
            timeouts.request_replacement("A job timed out and left threads running.")
