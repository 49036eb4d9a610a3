"""What one attempt saves in its journal: its progress and its result."""

import threading
from collections.abc import Awaitable, Callable, Iterable, Iterator
from contextlib import contextmanager
from inspect import isawaitable
from math import inf

from msgspec.structs import replace

from stoker.execution.job import ClaimedJob
from stoker.execution.monitor import Library
from stoker.features.steps.journals import Change, Journals
from stoker.features.steps.rows import JournalRow, Result
from stoker.features.steps.rules import SavesResult
from stoker.features.steps.values import InvalidValue
from stoker.model import callables
from stoker.model.errors import Contended, JobInterrupted, StackError
from stoker.model.outcome import Outcome, cancelled
from stoker.model.signals import Fail
from stoker.model.status import JobProgress
from stoker.storage.rows import Versioned

INTERVAL = 5
"""The least number of seconds between two writes of a job's progress, or of its cursors."""


class JournaledRun:
    """One attempt at a job that reports its progress, or saves its result."""

    def __init__(self, journals: Journals, job: ClaimedJob, result: SavesResult | None) -> None:
        self._journals, self._job, self._clock = journals, job, journals.clock
        self._seen = Versioned[JournalRow](JournalRow.key(job.row.id))
        self._lock = threading.RLock()
        self._saves_result = result
        self._result: str | None = None
        self._progress: JobProgress | None = None
        """The latest report, until it has been saved."""
        self._reported_at = -inf
        self._interruption: JobInterrupted | None = None
        self._has_ended = False

    def call(self, function: Callable[[], object], libraries: Iterable[Library]) -> object:
        """Call the job's function, inside its middleware."""
        with self._body():
            if isawaitable(value := function()):
                return self._await(value)
            self._returned(value)
        return None

    def report(self, progress: JobProgress) -> None:
        """Note the job's progress, and save it unless that was done a moment ago."""
        with self._lock:
            if self._has_ended:  # A thread has outlived its job.
                return
            if self._interruption:
                raise self._interruption
            self._progress = progress
            if (now := self._clock.now()) - self._reported_at >= INTERVAL:
                self._reported_at = now
                try:
                    self._save()
                except (StackError, Contended) as error:
                    self._journals.bus.trouble("saving a job's progress", error, self._job.row.id)

    def finish(self, outcome: Outcome) -> Outcome:
        """Save whatever is left, and return the outcome to record."""
        with self._lock:
            self._has_ended = True
            try:
                if self._interruption:
                    raise self._interruption
                return self._conclude(outcome)
            except JobInterrupted as interruption:
                return replace(cancelled(str(interruption)), duration=outcome.duration)

    def _conclude(self, outcome: Outcome) -> Outcome:
        if outcome.verdict == "succeeded" and self._result is not None:
            self._job.keep_trying()
            text = self._result
            value = self._job.persist(lambda: self._journals.keep(self._journal, text))
            result = Result(self._job.row.started, value)
            self._job.persist(lambda: self._save(lambda row: replace(row, result=result)))
        elif self._progress:
            with self._journals.bus.tolerating("saving a job's progress", self._job.row.id):
                self._save()
        return outcome

    @property
    def _journal(self) -> JournalRow:
        """The journal as it was last read or written."""
        return JournalRow.of(self._job.row, self._seen.row)

    def _save(self, change: Change = lambda journal: journal) -> None:
        """Write a change, together with any progress that has not been saved."""

        def with_progress(journal: JournalRow) -> JournalRow:
            return change(replace(journal, progress=self._progress or journal.progress))

        with self._noting_interruption():
            self._seen = self._journals.write(self._job, self._seen, with_progress)
        if self._progress:
            self._progress, self._reported_at = None, self._clock.now()

    @contextmanager
    def _noting_interruption(self) -> Iterator[None]:
        try:
            yield
        except JobInterrupted as interruption:
            self._interruption = interruption
            raise

    @contextmanager
    def _body(self) -> Iterator[None]:
        """Wraps the job's own code, and so decides what its middleware and resources see."""
        yield

    async def _await(self, awaitable: Awaitable[object]) -> None:
        with self._body():
            self._returned(await awaitable)

    def _returned(self, value: object) -> None:
        if self._interruption:  # The job has swallowed it.
            raise self._interruption
        callables.require_ran(value)
        try:
            self._result = self._saves_result.type.dump(value) if self._saves_result else None
        except InvalidValue as error:
            raise Fail(f"The result of {self._job.row.job} cannot be saved. {error}") from None
