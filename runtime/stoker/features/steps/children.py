"""Ids for the work that a resumable job dispatches, which a replay arrives at again.

A repeated id is a duplicate only while the child's record lasts, and a job can sleep for longer.
So the journal also lists the children that a replay would dispatch again.
"""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from hashlib import sha256

from stoker.model.job import JobRow
from stoker.model.plans import CallPlan, Plan
from stoker.model.row import digest
from stoker.registry import Registry
from stoker.serialization import wire

_REMEMBERED = 16
"""How many characters of each child's id the journal keeps."""


class Children:
    """Follows where in its body a job is, and derives each dispatch's id from that place."""

    def __init__(self, job: JobRow, registry: Registry, *, is_old: bool) -> None:
        self._job, self._registry = (job.id, job.created), registry
        self._step = ""
        self._cursors: dict[str, int] = {}
        """How often each open cursor has moved, in the order in which they were opened."""
        self._occurrences: Counter[str] = Counter()
        self._is_old = is_old
        self._saved: frozenset[str] = frozenset()
        self._replayed: list[str] = []
        """This run's children, without those of finished steps and of a cursor's earlier items."""
        self._sent = 0
        """How many of them came before a checkpoint, and so are not held by a transaction."""
        self._item_starts: dict[str, int] = {}
        """For each cursor, where in that list its current item begins."""
        self._peers: dict[str, frozenset[str]] = {}
        """For each cursor, those that were open when it was first read, and so before its loop."""
        self._before_loop: dict[str, str] = {}
        """The cursors opened since any was last used, each with its enclosing step."""
        self._ambiguous: set[str] = set()
        """Those that a dispatch has followed, which may or may not be part of their first item."""

    def name(self, plan: Plan) -> str:
        """The id of the next dispatch of this call, chain or batch."""
        # A cursor that has yet to move is left out, since a replay may have opened it earlier.
        position = sorted((name, moves) for name, moves in self._cursors.items() if moves)
        call = digest(self._job, self._step, position, self._fingerprint(plan))
        self._occurrences[call] += 1
        child = digest(call, self._occurrences[call])
        self._replayed.append(child[:_REMEMBERED])
        self._ambiguous.update(n for n, step in self._before_loop.items() if step == self._step)
        return child

    def sent_long_ago(self, child: str) -> bool:
        """Whether an earlier run sent this child, whose own record may since have expired."""
        return self._is_old and child[:_REMEMBERED] in self._saved

    def at_checkpoint(self) -> None:
        """Note that every dispatch so far has been sent."""
        self._sent = len(self._replayed)

    def restore(self, text: str) -> None:
        """Adopt the list that the journal holds."""
        self._saved = frozenset(text.split())

    def unsaved(self) -> str | None:
        """The list for the journal to hold, if that has grown."""
        children = self._saved.union(self._replayed[: self._sent])
        return " ".join(sorted(children)) if len(children) > len(self._saved) else None

    @contextmanager
    def in_step(self, name: str) -> Iterator[None]:
        """A replay skips a finished step, so nothing in it may affect the ids that follow it."""
        outer, cursors = (self._step, self._occurrences), set(self._cursors)
        self._step, self._occurrences, first = name, Counter(), len(self._replayed)
        try:
            yield
            self._forget_from(first)
        finally:
            self._step, self._occurrences = outer
            self._cursors = {n: moves for n, moves in self._cursors.items() if n in cursors}

    def opened(self, cursor: str, moves: int) -> None:
        """Note a cursor's saved position."""
        self._cursors[cursor] = moves
        if moves:
            self._item_starts[cursor] = len(self._replayed)
        else:
            self._before_loop[cursor] = self._step

    def read(self, cursor: str) -> None:
        """Note that the job has read a cursor, as it does to begin a loop."""
        if cursor not in self._peers:
            self._peers[cursor] = frozenset(self._cursors)
        self._leave_before_loop(keep=cursor)

    def precedes_loop(self, cursor: str) -> bool:
        """Whether a dispatch came between opening a cursor and reading it."""
        return cursor in self._ambiguous and cursor not in self._before_loop

    def moved(self, cursor: str, moves: int) -> None:
        """Note a cursor's new position. A replay will not open the cursors of earlier items."""
        self._leave_before_loop()
        names, peers = list(self._cursors), self._peers.get(cursor, ())
        for later in names[names.index(cursor) + 1 :] if cursor in names else ():
            if later not in peers:
                del self._cursors[later]
        self._cursors[cursor] = moves
        self._occurrences.clear()
        self._forget_from(self._item_starts.get(cursor, len(self._replayed)))
        self._item_starts[cursor] = len(self._replayed)

    def _leave_before_loop(self, keep: str | None = None) -> None:
        """A loop has begun. For the other cursors, any dispatch so far may be a part of it."""
        self._ambiguous -= self._before_loop.keys() - {keep}
        self._before_loop.clear()

    def _fingerprint(self, plan: Plan) -> str:
        what: object = plan
        if isinstance(plan, CallPlan):
            # By its first name, as a deploy may rename it, and without a delay, which may vary.
            job = self._registry.find(plan.job)
            what = job.aliases[0] if job and job.aliases else plan.job, plan.args
        return sha256(wire.canonical(what)).hexdigest()

    def _forget_from(self, first: int) -> None:
        del self._replayed[first:]
        self._sent = min(self._sent, first)
