"""Removing payloads that no message can point to, and no row does."""

from collections.abc import Iterator

from msgspec import Struct

from stoker.core.batches import BatchRow
from stoker.core.job_row import JobRow
from stoker.core.quotas import MEMORY
from stoker.core.row import Row
from stoker.core.times import DAY
from stoker.engine.payloads import PREFIX, owner_and_token
from stoker.engine.rows import Rows, Seen
from stoker.engine.shelves import Shelves
from stoker.ports import Ports

_PAGE = 1_000
_OWNERS: tuple[type[Row], ...] = (JobRow, BatchRow)


class SweepRow(Row, frozen=True):
    kind = "sweep"

    after: str = PREFIX
    not_before: float = 0


class Sweeper(Struct):
    ports: Ports
    rows: Rows
    shelves: Shelves

    def sweep(self) -> Iterator[int]:
        """Go through the bucket once a day, a page at each step."""
        seen, now = self.rows.get(SweepRow, "payloads"), self.ports.clock.now()
        while (state := seen.row or SweepRow()).not_before <= now:
            page = self.ports.blobs.listing(after=state.after, most=_PAGE)
            ours = [(key, written) for key, written in page if key.startswith(PREFIX)]
            removed = self._remove_orphans([key for key, at in ours if at < now - MEMORY])
            more = len(ours) == _PAGE
            onward = SweepRow(ours[-1][0]) if more else SweepRow(not_before=now + DAY)
            yield removed
            if (written := self.rows.swap(seen, onward)) is None:
                return
            seen = written

    def _remove_orphans(self, keys: list[str]) -> int:
        orphans = []
        for kind in _OWNERS:
            mine = [key for key in keys if key.startswith(f"{PREFIX}{kind.kind}:")]
            owners = self.shelves.read(kind, [owner_and_token(key)[0] for key in mine])
            orphans += [
                key
                for key, owner in zip(mine, owners, strict=True)
                if not _may_need(owner, owner_and_token(key)[1])
            ]
        self.ports.parallel(self.ports.blobs.delete, orphans)
        return len(orphans)


def _may_need(owner: Seen[Row], token: str) -> bool:
    """An owner that cannot be read may be a newer version's, and need any of its payloads."""
    return owner.error is not None or (owner.row is not None and token in owner.row.blobs)
