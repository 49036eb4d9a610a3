"""The resident workers that are alive, and the backlog by which their supervisors scale."""

from collections.abc import Sequence

from msgspec import Struct

from stoker.component import Component
from stoker.model.names import is_fifo
from stoker.model.row import Listing, Row

WORKERS = "workers"
SILENCE = 30
"""A supervisor that has not written its row for this many seconds is taken to be gone."""
DEEPEST = 100_000
"""A count for scaling may stop here."""


class RunningJob(Struct, frozen=True):
    """The job that a worker is running. Its arguments are never included."""

    id: str
    name: str
    queue: str
    started: float


class Worker(Struct, frozen=True):
    """One process that runs jobs."""

    pid: int
    queues: tuple[str, ...]
    state: str
    """One of starting, idle, running, paused and stopping."""
    job: RunningJob | None = None


class SupervisorRow(Row, frozen=True):
    """One `stoker work` command and its workers, as they were at `seen`."""

    kind = "supervisor"

    id: str
    host: str
    pid: int
    started: float
    seen: float
    workers: tuple[Worker, ...] = ()

    @property
    def listing(self) -> Listing:
        """By its start, so that a rewrite does not move it in the index."""
        return Listing(WORKERS, self.started)

    @property
    def expires(self) -> float:
        """Soon after its supervisor stops rewriting it."""
        return self.seen + SILENCE


class WorkerAdmin(Component):
    """Lists resident workers."""

    def live(self) -> list[SupervisorRow]:
        """Every supervisor that has been heard from lately, the oldest first."""
        return list(self.index.each(SupervisorRow, [WORKERS]))

    def save(self, row: SupervisorRow) -> None:
        """Write a supervisor's row."""
        self.rows.update(SupervisorRow, row.id, lambda _: row)

    def drop(self, supervisor_id: str) -> None:
        """Delete the row of a supervisor that is stopping."""
        self.rows.drop(self.rows.get(SupervisorRow, supervisor_id))

    def backlog(self, queues: Sequence[str]) -> dict[str, int]:
        """How many jobs are waiting on each queue. One that is paused counts as empty."""
        controls, now, depth = self.pauses.current(), self.clock.now(), self.backend.queues.depth
        return {
            queue: 0 if controls.holds(queue, now) else depth(queue, most=DEEPEST).waiting
            for queue in queues
        }

    def free_groups(self, queues: Sequence[str]) -> dict[str, int]:
        """How many groups of each FIFO queue could start a job now. Empty if that is unknown."""
        count = self.backend.free_groups
        return {queue: count(queue) for queue in queues if is_fifo(queue)} if count else {}
