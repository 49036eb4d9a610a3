"""Taking unique keys and entering debounce keys, for a producer and a worker alike.

A job's row is always written before its key, so a key never names a job that cannot run.
"""

from contextlib import suppress

from msgspec import Struct
from msgspec.structs import replace

from stoker.backends.base import Clock
from stoker.backends.limits import Limits
from stoker.dispatch.feature import Verdict
from stoker.features.unique.rules import Debounce, DebounceRow, Unique, UniqueRow
from stoker.model.errors import InvalidMessage
from stoker.model.job import JobRow
from stoker.model.outcome import skipped
from stoker.model.row import digest
from stoker.registry import DecodedMessage, Registry
from stoker.serialization import key_templates
from stoker.storage.rows import Rows

SUPERSEDED = skipped("A later call with the same debounce key replaced it.")

_INSTANT = 1e-5


class Keys(Struct):
    """Reads and writes the rows of unique and debounce keys."""

    registry: Registry
    clock: Clock
    limits: Limits
    rows: Rows

    def take(
        self, decoded: DecodedMessage, row: JobRow, debounce: Debounce | None, *, wins_ties: bool
    ) -> Verdict:
        """Take the job's unique keys and enter its debounce key, or say why it is skipped."""
        for name, unique, reason in self._uniques(decoded):
            if (holder := self._take(name, unique, row)) != row.id:
                return Verdict(row, skipped(f"{reason}: {holder}."), instead=holder)
        due = self._debounce(decoded, debounce, row, wins_ties=wins_ties) if debounce else row
        return Verdict(replace(due, keyed=True)) if due else Verdict(row, SUPERSEDED)

    def free(self, decoded: DecodedMessage, row: JobRow) -> None:
        """Delete the rows of the job's own keys, which have been free since it finished."""
        for name, _, _ in self._uniques(decoded):
            seen = self.rows.get(UniqueRow, name)
            if seen.row and seen.row.names(row):
                self.rows.drop(seen)

    def has_unique(self, decoded: DecodedMessage) -> bool:
        """Whether the job has a unique key, or a schedule that forbids overlap."""
        job, schedule = decoded.definition, self.registry.schedule_of(decoded.message.workflow)
        return bool(job and job.rules_of(Unique)) or bool(schedule and not schedule.overlap)

    def as_latest(self, decoded: DecodedMessage, row: JobRow) -> JobRow:
        """A new row, dated after every call that its debounce key knows, whatever the clocks say.

        The date is fixed before the row is written, so its producer and its worker agree on it.
        """
        debounce = debounce_of(decoded)
        with suppress(InvalidMessage):  # The worker will record why.
            key = debounce and self.rows.get(DebounceRow, self._name(decoded, debounce.key)).row
            if key and not key.is_older(row.created):
                return replace(row, created=key.bursts[-1].sent + _INSTANT)
        return row

    def _debounce(
        self, decoded: DecodedMessage, debounce: Debounce, row: JobRow, *, wins_ties: bool
    ) -> JobRow | None:
        """The row, due when its burst ends, or None if a later call has replaced it.

        Only a lease holder may win a tie. A slow producer's job may have been skipped already.
        """
        name, now = self._name(decoded, debounce.key), self.clock.now()

        def enter(found: DebounceRow | None) -> DebounceRow:
            key = found or DebounceRow()
            return key.enter(debounce, row, now) if wins_ties or key.is_older(row.created) else key

        key = self.rows.update(DebounceRow, name, enter).row
        burst = key.won_by(row.id) if key else None
        return replace(row, not_before=burst.due, first_due=burst.due) if burst else None

    def has_won(self, decoded: DecodedMessage, debounce: Debounce, row: JobRow) -> bool:
        """Whether this call is the last of its burst. If so, earlier bursts are dropped."""

        def begin(key: DebounceRow | None) -> DebounceRow | None:
            return key.from_burst(burst) if key and (burst := key.won_by(row.id)) else None

        key = self.rows.update(DebounceRow, self._name(decoded, debounce.key), begin).row
        return key is None or key.won_by(row.id) is not None

    def _take(self, name: str, unique: Unique, row: JobRow) -> str:
        now = self.clock.now()

        def take(key: UniqueRow | None) -> UniqueRow | None:
            if key and key.names(row):
                return None
            if key and key.holder != row.id:
                holder = self.rows.get(JobRow, key.holder).row
                if key.is_held_by(holder, unique, now, self.limits.message_lifetime):
                    return None
            return UniqueRow(row.id, row.generation, unique.for_ and now + unique.for_)

        key = self.rows.update(UniqueRow, name, take).row
        return key.holder if key else row.id

    def _uniques(self, decoded: DecodedMessage) -> list[tuple[str, Unique, str]]:
        job, schedule = decoded.definition, self.registry.schedule_of(decoded.message.workflow)
        found = []
        for unique in job.rules_of(Unique) if job else ():
            reason = "Another call holds its unique key"
            found.append((self._name(decoded, unique.key), unique, reason))
        if schedule and not schedule.overlap:
            reason = "The schedule's last run is unfinished"
            found.append((digest("schedule", schedule.name), Unique(""), reason))
        return found

    def _name(self, decoded: DecodedMessage, template: str) -> str:
        job, arguments = decoded.call()
        return digest(job.name, key_templates.fill(template, arguments))


def debounce_of(decoded: DecodedMessage) -> Debounce | None:
    """The debounce rule of a message's job, if it has one."""
    return next(iter(decoded.definition.rules_of(Debounce)), None) if decoded.definition else None
