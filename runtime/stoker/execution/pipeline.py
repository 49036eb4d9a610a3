"""A resident worker's deliveries, one after another, in as few requests as the back end needs.

The executor makes every decision. This module only sends a job's last write together with its
acknowledgement and, if the next message is here already, with the next job's claim.
"""

from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from functools import partial

from stoker.backends.base import FETCH_HIDE, Consumer, Delivery, Finished, Record, Renewal, Write
from stoker.dispatch.parking import WAKE_UP
from stoker.execution.executor import Executor
from stoker.execution.job import ClaimedJob, IncomingJob, Reply
from stoker.model.job import JobRow
from stoker.model.names import is_fifo
from stoker.process.timeouts import UNLIMITED
from stoker.storage.rows import Versioned

SMALL = 64 * 1024
"""A longer body is not decoded ahead, so that it cannot kill a worker with an outcome to record."""


class Pipeline:
    """Fetches, runs and acknowledges deliveries. Call `release` before pausing or stopping."""

    def __init__(self, executor: Executor, consumer: Consumer) -> None:
        self._executor, self._consumer = executor, consumer
        self._queues: Sequence[str] = ()
        self._is_idle = False
        self._fetched: deque[tuple[Delivery, float]] = deque()
        """Deliveries that have not been run, each with the time at which it is visible again."""
        self._proposal: tuple[ClaimedJob, Renewal] | None = None
        """A claim of the first of those, kept so that a repeated exchange makes the same write."""
        self._claimed: ClaimedJob | None = None
        self._unacknowledged: Delivery | None = None

    def peek(self, queues: Sequence[str], seconds: float) -> bool:
        """Whether a delivery is ready for `pop`. Waits if the previous call found none."""
        self._resolve_proposal()
        self._queues, now = queues, self._executor.clock.now()
        if self._claimed and now > self._claimed.retry_until:  # Too much of its lease has gone.
            self.release()
        while self._fetched and self._fetched[0][1] <= now:
            self._fetched.popleft()
        if not (self._claimed or self._fetched):
            if self._is_idle:
                self._keep(self._consumer.wait(queues, seconds))
            else:
                self._keep(self._consumer.exchange([], None, queues).fetched)
        self._is_idle = not (self._claimed or self._fetched)
        return not self._is_idle

    def pop(self) -> Delivery:
        """The next delivery."""
        return self._claimed.incoming.delivery if self._claimed else self._fetched.popleft()[0]

    def run(self, delivery: Delivery) -> bool:
        """Execute the next delivery and acknowledge it. Returns whether an attempt started."""
        executor, before = self._executor, self._executor.runner.attempts
        job, self._claimed, self._proposal = self._claimed, None, None
        self._unacknowledged = delivery
        reply = executor.resume(job) if job else executor.execute(delivery, on_open=self.renew)
        if reply is Reply.ACKNOWLEDGE and self._unacknowledged:
            with executor.bus.tolerating("deleting a message", delivery.message_id):
                self._finish(Finished(delivery))
        return executor.runner.attempts > before

    def release(self) -> None:
        """Return every fetched message to its queue, and undo the claim of a job not yet run."""
        with self._executor.bus.tolerating("handing a job back"):
            self._resolve_proposal()
        job, self._claimed, self._proposal = self._claimed, None, None
        self._is_idle = False  # The last poll may have been cut short.
        if job:
            with self._executor.bus.tolerating("handing a job back", job.row.id):
                self._executor.finalizer.undo(job)
        while self._fetched:
            delivery, _ = self._fetched.popleft()
            with self._executor.bus.tolerating("handing a message back", delivery.message_id):
                self._executor.deferrals.hide(delivery, 0)

    def renew(self, incoming: IncomingJob) -> None:
        """Keep a job's message hidden for as long as the job can run."""
        self._consumer.renew(self._adopt(incoming, None))

    def _resolve_proposal(self) -> None:
        """Find out whether an exchange that raised had claimed the next job."""
        if self._proposal:
            job, _ = self._proposal
            if job.confirm(self._executor.rows.get(JobRow, job.row.id)):
                self._claimed = job
                self._fetched.popleft()
            self._proposal = None

    def _adopt(self, incoming: IncomingJob, write: Write | None) -> Renewal:
        """Send the job's last write through this pipeline, and return its message's renewal."""
        # The next job of a FIFO group must not start before this one's listeners have run.
        if not is_fifo(incoming.queue):
            incoming.put_last = partial(self._put_last, incoming.delivery)
        timeout = self._executor.registry.policy(incoming.decoded.definition).timeout
        seconds = self._executor.limits.hiding_time(UNLIMITED.lease("", timeout, 0).until)
        return Renewal(incoming.delivery, seconds, write)

    def _put_last(self, delivery: Delivery, record: Record, replacing: str | None) -> bool:
        return self._finish(Finished(delivery, Write(record, replacing)))

    def _finish(self, finished: Finished) -> bool:
        # A listener runs after this write. If it ended the process, the next job would lose a try.
        has_listeners = finished.write and self._executor.registry.listeners
        if self._fetched and not (self._claimed or self._proposal or has_listeners):
            with suppress(Exception):  # It will be reported when that delivery has its turn.
                self._proposal = self._propose(*self._fetched[0])
        job, claim = self._proposal or (None, None)
        is_low = self._consumer.fetches_ahead and len(self._fetched) < 2
        result = self._consumer.exchange([finished], claim, self._queues if is_low else ())
        self._proposal = None
        if result.claimed and job and claim and claim.write:
            job.confirm(Versioned(claim.write.record.key, job.row, claim.write.record.version))
            self._claimed = job
            self._fetched.popleft()
        self._keep(result.fetched)
        for error in result.unacknowledged:
            self._executor.bus.trouble("deleting a message", error, finished.delivery.message_id)
        if result.recorded[0]:
            self._unacknowledged = None
        return result.recorded[0]

    def _propose(self, delivery: Delivery, visible: float) -> tuple[ClaimedJob, Renewal] | None:
        """The claim of a job that has no row yet, and that can start as soon as it has one."""
        is_new = delivery.receives == 1 and WAKE_UP not in delivery.attributes
        if not is_new or len(delivery.body) > SMALL or visible <= self._executor.clock.now():
            return None
        incoming, claims = self._executor.decoder.open(delivery), self._executor.claims
        if not (isinstance(incoming, IncomingJob) and (job := claims.propose(incoming))):
            return None
        return job, self._adopt(incoming, Write(claims.rows.record(job.seen.key, job.row), None))

    def _keep(self, fetched: Sequence[Delivery]) -> None:
        visible = self._executor.clock.now() + FETCH_HIDE
        self._fetched.extend((delivery, visible) for delivery in fetched)
