"""Every way of sending work. A producer whose dispatch fails may try it again."""

from functools import partial
from math import inf

import stoker
from stoker.backends.base import Outgoing
from stoker.model.times import DAY, HOUR, rfc3339
from stoker.serialization import wire
from tests.simulation.app import version
from tests.simulation.workload import Workload


class Producers:
    """Sends a run's work, each piece from a producer process."""

    def __init__(self, run):
        self.run, self.world, self.oracle = run, run.world, run.oracle
        self.workload = Workload(run)
        self.returned = set()
        """The tags of calls that their producers were told had been sent."""
        self.workflows = []
        self._fifo_groups = {}

    def plan(self):
        """Choose what to send in this run, and when."""
        world, pick = self.world, self.world.pick
        singles = (self._single, self._single, self._single, self._bulk, self._raw, self._item)
        unusual = (self._parent, self._untracked, self._clash, self._reuse, self._unreadable)
        acts = [pick(*singles) for _ in range(pick(0, 1, 2, 3, 4))]
        if not acts or world.chance(0.15):
            acts.append(pick(self._chain, self._batch, self._batch))
        if world.chance(0.15):
            acts.append(pick(*unusual))
        if world.chance(0.04):
            acts.append(self._bursts)
        if world.chance(0.06):
            acts.append(self._exceed_limit)
            if world.chance(
                0.4
            ):  # A lost wake-up is easiest to tell from a slow one without faults.
                self.run.faults.left = 0
        if not self.oracle.slots.schedules and not self.run.faults.send_time and world.chance(0.12):
            self.run.operator.schedule = self.workload.schedule().tag
        if not self.run.faults.send_time and world.chance(0.03):
            self.run.operator.schedule = self.workload.stored_schedule().call.tag
        span = pick(0.1, 5, 40)
        for number, act in enumerate(acts):
            world.after(world.random.uniform(0, span), partial(act, {"request": number}))

    def send(self, call):
        """Dispatch one call from a producer process."""
        self._dispatch([call], lambda calls: calls[0].dispatch(), "dispatch")

    def send_many(self, calls):
        """Dispatch some calls in bulk."""
        self._dispatch(calls, lambda bound: version().app.dispatch_many(bound), "dispatch_many")

    def send_workflow(self, workflow, context):
        """Dispatch a chain or a batch. If it has an id, perhaps dispatch it again."""
        options = {"id": f"workflow-{context['request']}"} if self.world.chance(0.4) else {}
        first_version = self.run.version

        def send():
            workflow.id = workflow.bind(**options).dispatch()
            self.workflows.append(workflow)
            self.run.operator.notice_dispatch(workflow)

        def resend():
            if version() is first_version:  # With its jobs renamed, it is another workflow.
                self.world.saw("same workflow id again")
                send()

        def again(invocation):
            if options and self.world.chance(0.4 if invocation.completed else 0.8):
                delay = self.world.pick(0, 3, 30, 1_000)
                self.world.after(delay, partial(self._produce, resend, context))

        self._produce(send, context, again)

    def rival(self, other):
        """Send a call with the same key as one that is about to be retried."""
        call = self.workload.call({}, other.kind)
        call.key = other.key
        self.send(call)

    def _bursts(self, context):
        """Fill a rate's window, and come back just as its first start leaves it."""
        for moment in (0, 20, HOUR + 5, HOUR + 6):
            self.world.after(moment, partial(self._single, context, "hourly"))

    def _exceed_limit(self, context):
        """Send more jobs than their limit admits, so that a waitlist forms."""
        kind = self.world.pick("exclusive", "paired", "paired", "rated", "throttled", "guarded")
        if self.world.chance(0.3):
            holder = self.workload.call(context, kind)
            holder.script = ["crash"]
            self.send(holder)
        for _ in range(5):
            self.world.after(self.world.random.uniform(0, 3), partial(self._single, context, kind))

    def _single(self, context, kind=None):
        self.send(self.workload.maybe_poison(self.workload.call(context, kind)))

    def _parent(self, context):
        self._dispatch([self.workload.parent(context)], lambda c: c[0].dispatch(), "job from a job")

    def _bulk(self, context):
        self.send_many([self.workload.call(context) for _ in range(self.world.pick(2, 3))])

    def _item(self, context):
        def commit(calls):
            item = calls[0].transaction_item()["Put"]
            self.run.current.backend.store.table.put(item, None)

        call = self.workload.call(context)
        self._dispatch([call], commit, "transaction item", is_direct=False)

    def _raw(self, context):
        call = self.workload.call({})
        fields = {"job": call.kind, "args": call.arguments()}
        if call.delay:
            fields["at"] = rfc3339(self.world.time + call.delay)
        self._note_fifo_order([call])
        message_id = self._put(call, call.tag if call.kind == "consumer" else wire.dumps(fields))
        self._sent(self.oracle.expect(message_id, call))
        self.world.saw("plain JSON")

    def _untracked(self, context):
        call = self._unfollowed(context, "untracked")
        self._send_unfollowed(call)

    def _clash(self, context):
        for call in (self._unfollowed(context), self._unfollowed(context)):
            self.world.after(
                self.world.pick(0, 0, 3), partial(self._send_unfollowed, call, id="shared")
            )
        self.world.saw("one id for two calls")

    def _reuse(self, context):
        call = self._unfollowed(context)
        call.script = ["fail"]
        send = partial(self._send_unfollowed, call, id="reused")
        send()
        self.world.after(17 * DAY, send)
        self.world.saw("id used again")

    def _unreadable(self, context):
        call = self._unfollowed(context)
        call.padding = ""
        self._put(call, self.world.pick(call.tag, wire.dumps({"job": call.tag})))
        self.returned.add(call.tag)
        self.world.saw("unreadable message")

    def _chain(self, context):
        self.send_workflow(self.workload.chain(context), context)

    def _batch(self, context):
        self.send_workflow(self.workload.batch(context), context)

    def _dispatch(self, calls, send, feature, *, is_direct=True):
        jobs = [self.oracle.expect(f"id-{call.tag[1:-1]}", call) for call in calls]
        self._note_fifo_order(calls)

        def dispatch():
            send([job.call.bind().using(id=job.id) for job in jobs])
            self.world.saw(feature)
            for job in jobs:
                job.is_accepted = True
                if is_direct and job.returned == inf:
                    self._sent(job)
                    job.sent_cleanly = job.invocations[:1] == [self.run.current.invocation]
                    job.sent_cleanly &= not job.faults_met

        def again(invocation):
            if self.world.chance(0.05 if invocation.completed else 0.6):
                self.world.saw("same id again")
                self.world.after(self.world.pick(0, 3, 30), partial(produce, None))

        produce = partial(self._produce, dispatch, calls[0].context)
        produce(again)

    def _produce(self, send, context, then=None):
        def produce(process, deadline):
            with stoker.context(**context):
                send()

        self.run.platform.invoke("producer", produce, then)

    def _unfollowed(self, context, kind="plain"):
        call = self.workload.call(context, kind, may_wait=False)
        call.queue, call.group, call.is_unfollowed = "other", None, True
        call.script = [step for step in call.script if step != "skip"]
        return call

    def _send_unfollowed(self, call, **options):
        def send():
            call.bind().using(**options).dispatch()
            self.returned.add(call.tag)

        self._produce(send, call.context)

    def _put(self, call, body):
        self.world.note("outsider", f"sends {body[:100]}")
        queue = self.run.version.mail if call.queue == "mail" else call.queue
        return self.run.queues.add(queue, Outgoing(body=body, group=call.group))

    def _note_fifo_order(self, calls):
        for position, call in enumerate(calls):
            group = (call.queue, call.group)
            earlier = [other for other in calls[:position] if (other.queue, other.group) == group]
            call.behind = [*self._fifo_groups.get(group, ()), *earlier] if call.group else []

    def _sent(self, job):
        job.is_accepted, job.returned = True, self.world.time
        self._fifo_groups.setdefault((job.call.queue, job.call.group), []).append(job.call)
