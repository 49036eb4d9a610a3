"""The row in which a supervisor lists its workers, for the dashboard and `stoker workers`."""

import os
import socket
from collections.abc import Sequence
from math import inf

from stoker.admin.workers import RunningJob, SupervisorRow, Worker
from stoker.engine import Engine
from stoker.workers.background import Background
from stoker.workers.child import Child
from stoker.workers.shared_state import monotonic

EVERY: float = 5
SOONEST = 1


class Heartbeat:
    """Writes the row every few seconds, one write at a time, and deletes it at the end."""

    def __init__(self, engine: Engine, queues: tuple[str, ...], background: Background) -> None:
        self._admin, self._queues, self._background = engine.admin, queues, background
        self._id = engine.dispatcher.new_id()
        self._started: float | None = None
        self._due = -inf
        self._listed: list[tuple[int, bool]] = []
        self._is_over = False

    def beat(self, workers: Sequence[Child], now: float, *, paused: bool) -> None:
        """Begin a write, if one is due."""
        listed = [(child.pid, child.engine is None) for child in workers]
        # A process that has come or gone is listed sooner.
        if now < self._due - (EVERY - SOONEST if listed != self._listed else 0):
            return

        def write() -> None:
            at = self._admin.now()
            offset, self._started = at - monotonic(), self._started or at
            described = tuple(self._describe(child, offset, paused=paused) for child in workers)
            host, pid = socket.gethostname(), os.getpid()
            self._admin.workers.save(
                SupervisorRow(self._id, host, pid, self._started, at, described)
            )

        def then(_: None) -> None:
            self._due = now + EVERY
            if self._is_over:
                self.end()

        self._due, self._listed = inf, listed
        self._background.run("listing the workers", write, then)

    def end(self) -> None:
        """Delete the row, after any write that is under way."""
        self._is_over = True
        if -inf < self._due < inf:
            self._background.run(
                "unlisting the workers", lambda: self._admin.workers.drop(self._id)
            )

    def _describe(self, child: Child, offset: float, *, paused: bool) -> Worker:
        queues, job = child.assignment.by_priority(self._queues), None
        if activity := child.activity:
            queue, started = activity.message.queue, activity.began + offset
            job = RunningJob(activity.job_id, activity.job, queue, started)
        state = "running" if job else "paused" if paused else "idle" if child.engine else "starting"
        return Worker(child.pid, queues, "stopping" if child.is_retiring else state, job)
