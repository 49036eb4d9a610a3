"""How chains and batches take part in the life of a link, a member or a callback."""

from stoker.component import Component
from stoker.execution.feature import Feature
from stoker.execution.job import ClaimedJob, IncomingJob
from stoker.execution.scope import CurrentBatch
from stoker.features.workflows.batches import Batches, batch_stop
from stoker.features.workflows.workflows import Workflows
from stoker.model.job import JobRow
from stoker.model.outcome import Outcome
from stoker.model.row import StoredText
from stoker.process.timeouts import RECORDING, SKEW


class WorkflowsFeature(Feature, Component):
    """Stops the members of a stopped batch, and moves a workflow on when a job ends."""

    batches: Batches
    workflows: Workflows

    def precondition(self, incoming: IncomingJob, row: JobRow) -> Outcome | None:
        """A member is cancelled if its batch was, or has failed."""
        return batch_stop(self.rows, incoming.workflow.membership, spared=row.has_begun)

    def current_batch(self, incoming: IncomingJob) -> CurrentBatch | None:
        """The batch of which the job is a member or a callback."""
        membership = incoming.workflow.membership
        if batch_id := membership.batch if membership else incoming.workflow.callback_of:
            return CurrentBatch(batch_id, self.batches, is_member=membership is not None)
        return None

    def store_additions(self, incoming: IncomingJob, outcome: Outcome) -> StoredText | None:
        """Store the members that the attempt added to its batch."""
        if not outcome.additions:
            return None
        return self.workflows.keep(JobRow.key(incoming.id), outcome.additions)

    def has_follow_up(self, incoming: IncomingJob) -> bool:
        """Whether a chain or a batch waits for the outcome."""
        return incoming.workflow.is_linked

    def follow_up(self, claimed: ClaimedJob) -> None:
        """Send the next link or the added members, or report to the batch."""
        stop_at = min(claimed.deadline.at - RECORDING, claimed.lease.until - SKEW)
        incoming = claimed.incoming
        self.workflows.until(stop_at).follow(claimed.row, incoming.workflow, incoming.context)

    def can_stay_unfinalized(self, claimed: ClaimedJob) -> bool:
        """A member that has only reported saves a write: a duplicate would just report again."""
        workflow, row = claimed.incoming.workflow, claimed.row
        is_last = workflow.membership is not None and not workflow.rest
        return is_last and row.state == "succeeded" and row.retained_from is not None
