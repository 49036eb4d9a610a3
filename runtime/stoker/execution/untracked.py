"""Jobs with `track=False`, which need no row as long as their first attempt succeeds."""

from stoker.component import Component
from stoker.execution.deferrals import Deferrals
from stoker.execution.job import IncomingJob, Reply
from stoker.execution.runner import Runner
from stoker.model.events import JobSucceeded
from stoker.model.outcome import Outcome
from stoker.model.plans import NO_WORKFLOW
from stoker.process.timeouts import Deadline


class Untracked(Component):
    """Runs an attempt without claiming its job."""

    runner: Runner
    deferrals: Deferrals

    def run(self, incoming: IncomingJob, deadline: Deadline) -> Reply | Outcome | None:
        """Run the job. Returns a reply, an outcome to record, or None if it must be claimed."""
        began, message = self.clock.now(), incoming.decoded.message
        if self._needs_row(incoming) or message.at > began:
            return None
        if (outcome := self.runner.attempt(incoming, 1, deadline, None)) is None:
            return self.deferrals.hide(incoming.delivery, 0)
        if outcome.verdict != "succeeded":
            return outcome
        waited = max(began - max(incoming.delivery.sent, message.at), 0)
        self.bus.emit(JobSucceeded(**incoming.facts(1), duration=outcome.duration, waited=waited))
        return Reply.ACKNOWLEDGE

    def _needs_row(self, incoming: IncomingJob) -> bool:
        workflow = incoming.decoded.message.workflow
        return (
            incoming.delivery.receives != 1  # It may follow a crash.
            or bool(incoming.seen or incoming.stored or incoming.decoded.problem)
            or (workflow is not NO_WORKFLOW and bool(workflow.is_linked or workflow.slot))
            or workflow.depth > self.registry.max_depth
        )
