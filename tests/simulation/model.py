"""The work that a run asks for, and what the oracle has seen happen to it.

A workflow's state is computed here from the outcomes of its jobs, without the engine's counts.
"""

from dataclasses import dataclass, field
from math import inf

from stoker.model.errors import StaleReceipt
from tests.simulation.app import version

GOES_ON = {"succeeded", "skipped"}
POISON = "poison" * 500
"""The padding of a call that kills every process which downloads it."""
LAST_CHANCE = 12
"""A back end that returns this long before a lease or a function ends is in time for a record."""


@dataclass(eq=False)
class Attempt:
    """One run of a job's body."""

    number: int
    generation: int
    step: str
    invocation: object
    began: float
    ended: float = inf
    lease_ends: float = inf
    """When the fastest clock of the run takes its lease to have ended."""
    succeeded: bool = False
    raised: type | None = None

    @property
    def had_time_to_record(self):
        """Whether its worker lived on, and its faults were over well within its lease."""
        invocation = self.invocation
        deadline = min(self.lease_ends, invocation.deadline) - LAST_CHANCE
        is_spared = not invocation.died and invocation.troubled_until < deadline
        return is_spared or not invocation.met_fault


@dataclass(eq=False)
class Job:
    """One job id, and all that was seen to happen to it."""

    id: str
    call: "Call"
    began: float
    """When the first try at sending it began."""
    slot: int | None = None
    returned: float = inf
    sent_cleanly: bool = False
    is_accepted: bool = False
    row: object = None
    first_write: float = inf
    first_claim: float = inf
    """When its row first had a lease or its keys."""
    outcomes: list = field(default_factory=list)
    finished: float = inf
    attempts: list = field(default_factory=list)
    invocations: list = field(default_factory=list)
    blocked: float = inf
    """Since when it has waited for a limit."""
    hooks: int = 0
    workers_killed: int = 0
    deadly_copies: set = field(default_factory=set)
    """How many processes its payload has killed."""
    retries: int = 0
    dead_generation: int = -1
    cancel_asked: bool = False
    cancelled: float = inf

    def __str__(self):
        return self.id if self.slot else self.call.tag

    @property
    def generation(self):
        """How often it has been retried by hand."""
        return self.row.generation if self.row else 0

    @property
    def is_running(self):
        """Whether its body is running now."""
        return bool(self.attempts) and self.attempts[-1].ended == inf

    @property
    def faults_met(self):
        """How many of the invocations that dealt with it met a fault."""
        return sum(invocation.met_fault for invocation in self.invocations)

    def was_seen_before(self, moment):
        """Whether its first invocation had by then ended without a fault, and sent it.

        One that it raced with may have had the lease instead, so that must have ended well too.
        A worker whose receipt was refused before its claim never got as far as its key.
        """
        first = [one for one in self.invocations if one.began <= self.invocations[0].ended]
        ended_well = [one.ended < moment and not one.met_fault for one in first]
        gave_up = any(StaleReceipt in one.errors and one.ended < self.first_claim for one in first)
        return bool(first) and all(ended_well) and not gave_up and self.is_accepted

    def current_attempts(self):
        """Its attempts since the last manual retry."""
        return [attempt for attempt in self.attempts if attempt.generation == self.generation]


@dataclass(eq=False)
class Call:
    """A call to be sent, with a script of what its attempts will do."""

    tag: str
    kind: str
    queue: str
    script: list
    duration: float
    key: str = ""
    padding: str = ""
    delay: float = 0
    group: str | None = None
    context: dict = field(default_factory=dict)
    child: "Call | None" = None
    additions: list = field(default_factory=list)
    behind: list = field(default_factory=list)
    """The calls of its FIFO group that were sent before it."""
    batch: "Batch | None" = None
    is_unfollowed: bool = False
    """The oracle follows no job for it. It need only succeed, fail or be cleared by an operator."""
    has_succeeded: bool = False
    jobs: list = field(default_factory=list)
    cancel_asked: bool = False
    """An earlier link of its chain was to be cancelled."""
    cancelled: float = inf

    def allowed(self):
        """How many jobs it may have made by now. A workflow replaces this."""
        return 1

    def next_step(self):
        """Take the next step from the script."""
        return self.script.pop(0) if self.script else "succeed"

    def arguments(self):
        """The arguments that its job is called with."""
        if self.kind == "consumer":
            return {"tag": self.tag}
        return {"tag": self.tag, "key": self.key, "padding": self.padding}

    def bind(self):
        """The real call, for the calling process's version of the app."""
        queue = version().mail if self.queue == "mail" else self.queue
        job = version().jobs[self.kind].using(queue=queue, delay=self.delay, group=self.group)
        return job.bind(**self.arguments())

    def outcomes(self):
        """The outcomes of its first job: one for each generation."""
        return self.jobs[0].outcomes if self.jobs else []

    def added(self):
        """The members that it has added to its batch."""
        return self.additions if "succeeded" in self.outcomes() else []


@dataclass(eq=False)
class Chain:
    """A chain of calls and batches."""

    links: list
    catch: Call | None
    id: str | None = None
    """Known once it has been dispatched, unless it is part of a batch."""

    def bind(self, **options):
        """The real chain."""
        links = (link.bind() for link in self.links)
        return version().app.chain(*links, catch=self.catch and self.catch.bind(), **options)

    def ask_to_cancel(self, first):
        """Cancelling a link that has ended stops the chain at a later one."""
        for link in self.links[self.links.index(first) :]:
            link.cancel_asked = True

    def outcomes(self):
        """The outcomes of the links at which it has stopped or ended."""
        reached = []
        for link in self.links:
            *_, last = outcomes = link.outcomes() or [None]
            if last not in GOES_ON or link is self.links[-1]:
                return reached + link.outcomes()
            reached += outcomes[:-1]
        return reached

    def added(self):
        """The members that its links have added to the batch around it."""
        return [member for link in self.links for member in link.added()]


@dataclass(eq=False)
class Batch:
    """A batch of calls, chains and batches, with its callbacks."""

    name: str
    members: list
    allow_failures: bool
    then: Call | None
    catch: Call | None
    finally_: Call | None
    outer: "Batch | None"
    id: str | None = None
    row: object = None
    results: list = field(default_factory=list)
    cancel_asked: bool = False
    cancelled: float = inf

    def allowed(self):
        """Whether it may exist by now. A chain replaces this."""
        return 1

    def bind(self, **options):
        """The real batch."""
        callbacks = {"then": self.then, "catch": self.catch, "finally_": self.finally_}
        return version().app.batch(
            (member.bind() for member in self.members),
            allow_failures=self.allow_failures,
            name=self.name,
            **options,
            **{name: call.bind() for name, call in callbacks.items() if call},
        )

    def outcomes(self):
        """Its outcomes as a link or a member. Each was checked when it was written."""
        forgiven = {"failed": "succeeded"} if self.allow_failures else {}
        return list(dict.fromkeys(forgiven.get(result, result) for result in self.results))

    def added(self):
        """Nothing, since its members add to this batch and not to an outer one."""
        return []

    def everyone(self):
        """Its members, including those that were added."""
        members = list(self.members)
        for member in members:
            members += member.added()
        return members

    def has_failure(self):
        """Whether any member has ever failed."""
        return any("failed" in member.outcomes() for member in self.everyone())

    def may_stop(self):
        """Whether it has a reason to cancel its members."""
        stops = self.cancel_asked or (self.has_failure() and not self.allow_failures)
        return stops or bool(self.outer and self.outer.may_stop())

    def was_cancelled_by(self, moment):
        """Whether it, or a batch around it, was cancelled before this moment."""
        return self.cancelled < moment or bool(self.outer and self.outer.was_cancelled_by(moment))

    def has_ended(self):
        """Whether every member has an outcome."""
        return all(map(_has_ended, self.members))

    def is_clear(self):
        """Whether every member has ended, and none is still failed."""
        return all(m.outcomes() and not _is_still_failed(m) for m in self.everyone())


def _has_ended(member):
    outcomes = member.outcomes()
    return "failed" in outcomes or (bool(outcomes) and all(map(_has_ended, member.added())))


def _is_still_failed(member):
    return member.outcomes()[-1] == "failed"
