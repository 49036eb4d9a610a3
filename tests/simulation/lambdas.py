"""Stand-ins for Lambda and EventBridge, which invoke the workers and the scheduler."""

from math import inf

from stoker.backends.aws.queue_names import DEAD_QUEUES
from stoker.backends.base import FETCH_HIDE
from stoker.dispatch.parking import HORIZON
from stoker.execution.job import Reply
from stoker.features.limits.waitlist_rows import WAITLISTS
from stoker.features.steps.rows import JOURNALS
from stoker.model.job import PARKED
from stoker.model.names import is_fifo
from stoker.model.row import Position
from stoker.model.times import DAY, MINUTE
from tests.simulation.app import QUEUES
from tests.simulation.process import Process
from tests.simulation.services import job_id_of

VISIBILITY = 720
WORKER_LIMIT, SHORT_LIMIT, SCHEDULER_LIMIT = 120, 15, 180
BRIEF_LIMIT = 30


class Platform:
    """Starts processes for messages and ticks, and reuses the warm ones."""

    def __init__(self, run):
        self.run, self.world, self.faults = run, run.world, run.faults
        self._is_resident = run.world.chance(0.2)
        self._max_sleep = run.world.pick(MINUTE, MINUTE, 10)
        self._queues = [(name, run.queues.queues[name]) for name in QUEUES]
        self._warm = {}
        self._poll_at = inf
        self._ticks_lost_until = 0
        self._worker_limit, self._scheduler_limit = WORKER_LIMIT, SCHEDULER_LIMIT
        self.tick_outage = 0
        """For how long ticks stop, once the first has run."""

    def slow_down(self):
        """Make sends slow and functions brief, so that sending 16 jobs outlasts a function."""
        self.faults.send_time = 2
        self._worker_limit = self._scheduler_limit = BRIEF_LIMIT

    def invoke(self, role, action, then=None, **options):
        """Run `action(process, deadline)` in a warm process if one is idle, else in a new one."""
        idle = self._warm.setdefault((role, self.run.version), [])
        process = idle.pop() if idle else Process(self.run, role)

        def done(invocation):
            if process.engine.executor.replacement:
                self.world.saw("replaced process")
            elif not process.dead:
                idle.append(process)
            self.run.oracle.invocation_ended(invocation)
            if then:
                then(invocation)

        process.invoke(lambda deadline: action(process, deadline), done, **options)

    def poll_soon(self):
        """Plan a poll for when the next message is visible."""
        firsts = [first.visible for _, queue in self._queues if (first := queue.first())]
        if firsts and (at := max(min(firsts), self.world.time)) < self._poll_at:
            self._poll_at = at
            self.world.at(at + self.world.random.random() * 0.05, self._poll)

    def every_minute(self):
        """Run a tick, skipping the minutes in which it would have nothing to do."""
        world = self.world
        if world.time > world.began + DAY:
            self.run.table.expire(share=0.3)
        if self.tick_outage and self.run.oracle.slots.have_begun():
            self._ticks_lost_until, self.tick_outage = world.time + self.tick_outage, 0
        if self._next_maintenance() <= world.time:
            if self.faults.strikes("lost tick", 0.3):
                until = world.time + world.pick(1, 1, 200)
                self._ticks_lost_until = max(self._ticks_lost_until, until)
            if world.time >= self._ticks_lost_until:
                self._tick()
            if self.faults.strikes("doubled tick", 0.4):
                world.after(world.pick(0, 0.1, 20), self._tick)
        upcoming = min(world.planned[0][0] if world.planned else inf, self._next_maintenance())
        if upcoming < inf:
            minute = (max(upcoming, world.time) // MINUTE + 1) * MINUTE
            world.at(minute + world.random.uniform(0, MINUTE), self.every_minute)

    def maintain(self):
        """Run a tick's maintenance, which can come at any moment of its minute."""
        self.invoke(
            "scheduler",
            lambda process, _: process.engine.scheduler.maintain(),
            limit=self._scheduler_limit,
        )

    def _tick(self):
        def tick(process, deadline):
            process.engine.scheduler.tick(deadline, self._max_sleep)

        self.invoke("scheduler", tick, limit=self._scheduler_limit)

    def _next_maintenance(self):
        if self.run.oracle.slots.are_pending():
            return 0
        shards = self.run.table.index.items()
        moments = [
            Position.parse(sort_keys[0]).at - (0 if shard.startswith(WAITLISTS) else HORIZON)
            for shard, sort_keys in shards
            if sort_keys and shard.startswith((PARKED, "held:", WAITLISTS))
        ]
        reviews = (
            Position.parse(sort_keys[0]).at
            for shard, sort_keys in shards
            if sort_keys and shard.startswith(JOURNALS)
        )
        # A sender that lives must wake its job without a tick, and weekly reviews never end.
        if self.world.counts["signal left to a tick"]:
            moments += [at for at in reviews if at < self.world.time + MINUTE]
        letters = (self.run.queues.queues[name].first() for name in DEAD_QUEUES)
        return min([*moments, *(letter.visible for letter in letters if letter)], default=inf)

    def _poll(self):
        queues, self._poll_at = self.run.queues, inf
        for queue, stored in self._queues:
            if (first := stored.first()) is None or first.visible > self.world.time:
                continue
            deliveries = queues.receive(queue, most=10, wait=0, hide=VISIBILITY)
            if len(deliveries) > 1 and self.faults.strikes("fetched ahead", 0.5):
                self._deliver_together(queue, deliveries)
                continue
            for delivery in deliveries:
                message = stored.messages[delivery.message_id]
                if self.faults.strikes("dead letter", 0.15):
                    queues.dead_letter(queue, message)
                elif self.faults.strikes("throttled function", 0.1):
                    message.receives += self.world.pick(0, 25)
                    queues.show_in(queue, message, self.world.pick(1, 30))
                else:
                    self._deliver(delivery, message)
        self.poll_soon()

    def _deliver(self, delivery, message):
        queues, faults = self.run.queues, self.faults

        def deliver(process, deadline):
            process.note(f"receives {delivery.message_id} of {delivery.queue}")
            self.run.oracle.involve(process, job_id_of(message))
            executor = process.engine.executor
            on_open = executor.pipeline().renew if self._is_resident else None
            reply = executor.execute(delivery, deadline, on_open=on_open)
            process.note(f"replies {reply.value}")
            if reply is Reply.ACKNOWLEDGE and not faults.strikes("lost acknowledgement", 0.15):
                queues.delete(delivery)
            elif reply is Reply.KEEP and process.invocation.is_untroubled:
                # If another worker has the job and fails, the message expires because of that one.
                job = self.run.oracle.jobs.get(job_id_of(message))
                if not (is_fifo(delivery.queue) and job and job.row and job.row.lease):
                    queues.may_expire.add(delivery.message_id)

        if faults.strikes("duplicate in flight", 0.3):
            queues.show_in(delivery.queue, message, self.world.pick(0, 0.5, 5, 25))
        limit = inf if self._is_resident else self._worker_limit
        if faults.strikes("short function", 0.2):
            limit = SHORT_LIMIT
        self.invoke("worker", deliver, limit=limit, delivery=delivery)

    def _deliver_together(self, queue, deliveries):
        """Give them all to one resident worker, which claims each job as it records the last."""
        queues = self.run.queues
        messages = [queues.queues[queue].messages[delivery.message_id] for delivery in deliveries]

        def work(process, deadline):
            executor, process.inbox = process.engine.executor, deliveries
            for message in messages:
                self.run.oracle.involve(process, job_id_of(message))
            pipeline = executor.pipeline()
            while not executor.replacement and pipeline.peek([queue], 0):
                process.invocation.delivery = delivery = pipeline.pop()
                process.note(f"takes {delivery.message_id} of {queue}")
                pipeline.run(delivery)
            pipeline.release()

        for message in messages:
            queues.show_in(queue, message, self.world.pick(FETCH_HIDE, FETCH_HIDE, 0.5, 5))
        self.invoke("worker", work)
