"""One run of a resumable job: saving its checkpoints, and suspending it.

`checkpoints.py` says what each kind of checkpoint means. This is what they have in common.
"""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import NoReturn, TypeVar

from msgspec.structs import replace

from stoker.execution.child_ids import parent
from stoker.execution.job import ClaimedJob
from stoker.execution.monitor import Library
from stoker.execution.scope import current_attempt
from stoker.features.steps.awaiting import AsyncCalls
from stoker.features.steps.children import Children
from stoker.features.steps.errors import StepError, Suspended
from stoker.features.steps.journals import Change, Journals
from stoker.features.steps.pacing import Pace
from stoker.features.steps.rows import CHECKPOINTS, Checkpoint, JournalRow, Kind, name_problem
from stoker.features.steps.rules import Resumable, SavesResult
from stoker.features.steps.run import INTERVAL, JournaledRun
from stoker.features.steps.values import ValueType
from stoker.model.errors import Contended, JobInterrupted, JobTimeout, StackError
from stoker.model.names import quote
from stoker.model.outcome import Outcome, Suspension
from stoker.model.row import StoredText
from stoker.storage.rows import BRIEFLY, persist

T = TypeVar("T")

OUTAGE_WAIT = 10
"""How long a job is suspended if its journal is out of reach."""

_enclosing_step: ContextVar[str | None] = ContextVar("stoker.step", default=None)


class ResumableRun(JournaledRun):
    """Runs a job's body from the top, until it ends or is suspended at a checkpoint."""

    def __init__(
        self,
        journals: Journals,
        job: ClaimedJob,
        result: SavesResult | None,
        rule: Resumable,
        ends_at: float,
        is_stopping: Callable[[], object],
    ) -> None:
        super().__init__(journals, job, result)
        self.now = self._clock.now
        is_old = self.now() - job.row.created > journals.limits.retention / 2
        self.children = Children(job.row, journals.registry, is_old=is_old)
        self.async_calls = AsyncCalls()
        self._open_step: str | None = None
        """The innermost step whose function is running."""
        self._rule, self._is_stopping = rule, is_stopping
        self._libraries: Iterable[Library] = ()
        self._pace = Pace(self.now(), ends_at)
        self._names: dict[str, None] = {}
        """Those that this run has used, in order."""
        self._unsaved: dict[str, tuple[Checkpoint, str | None]] = {}
        """Each checkpoint that has yet to be written, with the text of a value to add to it."""
        self._saved_at = self.now()
        self._has_advanced = False
        self._suspension: Suspension | None = None
        self._has_body_failed = False

    # The run as a whole

    def call(self, function: Callable[[], object], libraries: Iterable[Library]) -> object:
        """Take over the journal, and then call the job's function."""
        self._libraries = libraries
        parent.set(self.children)
        _enclosing_step.set(None)
        with self._body():
            with self._suspending_in_outage():
                self._with_retries(self._take_over)
            return super().call(function, libraries)
        return None

    def _take_over(self) -> None:
        """Write the journal, so that no late write by the job's last worker can follow."""
        self._seen = self._journals.rows.get(JournalRow, self._job.row.id)
        self._save()
        if children := self._journal.children:
            self.children.restore(self._journals.open(self._job.row.id, children))

    @contextmanager
    def _body(self) -> Iterator[None]:
        """A suspension ends here, so that middleware and resources close as after a success."""
        try:
            yield
        except BaseException as error:
            if not _is_suspension(error):
                # An error on the way out of a suspension may have undone the cursors' work.
                self._has_body_failed = not self._suspension or isinstance(error, JobTimeout)
                if cause := self.async_calls.explain(error):
                    raise cause from error
                raise

    def _returned(self, value: object) -> None:
        if self._suspension:  # The job has swallowed it.
            raise Suspended
        if not self._interruption:
            self.async_calls.require_all_ended()
        super()._returned(value)

    def _conclude(self, outcome: Outcome) -> Outcome:
        is_clean = outcome.verdict == "succeeded"
        if not (is_clean or self._has_body_failed):  # Closing failed, perhaps at a commit.
            self._unsaved = {n: it for n, it in self._unsaved.items() if it[0].kind != "cursor"}
        if self._unsaved:
            self._job.keep_trying()
            self._job.persist(self._save)
        if is_clean and self._suspension:
            outcome = Outcome("retry", suspension=self._suspension, duration=outcome.duration)
        return super()._conclude(outcome)

    # Names

    def find(self, name: str, kind: Kind) -> Checkpoint | None:
        """Use up a name, and return the checkpoint that an earlier run saved under it."""
        self.async_calls.forget_dropped(name)
        self._require_running()
        if problem := name_problem(name):
            raise StepError(f"A {kind} has an invalid name. {problem}")
        if name in self._names:
            raise StepError(
                f"The name {quote(name)} is used twice. Each step, cursor, sleep and wait needs "
                "its own. In a loop, put the item's id in the name, or use a cursor."
            )
        if name in self._unsaved:  # A cursor of a step that has raised, and is called again.
            self.save()
        checkpoints = self._journal.checkpoints
        saved = checkpoints.get(name)
        if saved and saved.kind != kind:
            raise StepError(f"{quote(name)} was saved as a {saved.kind}, and is now a {kind}.")
        if not saved and len(self._names.keys() | checkpoints.keys()) >= CHECKPOINTS:
            raise StepError(
                f"A job can have {CHECKPOINTS:,} steps, cursors, sleeps and waits, and "
                f"{quote(name)} is one more. Use one cursor for a loop."
            )
        self._names[name] = None
        if not self._has_advanced and not self._open_step:
            self._pace.replayed(self.now())
        return saved

    def free(self, name: str) -> None:
        """Let the job reach a checkpoint again, since it was cancelled and never saw the value."""
        self._names.pop(name, None)

    @contextmanager
    def in_step(self, name: str) -> Iterator[None]:
        """Wraps a step's function. If that raises, its name and those inside it are free again."""
        outer, token = self._open_step, _enclosing_step.set(name)
        self._open_step, before = name, len(self._names)
        try:
            with self.children.in_step(name):
                yield
        except BaseException:
            for used in (name, *list(self._names)[before:]):
                self._names.pop(used, None)
            raise
        finally:
            _enclosing_step.reset(token)
            self._open_step = outer

    def load(self, value: StoredText | None, kind: ValueType) -> object:
        """Decode a saved value. Raises `InvalidValue` if it does not fit the type."""
        with self._suspending_in_outage():
            return kind.load(self._with_retries(self._journals.open, self._job.row.id, value))

    # Checkpoints

    def require_safe_point(self, name: str) -> None:
        """Refuse a checkpoint that could outlive the work before it."""
        self._require_running()
        is_dirty = any(library.has_uncommitted_work() for library in self._libraries)
        if is_dirty or not self._rule.can_checkpoint():
            raise StepError(
                f"The checkpoint {quote(name)} is inside a transaction, or follows uncommitted "
                "writes, so it could outlive a rollback. Commit before it."
            )
        if (batch := current_attempt().batch) and batch.additions:
            raise StepError(
                f"The checkpoint {quote(name)} follows batch.add, whose members a suspension "
                "would lose. Add them after the job's last checkpoint."
            )
        self.children.at_checkpoint()

    def note(self, name: str, checkpoint: Checkpoint, text: str | None, *, is_new: bool) -> None:
        """Add a checkpoint to the next write. `is_new` says that the job has made progress."""
        with self._lock:
            self._unsaved[name] = checkpoint, text
            self._has_advanced |= is_new

    def save(self, change: Change = lambda journal: journal) -> JournalRow:
        """Write the journal now, and return it."""
        with self._lock, self._suspending_in_outage():
            self._with_retries(self._save, change)
            return self._journal

    def note_progress(self) -> None:
        """Note progress that `save` is about to write directly."""
        self._has_advanced = True

    def pause_if_needed(self) -> None:
        """At a checkpoint: suspend the job if it must make way, or else save it if that is due."""
        now = self.now()
        # Without progress, the next run would only get this far again.
        if self._pace.is_short(now) and self._has_advanced:
            self.suspend(now, "Its next stretch of work might not fit in its timeout.")
        if self._is_stopping():
            self.suspend(now, "Its worker is stopping.")
        if now - self._saved_at >= INTERVAL:
            self.save()

    def suspend(self, until: float, reason: str) -> NoReturn:
        """End this run. The job continues at this time."""
        self._suspension = Suspension(until, reason)
        raise Suspended(reason)

    def _require_running(self) -> None:
        if self._interruption:
            raise self._interruption
        if self._suspension:
            raise Suspended(self._suspension.reason)
        if self._has_ended:
            raise JobInterrupted("The attempt has ended.")
        if self._open_step != _enclosing_step.get():
            raise StepError(
                "Steps cannot run in parallel, and another step has not finished. "
                "Do the parallel work inside one step, or dispatch a batch."
            )
        self.async_calls.require_none_dropped()

    # Writing

    def _save(self, change: Change = lambda journal: journal) -> None:
        draft = self._journal
        for name, (checkpoint, text) in self._unsaved.items():
            if text is not None:
                checkpoint = replace(checkpoint, value=self._journals.keep(draft, text))
                self._unsaved[name] = checkpoint, None
            draft = draft.with_checkpoint(name, checkpoint)
        unsaved = {name: checkpoint for name, (checkpoint, _) in self._unsaved.items()}
        children = self.children.unsaved()
        stored = self._journals.keep(draft, children) if children else None

        def with_checkpoints(journal: JournalRow) -> JournalRow:
            journal = replace(journal, children=stored or journal.children)
            journal = change(replace(journal, checkpoints=journal.checkpoints | unsaved))
            advanced_in = self._job.row.started if self._has_advanced else None
            return replace(journal, advanced_in=advanced_in).kept(self.now())

        super()._save(with_checkpoints)
        self._unsaved, self._saved_at = {}, self.now()
        if children:
            self.children.restore(children)

    def _with_retries(self, request: Callable[..., T], *arguments: object) -> T:
        return persist(self._journals.backend, self.now() + BRIEFLY, lambda: request(*arguments))

    @contextmanager
    def _suspending_in_outage(self) -> Iterator[None]:
        """An outage is not the job's error, so the job neither sees it nor spends a try on it."""
        try:
            yield
        except (StackError, Contended) as error:
            self._journals.bus.trouble("using a job's journal", error, self._job.row.id)
            self.suspend(self.now() + OUTAGE_WAIT, "Its journal is out of reach.")


def _is_suspension(error: BaseException) -> bool:
    if isinstance(error, BaseExceptionGroup):  # From a task group.
        return all(map(_is_suspension, error.exceptions))
    return isinstance(error, Suspended)
