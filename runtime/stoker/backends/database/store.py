"""Records in a database, whose index never lags."""

from collections.abc import Iterator, Sequence
from heapq import merge
from itertools import islice
from typing import Any

from msgspec.structs import replace

from stoker.backends.base import BackendClock, CallerSql, Page, Query, Record
from stoker.backends.database.driver import Driver
from stoker.model.errors import InvalidCall
from stoker.model.row import Position

_LAST = "\U0010ffff"


class DatabaseStore:
    """`Store` over a driver."""

    def __init__(self, driver: Driver, clock: BackendClock, caller_sql: CallerSql | None) -> None:
        self._driver, self._clock, self._caller_sql = driver, clock, caller_sql

    def get(self, key: str) -> Record | None:
        """Read one record."""
        self._clock.synchronize()  # For the scheduler, which may never send or receive.
        return self._driver.get(key)

    def get_many(self, keys: Sequence[str]) -> Sequence[Record]:
        """Read several records."""
        return self._driver.get_many(keys) if keys else ()

    def put(self, record: Record, replacing: str | None) -> bool:
        """Write a record if the stored version allows it."""
        return self._driver.put(record, replacing)

    def delete(self, key: str, version: str) -> bool:
        """Delete a record if it has that version."""
        return self._driver.delete(key, version)

    def mark(self, key: str, mark: str) -> Record | None:
        """Add a mark to a record that exists."""
        return self._driver.mark(key, mark)

    def create_in(self, transaction: Any, record: Record) -> None:
        """Append a statement to a list, for the caller to run on its own connection."""
        if self._caller_sql is None:
            raise InvalidCall("This back end cannot take part in a caller's transaction.")
        transaction.append(self._caller_sql.create(record))

    def list(self, query: Query, *, page_size: int) -> Iterator[Position]:
        """Merge the partitions, reading each one a page at a time."""

        def follow(partition: str, rest: Query = query) -> Iterator[Position]:
            while page := self._driver.positions(partition, rest, page_size):
                yield from page
                if len(page) < page_size:
                    return
                rest = replace(rest, **{"before" if query.newest_first else "after": page[-1]})

        return iter(merge(*map(follow, query.partitions), reverse=query.newest_first))

    def count(self, query: Query, *, most: int) -> int:
        """Count by listing."""
        return sum(1 for _ in islice(self.list(query, page_size=most), most))

    def partitions(self, prefix: str, cursor: str | None) -> Page[str]:
        """One partition on each page, found without reading its records."""
        first = self._driver.first_partition(cursor or prefix, prefix + _LAST)
        return Page([first] if first else [], first)

    def purge(self, now: float) -> int:
        """Delete some expired records."""
        return self._driver.purge(now)
