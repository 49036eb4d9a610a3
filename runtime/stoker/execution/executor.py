"""The path of one delivery."""

from collections.abc import Callable
from math import inf

from stoker.backends.base import Delivery
from stoker.component import Component
from stoker.execution.claims import Claims
from stoker.execution.decoder import Decoder, Ignored
from stoker.execution.deferrals import Deferrals
from stoker.execution.feature import Features
from stoker.execution.finalizer import Finalizer
from stoker.execution.job import ClaimedJob, IncomingJob, Reply, Timer
from stoker.execution.loader import Loader
from stoker.execution.results import AlreadyFinished, Claimed, Ended, NotReady, Unfinalized
from stoker.execution.runner import Runner
from stoker.execution.untracked import Untracked
from stoker.model.events import MessageIgnored
from stoker.process.timeouts import LEAST, UNLIMITED, Deadline

OnOpen = Callable[[IncomingJob], None]


class Executor(Component):
    """Takes a delivery through decoding, claiming, running and recording."""

    features: Features
    decoder: Decoder
    loader: Loader
    untracked: Untracked
    claims: Claims
    runner: Runner
    finalizer: Finalizer
    deferrals: Deferrals

    def execute(
        self,
        delivery: Delivery,
        deadline: Deadline = UNLIMITED,
        *,
        whole_timeout: bool = False,
        on_open: OnOpen | None = None,
    ) -> Reply:
        """Run the job in one delivery, and say whether its message can be deleted.

        This never raises: on any error, the message stays. With `whole_timeout`, a job starts
        only if all of its timeout fits before the deadline. `on_open` is called once the job is
        known, before anything slow is done for it.
        """
        try:
            opened = self._open(delivery, deadline, whole_timeout, on_open)
            return opened if isinstance(opened, Reply) else self._execute(opened, deadline)
        except Exception as error:
            return self.deferrals.after_error(delivery, error)

    def resume(self, job: ClaimedJob) -> Reply:
        """Like `execute`, for a job that is already claimed."""
        try:
            return self._run(job)
        except Exception as error:
            return self.deferrals.after_error(job.incoming.delivery, error)

    def _execute(self, incoming: IncomingJob, deadline: Deadline) -> Reply:
        definition = incoming.decoded.definition
        is_untracked = definition and not definition.track
        ran = self.untracked.run(incoming, deadline) if is_untracked else None
        if isinstance(ran, Reply):
            return ran
        match self.claims.claim(incoming, deadline):
            case AlreadyFinished() as duplicate:
                return self.finalizer.drop_duplicate(duplicate)
            case NotReady() as wait:
                return self.deferrals.defer(wait)
            case Ended(job, outcome, at):
                return self.finalizer.finalize(job, outcome, at)
            case Unfinalized(job):
                return self.finalizer.follow_up(job)
            case Claimed(job):
                return self.finalizer.finalize(job, ran) if ran else self._run(job)

    def _run(self, job: ClaimedJob) -> Reply:
        outcome = None if job.has_lapsed() else self.runner.run(job)
        return self.finalizer.finalize(job, outcome) if outcome else self.finalizer.undo(job)

    def _open(
        self, delivery: Delivery, deadline: Deadline, whole_timeout: bool, on_open: OnOpen | None
    ) -> IncomingJob | Reply:
        opened = self.decoder.open(delivery)
        if isinstance(opened, Ignored):
            about = {"message_id": delivery.message_id, "queue": delivery.queue}
            self.bus.emit(MessageIgnored(**about, reason=opened.reason))
            return Reply.ACKNOWLEDGE
        if isinstance(opened, Timer):
            return self.features.named(opened.feature).on_timer(opened, delivery)
        if deadline.at < inf:
            timeout = self.registry.policy(opened.decoded.definition).timeout
            if deadline.left(self.clock.now()) < (timeout if whole_timeout else LEAST):
                return self.deferrals.hide(delivery, 1)
        if on_open:
            on_open(opened)
        return self.loader.load(opened, deadline) if opened.is_unopened else opened
