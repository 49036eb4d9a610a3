"""Faults planted in concurrency and rate limits."""

from msgspec.structs import replace

from stoker.core.limits import LimitRow
from tests.simulation.mutation import breaks, breaks_writes
from tests.simulation.rules.targets import WRITE


@breaks("A job frees only its own place in a limit", "a concurrency limit was exceeded", WRITE)
def free_every_place(real, rows, seen, row):
    if isinstance(seen.row, LimitRow) and len(row.holders) < len(seen.row.holders):
        row = replace(row, holders=())
    return real(rows, seen, row)


@breaks("Starts that share a tally count from the latest", "a rate limit was exceeded", WRITE)
def keep_first_time(real, rows, seen, row):
    if isinstance(seen.row, LimitRow) and seen.row.tallies and row.tallies:
        *earlier, last = row.tallies
        if last.count > 1:
            row = replace(row, tallies=(*earlier, replace(last, at=seen.row.tallies[-1].at)))
    return real(rows, seen, row)


@breaks_writes("Waiting for a limit spends no try", "waiting spent a try")
def count_wait_as_try(before, row):
    was_turned_away = before and before.lease and not row.lease and before.state == "waiting"
    return was_turned_away and not row.is_finished and replace(row, tries=row.tries + 1)
