"""How results and checkpoints take part in a job's life."""

from collections.abc import Callable, Iterator

from msgspec.structs import replace

from stoker.component import Component
from stoker.execution.feature import Feature
from stoker.execution.job import ClaimedJob, IncomingJob
from stoker.features.steps.journals import Journals
from stoker.features.steps.resumable import ResumableRun
from stoker.features.steps.rows import JournalRow
from stoker.features.steps.rules import NO_FIFO, Resumable, SavesResult
from stoker.features.steps.run import JournaledRun
from stoker.features.workflows.batches import is_batch_cancelled
from stoker.model.errors import InvalidCall
from stoker.model.job import JobRow
from stoker.model.names import is_fifo
from stoker.model.outcome import Outcome, failed
from stoker.registry import DecodedMessage


class StepsFeature(Feature, Component):
    """Gives an attempt its journal, and takes its checkpoints into account afterwards."""

    stores_at_dispatch = True

    journals: Journals
    is_stopping: Callable[[], object]

    def before_store(self, decoded: DecodedMessage, row: JobRow) -> JobRow:
        """Refuse a resumable job on a FIFO queue."""
        if is_fifo(row.queue) and decoded.rule_of(Resumable):
            raise InvalidCall(f"{row.job}: {NO_FIFO}")
        return row

    def precondition(self, incoming: IncomingJob, row: JobRow) -> Outcome | None:
        """The same, for a producer that does not know the job."""
        is_refused = is_fifo(incoming.queue) and incoming.decoded.rule_of(Resumable)
        return failed("invalid", NO_FIFO) if is_refused else None

    def begin(self, claimed: ClaimedJob, ends_at: float) -> JournaledRun:
        """The run that saves the attempt's progress, result and checkpoints."""
        decoded = claimed.incoming.decoded
        result = decoded.rule_of(SavesResult)
        if rule := decoded.rule_of(Resumable):
            return ResumableRun(self.journals, claimed, result, rule, ends_at, self.is_stopping)
        return JournaledRun(self.journals, claimed, result)

    def before_record(
        self, incoming: IncomingJob, row: JobRow, outcome: Outcome
    ) -> tuple[JobRow, Outcome]:
        """Reset the tries of a job that has made progress, and do not wait for a signal that came.

        The journal is read again because a crashed run is recorded by another worker, and because
        a signal can arrive at any moment: see `Journals.wake`.
        """
        is_retried = outcome.verdict == "retry" and row.state == "running"
        if not (is_retried and incoming.decoded.rule_of(Resumable)):
            return row, outcome
        journal, suspension = self.journals.read(row), outcome.suspension
        if suspension and self._is_wait_needless(row, journal, suspension.until):
            outcome = replace(outcome, suspension=replace(suspension, until=self.clock.now()))
        return row.as_first_try() if journal.advanced_in == row.started else row, outcome

    def has_follow_up(self, incoming: IncomingJob) -> bool:
        """Whether the job has checkpoints to drop."""
        return incoming.decoded.rule_of(Resumable) is not None

    def follow_up(self, claimed: ClaimedJob) -> None:
        """Close the journal, unless a manual retry may continue from it."""
        if not claimed.row.is_in_failed_store:
            self.journals.close(claimed.row)

    def maintain(self) -> Iterator[int]:
        """Finish the signals whose senders died, and end suspended members of cancelled batches."""
        if any(job.rules_of(Resumable) for job in self.registry.jobs.values()):
            yield from self.journals.review()
            yield from self.journals.wake_cancelled()

    def sweep(self) -> Iterator[int]:
        """Review the journals that are due for it, even if the app has no resumable job now."""
        return self.journals.review()

    def _is_wait_needless(self, row: JobRow, journal: JournalRow, until: float) -> bool:
        if until <= self.clock.now():
            return False
        return journal.is_answered(until) or is_batch_cancelled(self.rows, row)
