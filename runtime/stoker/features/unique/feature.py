"""How unique and debounce keys take part in a job's life.

A producer takes a job's keys if it knows the job. Otherwise the first worker to see it does.
"""

from collections.abc import Hashable
from contextlib import suppress

from msgspec.structs import replace

from stoker.backends.base import Clock
from stoker.dispatch.feature import Verdict
from stoker.execution.claims import NO_FIFO_DELAY
from stoker.execution.feature import Feature, Wait
from stoker.execution.job import ClaimedJob, IncomingJob
from stoker.features.unique.keys import SUPERSEDED, Keys, debounce_of
from stoker.features.unique.rules import Debounce, Unique
from stoker.model.errors import InvalidMessage
from stoker.model.job import JobRow
from stoker.model.names import is_fifo
from stoker.model.outcome import Outcome, failed
from stoker.model.plans import CallPlan
from stoker.registry import DecodedMessage, Registry
from stoker.serialization import key_templates

KEY_WAIT = 10
"""The least time that a job which was retried by hand waits for another to free its key."""


class UniqueFeature(Feature):
    """Skips a job whose unique key is held, or that a later call has replaced."""

    stores_at_dispatch = True
    gates_start = True

    def __init__(self, registry: Registry, clock: Clock, keys: Keys) -> None:
        self._registry = registry
        self._clock = clock
        self._keys = keys

    def ordering_key(self, call: CallPlan) -> Hashable:
        """The filled key, since the order of its calls decides which of them runs."""
        job = self._registry.find(call.job)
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
        """Date a debounced call after every earlier one."""
        return self._keys.as_latest(decoded, row)

    def after_store(self, decoded: DecodedMessage, row: JobRow) -> Verdict:
        """Take the job's keys, as its producer."""
        slot = decoded.message.workflow.slot
        if slot and slot.at > self._clock.now():  # The run that is unfinished then decides.
            return Verdict(row)
        try:
            verdict = self._keys.take(decoded, row, debounce_of(decoded), wins_ties=False)
        except InvalidMessage:  # The worker will record why.
            return Verdict(row)
        if verdict.refusal:
            return verdict
        return Verdict(replace(verdict.row, parked=verdict.row.first_due))

    def precondition(self, incoming: IncomingJob, row: JobRow) -> Outcome | None:
        """A debounced job cannot use a FIFO queue."""
        is_refused = is_fifo(incoming.queue) and debounce_of(incoming.decoded)
        return failed("invalid", NO_FIFO_DELAY) if is_refused else None

    def before_wait(self, claimed: ClaimedJob) -> Outcome | None:
        """Take the keys that the job's producer did not."""
        decoded = claimed.incoming.decoded
        has_keys = self.acts_before_wait(decoded) or self._keys.has_unique(decoded)
        if claimed.row.keyed or not has_keys:
            return None
        verdict = self._keys.take(decoded, claimed.row, _debounce_of(claimed), wins_ties=True)
        if verdict.refusal is None:
            due = {"not_before": verdict.row.not_before, "first_due": verdict.row.first_due}
            claimed.change(lambda row: replace(row, keyed=True, **due))
        return verdict.refusal

    def admit(self, claimed: ClaimedJob) -> Outcome | Wait | None:
        """Let a job start if it holds its keys, and is the last call of its burst."""
        if refusal := self.before_wait(claimed):
            return self._await_key(claimed, refusal) if claimed.row.generation else refusal
        if (debounce := _debounce_of(claimed)) is None:
            return None
        if self._clock.now() < claimed.row.not_before:
            return Wait("It is debounced.", claimed.row.not_before)
        has_won = self._keys.has_won(claimed.incoming.decoded, debounce, claimed.row)
        return None if has_won else SUPERSEDED

    def has_follow_up(self, incoming: IncomingJob) -> bool:
        """Whether the job has a unique key's row to delete."""
        return self._keys.has_unique(incoming.decoded)

    def follow_up(self, claimed: ClaimedJob) -> None:
        """Delete the rows of the job's unique keys."""
        with suppress(InvalidMessage):  # A call that cannot be read has taken no key.
            self._keys.free(claimed.incoming.decoded, claimed.row)

    def _await_key(self, claimed: ClaimedJob, refusal: Outcome) -> Outcome | Wait:
        """A job that is retried by hand is never skipped, which would drop its payload."""
        if is_fifo(claimed.incoming.queue):  # The holder may be behind it in its group.
            return failed("invalid", f"{refusal.fault} Retry this one once that has ended.")
        now = self._clock.now()
        return Wait(str(refusal.fault), now + max((now - claimed.row.first_due) / 4, KEY_WAIT))


def _debounce_of(claimed: ClaimedJob) -> Debounce | None:
    # An operator's retry is meant to run, so it is not debounced.
    return None if claimed.row.generation else debounce_of(claimed.incoming.decoded)
