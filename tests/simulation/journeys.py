"""Jobs that report, return a result or are resumable, and the promises that they are held to.

A journey is one such job: the parts of its body, and all that was seen to happen to it.
"""

from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import partial
from itertools import count
from math import inf

import msgspec

from stoker import JobTimeout, NoResult, Refused, current_attempt, steps
from stoker.features.steps.rows import JournalRow
from stoker.model.times import DAY
from tests.simulation.app import FIRST, SECOND, TRIES, Active, JobError

SAVED_WITHIN = 5
"""The most seconds of a cursor's work that a crash may repeat, and between two reports."""
ITEM, LONGEST_STEP = 2, 8
LARGE = "v" * 5_000
"""Too large for a journal's row."""

_JOURNAL = msgspec.json.Decoder(JournalRow)


@dataclass(eq=False)
class Part:
    """One step, loop, sleep, wait or dispatch of a body."""

    kind: str
    name: str
    size: float = 0
    """Seconds, or a loop's number of items."""
    children: list = field(default_factory=list)
    """The calls that it dispatches: one, or one for each item."""
    mishap: str | None = None
    """What goes wrong the first time that the body gets past it."""
    reached: float = inf
    answers: list = field(default_factory=list)
    """What the body has been given for it. Each must be the same."""
    signalled: float = inf
    advances: list = field(default_factory=list)
    """Each position of its cursor, with the time and the invocation."""
    floor: int = 0
    """The least position at which its cursor may be found."""


@dataclass(eq=False)
class Journey:
    """One job, and what has happened to it."""

    id: str
    job: str
    parts: list
    row: object = None
    journal: object = None
    is_running: bool = False
    errors: int = 0
    """How many attempts in a row have ended with a mishap, counting from its last progress."""
    errors_if_unsaved: int = 0
    """The same, if a crash undoes what this run's cursors have done."""
    returned: int | None = None
    cancel_asked: bool = False
    cancelled: float = inf
    was_delayed: bool = False
    """It has failed, and so may have waited for an operator."""


def travel(name: str) -> int:
    """The body of every journey."""
    journeys = Active.run.journeys
    with journeys.running(journey := journeys.by_id[name]):
        for part in journey.parts:
            getattr(journeys, f"do_{part.kind}")(journey, part)
            journeys.meet_mishap(journey, part)
        journey.returned = next(journeys.numbers)
        return journey.returned


for deployed in (FIRST, SECOND):
    deployed.journeys = {
        "resumable": deployed.app.job(travel, name="resumable", resumable=True, result=True),
        "reporting": deployed.app.job(travel, name="reporting", result=True),
    }


class Journeys:
    """Sends a run's journeys, acts on them from outside, and checks them."""

    def __init__(self, run):
        self.run, self.world = run, run.world
        self.by_id = {}
        self.numbers = count(1)

    # Planning

    def plan(self, job, *kinds):
        """Dispatch a job whose body has these parts. Returns its journey."""
        parts = [self._part(kind, f"{kind} {number}") for number, kind in enumerate(kinds)]
        journey = Journey(f"journey-{len(self.by_id) + 1}", job, parts)
        self.by_id[journey.id] = journey

        def dispatch(process):
            process.version.journeys[job].using(id=journey.id).dispatch(journey.id)

        def dispatched():
            self.world.after(self.world.random.uniform(0, 30), partial(self._ask, journey))
            for part in parts:
                if part.kind == "wait" and self.world.chance(0.2):
                    self._signal(journey, part)

        self._act(f"dispatches {journey.id}", dispatch, dispatched)
        return journey

    def cancel(self, journey):
        """Cancel a journey, wherever it is."""

        def cancel(process):
            with suppress(Refused):
                process.version.app.cancel(journey.id)
                journey.cancelled = min(journey.cancelled, self.world.time)

        journey.cancel_asked = True
        self._act(f"cancels {journey.id}", cancel)

    def _part(self, kind, name):
        pick, workload = self.world.pick, self.run.producers.workload
        sizes = {
            "step": (0.01, 3, LONGEST_STEP),
            "loop": (3, 8, 14),
            "sleep": (5, 1_000, 20 * DAY),
            "wait": (3, 20 * DAY, 20 * DAY),
            "reports": (16,),
            "child": (0,),
        }
        part = Part(kind, name, pick(*sizes[kind]))
        part.mishap = pick("raise", "raise", "crash") if self.world.chance(0.25) else None
        if kind == "child" or (kind in ("step", "loop") and self.world.chance(0.3)):
            part.children = [workload.trivial({}) for _ in range(3 if kind == "loop" else 1)]
            for child in part.children:
                child.queue = "default"
        return part

    def _act(self, what, action, then=None):
        """Act from a producer process, again and again until that ends without an error."""

        def act(process, deadline):
            process.note(what)
            action(process)

        def ended(invocation):
            if not invocation.completed:
                self.world.after(self.world.pick(0, 5), partial(self._act, what, action, then))
            elif then:
                then()

        self.run.platform.invoke("producer", act, ended)

    def _signal(self, journey, part):
        repeats = self.world.chance(0.5)

        def send(process):
            if not repeats and journey.journal and part.name in journey.journal.signals:
                part.signalled = min(part.signalled, self.world.time)
                self.world.saw("signal left to a tick")
                return
            try:
                process.version.app.signal(journey.id, part.name, LARGE + part.name)
            except Refused:
                return
            part.signalled = min(part.signalled, self.world.time)
            self.world.saw("signal")
            self._require(None not in part.answers, "a signal was accepted and lost", journey)

        self._act(f"signals {part.name} of {journey.id}", send)

    def _ask(self, journey):
        def ask(process):
            had_succeeded = journey.row is not None and journey.row.state == "succeeded"
            try:
                result = process.version.journeys[journey.job].result(journey.id)
            except NoResult:
                self._require(not had_succeeded, "a success has no result", journey)
            else:
                is_right = journey.row.state == "succeeded" and result == journey.returned
                self._require(is_right, "a result is not that of the success", journey)
                self.world.saw("result")

        self._act(f"asks for the result of {journey.id}", ask)

    # The body

    @contextmanager
    def running(self, journey):
        """Check the start and the end of one run of a body."""
        process, number = self.run.current, current_attempt().number
        process.note(f"STARTS {journey.id}, attempt {number}")
        self._require(not journey.is_running, "two attempts overlap", journey)
        self._require(journey.row.state != "succeeded", "a recorded success ran again", journey)
        self._require(journey.cancelled > process.invocation.began, "a cancelled job ran", journey)
        most = 1 + journey.errors + self._troubles()
        self._require(number <= most, "a try was spent or kept without cause", journey)
        journey.is_running, journey.errors_if_unsaved = True, journey.errors
        try:
            yield
        except steps.StepError as error:
            self.world.require(False, "the engine raised", repr(error))
            raise
        except steps.Suspended as suspension:
            self.world.saw(f"suspended: {' '.join(str(suspension).split()[:3])}")
            raise
        except JobTimeout:
            self._require(self._troubles(), "a run was not suspended in time", journey)
            raise
        finally:
            journey.is_running = False
            process.note(f"ENDS {journey.id}")

    def meet_mishap(self, journey, part):
        """Raise or die, if the part says to."""
        mishap, part.mishap = part.mishap, None
        if mishap == "crash":
            journey.errors = journey.errors_if_unsaved + 1
            self.run.current.die("is killed by its job")
        if mishap == "raise":
            journey.errors += 1
            raise JobError

    def do_step(self, journey, part):
        """Once a step has returned, its function never runs again, and its value stays."""

        def function() -> str:
            self._require(not part.answers, "a finished step ran again", journey)
            self._work(journey, part.size, part.children[:1])
            return f"{next(self.numbers)}{self.world.pick('', LARGE)}"

        self._answer(journey, part, steps.step(part.name, function))

    def do_loop(self, journey, part):
        """No item is left out. Only a fault repeats any, and then only the last few seconds'."""
        position, invocation = steps.cursor(part.name, 0), self.run.current.invocation
        clean = [reached for reached, _, run in part.advances if not run.met_fault]
        self._require(position.value >= part.floor, "a crash repeated too much", journey)
        self._require(position.value >= max(clean, default=0), "an item was repeated", journey)
        most = max((reached for reached, _, _ in part.advances), default=0)
        self._require(position.value <= most, "an item was left out", journey)
        for item in range(position.value, part.size):
            self._work(journey, ITEM, part.children[item : item + 1])
            part.advances.append((item + 1, self.world.time, invocation))
            journey.errors = 0
            position.advance(item + 1)
            since = self.world.time - SAVED_WITHIN
            old = (
                reached for reached, at, run in part.advances if at < since and run is invocation
            )
            part.floor = max([part.floor, *old])

    def do_sleep(self, journey, part):
        """A sleep lasts as long as it says."""
        part.reached = min(part.reached, self.world.time)
        steps.sleep(part.name, part.size)
        self._require(self._has_lasted(part), "a sleep ended early", journey)
        self._answer(journey, part, None)

    def do_wait(self, journey, part):
        """A signal that was accepted is read, and soon. Otherwise the wait lasts its time."""
        world = self.world
        if part.reached == inf:
            part.reached = world.time
            if world.chance(0.8):  # Mostly as the job is being suspended, or at its timeout.
                delay = world.pick(self.run.faults.slowest * 8, self.run.faults.slowest * 8, 5, 60)
                world.after(world.random.uniform(0, delay), partial(self._signal, journey, part))
        answer = steps.wait_for(part.name, str, timeout=part.size)
        if answer is None:
            world.saw("wait timed out")
            self._require(part.signalled == inf, "a signal was accepted and lost", journey)
            self._require(self._has_lasted(part), "a wait timed out early", journey)
        elif not (part.answers or journey.was_delayed or world.counts["old message"]):
            is_prompt = world.time < max(part.signalled, part.reached) + DAY
            self._require(is_prompt, "a signal did not wake its job", journey)
        self._require(answer in (None, LARGE + part.name), "a signal was changed", journey)
        self._answer(journey, part, answer)

    def do_child(self, journey, part):
        """A dispatch outside any step. The oracle sees to it that each call makes one job."""
        self._work(journey, 0, part.children)

    def do_reports(self, journey, part):
        """Work that only reports its progress."""
        for item in range(part.size):
            current_attempt().report(item, part.size)
            self._work(journey, 1, [])

    def _work(self, journey, seconds, children):
        process = self.run.current
        if self.world.time > journey.cancelled and not process.invocation.met_fault:
            latest = journey.cancelled + SAVED_WITHIN + 1 + 4 * self.run.faults.slowest
            self._require(self.world.time < latest, "a cancelled job kept working", journey)
            self.world.saw("cancelled while running")
        for child in children:
            child.bind().dispatch()
        process.sleep(seconds)

    def _answer(self, journey, part, answer):
        if not part.answers:
            journey.errors = journey.errors_if_unsaved = 0
        part.answers.append(answer)
        self._require(answer == part.answers[0], "a replay got another value", journey)

    def _has_lasted(self, part):
        return self.world.time >= part.reached + part.size - self.run.oracle.tolerance

    def _troubles(self):
        """How many tries the run's faults could have cost a job."""
        faults = self.run.faults
        return 2 * faults.struck + TRIES * (faults.slowest > 0.1)

    # What is stored

    def job_stored(self, row):
        """Check that a journey's outcome has a cause, and act on it."""
        if (journey := self.by_id.get(row.id)) is None:
            return
        before, journey.row = journey.row, row
        if row.finalized and row.state == "succeeded" and journey.journal:
            values = [one.value for one in journey.journal.checkpoints.values() if one.value]
            self._require(not values, "a finished job's values were kept", journey)
        if row.finalized and row.state == "failed" and not (before.finalized or row.forgotten):
            # What follows the last checkpoint is repeated, and its children's records expire.
            longest = 30 if any(part.children for part in journey.parts) else 20 * DAY
            self.world.after(self.world.pick(1, longest), partial(self._retry, journey))
        if not row.is_finished or (before and before.is_finished):
            return
        journey.was_delayed = True
        has_cause = {
            "succeeded": journey.returned,
            "failed": row.fault and row.fault.cause == "dead letter",
            "cancelled": journey.cancel_asked or self.run.oracle.cleared,
        }.get(row.state) or (row.state == "failed" and journey.errors + self._troubles() >= TRIES)
        self._require(has_cause, f"a job {row.state} without cause", journey)
        self._ask(journey)

    def journal_stored(self, record):
        """A checkpoint is never taken back, whichever worker's write comes last."""
        journal = _JOURNAL.decode(record.data)
        journey = self.by_id[journal.id]
        before, journey.journal = journey.journal, journal
        for name, saved in before.checkpoints.items() if before and journal.review_at else ():
            now = journal.checkpoints.get(name)
            is_kept = now and now.moves >= saved.moves and (now.ended or not saved.ended)
            self._require(is_kept, "a checkpoint was taken back", journey)

    def audit(self):
        """Every journey has ended, and one that succeeded has sent every child."""
        for journey in self.by_id.values():
            self._require(journey.row and journey.row.is_finished, "a job was lost", journey)
            if journey.row and journey.row.state == "succeeded":
                children = [child for part in journey.parts for child in part.children]
                self._require(all(c.outcomes() for c in children), "a child was lost", journey)

    def _retry(self, journey):
        def retry(process):
            with suppress(Refused):
                process.engine.admin.jobs.retry(journey.id)
                self.world.saw("manual retry from a checkpoint")

        if journey.row.generation < 2:
            self._act(f"retries {journey.id}", retry)

    def _require(self, condition, rule, journey):
        self.world.require(condition, rule, journey.id)
