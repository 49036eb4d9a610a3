"""The parent process of `stoker work`, which starts, watches and replaces the others.

It never imports the app, and its loop never waits for the back end or for a pipe. So it can renew
leases whatever a job does, and can kill a job on time whatever the back end does.
"""

import os
import signal
import sys
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from types import FrameType

from msgspec import Struct
from msgspec.structs import replace

from stoker.backends.location import Location
from stoker.engine import Engine, EngineOptions
from stoker.model.errors import StokerError
from stoker.model.retry import Policy
from stoker.registry import Registry
from stoker.workers.assignment import Assignment
from stoker.workers.background import Background
from stoker.workers.child import LEASE_ENDING, Child
from stoker.workers.heartbeat import Heartbeat
from stoker.workers.replacement import Launch, Progress
from stoker.workers.run_loop import RESTART
from stoker.workers.scaler import Scaler
from stoker.workers.settings import Settings
from stoker.workers.shared_state import Started, monotonic
from stoker.workers.signals import HANDLED, STOPPING, Signals
from stoker.workers.worker import EMPTY

TICK = 0.1
"""The longest time between two looks at the processes, in seconds."""
STEADY = 10
"""A process that dies younger than this may be in a crash loop."""
LONGEST_BACK_OFF = 30
LAST_REQUESTS = 5
"""How long the supervisor waits for the back end as it exits."""


class Pool(Struct, frozen=True):
    """The value of `--processes`."""

    least: int
    most: int


def back_off(crashes: int) -> float:
    """How long to wait before replacing a process, after so many early deaths in a row."""
    return 0 if crashes < 2 else min(2 ** (crashes - 2), LONGEST_BACK_OFF)


class Vacancy(Struct):
    """A process that is to be started."""

    assignment: Assignment
    at: float = 0
    crashes: int = 0


class Supervisor:
    """Runs one worker and ends with it or, given a pool, keeps that many workers running."""

    def __init__(
        self, launch: Launch, settings: Settings, pool: Pool | None, *, with_scheduler: bool
    ) -> None:
        self._launch, self._settings, self._pool = launch, settings, pool
        self._with_scheduler = with_scheduler
        self._background = Background(self._report)
        self._children: dict[Child, Vacancy] = {}
        self._vacancies = [Vacancy(Assignment(settings=settings, is_first=True))]
        self._engines: dict[Location, Engine] = {}
        self._heartbeat: Heartbeat | None = None
        self._scaler: Scaler | None = None
        self._signals: list[int] = []
        """Those that have come, and have yet to be passed on."""
        self._is_paused = self._is_interrupted = False
        self._is_draining = False
        """No more workers are to be started."""
        self._status = 0

    def run(self) -> int:
        """Supervise until the last process has ended, and return the command's exit status."""
        for number in HANDLED:
            signal.signal(number, self._note_signal)
        signal.signal(signal.SIGCHLD, self._background.wake)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, HANDLED)
        while self._step(monotonic()):
            self._background.wait(TICK)
        if self._heartbeat:
            self._heartbeat.end()
        self._background.drain(LAST_REQUESTS)
        return self._status

    @property
    def _workers(self) -> list[Child]:
        return [child for child in self._children if child.is_worker]

    def _step(self, now: float) -> bool:
        while self._signals:
            self._pass_on(self._signals.pop(0))
        ended = dict(_exited())
        for child in list(self._children):
            if child.engine is None and (started := child.state.started.read()):
                self._on_started(child, started, now)
            if child.pid in ended:
                self._after_exit(child, ended[child.pid], now)
            else:
                child.look_after(now)
        if self._is_draining:
            self._wind_down()
        elif self._scaler and not self._is_paused:
            self._scale(self._scaler, now)
        self._fill_vacancies(now)
        if self._heartbeat:
            self._heartbeat.beat(self._workers, now, paused=self._is_paused)
        return bool(self._children or self._vacancies)

    # Signals

    def _note_signal(self, number: int, frame: FrameType | None) -> None:
        self._signals.append(number)
        self._background.wake()

    def _pass_on(self, number: int) -> None:
        if number not in STOPPING:
            self._is_paused = number == signal.SIGUSR2
            for child in self._workers:
                child.send(number)
            return
        is_abort = self._is_interrupted and number == signal.SIGINT
        self._is_interrupted |= number == signal.SIGINT
        self._is_draining, self._vacancies, self._with_scheduler = True, [], False
        self._status = 1 if is_abort else self._status
        for child in self._children:
            child.stop_signal = number
            if is_abort:
                child.state.abort()
            child.send(number)

    # Starting processes

    def _on_started(self, child: Child, started: Started, now: float) -> None:
        """Connect to the back end of a process that has imported the app."""
        is_first, location = not self._engines, started.location
        if location not in self._engines:
            os.environb.update(started.environment)
            self._engines[location] = _connect(location, started.queues, self._settings)
        child.engine = engine = self._engines[location]
        # A process that had to start again while it imported the app has forgotten its signals.
        if child.stop_signal:
            child.send(child.stop_signal)
        elif self._is_paused and child.is_worker:
            child.send(signal.SIGUSR2)
        if not is_first:
            return
        self._heartbeat = Heartbeat(engine, started.queues, self._background)
        pool, worker = self._pool or Pool(1, 1), Assignment(settings=self._settings)
        self._vacancies += [Vacancy(worker) for _ in range(pool.least - 1)]
        if self._with_scheduler and not location.is_aws:
            self._vacancies.append(Vacancy(replace(worker, role="scheduler")))
        if spare := pool.most - pool.least:
            self._scaler = Scaler(engine, started.queues, spare, self._background, now)

    def _fill_vacancies(self, now: float) -> None:
        for vacancy in [vacancy for vacancy in self._vacancies if vacancy.at <= now]:
            assignment = vacancy.assignment
            paused = self._is_paused and assignment.role == "worker"
            try:
                child = Child(
                    self._launch, assignment, Progress(Signals(paused=paused)), self._background
                )
            except OSError as error:
                if assignment.is_first:
                    raise StokerError(f"Could not start a worker process: {error}") from None
                self._say(f"Could not start a {assignment.role} process: {error}")
                vacancy.at = now + STEADY
            else:
                self._vacancies.remove(vacancy)
                self._children[child] = vacancy

    def _scale(self, scaler: Scaler, now: float) -> None:
        plan = scaler.plan(self._workers, now)
        for queue, count in plan.start.items():
            self._say(f"Adding {count} to the workers for {queue}.")
            assignment = Assignment(settings=self._settings, favourite=queue)
            self._vacancies += [Vacancy(assignment) for _ in range(count)]
        for queue, count in plan.retire.items():
            self._say(f"Retiring {count} of the workers for {queue}.")
            added = [it for it in self._workers if it.assignment.favourite == queue]
            added.sort(key=lambda it: (it.is_retiring, it.activity is not None))
            for child in added[:count]:
                child.retire()

    # Processes that end

    def _after_exit(self, child: Child, status: int, now: float) -> None:
        vacancy, reason = self._children.pop(child), child.state.stopped.read()
        child.close()
        if child.killed_because:
            self._say(f"Killed the {child.assignment.role} {child.pid}. {child.killed_because}")
        elif reason is None and (child.engine or not child.assignment.is_first):
            self._say(f"The {child.assignment.role} {child.pid} {_ending(status)}.")
        if child.is_worker and self._ends_command(child):
            self._is_draining = True
            self._status = 1 if child.killed_because else status if status >= 0 else 128 - status
        elif child.is_worker and reason == RESTART:
            self._is_draining = True
            for other in self._workers:
                other.retire()
        elif child.assignment.favourite:
            pass  # The scaler starts another if it is needed.
        elif child.is_worker and reason == EMPTY:
            self._scaler = None
        elif child.is_worker or self._with_scheduler:
            is_crash = reason is None and (child.engine is None or now < child.born + STEADY)
            crashes = vacancy.crashes + 1 if is_crash else 0
            assignment = replace(child.assignment, is_first=False)
            self._vacancies.append(Vacancy(assignment, now + back_off(crashes), crashes))

    def _ends_command(self, worker: Child) -> bool:
        if self._pool:
            return not self._engines
        # An outage is no reason to end, but a new process would begin its limits again.
        settings = self._settings
        has_limits = settings.stop_when_empty or settings.max_jobs or settings.max_time
        return worker.killed_because != LEASE_ENDING or bool(has_limits) or self._is_draining

    def _wind_down(self) -> None:
        """Start no more workers, and keep the scheduler only until the last of them has ended."""
        self._with_scheduler &= bool(self._workers)
        self._vacancies = [
            vacancy
            for vacancy in self._vacancies
            if vacancy.assignment.role == "scheduler" and self._with_scheduler
        ]
        if not self._workers:
            for child in self._children:
                child.retire()

    # Output, which can block

    def _say(self, text: str) -> None:
        self._background.run("printing", partial(sys.stderr.write, f"{text}\n"))

    def _report(self, doing: str, error: Exception) -> None:
        for engine in list(self._engines.values())[:1]:
            engine.executor.trouble(doing, error)


def _connect(location: Location, queues: tuple[str, ...], settings: Settings) -> Engine:
    registry = Registry(queues, resident=(), routes={}, defaults=Policy(), max_depth=0)
    options = EngineOptions(hard_kill=False, ignore_maintenance=settings.force)
    return Engine(registry, location.connect(), options)


def _exited() -> Iterator[tuple[int, int]]:
    """Collect each process that has ended, with its status. Process 1 also gets every orphan."""
    with suppress(ChildProcessError):
        while (waited := os.waitpid(-1, os.WNOHANG))[0]:
            yield waited[0], os.waitstatus_to_exitcode(waited[1])


def _ending(status: int) -> str:
    return f"exited with status {status}" if status >= 0 else f"was killed by signal {-status}"
