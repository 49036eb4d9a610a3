"""Creating a batch's nodes and sending its members, in rounds that can stop and resume."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import TypeVar

from msgspec import Struct

from stoker.backends.base import Clock
from stoker.component import Component
from stoker.dispatch.bulk import WINDOW_CALLS, Bulk, next_window
from stoker.dispatch.dispatcher import OutgoingCall
from stoker.features.workflows.batch_rows import NodeRow
from stoker.features.workflows.rows import PositionRow
from stoker.model.cutoff import Cutoff
from stoker.model.errors import OutOfTime, StackError, StokerError
from stoker.storage.rows import R, Rows

S = TypeVar("S")

NODES_PER_ROUND = 100
SAVE_STEPS = 1_000
SAVE_SECONDS = 5
"""The position is saved after this many steps or seconds, which bounds what a crash repeats."""

Step = NodeRow | OutgoingCall | Callable[[], None]
"""A node to create, a call to send, or a function that starts a nested batch."""


class Steps(Struct, frozen=True):
    """Work that is the same whenever it is repeated. A step is built only when it is reached."""

    name: str
    count: int
    build: Callable[[int], Step]


class FanOut(Component):
    """Carries out steps in order, and keeps its position in the table."""

    bulk: Bulk

    def run(
        self,
        steps: Steps,
        cutoff: Cutoff,
        *,
        is_resumed: bool,
        finish: Callable[[], object] | None = None,
    ) -> None:
        """Do the steps that are left, and then call `finish`. Raises `OutOfTime` if it stops early.

        A resumed run does at least one round, so the work ends however short each delivery is.
        """
        position = _Position(self.clock, self.rows, steps.name)
        if is_resumed:
            position.load()
        elif cutoff.is_near(self.clock.now()):
            raise OutOfTime
        try:
            for done in self._rounds(steps, position):
                position.advance(done)
                if position.first < steps.count:
                    position.save_if_due()
                    if cutoff.is_near(self.clock.now()):
                        raise OutOfTime
        except (OutOfTime, StokerError):
            with suppress(StokerError):  # Steps can be repeated, so an older position is safe.
                position.save()
            raise
        if finish:
            finish()
        position.delete()

    def _rounds(self, steps: Steps, position: "_Position") -> Iterator[list[int]]:
        """Do one round of requests at a time, and yield the steps that it completed."""
        while position.first < steps.count:
            window = range(position.first, min(position.first + WINDOW_CALLS, steps.count))
            left = [index for index in window if index not in position.ahead]
            step, upcoming = steps.build(left[0]), map(steps.build, left)
            if isinstance(step, NodeRow):
                nodes = list(_leading(NodeRow, map(steps.build, left[:NODES_PER_ROUND])))
                self.backend.parallel(lambda node: create(self.rows, node.name, node), nodes)
                yield left[: len(nodes)]
            elif isinstance(step, OutgoingCall):
                yield from self._send(next_window(_leading(OutgoingCall, upcoming)), left)
            else:
                step()
                yield left[:1]

    def _send(self, calls: list[OutgoingCall], indexes: Sequence[int]) -> Iterator[list[int]]:
        errors: list[StokerError] = []
        for results in self.bulk.rounds(calls, {}):
            errors += [error for error in results.values() if error]
            yield [indexes[place] for place, error in results.items() if error is None]
        if errors:
            raise StackError(f"{len(errors):,} calls were not sent. {errors[0]}")


def create(rows: Rows, name: str, row: R) -> tuple[R, bool]:
    """Write a row unless it exists. Returns the stored row, and whether it is new."""
    seen = rows.put(name, row, overwrite=False)
    return seen.row or row, seen.row is row


class _Position:
    def __init__(self, clock: Clock, rows: Rows, name: str) -> None:
        self.first = 0
        self.ahead: set[int] = set()
        self._clock, self._rows, self._name = clock, rows, name
        self._saved = PositionRow(clock.now(), 0)

    def load(self) -> None:
        if row := self._rows.get(PositionRow, self._name).row:
            self.first, self.ahead = row.first, set(row.ahead)
            self._saved = self._as_row()

    def advance(self, done: list[int]) -> None:
        self.ahead.update(done)
        while self.first in self.ahead:
            self.ahead.remove(self.first)
            self.first += 1

    def save_if_due(self) -> None:
        steps = self.first + len(self.ahead) - self._saved.done
        if steps >= SAVE_STEPS or self._clock.now() >= self._saved.saved + SAVE_SECONDS:
            self.save()

    def save(self) -> None:
        row = self._as_row()
        if row.done > self._saved.done:
            # Two deliveries can be sending the same batch. Keep the position that is further on.
            self._rows.update(PositionRow, self._name, row.if_ahead_of)
            self._saved = row

    def delete(self) -> None:
        if self._saved.done:
            with suppress(StackError):  # The row also expires.
                self._rows.drop(self._rows.get(PositionRow, self._name))

    def _as_row(self) -> PositionRow:
        return PositionRow(self._clock.now(), self.first, frozenset(self.ahead))


def _leading(kind: type[S], steps: Iterator[Step]) -> Iterator[S]:
    for step in steps:
        if not isinstance(step, kind):
            return
        yield step
