"""Situations for supervised workers. Of every hundred seeds, each has four."""

from stoker.backends.base import Outgoing
from stoker.model.times import DAY
from stoker.serialization import wire
from tests.simulation.scenarios import PERIOD, Scenario, _send
from tests.simulation.services import job_id_of

FIRST_SEED = 1_000_000_000
"""The seeds from here on have supervised workers."""
SHARE = 4
SCENARIOS = []


class SupervisedScenario(Scenario):
    """A scenario among the supervised seeds."""

    def seeds(self, count):
        """The first seeds that run this scenario."""
        seeds = range(FIRST_SEED, FIRST_SEED + count * PERIOD // SHARE)
        return [seed for seed in seeds if scenario_of(seed) is self]


def scenario_of(seed):
    """These take the last seeds of each hundred, as the other scenarios take the first."""
    position = (PERIOD - 1 - seed % PERIOD) // SHARE
    return SCENARIOS[position] if position < len(SCENARIOS) else None


def scenario(odds=None):
    """Register a function that plans a scenario's work."""

    def register(plan):
        SCENARIOS.append(SupervisedScenario(plan, odds or {}))
        return SCENARIOS[-1]

    return register


@scenario()
def long_jobs(run):
    """Jobs outlast several leases and compete for a lock, and nothing goes wrong."""
    run.oracle.long_share = 1
    for kind in ("plain", "exclusive", "exclusive"):
        _send(run, kind)


@scenario({"outage during a job": 0.03, "stall before": None, "stall after": None})
def renewals_that_fail(run):
    """The renewals of long jobs meet outages, and stall."""
    run.oracle.long_share = 1
    for kind in ("plain", "exclusive", "exclusive"):
        _send(run, kind)


@scenario({"outage during a job": 0.03, "slow answer to a renewal": 0.6})
def slow_renewals(run):
    """A renewal lands at once, its answer comes late, and an outage follows."""
    run.oracle.long_share = 1
    _send(run, "plain")


@scenario({"supervisor killed": 0.02})
def dying_supervisors(run):
    """Supervisors die, and their workers with them."""
    run.oracle.long_share = 0.6
    for kind in ("plain", "exclusive", "exclusive"):
        _send(run, kind)


@scenario()
def death_in_a_long_job(run):
    """A worker dies in a job whose timeout is far away."""
    _send(run, "plain", ["crash"], duration=8)


@scenario({"lost answer": None, "late write": None})
def lost_exchanges(run):
    """Quick jobs are recorded and claimed together, and the answers to that get lost."""
    _send_burst(run, "plain")


@scenario({"crash before": None, "crash after": None, "repeated request": None})
def deaths_amid_exchanges(run):
    """Quick jobs are recorded and claimed together by workers that die."""
    _send_burst(run, "plain")


@scenario()
def cancelled_in_a_long_backlog(run):
    """A job is cancelled while its message waits in its queue for most of two weeks."""

    def cancel():
        for message in list(run.queues.queues["default"].messages.values()):
            if job_id_of(message) == call.jobs[0].id:
                run.queues.show_in("default", message, 12 * DAY)
        run.operator.cancel(call.jobs[0])

    call = _send(run, "plain", delay=600)
    run.world.after(300, cancel)
    run.world.saw("old message")


@scenario()
def slow_job_among_quick_ones(run):
    """A worker has fetched many untracked jobs when it meets one that is slow, or deadly."""
    slow = run.world.pick(*_send_burst(run, "untracked")[3:])
    slow.duration, slow.script = run.world.pick((60, []), (0.8, []), (2, []), (0.01, ["crash"]))


def _send_burst(run, kind):
    def send():
        for call in calls:
            body = wire.dumps({"job": kind, "args": call.arguments()})
            message_id = run.queues.add(call.queue, Outgoing(body=body))
            if call.is_unfollowed:
                run.producers.returned.add(call.tag)
            else:
                run.oracle.expect(message_id, call).is_accepted = True

    run.oracle.long_share, run.faults.slowest = 0, 0.01
    calls = [run.producers.workload.trivial({}, kind) for _ in range(14)]
    for call in calls:
        call.queue, call.is_unfollowed = "default", kind == "untracked"
    run.world.after(0, send)
    return calls
