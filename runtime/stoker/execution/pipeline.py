"""A resident worker's deliveries, one after another, in as few requests as the back end needs.

The executor makes every decision. This module only sends a job's last write together with its
acknowledgement, the next fetch and, if the next message is here already, the next job's claim.
"""

from collections.abc import Sequence
from contextlib import suppress
from functools import partial

from stoker.backends.base import Consumer, Delivery, Exchanged, Finished, Record, Renewal, Write
from stoker.dispatch.parking import WAKE_UP
from stoker.execution.executor import Executor
from stoker.execution.job import ClaimedJob, IncomingJob, Reply
from stoker.execution.leases import Renewable, Supervision
from stoker.execution.prefetch import Prefetch
from stoker.model.job import JobRow
from stoker.model.names import is_fifo
from stoker.process.timeouts import UNLIMITED
from stoker.storage.rows import BRIEFLY, Versioned

SMALL = 64 * 1024
"""A longer body is not decoded ahead, so that it cannot kill a worker with an outcome to record."""


class Pipeline:
    """Fetches, runs and acknowledges deliveries. Call `release` before pausing, and `close` last.

    With a supervisor its leases are renewable. Without one they last for the job's timeout.
    """

    def __init__(
        self, executor: Executor, consumer: Consumer, supervision: Supervision | None = None
    ) -> None:
        self._executor, self._consumer, self._supervision = executor, consumer, supervision
        self._clock = clock = executor.clock
        self._deadline = (
            Renewable(clock=clock, supervision=supervision) if supervision else UNLIMITED
        )
        self._queues: Sequence[str] = ()
        self._is_idle = False
        self.has_polled = False
        """Whether the last `peek` had to ask the back end."""
        self._fetched = Prefetch(clock, supervision)
        self._next: Delivery | None = None
        """The message that has been taken to run next."""
        self._next_until = 0.0
        """Until when that message, if it was taken during the last job, is fresh enough to run."""
        self._proposal: tuple[ClaimedJob, Renewal] | None = None
        """A claim of its job, kept so that a repeated exchange makes the same write."""
        self._claimed: ClaimedJob | None = None
        self._unacknowledged: Delivery | None = None
        self._can_acknowledge_later = False

    def peek(self, queues: Sequence[str], seconds: float) -> bool:
        """Whether a delivery is ready for `pop`. Waits if the previous call found none."""
        self._queues, self.has_polled, fetched = queues, False, self._fetched
        if self._next:
            self._resolve_proposal()
            if self._clock.now() > self._next_until:
                self.release()
        elif fetched.waiting:
            self._take_or_release()
        while not self._next:
            self.has_polled = True
            if self._is_idle:
                fetched.fill(self._consumer.wait(queues, seconds))
            else:
                fetched.fill(self._exchange(None, None, queues, 1).fetched)
            self._is_idle = not fetched.waiting
            if self._is_idle:
                return False
            self._take_or_release()
        return True

    def pop(self) -> Delivery:
        """The delivery that `peek` has found."""
        delivery, self._next = self._next, None
        assert delivery is not None
        return delivery

    def run(self, delivery: Delivery) -> bool:
        """Execute the next delivery and acknowledge it. Returns whether an attempt started."""
        executor, before = self._executor, self._executor.runner.attempts
        job, self._claimed = self._claimed, None
        self._unacknowledged, self._can_acknowledge_later = delivery, False
        if job:
            self._report(job.incoming)
            job.report_lease()
            reply = executor.resume(job)
        else:
            reply = executor.execute(delivery, self._deadline, on_open=self.renew)
        if reply is Reply.ACKNOWLEDGE and self._unacknowledged:
            self._acknowledge(delivery)
        if self._supervision:
            self._supervision.ended()
        return executor.runner.attempts > before

    def release(self) -> None:
        """Acknowledge what has run, return what was only fetched, and undo a claim made ahead."""
        tolerating = self._executor.bus.tolerating
        with tolerating("handing a job back"):
            self._resolve_proposal()
        job, unstarted = self._claimed, [*self._fetched.rest()]
        if self._next and not job:
            unstarted.insert(0, self._next)
        self._next = self._claimed = self._proposal = None
        self._is_idle = False  # The last poll may have been cut short.
        if job:
            with tolerating("handing a job back", job.row.id):
                if job.change(JobRow.unstart).is_finished:  # It was cancelled meanwhile.
                    job.release_lease()
                unstarted.insert(0, job.incoming.delivery)
        if self._fetched.finished:
            with tolerating("deleting messages"):
                self._exchange(None, None, (), 1)
        if unstarted:
            with tolerating("handing messages back"):
                self._consumer.release(unstarted)
        if self._supervision:
            self._supervision.fetched(())
            self._supervision.ended()

    def close(self) -> None:
        """Release everything, and end the consumer."""
        self.release()
        with self._executor.bus.tolerating("closing the connection"):
            self._consumer.close()

    def renew(self, incoming: IncomingJob) -> None:
        """See that a job's message stays hidden for as long as the job can run."""
        definition = incoming.decoded.definition
        if self._adopt(incoming):
            self._can_acknowledge_later = definition is not None and not definition.track
        if self._supervision:
            self._report(incoming)
        else:
            self._consumer.renew(self._renewal(incoming, None))

    def _take_or_release(self) -> None:
        self._next = self._fetched.take()
        if not self._next:
            self.release()

    def _report(self, incoming: IncomingJob) -> None:
        if self._supervision:
            self._supervision.began(incoming.delivery, incoming.id, incoming.decoded.job)

    def _resolve_proposal(self) -> None:
        """Find out whether an exchange that raised had claimed the next job."""
        if self._proposal:
            job, _ = self._proposal
            if job.confirm(self._executor.rows.get(JobRow, job.row.id)):
                self._claimed = job
            self._proposal = None

    def _adopt(self, incoming: IncomingJob) -> bool:
        """Send the job's last write through this pipeline, if its queue allows."""
        # The next job of a FIFO group must not start before this one's listeners have run.
        if is_fifo(incoming.queue):
            return False
        incoming.put_last = partial(self._put_last, incoming.delivery)
        return True

    def _renewal(self, incoming: IncomingJob, write: Write | None) -> Renewal:
        timeout = self._executor.registry.policy(incoming.decoded.definition).timeout
        seconds = self._executor.limits.hiding_time(self._deadline.lease("", timeout, 0).until)
        return Renewal(incoming.delivery, seconds, write)

    def _acknowledge(self, delivery: Delivery) -> None:
        if not (self._can_acknowledge_later and self._fetched.finish(delivery)):
            with self._executor.bus.tolerating("deleting a message", delivery.message_id):
                self._finish(Finished(delivery))

    def _put_last(self, delivery: Delivery, record: Record, replacing: str | None) -> bool:
        return self._finish(Finished(delivery, Write(record, replacing)))

    def _finish(self, finished: Finished) -> bool:
        # A listener runs after this write. If it ended the process, the next job would lose a try.
        has_listeners = self._executor.registry.listeners
        goes_on = not self._executor.timeouts.replacement
        if goes_on and self._fetched.waiting and not (self._next or has_listeners):
            with suppress(Exception):  # It will be reported when that delivery has its turn.
                self._propose()
        job, claim = self._proposal or (None, None)
        queues, most = self._wanted(finished.delivery) if goes_on else ((), 1)
        result = self._exchange(finished, claim, queues, most)
        self._proposal = None
        if result.claimed and job and claim and claim.write:
            job.seen = Versioned(claim.write.record.key, job.row, claim.write.record.version)
            self._claimed = job
        if queues:
            self._fetched.fill(result.fetched)
        if result.recorded[-1]:
            self._unacknowledged = None
        return result.recorded[-1]

    def _wanted(self, finished: Delivery) -> tuple[Sequence[str], int]:
        """The queues to fetch from as a job ends, if any, and how many messages."""
        if self._fetched.waiting or not (self._consumer.fetches_ahead and self._queues):
            return (), 1
        # Only the first queue is fetched ahead, or an urgent job could be passed over.
        size = self._fetched.next_size() if finished.queue == self._queues[0] else 1
        if size > 1:
            return self._queues[:1], size
        return () if self._next else self._queues, 1

    def _exchange(
        self, finished: Finished | None, claim: Renewal | None, queues: Sequence[str], most: int
    ) -> Exchanged:
        """Make one request, which also acknowledges the deliveries that have waited for one."""
        earlier = self._fetched.finished
        done = [*earlier, finished] if finished else earlier
        result = self._consumer.exchange(done, claim, queues, most)
        self._fetched.finished = []
        for error in result.unacknowledged:
            self._executor.bus.trouble("deleting a message", error, done[-1].delivery.message_id)
        return result

    def _propose(self) -> None:
        """Take the next message and prepare its claim, if a new row is all that its job needs."""
        delivery, claims = self._fetched.first(), self._executor.claims
        if delivery.receives != 1 or WAKE_UP in delivery.attributes or len(delivery.body) > SMALL:
            return
        incoming = self._executor.decoder.open(delivery)
        job = isinstance(incoming, IncomingJob) and claims.propose(incoming, self._deadline)
        if job and self._fetched.take():
            self._next, self._next_until = delivery, self._clock.now() + BRIEFLY
            self._adopt(job.incoming)
            write = Write(claims.rows.record(job.seen.key, job.row), None)
            self._proposal = job, self._renewal(job.incoming, write)
