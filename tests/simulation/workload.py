"""Generates a run's calls, workflows and schedules."""

from functools import partial
from itertools import pairwise

from stoker.model.times import DAY, HOUR
from tests.simulation.app import OPTIONS
from tests.simulation.model import GOES_ON, POISON, Batch, Call, Chain
from tests.simulation.stored import StoredSchedule

KINDS = [kind for kind in (*OPTIONS, "consumer") if kind != "untracked"]
UNSUCCESSFUL_STEPS = (
    *("raise", "raise", "raise", "fail", "fail", "release", "release for long"),
    *("skip", "crash", "hang", "ignore the timeout"),
)
MOST_CALLS = 9
MANY = 16


class Workload:
    """A run uses only a few kinds of job, so that they compete for keys and limits."""

    def __init__(self, run):
        self.run, self.world, self.oracle = run, run.world, run.oracle
        pick = run.world.pick
        self.kinds = [pick(*KINDS) for _ in range(pick(1, 1, 2, 3))]
        self._failure_rate = pick(0.1, 0.3, 0.6)
        self._fifo = pick(0, 0, 0.3, 1)
        self._large = pick(0, 0, 0.5)
        self._delays = pick(0, 0, 0.5)
        self._poison = 0.5 * run.world.chance(0.04)
        self._queue = "mail" if run.operator.deploys else "default"

    def call(self, context, kind=None, *, batch=None, may_wait=True):
        """A random call, with a script for its attempts."""
        world, kind = self.world, kind or self.world.pick(*self.kinds)
        tag = f"<{len(self.oracle.calls) + 1}>"
        call = Call(tag, kind, self._queue, self._script(), world.pick(0.01, 0.01, 2, 8, 18))
        call.context, call.batch, self.oracle.calls[tag] = context, batch, call
        if kind == "consumer":
            call.queue, call.group = "inbox.fifo", "a"
            return call
        call.key = world.pick("a", "a", "a", "b")
        call.padding = "x" * world.pick(1_000, 3_000) if world.chance(self._large) else ""
        if world.chance(self._fifo) and not kind.startswith("debounced"):
            call.queue, call.group = "orders.fifo", world.pick("a", "a", "b")
        elif may_wait and world.chance(self._delays):
            call.delay = world.pick(8, 40, 1_000, HOUR, 20 * DAY)
        return call

    def trivial(self, context, kind="plain", *, batch=None):
        """A small call on a standard queue, which succeeds at once."""
        call = self.call(context, kind, batch=batch)
        call.queue, call.group, call.padding, call.delay = self._queue, None, "", 0
        call.script, call.duration = [], 0.01
        return call

    def maybe_poison(self, call):
        """Perhaps give a call a deadly payload. It must not be inside another call's message."""
        if call.kind != "consumer" and self.world.chance(self._poison):
            call.padding = POISON
        return call

    def large_batch(self, context):
        """A batch whose one member adds more members than a brief function can send."""
        batch = self._empty_batch(context, None)
        batch.members.append(adder := self.call(context, "plain", batch=batch))
        adder.additions = [self.trivial(context, batch=batch) for _ in range(MANY)]
        for added in adder.additions:
            added.allowed = lambda: "succeeded" in adder.outcomes()
        return batch

    def backlog(self):
        """A schedule that will have more slots to catch up than a brief function can send."""
        call = self.trivial({})
        call.queue = "default"
        self.oracle.slots.add(call, every=60, lasting=60 * (MANY + 4), missed="all", overlap=True)
        return 60 * (MANY + 3)

    def parent(self, context):
        """A call whose job dispatches another."""
        call = self.call(context, "plain")
        call.child = self.call(context)
        call.child.allowed = lambda: sum(len(job.attempts) for job in call.jobs)
        return call

    def chain(self, context, depth=0, batch=None):
        """A random chain, which may contain batches."""
        world = self.world
        links = [
            self.batch(context, depth + 1, batch)
            if self._nests(depth)
            else self._member(context, batch)
            for _ in range(world.pick(2, 2, 3))
        ]
        catch = self.call(context, "plain") if world.chance(0.5) else None
        if catch and isinstance(links[0], Call) and world.chance(0.2):
            links[0].script = ["fail", "fail"]  # So that a manual retry fails too.
        if depth == 0 and isinstance(links[0], Call):
            self.maybe_poison(links[0])
            if catch and links[0].padding == POISON:  # A larger catch is only in the payload.
                catch.padding = catch.padding[:1_000]
        return self._link(links, catch)

    def failing_chain(self, context):
        """A chain with a catch, whose first link fails again after a manual retry."""
        first, second, catch = (self.trivial(context) for _ in range(3))
        first.script = ["fail", "fail"]
        return self._link([first, second], catch)

    def batch(self, context, depth=0, outer=None):
        """A random batch, which may contain chains and batches."""
        world, batch = self.world, self._empty_batch(context, outer)
        for _ in range(
            world.pick(0, 1, 2, 2, 2, 3, 3, 3, 3, 5) if depth == 0 else world.pick(1, 2)
        ):
            if self._nests(depth):
                batch.members.append(self.chain(context, depth + 1, batch))
            elif self._nests(depth + 1):
                batch.members.append(self.batch(context, depth + 1, batch))
            else:
                member = self._member(context, batch)
                batch.members.append(member if depth else self.maybe_poison(member))
        return batch

    def _empty_batch(self, context, outer):
        world = self.world
        callbacks = [self.call(context, "plain") if world.chance(0.5) else None for _ in range(3)]
        name = f"batch {len(self.oracle.batches) + 1}"
        batch = Batch(name, [], world.chance(0.4), *callbacks, outer)
        self.oracle.batches[batch.name] = batch
        conditions = (batch.is_clear, batch.has_failure, batch.has_ended)
        for callback, condition in zip(callbacks, conditions, strict=True):
            if callback:
                callback.allowed = condition
        return batch

    def schedule(self):
        """Add a random schedule, and return its call."""
        world = self.world
        call = self.call({}, world.pick("plain", "hooked", "exclusive"), may_wait=False)
        call.key, call.queue = call.tag, call.queue.replace("mail", "default")
        call.script = [step for step in call.script if step != "release for long"]
        self.oracle.slots.add(
            call,
            every=world.pick(30, 60, 60),
            lasting=world.pick(130, 200),
            missed=world.pick("latest", "all", "skip"),
            overlap=world.chance(0.5),
            inline=call.queue == "default" and world.chance(0.5),
        )
        return call

    def stored_schedule(self):
        """Have a customer put a random schedule, and later edit and delete it."""
        call = self.call({}, self.world.pick("plain", "hooked", "exclusive"), may_wait=False)
        call.key = call.tag
        call.script = [step for step in call.script if step != "release for long"]
        return StoredSchedule(self.run, call)

    def _link(self, links, catch):
        chain = Chain(links, catch)
        for before, link in pairwise(links):
            link.allowed = partial(_goes_on, before)
        if chain.catch:
            chain.catch.allowed = lambda: chain.outcomes().count("failed")
        self.oracle.chains.append(chain)
        return chain

    def _member(self, context, batch):
        call = self.call(context, batch=batch)
        if batch and self._has_room() and self.world.chance(0.2):
            call.additions = [self._member(context, batch) for _ in range(self.world.pick(1, 1, 3))]
            for added in call.additions:
                added.allowed = lambda: "succeeded" in call.outcomes()
        return call

    def _nests(self, depth):
        return depth < 2 and self._has_room() and self.world.chance(0.2)

    def _has_room(self):
        return len(self.oracle.calls) < MOST_CALLS

    def _script(self):
        world = self.world
        if not world.chance(self._failure_rate):
            return []
        if world.chance(0.3):
            return [world.pick(*UNSUCCESSFUL_STEPS)] * 4
        return [world.pick(*UNSUCCESSFUL_STEPS) for _ in range(world.pick(1, 1, 2))]


def _goes_on(link):
    return bool(GOES_ON.intersection(link.outcomes()))
