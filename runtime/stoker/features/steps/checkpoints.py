"""The four kinds of checkpoint: steps, cursors, sleeps and waits."""

from collections.abc import Callable, Coroutine, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, Generic, TypeVar, cast

from msgspec.structs import replace

from stoker.features.steps.awaiting import in_thread
from stoker.features.steps.errors import StepError
from stoker.features.steps.resumable import ResumableRun
from stoker.features.steps.rows import Checkpoint, JournalRow
from stoker.features.steps.values import InvalidValue, ValueType, return_type_of, type_of
from stoker.model import callables
from stoker.model.names import quote

T = TypeVar("T")


class Step:
    """A function whose value is saved, so that later runs do not call it again."""

    def __init__(self, run: ResumableRun, name: str, function: Callable[..., object]) -> None:
        if not callable(function):
            kind = type(function).__name__
            raise StepError(f"A step takes a function and then its arguments, not a {kind}.")
        self._run, self._name = run, name
        self.saved = run.find(name, "step")
        with _explaining(f"The step {quote(name)} cannot be saved."):
            self._type = return_type_of(function)
        self._started = run.now()

    def replay(self) -> Any:
        """The value that an earlier run saved."""
        assert self.saved is not None
        return _load(self._run, self._name, self.saved, self._type)

    def begin(self) -> None:
        """Pass the checkpoint before the function."""
        self._run.require_safe_point(self._name)
        self._run.pause_if_needed()

    @contextmanager
    def running(self) -> Iterator[None]:
        """Wraps the call of the function. If that raises, the job may try the step again."""
        with self._run.in_step(self._name):
            yield

    def finish(self, value: object) -> Any:
        """Save the function's value, and return it as a replay would."""
        run = self._run
        callables.require_ran(value)
        run.require_safe_point(self._name)
        with _explaining(f"The value of the step {quote(self._name)} cannot be saved."):
            text = self._type.dump(value)
        run.note(self._name, Checkpoint("step", self._started, run.now()), text, is_new=True)
        run.save()
        run.pause_if_needed()
        return self._type.load(text)


class Cursor(Generic[T]):
    """A position in a loop, which is kept between runs. Make one with `steps.cursor`."""

    def __init__(self, run: ResumableRun, name: str, initial: T, hint: Any) -> None:
        self._run, self._name = run, name
        saved = run.find(name, "cursor")
        self._checkpoint = saved or Checkpoint("cursor", run.now())
        with _explaining(f"The cursor {quote(name)} cannot be saved."):
            self._type = type_of(hint)
            self._value = self._type.load(self._type.dump(initial))
            if saved:
                self._value = _load(run, name, saved, self._type)
            self._text = self._type.dump(self._value)
        run.children.opened(name, self._checkpoint.moves)

    @property
    def value(self) -> T:
        """The last value passed to `advance`, in this run or an earlier one, or the initial one."""
        self._run.children.read(self._name)
        return cast(T, self._value)

    def advance(self, value: T) -> None:
        """Record that the work up to this value is done. The job may be suspended here."""
        run, name = self._run, self._name
        run.require_safe_point(name)
        if run.children.precedes_loop(name):
            raise StepError(
                f"A dispatch came between the cursor {quote(name)} and its loop, so each later "
                "run would send it again. Move it before the cursor. If it is a part of the "
                "loop, read the cursor's value before it."
            )
        with _explaining(f"The cursor {quote(name)} cannot be saved."):
            text = self._type.dump(value)
        is_new, self._text, self._value = text != self._text, text, self._type.load(text)
        moved = replace(self._checkpoint, ended=run.now(), moves=self._checkpoint.moves + 1)
        self._checkpoint = moved
        run.note(name, moved, text, is_new=is_new)
        run.children.moved(name, moved.moves)
        run.pause_if_needed()

    def advance_async(self, value: T) -> Coroutine[Any, Any, None]:
        """Do the same as `advance`, without blocking the event loop."""
        calls = self._run.async_calls
        calls.require_none_dropped()  # A loop that never awaits this reaches no other checkpoint.
        problem = f"advance_async of the cursor {quote(self._name)} was never awaited."
        return calls.track(self._name, problem, lambda: in_thread(partial(self.advance, value)))


def sleep(run: ResumableRun, name: str, seconds: float) -> None:
    """Suspend the job until this long after it first got here."""
    saved, now = run.find(name, "sleep"), run.now()
    if saved and saved.ended:
        return
    run.require_safe_point(name)
    checkpoint = saved or Checkpoint("sleep", now, until=now + seconds)
    if now >= checkpoint.until:
        checkpoint = replace(checkpoint, ended=now)
    if checkpoint != saved:
        run.note(name, checkpoint, None, is_new=True)
        run.save()
    if not checkpoint.ended:
        run.suspend(checkpoint.until, f"It is sleeping in {quote(name)}.")


def wait_for(run: ResumableRun, name: str, hint: Any, until: float) -> Any:
    """Return the signal with this name, or None once the wait has timed out, or else suspend."""
    wait = run.find(name, "wait")
    with _explaining(f"The signal {quote(name)} cannot be read."):
        kind = type_of(hint)
    if not (wait and wait.ended):
        run.require_safe_point(name)
        begun = wait or Checkpoint("wait", run.now(), until=until)
        errors: list[InvalidValue] = []
        wait = run.save(partial(_decide, run, name, begun, kind, errors)).checkpoints[name]
        if errors and not wait.ended:
            raise StepError(
                f"The signal {quote(name)} does not fit its type. {errors[-1]} "
                "Retry the job, and then send the signal again."
            )
    if not wait.ended:
        run.suspend(wait.until, f"It is waiting for the signal {quote(name)}.")
    return _load(run, name, wait, kind) if wait.signal else None


def _decide(
    run: ResumableRun,
    name: str,
    wait: Checkpoint,
    kind: ValueType,
    errors: list[InvalidValue],
    journal: JournalRow,
) -> JournalRow:
    """Choose between a signal and the timeout. A signal that comes meanwhile makes this repeat."""
    if (saved := journal.checkpoints.get(name)) and saved.ended:  # Its answer was lost.
        return journal
    decided, now = journal.with_checkpoint(name, wait), run.now()
    if signal := journal.signals.get(name):
        try:
            run.load(signal.value, kind)
        except InvalidValue as error:
            if not signal.is_rejected:
                errors.append(error)
                return decided.with_signal(name, replace(signal, is_rejected=True))
        else:
            decided = decided.take_signal(name, now)
    if decided.open_wait(name) and now >= wait.until:
        decided = decided.with_checkpoint(name, replace(wait, ended=now))
    if decided != journal:
        run.note_progress()
    return decided


def _load(run: ResumableRun, name: str, saved: Checkpoint, kind: ValueType) -> Any:
    try:
        return run.load(saved.value, kind)
    except InvalidValue as error:
        raise StepError(
            f"The saved value of the {saved.kind} {quote(name)} no longer fits its type. {error} "
            f"Restore the type or rename the {saved.kind}, and then retry the job."
        ) from None


@contextmanager
def _explaining(problem: str) -> Iterator[None]:
    try:
        yield
    except InvalidValue as error:
        raise StepError(f"{problem} {error}") from None
