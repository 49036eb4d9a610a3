"""Dispatching a chain or a batch under an id that the user chose, so that a repeat is harmless."""

from msgspec.structs import replace

from stoker.component import Component
from stoker.features.workflows.batch_rows import BatchRow
from stoker.features.workflows.chains import Chains, is_placeholder
from stoker.features.workflows.rows import WorkflowIdRow, keep_until, workflow_fingerprint
from stoker.features.workflows.workflows import Workflows
from stoker.model.errors import InvalidCall
from stoker.model.job import JobRow
from stoker.model.names import quote
from stoker.model.plans import BatchPlan, Context, Plan, WorkflowMetadata
from stoker.model.row import digest


class WorkflowIds(Component):
    """Remembers which workflow each chosen id stands for."""

    chains: Chains
    workflows: Workflows

    def start(self, plan: Plan, name: str, workflow: WorkflowMetadata, context: Context) -> None:
        """Send whatever an earlier dispatch with this id has not.

        Raises `InvalidCall` if the id belongs to another workflow.
        """
        now = self.clock.now()
        wanted = WorkflowIdRow(
            created=now,
            keep_until=keep_until([plan], now),
            fingerprint=workflow_fingerprint(plan, ordered=True),
            unordered_fingerprint=workflow_fingerprint(plan, ordered=False),
        )

        def reserve(found: WorkflowIdRow | None) -> WorkflowIdRow:
            if found and (now < found.created + self.limits.retention or self._is_known(name)):
                _require_same(name, found, wanted)
                return found
            self._require_unused(name, plan)
            return replace(wanted, cause=digest(name, now)) if found else wanted

        reserved = self.rows.update(WorkflowIdRow, name, reserve).row
        if reserved and not reserved.sent:
            self.workflows.start(plan, name, workflow, context, chosen=reserved)
            self.rows.update(WorkflowIdRow, name, lambda found: found and replace(found, sent=True))

    def _is_known(self, name: str) -> bool:
        """Whether a link has a row, or was sent too recently for its row to have expired."""
        link = self.chains.reached(name)
        if link and link.row is None and link.sent is not None:
            return self.clock.now() < link.sent + self.limits.retention
        return link is not None

    def _require_unused(self, name: str, plan: Plan) -> None:
        # A chain shares its id with its first link, which would be dropped as a duplicate.
        job = None if isinstance(plan, BatchPlan) else self.rows.get(JobRow, name).row
        is_taken = (job and not is_placeholder(job)) or self.rows.get(BatchRow, name).row
        # The same workflow may have been dispatched since this dispatch looked for it.
        if is_taken and not self._was_just_reserved(name):
            raise InvalidCall(f"The id {quote(name)} belongs to another job or batch.")

    def _was_just_reserved(self, name: str) -> bool:
        found = self.rows.get(WorkflowIdRow, name).row
        return found is not None and self.clock.now() < found.created + self.limits.retention


def _require_same(name: str, found: WorkflowIdRow, wanted: WorkflowIdRow) -> None:
    if found.unordered_fingerprint != wanted.unordered_fingerprint:
        raise InvalidCall(
            f"The id {quote(name)} belongs to a chain or a batch with other members, arguments "
            "or callbacks. Nothing was sent. Give this one an id of its own."
        )
    if found.fingerprint != wanted.fingerprint and not found.sent:
        raise InvalidCall(
            f"The id {quote(name)} belongs to a partly sent workflow that has these members in "
            "another order. Nothing was sent. List the members in the same order each time."
        )
