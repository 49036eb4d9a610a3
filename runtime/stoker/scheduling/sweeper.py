"""Removing expired rows, and the payloads that no message or row can point to."""

from collections.abc import Iterator

from stoker.component import Component
from stoker.execution.feature import Features
from stoker.features.steps.rows import JournalRow
from stoker.features.workflows.batch_rows import BatchRow
from stoker.model.job import JobRow
from stoker.model.row import Row
from stoker.model.times import DAY
from stoker.storage.payloads import PREFIX, owner_and_token
from stoker.storage.rows import Versioned

_PAGE = 1_000
_ORPHAN_AGE = 15 * DAY
"""How long a payload with no row is kept, where messages never expire."""


class SweepRow(Row, frozen=True):
    """How far the sweep of payloads has got, and when the next may begin."""

    kind = "sweep"

    after: str = PREFIX
    not_before: float = 0


class Sweeper(Component):
    """Deletes what is no longer needed, a little at each step."""

    features: Features

    def purge(self) -> Iterator[int]:
        """Have the back end delete expired rows."""
        while purged := self.backend.store.purge(self.clock.now()):
            yield purged

    def sweep(self) -> Iterator[int]:
        """Once a day, let the features clean up, and go through the payloads page by page."""
        seen, now = self.rows.get(SweepRow, "payloads"), self.clock.now()
        while (state := seen.row or SweepRow()).not_before <= now:
            for feature in self.features.all().values() if state.after == PREFIX else ():
                yield from feature.sweep()
            page = self.backend.blobs.listing(after=state.after, most=_PAGE)
            ours = [(key, written) for key, written in page if key.startswith(PREFIX)]
            removed = self._remove_orphans(ours, now)
            more = len(ours) == _PAGE
            onward = SweepRow(ours[-1][0]) if more else SweepRow(not_before=now + DAY)
            yield removed
            if (written := self.rows.swap(seen, onward)) is None:
                return
            seen = written

    def _remove_orphans(self, payloads: list[tuple[str, float]], now: float) -> int:
        orphans, lifetime = [], min(self.limits.message_lifetime, _ORPHAN_AGE)
        # A young payload may belong to a message, or to a row that is about to be written.
        ages: dict[type[Row], float] = {JobRow: lifetime, BatchRow: lifetime, JournalRow: DAY}
        for kind, age in ages.items():
            keys = [key for key, written in payloads if written < now - age]
            mine = {k: owner_and_token(k) for k in keys if k.startswith(f"{PREFIX}{kind.kind}:")}
            owners = self.index.read(kind, [owner for owner, _ in mine.values()])
            for (key, (_, token)), owner in zip(mine.items(), owners, strict=True):
                if not _may_need(owner, token):
                    orphans.append(key)
        self.backend.parallel(self.backend.blobs.delete, orphans)
        return len(orphans)


def _may_need(owner: Versioned[Row], token: str) -> bool:
    """An owner that cannot be read may be a newer version's, and need any of its payloads."""
    return owner.error is not None or (owner.row is not None and token in owner.row.blobs)
