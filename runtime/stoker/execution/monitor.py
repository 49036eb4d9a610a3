"""The link from a running attempt to its job's record, for progress and checkpoints."""

import threading
from collections.abc import Callable, Iterable
from typing import Protocol

from msgspec import Struct

from stoker.execution.job import ClaimedJob
from stoker.model.outcome import Outcome
from stoker.model.status import JobProgress

_beginning = threading.Lock()


class Library(Protocol):
    """What a checkpoint asks of each library that the app uses."""

    def has_uncommitted_work(self) -> bool:
        """Whether the attempt is inside a transaction, or has written without committing."""


class Run(Protocol):
    """What a feature does during one attempt."""

    def call(self, function: Callable[[], object], libraries: Iterable[Library]) -> object:
        """Call the job's function, inside its middleware. May return an awaitable."""

    def report(self, progress: JobProgress) -> None:
        """Take a report from the job. Raises `JobInterrupted` if the job must stop."""

    def finish(self, outcome: Outcome) -> Outcome:
        """Save what is left once middleware has closed, and return the outcome to record."""


class Monitor(Struct):
    """One attempt's time limit and run. A plain job has no run until its first report."""

    now: Callable[[], float]
    ends_at: float
    job: ClaimedJob | None
    """None for an untracked job or a failure hook, whose reports are not saved."""
    begin_reporting: Callable[[ClaimedJob, float], Run | None]
    run: Run | None = None

    def report(self, progress: JobProgress) -> None:
        """Pass on a report, which can come from any of the job's threads."""
        if self.run is None and self.job:
            with _beginning:
                self.run = self.run or self.begin_reporting(self.job, self.ends_at)
        if self.run:
            self.run.report(progress)
