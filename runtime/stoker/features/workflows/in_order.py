"""Sending a mixture of calls, chains and batches."""

from collections.abc import Iterable, Iterator
from itertools import groupby
from typing import cast

from stoker.component import Component
from stoker.dispatch.bulk import Blocked, Bulk
from stoker.dispatch.dispatcher import Dispatch, OutgoingCall, OutgoingWorkflow
from stoker.features.workflows.ids import WorkflowIds
from stoker.model.errors import Contended, StackError, StokerError
from stoker.model.names import quote

OUTAGE = 10
"""After this many chains or batches in a row could not be sent, the rest are not tried."""


class InOrder(Component):
    """Sends each run of calls in bulk, and each workflow by itself."""

    bulk: Bulk
    ids: WorkflowIds

    def send_workflow(self, outgoing: OutgoingWorkflow) -> str:
        """Send a chain or a batch, or whatever is left of it, and return its id."""
        start = self.ids.start if outgoing.is_chosen else self.ids.workflows.start
        try:
            start(outgoing.plan, outgoing.id, outgoing.workflow, outgoing.context)
        except (StackError, Contended) as error:
            summary = f"The workflow {quote(outgoing.id)} was not sent whole. {error}"
            raise StackError(summary) from error
        return outgoing.id

    def send(
        self, dispatches: Iterable[Dispatch], blocked: Blocked
    ) -> Iterator[tuple[Dispatch, StokerError]]:
        """Yields what was not sent. Share `blocked` to keep order across sends."""
        failures: list[StackError] = []
        for is_call, run in groupby(dispatches, lambda one: isinstance(one, OutgoingCall)):
            if is_call:
                yield from self.bulk.send(cast(Iterator[OutgoingCall], run), blocked)
                continue
            for workflow in cast(Iterator[OutgoingWorkflow], run):
                if len(failures) >= OUTAGE:
                    yield workflow, failures[-1]
                    continue
                try:
                    self.send_workflow(workflow)
                    failures.clear()
                except StokerError as error:
                    failures += [error] if isinstance(error, StackError) else []
                    yield workflow, error
