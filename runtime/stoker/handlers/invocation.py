"""What both handlers share: the invocation's deadline, and replacing the process."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NoReturn

from stoker.engine import Engine
from stoker.execution.tracing import flush_traces
from stoker.model.events import WorkerStopping
from stoker.model.times import to_datetime
from stoker.process.exiting import exit_at_once
from stoker.process.footprint import megabytes_in_use, peak_megabytes
from stoker.process.timeouts import UNLIMITED, Deadline

Handler = Callable[[Any, Any], dict[str, Any]]

NEARLY_FULL = 0.85


def deadline_of(engine: Engine, context: Any) -> Deadline:
    """When the invocation will time out, according to Lambda's context."""
    if not hasattr(context, "get_remaining_time_in_millis"):
        return UNLIMITED
    deadline = engine.clock.now() + context.get_remaining_time_in_millis() / 1000
    return Deadline(deadline, getattr(context, "function_name", ""))


@contextmanager
def flushing_traces(engine: Engine, deadline: Deadline) -> Iterator[None]:
    """Send traces after the block, since Lambda freezes the threads that would do it later."""
    try:
        yield
    finally:
        flush_traces((deadline.at - engine.clock.now()) / 4)


class MemoryWatch:
    """Detects when a container is so near its memory limit that it should be replaced."""

    def __init__(self) -> None:
        self._at_first: float | None = None

    def reason_to_recycle(self, context: Any) -> str | None:
        """Why the container should be replaced now, if it should."""
        if not (limit := int(getattr(context, "memory_limit_in_mb", 0))):
            return None
        if self._at_first and peak_megabytes() <= NEARLY_FULL * limit:  # Cheaper to read.
            return None
        used = megabytes_in_use()
        # A new container would soon use as much as the imports and the first job did. So an app
        # that starts nearly full is replaced only once it has used half of its remaining memory.
        self._at_first = min(self._at_first or used, used)
        if used <= max(NEARLY_FULL * limit, (self._at_first + limit) / 2, self._at_first):
            return None
        return f"It holds {used:.0f} MB of its {limit} MB."


def recycle(engine: Engine, reason: str, began: float) -> NoReturn:
    """End the process inside the invocation. Ending it later would fail the next one."""
    stopping = WorkerStopping(reason=reason, status=1, replaced=True, invoked_at=to_datetime(began))
    try:
        engine.executor.emit(stopping)
    finally:
        exit_at_once(1)


@contextmanager
def replacing_if_needed(engine: Engine, began: float) -> Iterator[None]:
    """End the process after the block, even if that raises, if it must be replaced."""
    try:
        yield
    except Exception as error:
        if not engine.executor.replacement:
            raise
        # This invocation did fail, so it is not reported as a deliberate exit.
        engine.executor.trouble("finishing the invocation", error)
        exit_at_once(1)
    if reason := engine.executor.replacement:
        recycle(engine, reason, began)
