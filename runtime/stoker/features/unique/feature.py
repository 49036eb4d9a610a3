"""How unique and debounce keys take part in a job's life.

A producer takes a job's keys if it knows the job. Otherwise the first worker to see it does.
A job's row is always written before its key, so a key never names a job that cannot run.
"""

from collections.abc import Hashable
from contextlib import suppress

from msgspec.structs import replace

from stoker.component import Component
from stoker.dispatch.feature import Verdict
from stoker.execution.claims import NO_FIFO_DELAY
from stoker.execution.feature import Feature, Wait
from stoker.execution.job import ClaimedJob, IncomingJob
from stoker.features.unique.rules import Debounce, DebounceRow, Unique, UniqueRow
from stoker.model.errors import InvalidMessage
from stoker.model.job import JobRow
from stoker.model.names import is_fifo
from stoker.model.outcome import Outcome, failed, skipped
from stoker.model.plans import CallPlan
from stoker.model.row import digest
from stoker.registry import DecodedMessage
from stoker.serialization import key_templates
from stoker.storage.rows import Versioned

SUPERSEDED = skipped("A later call with the same debounce key replaced it.")

_INSTANT = 1e-5

KEY_WAIT = 10
"""The least time that a job which was retried by hand waits for another to free its key."""


class UniqueFeature(Feature, Component):
    """Skips a job whose unique key is held, or that a later call has replaced."""

    stores_at_dispatch = True

    def ordering_key(self, call: CallPlan) -> Hashable:
        """The filled key, since the order of its calls decides which of them runs."""
        job = self.registry.find(call.job)
        if job is None or not (rules := [r for r in job.rules if r.feature == Unique.feature]):
            return None
        try:
            return job.name, key_templates.fill(rules[0].key, job.signature.as_received(call.args))
        except InvalidMessage:
            return None

    def acts_before_wait(self, decoded: DecodedMessage) -> bool:
        """A call holds its key all through its wait. A slot is judged only when it is due."""
        job = decoded.definition
        if job is None or decoded.problem or decoded.message.workflow.slot:
            return False
        return Unique.feature in job.features

    def before_store(self, decoded: DecodedMessage, row: JobRow) -> JobRow:
        """Date a new row after every call that its debounce key knows, whatever the clocks say.

        The date is fixed before the row is written, so its producer and its worker agree on it.
        """
        debounce = decoded.rule_of(Debounce)
        with suppress(InvalidMessage):  # The worker will record why.
            key = debounce and self.rows.get(DebounceRow, self._name(decoded, debounce.key)).row
            if key and not key.is_older(row.created):
                return replace(row, created=key.bursts[-1].sent + _INSTANT)
        return row

    def after_store(self, decoded: DecodedMessage, row: JobRow) -> Verdict:
        """Take the job's keys, as its producer."""
        slot = decoded.message.workflow.slot
        if slot and slot.at > self.clock.now():  # The run that is unfinished then decides.
            return Verdict(row)
        try:
            verdict = self._take(decoded, row, decoded.rule_of(Debounce), wins_ties=False)
        except InvalidMessage:  # The worker will record why.
            return Verdict(row)
        if verdict.refusal:
            return verdict
        return Verdict(replace(verdict.row, parked=verdict.row.first_due))

    def precondition(self, incoming: IncomingJob, row: JobRow) -> Outcome | None:
        """A debounced job cannot use a FIFO queue."""
        is_refused = is_fifo(incoming.queue) and incoming.decoded.rule_of(Debounce)
        return failed("invalid", NO_FIFO_DELAY) if is_refused else None

    def before_wait(self, claimed: ClaimedJob) -> Outcome | None:
        """Take the keys that the job's producer did not."""
        decoded = claimed.incoming.decoded
        has_keys = self.acts_before_wait(decoded) or self._has_unique(decoded)
        if claimed.row.keyed or not has_keys:
            return None
        verdict = self._take(decoded, claimed.row, _debounce_of(claimed), wins_ties=True)
        if verdict.refusal is None:
            due = {"not_before": verdict.row.not_before, "first_due": verdict.row.first_due}
            claimed.change(lambda row: replace(row, keyed=True, **due))
        return verdict.refusal

    def gates_start(self, decoded: DecodedMessage, row: JobRow) -> bool:
        """A job that has taken its keys already has nothing to wait for, unless it is debounced."""
        return not row.keyed or decoded.rule_of(Debounce) is not None

    def admit(self, claimed: ClaimedJob) -> Outcome | Wait | None:
        """Let a job start if it holds its keys, and is the last call of its burst."""
        if refusal := self.before_wait(claimed):
            return self._await_key(claimed, refusal) if claimed.row.generation else refusal
        if (debounce := _debounce_of(claimed)) is None:
            return None
        if self.clock.now() < claimed.row.not_before:
            return Wait("It is debounced.", claimed.row.not_before)
        has_won = self._has_won(claimed.incoming.decoded, debounce, claimed.row)
        return None if has_won else SUPERSEDED

    def has_follow_up(self, incoming: IncomingJob) -> bool:
        """Whether the job has a unique key's row to delete."""
        return self._has_unique(incoming.decoded)

    def follow_up(self, claimed: ClaimedJob) -> None:
        """Delete the rows of the job's own unique keys, which have been free since it finished."""
        self.free_keys(claimed.row, self.keys_to_free(claimed.incoming))

    def keys_to_free(self, incoming: IncomingJob) -> tuple[str, ...]:
        """The names of the job's unique keys."""
        try:
            return tuple(name for name, _, _ in self._uniques(incoming.decoded))
        except InvalidMessage:  # A call that cannot be read has taken no key.
            return ()

    def free_keys(self, row: JobRow, keys: tuple[str, ...]) -> None:
        """Delete each key's row, unless another job has taken it."""
        for name in keys:
            seen = self.rows.get(UniqueRow, name)
            if seen.row and seen.row.names(row):
                self.rows.drop(seen)

    def _await_key(self, claimed: ClaimedJob, refusal: Outcome) -> Outcome | Wait:
        """A job that is retried by hand is never skipped, which would drop its payload."""
        if is_fifo(claimed.incoming.queue):  # The holder may be behind it in its group.
            return failed("invalid", f"{refusal.fault} Retry this one once that has ended.")
        now = self.clock.now()
        return Wait(str(refusal.fault), now + max((now - claimed.row.first_due) / 4, KEY_WAIT))

    def _take(
        self, decoded: DecodedMessage, row: JobRow, debounce: Debounce | None, *, wins_ties: bool
    ) -> Verdict:
        """Take the job's unique keys and enter its debounce key, or say why it is skipped."""
        # A slot's keys are nearly always free, and a read would delay the minute's other slots.
        expects_free = decoded.message.workflow.slot is not None and row.lease is None
        for name, unique, reason in self._uniques(decoded):
            if (holder := self._take_unique(name, unique, row, expects_free)) != row.id:
                return Verdict(row, skipped(f"{reason}: {holder}."), instead=holder)
        due = self._debounce(decoded, debounce, row, wins_ties=wins_ties) if debounce else row
        return Verdict(replace(due, keyed=True)) if due else Verdict(row, SUPERSEDED)

    def _has_unique(self, decoded: DecodedMessage) -> bool:
        """Whether the job has a unique key, or a schedule that forbids overlap."""
        job, workflow = decoded.definition, decoded.message.workflow
        return bool(job and job.rules_of(Unique)) or self.registry.forbids_overlap(workflow)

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

    def _has_won(self, decoded: DecodedMessage, debounce: Debounce, row: JobRow) -> bool:
        """Whether this call is the last of its burst. If so, earlier bursts are dropped."""

        def begin(key: DebounceRow | None) -> DebounceRow | None:
            return key.from_burst(burst) if key and (burst := key.won_by(row.id)) else None

        key = self.rows.update(DebounceRow, self._name(decoded, debounce.key), begin).row
        return key is None or key.won_by(row.id) is not None

    def _take_unique(self, name: str, unique: Unique, row: JobRow, expects_free: bool) -> str:
        now = self.clock.now()

        def take(key: UniqueRow | None) -> UniqueRow | None:
            if key and key.names(row):
                return None
            if key:  # It may be this job's own, from a retry by hand that `row` is too old to show.
                holder = self.rows.get(JobRow, key.holder).row
                if key.is_held_by(holder, unique, now, self.limits.message_lifetime):
                    return None
            return UniqueRow(row.id, row.generation, unique.for_ and now + unique.for_)

        guess = Versioned[UniqueRow](UniqueRow.key(name)) if expects_free else None
        key = self.rows.update(UniqueRow, name, take, guess=guess).row
        return key.holder if key else row.id

    def _uniques(self, decoded: DecodedMessage) -> list[tuple[str, Unique, str]]:
        job, workflow = decoded.definition, decoded.message.workflow
        uniques, reason = job.rules_of(Unique) if job else (), "Another call holds its unique key"
        found = [(self._name(decoded, unique.key), unique, reason) for unique in uniques]
        if workflow.slot and self.registry.forbids_overlap(workflow):
            reason = "The schedule's last run is unfinished"
            found.append((digest("schedule", workflow.slot.schedule), Unique(""), reason))
        return found

    def _name(self, decoded: DecodedMessage, template: str) -> str:
        job, arguments = decoded.call()
        return digest(job.name, key_templates.fill(template, arguments))


def _debounce_of(claimed: ClaimedJob) -> Debounce | None:
    # An operator's retry is meant to run, and a suspended job to finish, so neither is debounced.
    is_exempt = claimed.row.generation or claimed.row.was_suspended
    return None if is_exempt else claimed.incoming.decoded.rule_of(Debounce)
