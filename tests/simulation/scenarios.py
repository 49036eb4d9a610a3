"""Situations that random work seldom reaches, though a rule of the protocol exists for each.

Of every hundred seeds, each scenario has one. Some of its runs have nothing but the scenario, and
the others add the usual random work, operators and faults.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from stoker.model.times import DAY
from tests.simulation.model import POISON
from tests.simulation.outbox import Outbox

PERIOD = 100
SCENARIOS = []


@dataclass(eq=False)
class Scenario:
    """Some work to plan, and the faults that go with it."""

    plan: Callable
    odds: dict
    """The probability of each fault, at each moment when it can strike.

    A fault of a request has None, as it strikes at the run's own rate.
    """

    def seeds(self, count):
        """The first seeds that run this scenario."""
        return range(SCENARIOS.index(self), count * PERIOD, PERIOD)


def scenario_of(seed):
    """The scenario of a seed. Most seeds have none."""
    return SCENARIOS[seed % PERIOD] if seed % PERIOD < len(SCENARIOS) else None


def scenario(odds=None):
    """Register a function that plans a scenario's work."""

    def register(plan):
        SCENARIOS.append(Scenario(plan, odds or {}))
        return SCENARIOS[-1]

    return register


@scenario({"stall before a start": 0.6})
def stalled_worker(run):
    """A worker stalls until its lease is almost over, or until another has taken the job."""
    for script in ([], [], ["ignore the timeout"]):
        _send(run, "plain", script)


@scenario()
def waitlist_without_faults(run):
    """Jobs wait for a limit, and no fault excuses a late start."""
    kind = run.world.pick("exclusive", "rated")
    for _ in range(4):
        _send(run, kind, duration=8)


@scenario()
def dead_permit_holder(run):
    """Jobs wait for a limit whose holder has died, so only a tick can wake them in time."""
    _send(run, "exclusive", ["crash"], duration=8)
    for _ in range(2):
        _send(run, "exclusive", after=4)


@scenario({"rejected entry": 0.3})
def rejected_wake_ups(run):
    """SQS rejects the messages that wake jobs from a waitlist."""
    for _ in range(4):
        _send(run, "exclusive", duration=8)


@scenario({"rejected entry": 0.8})
def rejected_dispatch(run):
    """SQS rejects the message for a job that its producer has stored."""
    _send(run, run.world.pick("unique", "debounced"))


@scenario({"rejected entry": 0.4})
def rejected_retries(run):
    """SQS rejects the messages that an operator's retries send."""
    run.operator.retries_left = 4
    for _ in range(3):
        _send(run, "plain", ["fail", "fail"])


@scenario({"rejected entry": 0.5})
def rejected_slots(run):
    """SQS rejects the messages for a schedule's slots."""
    run.operator.schedule = run.producers.workload.schedule().tag


@scenario({"stall after a wake-up": 0.6, "crash before": None})
def parked_again(run):
    """A worker parks a job again while its producer has yet to un-park it."""
    _send(run, "unique", ["release for long"])
    _send(run, "patient", ["raise", "raise"])


@scenario()
def cancelled_long_delay(run):
    """An operator cancels a job that is parked for weeks."""
    call = _send(run, "plain", delay=20 * DAY)
    run.world.after(10, lambda: run.operator.cancel(call.jobs[0]))


@scenario({"stale receipt": 0.8, "duplicate in flight": 0.8})
def duplicate_during_backoff(run):
    """A job is parked for its backoff and sent again, and its first message returns early."""
    for _ in range(2):
        _send(run, "plain", ["raise", "raise"])


@scenario({"duplicate after deletion": 0.3})
def duplicate_of_held_job(run):
    """A pause ends, and a held job's deleted message returns before a tick has sent a new one."""
    run.operator.pause("default")
    for _ in range(4):
        _send(run, "plain", ["raise"], after=15)


@scenario({"dead letter": 0.4, "duplicate in flight": 0.8})
def dead_letter_of_running_job(run):
    """A duplicate delivery becomes a dead letter while its job runs, and the worker then dies."""
    for _ in range(3):
        _send(run, "plain", ["crash"], duration=18)
    _maintain_often(run)


@scenario({"dead letter": 0.4, "duplicate after deletion": 0.9})
def dead_letter_after_retry(run):
    """A dead letter is delivered again after an operator has retried its job."""
    run.operator.retries_left = 4
    for _ in range(4):
        _send(run, "plain", ["raise", "raise"])
    _maintain_often(run)


@scenario({"dead letter": 0.5})
def retried_chain(run):
    """An operator retries a chain's failed link, perhaps before its catch has been sent."""
    run.operator.retries_left, context = 4, {"request": "retried"}
    run.producers.send_workflow(run.producers.workload.failing_chain(context), context)
    _maintain_often(run)


@scenario({"dead letter": 0.5})
def deadly_dead_letter(run):
    """A message whose payload kills every process that opens it becomes a dead letter."""
    _send(run, "plain").padding = POISON


@scenario()
def steady_debounced_calls(run):
    """Debounced calls come too often for their wait to pass, so `max_wait` ends it."""
    for number in range(6):
        _send(run, "debounced with max_wait", after=number * run.world.random.uniform(7, 10))


@scenario({"fetched ahead": 0.9})
def busy_resident_worker(run):
    """Jobs arrive together, so a resident worker claims each as it records the one before."""
    workload = run.producers.workload
    for _ in range(2):
        calls = [workload.call({}, run.world.pick("plain", "hooked")) for _ in range(3)]
        after = run.world.pick(0, 10)
        for _ in range(run.world.pick(1, 2)):  # The claim of a duplicate is refused.
            run.world.after(after, partial(run.producers.send_many, calls))


@scenario()
def large_fan_out(run):
    """A job adds more members to its batch than one function has time to send."""
    run.platform.slow_down()
    context = {"request": "large"}
    run.producers.send_workflow(run.producers.workload.large_batch(context), context)
    run.world.saw("more members than one function can send")


@scenario()
def long_catch_up(run):
    """Ticks stop until a schedule has more late slots than one function has time to send."""
    run.platform.slow_down()
    run.platform.tick_outage = run.producers.workload.backlog()
    run.world.saw("more slots than one function can send")


@scenario({"crash before": None, "crash after": None, "stall before": None, "stall after": None})
def edits_amid_crashes(run):
    """Stored schedules are edited while ticks stall, or die between fixing and clearing a slot."""
    for _ in range(2):
        run.producers.workload.stored_schedule()


@scenario({"lost tick": 0.5, "rejected entry": 0.6})
def edits_without_ticks(run):
    """A stored schedule is edited while its slots are overdue, or cannot be sent."""
    run.operator.schedule = run.producers.workload.stored_schedule().call.tag


@scenario()
def stored_through_a_deploy(run):
    """A deploy renames the queue and the job of a stored schedule whose runs are slow."""
    schedule = run.producers.workload.stored_schedule()
    schedule.overlap, call = False, schedule.call
    call.queue, call.group, call.script = "mail", None, ["raise", "crash"] * 2
    run.world.after(run.world.random.uniform(20, 200), run.deploy)


@scenario(
    {"death at the commit": 0.5, "doubled sweep": 0.6, "rejected entry": 0.3}
    | dict.fromkeys(["crash before", "crash after", "throttling", "outage"])
)
def transactions_with_an_outbox(run):
    """Producers commit their dispatches to an outbox, and may die before they have sent them."""
    world, workload, outbox = run.world, run.producers.workload, Outbox(run)
    context = {"request": "outbox"}
    for _ in range(2):
        calls = [workload.call(context) for _ in range(world.pick(1, 2, 3))]
        workflow = (
            world.pick(workload.chain, workload.batch)(context) if world.chance(0.3) else None
        )
        world.after(world.pick(0, 10, 100), partial(outbox.commit, calls, workflow))


@scenario(dict.fromkeys(("crash before", "crash after", "lost answer", "late write", "outage")))
def troubled_long_job(run):
    """A resumable job needs several runs, and its requests meet faults."""
    long_job.plan(run)


@scenario()
def long_job(run):
    """A resumable job has steps, loops, sleeps, waits and children in any order."""
    kinds = ("step", "step", "step", "loop", "loop", "sleep", "wait", "child")
    run.journeys.plan("resumable", *(run.world.pick(*kinds) for _ in range(5)))


@scenario({"stall before": None, "duplicate in flight": 0.9})
def stalled_checkpoint(run):
    """A worker stalls as it saves a cursor, while another takes the job over."""
    for _ in range(2):
        run.journeys.plan("resumable", "loop", "loop")


@scenario({"contention": 0.2, "crash after": None})
def racing_signals(run):
    """Signals arrive as their jobs are being suspended, and as their waits time out."""
    for _ in range(2):
        run.journeys.plan("resumable", "wait", "wait")


@scenario({"outage": None, "lost answer": None})
def cancelled_while_running(run):
    """Jobs report and return results, and an operator cancels one of them."""
    world, plan = run.world, run.journeys.plan
    journeys = [plan("reporting", "reports"), plan("resumable", "loop", "step")]
    world.after(world.random.uniform(0, 12), partial(run.journeys.cancel, world.pick(*journeys)))


def _send(run, kind, script=(), *, after=0, duration=0.01, delay=0):
    call = run.producers.workload.trivial({}, kind)
    call.queue, call.key = "default", "a"
    call.script, call.duration, call.delay = list(script), duration, delay
    run.world.after(after, partial(run.producers.send, call))
    return call


def _maintain_often(run):
    for moment in range(3, 120, 8):
        run.world.after(moment, run.platform.maintain)
