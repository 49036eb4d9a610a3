"""Measuring each queue's load for the scaling policy."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from math import inf

from stoker.engine import Engine
from stoker.workers import scaling
from stoker.workers.background import Background
from stoker.workers.child import Child
from stoker.workers.scaling import Load, Plan

EVERY: float = 2
"""How often the queues are counted, in seconds."""

Counts = tuple[dict[str, int], dict[str, int]]
"""The waiting jobs of each queue, and the free groups of each FIFO queue."""


class Scaler:
    """Samples what the workers are running, counts the queues, and makes plans from both."""

    def __init__(
        self, engine: Engine, queues: Sequence[str], spare: int, background: Background, now: float
    ) -> None:
        self._admin, self._queues = engine.admin.workers, queues
        self._spare, self._background = spare, background
        self._loads = dict.fromkeys(queues, Load())
        self._plan = Plan()
        self._counts: Counts | None = None
        self._count_at = -inf
        self._sampled_at = self._planned_at = now
        self._numbers: dict[int, int] = {}
        self._started: Counter[str] = Counter()
        self._busy: defaultdict[str, float] = defaultdict(float)

    def plan(self, workers: Sequence[Child], now: float) -> Plan:
        """What to change now. Call it often: it is empty unless a new count has just come."""
        self._sample(workers, now)
        if now >= self._count_at:
            self._count_at = now + 10 * EVERY  # In case the request hangs.
            self._background.run("counting the queues", self._count, self._note)
        if self._counts is None:
            return Plan()
        backlog, free_groups = self._counts
        elapsed, self._planned_at, self._counts = now - self._planned_at, now, None
        self._loads = {
            name: load.after(elapsed, backlog[name], self._started[name], self._busy[name])
            for name, load in self._loads.items()
        }
        self._started.clear()
        self._busy.clear()
        added = [(queue, child) for child in workers if (queue := child.assignment.favourite)]
        serving = Counter(queue for queue, child in added if not child.is_retiring)
        busy = Counter(queue for queue, child in added if child.activity and not child.is_retiring)
        wanted = scaling.shares(self._loads, busy, self._spare, free_groups)
        self._plan = scaling.plan(wanted, serving, self._spare - len(added), self._plan, now)
        return self._plan

    def _count(self) -> Counts:
        return self._admin.backlog(self._queues), self._admin.free_groups(self._queues)

    def _note(self, counts: Counts | None) -> None:
        self._counts, self._count_at = counts, self._sampled_at + EVERY

    def _sample(self, workers: Sequence[Child], now: float) -> None:
        """Sampling costs the workers nothing, and counts a long job before it has ended."""
        numbers = {child.pid: self._numbers.get(child.pid, 0) for child in workers}
        for child in workers:
            if activity := child.activity:
                self._busy[activity.message.queue] += now - self._sampled_at
                self._started[activity.message.queue] += max(
                    activity.number - numbers[child.pid], 0
                )
                numbers[child.pid] = activity.number
        self._numbers, self._sampled_at = numbers, now
