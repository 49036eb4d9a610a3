"""The one interface through which a feature takes part in a job's life.

A feature acts at dispatch, before a start, after an attempt and at the end. A job's features are
chosen when it is defined, and by the workflow or schedule that sends it, so a plain job has none.
"""

from collections.abc import Callable, Iterator

from msgspec import Struct

from stoker.backends.base import Delivery
from stoker.dispatch.feature import DispatchFeature
from stoker.execution.job import ClaimedJob, IncomingJob, Reply, Timer
from stoker.execution.monitor import Run
from stoker.execution.scope import CurrentBatch
from stoker.model.job import JobRow
from stoker.model.outcome import Outcome
from stoker.model.row import StoredText
from stoker.registry import DecodedMessage, FeatureSet
from stoker.storage.rows import Versioned


class Wait(Struct, frozen=True):
    """A feature's decision that a claimed job cannot start yet."""

    reason: str
    until: float | None
    """None if that depends on another job."""
    suspend: Callable[[], Reply | None] | None = None
    """Releases the lease and arranges the next delivery, in place of an ordinary deferral."""


class Feature(DispatchFeature):
    """Hooks for a worker and for the scheduler. Each default does nothing."""

    # Before a start

    def gates_start(self, decoded: DecodedMessage, row: JobRow) -> bool:
        """Whether `admit` must agree before the job's try is counted, which costs a write."""
        return False

    def precondition(self, incoming: IncomingJob, row: JobRow) -> Outcome | None:
        """The outcome of a job that must not run.

        It is called at each delivery, even before the job is due, and must not write.
        """
        return None

    def before_wait(self, claimed: ClaimedJob) -> Outcome | None:
        """Act on a delayed or paused job if its producer did not, and set the row's `keyed`."""
        return None

    def admit(self, claimed: ClaimedJob) -> Outcome | Wait | None:
        """End the job, make it wait, or let it start. Add anything acquired to its `permits`."""
        return None

    def current_batch(self, incoming: IncomingJob) -> CurrentBatch | None:
        """The value of `current_attempt().batch`."""
        return None

    def begin(self, claimed: ClaimedJob, ends_at: float) -> Run | None:
        """What the feature does during an attempt that can run until this time."""
        return None

    # After an attempt

    def before_record(
        self, incoming: IncomingJob, row: JobRow, outcome: Outcome
    ) -> tuple[JobRow, Outcome]:
        """Adjust a row, or the outcome to apply to it. It is called again if that write loses."""
        return row, outcome

    def store_additions(self, incoming: IncomingJob, outcome: Outcome) -> StoredText | None:
        """Store the work that the attempt asked for, to be recorded with its outcome."""
        return None

    # At the end

    def has_follow_up(self, incoming: IncomingJob) -> bool:
        """Whether `follow_up` has anything to do once this job has finished."""
        return False

    def follow_up(self, claimed: ClaimedJob) -> None:
        """Act on a finished job. It can be repeated, and may raise `OutOfTime` to be resumed."""

    def keys_to_free(self, incoming: IncomingJob) -> tuple[str, ...]:
        """The keys that `follow_up` deletes, if it does nothing else.

        A success is then finalized at once, with their names on its row for `free_keys`.
        """
        return ()

    def free_keys(self, row: JobRow, keys: tuple[str, ...]) -> None:
        """Delete those of these keys that still name a finished job. It can be repeated."""

    def can_stay_unfinalized(self, claimed: ClaimedJob) -> bool:
        """Whether repeating the follow-ups is cheaper than recording that they are done."""
        return False

    # Between jobs

    def on_timer(self, timer: Timer, delivery: Delivery) -> Reply:
        """Act on a timer message that the feature has sent."""
        return Reply.ACKNOWLEDGE

    def maintain(self) -> Iterator[int]:
        """Do the feature's maintenance for one tick, in short steps."""
        return iter(())

    def sweep(self) -> Iterator[int]:
        """Do the feature's daily cleanup, in short steps."""
        return iter(())

    def postpone(self, due: list[Versioned[JobRow]]) -> list[Versioned[JobRow]]:
        """Of the parked jobs that are nearly due, those that a tick should send."""
        return due


Features = FeatureSet[Feature]
