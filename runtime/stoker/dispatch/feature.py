"""The part of a feature that acts when a job is dispatched. `execution.feature` has the rest."""

from collections.abc import Hashable

from msgspec import Struct

from stoker.model.job import JobRow
from stoker.model.outcome import Outcome
from stoker.model.plans import CallPlan
from stoker.registry import DecodedMessage


class Verdict(Struct, frozen=True):
    """What a feature makes of a job's row."""

    row: JobRow
    refusal: Outcome | None = None
    """The job's outcome, if it is not to run."""
    instead: str | None = None
    """The id of the job that runs in its place."""


class DispatchFeature:
    """Hooks for a producer. Each default does nothing."""

    stores_at_dispatch = False
    """Whether the job's row is written before its message is sent."""

    def ordering_key(self, call: CallPlan) -> Hashable:
        """Calls with the same key are sent one after another, even in bulk."""
        return None

    def acts_before_wait(self, decoded: DecodedMessage) -> bool:
        """Whether the feature has to act now, even if the job is delayed or paused."""
        return False

    def before_store(self, decoded: DecodedMessage, row: JobRow) -> JobRow:
        """Adjust a new row before it is written."""
        return row

    def after_store(self, decoded: DecodedMessage, row: JobRow) -> Verdict:
        """Act on a job whose row has been written. If this fails, a worker does it."""
        return Verdict(row)
