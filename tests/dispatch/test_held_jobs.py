import pytest

from stoker import App, StackError, events
from stoker.backends.memory.queues import MemoryQueue
from stoker.engine import Engine
from stoker.model.events import Trouble
from stoker.model.times import DAY, HOUR, MINUTE
from stoker.testing.driver import HOSTED
from tests.support.engines import find_jobs
from tests.support.meddling import another_process, deliver, intercepting, receive

HOLDS = {
    "down": (lambda queues: queues.down(), lambda queues: queues.up()),
    "paused": (lambda queues: queues.pause("mail"), lambda queues: queues.resume("mail")),
}
holds = pytest.mark.parametrize(("hold", "let_go"), HOLDS.values(), ids=HOLDS)


def mailer(queue):
    app = App(queues=dict.fromkeys(["default", "high", "low", queue]))
    app.job(lambda: None, name="send", queue=queue)
    return app


@pytest.fixture
def app():
    return mailer("mail")


def deploy(jobs, queue):
    """Replace the app with one whose job uses another queue."""
    jobs.stack.queues.queues.setdefault(queue, MemoryQueue(queue))
    jobs.engine = Engine(mailer(queue)._registry, jobs.stack.backend, HOSTED)


def hold_a_job(jobs):
    """With no tick, so that nothing but the index knows the queue's name."""
    job_id = jobs.send({"job": "send"}, queue="mail")
    deliver(jobs, receive(jobs, "mail"))
    assert jobs.job(job_id).held
    return job_id


def waiting(jobs):
    return [row.id for row in find_jobs(jobs, state="waiting")]


def queries_of_a_tick(jobs):
    jobs.stack.clock.sleep(MINUTE)
    partitions = []

    def note(name, *args):
        partitions.extend(args[0].partitions if name == "store.list" else ())

    with intercepting(jobs, note):
        jobs.tick()
    return len(partitions)


@pytest.mark.parametrize("new_queue", ["email", "default"], ids=["renamed", "removed"])
def test_a_job_held_in_maintenance_outlives_its_queue(jobs, new_queue):
    jobs.engine.admin.queues.down()
    job_id = hold_a_job(jobs)
    deploy(jobs, new_queue)
    jobs.advance(HOUR, ticks=True)
    assert waiting(jobs) == [job_id]
    jobs.engine.admin.queues.up()
    assert sum(jobs.engine.admin.queues.release_held()) == 1
    deliver(jobs, receive(jobs, new_queue))
    assert jobs.job(job_id).state == "succeeded"


def test_a_job_that_was_stranded_long_ago_is_found(jobs):
    jobs.engine.admin.queues.down()
    job_id = hold_a_job(jobs)
    deploy(jobs, "email")
    jobs.engine.admin.queues.up()
    jobs.stack.clock.sleep(30 * DAY)
    jobs.tick()
    jobs.drain()
    assert jobs.job(job_id).state == "succeeded"


@pytest.mark.parametrize("new_queue", ["email", "default"], ids=["renamed", "removed"])
def test_a_pause_does_not_outlive_its_queue(jobs, new_queue):
    jobs.engine.admin.queues.pause("mail")
    job_id = hold_a_job(jobs)
    deploy(jobs, new_queue)
    jobs.advance(2 * MINUTE, ticks=True)
    assert jobs.job(job_id).state == "succeeded"
    assert jobs.engine.admin.queues.paused() == ["mail"]
    jobs.engine.admin.queues.resume("mail")
    assert jobs.engine.admin.queues.paused() == []


def test_a_rerouted_job_obeys_the_pause_of_its_new_queue(jobs):
    jobs.engine.admin.queues.pause("mail")
    job_id = hold_a_job(jobs)
    deploy(jobs, "email")
    jobs.engine.admin.queues.pause("email")
    jobs.advance(HOUR, ticks=True)
    assert waiting(jobs) == [job_id]
    assert len(jobs.events(events.JobDeferred)) == 1
    jobs.engine.admin.queues.resume("email")
    jobs.advance(2 * MINUTE, ticks=True)
    assert jobs.job(job_id).state == "succeeded"


@holds
def test_a_tick_costs_what_it_did_before_the_hold(jobs, hold, let_go):
    jobs.tick()  # The first tick of a day also sweeps.
    usual = queries_of_a_tick(jobs)
    for _ in range(2):
        hold(jobs.engine.admin.queues)
        job_id = hold_a_job(jobs)
        jobs.advance(2 * MINUTE, ticks=True)
        let_go(jobs.engine.admin.queues)
        assert queries_of_a_tick(jobs) > usual
        jobs.advance(6 * MINUTE, ticks=True)
        assert jobs.job(job_id).state == "succeeded"
        assert queries_of_a_tick(jobs) == usual


@holds
def test_a_hold_that_begins_and_ends_between_two_ticks_strands_nothing(jobs, hold, let_go):
    for _ in range(2):
        hold(jobs.engine.admin.queues)
        job_id = hold_a_job(jobs)
        let_go(jobs.engine.admin.queues)
        jobs.advance(10 * MINUTE, ticks=True)
        assert jobs.job(job_id).state == "succeeded"


@holds
@pytest.mark.parametrize(
    ("stall", "within"), [(4 * MINUTE, MINUTE), (15 * MINUTE, HOUR), (2 * HOUR, DAY)]
)
def test_a_job_that_a_stalled_worker_holds_late_still_runs(jobs, hold, let_go, stall, within):
    hold(jobs.engine.admin.queues)
    job_id = jobs.send({"job": "send"}, queue="mail")
    worker, stalls = another_process(jobs), [stall]

    def stall_before_holding(name, *args):
        if name == "store.put" and '"held":true' in args[0].data and stalls:
            let_go(jobs.engine.admin.queues)
            jobs.advance(stalls.pop(), ticks=True)

    with intercepting(jobs, stall_before_holding):
        deliver(jobs, receive(jobs, "mail", hide=3 * HOUR), worker)
    assert not stalls
    assert jobs.job(job_id).held
    jobs.stack.clock.sleep(within)
    jobs.tick()
    jobs.drain()
    assert jobs.job(job_id).state == "succeeded"


def test_a_search_that_is_stopped_goes_on_in_the_next_tick(jobs):
    jobs.engine.admin.queues.down()
    ids = {hold_a_job(jobs) for _ in range(5)}
    deploy(jobs, "email")
    for _ in range(6):
        next(jobs.engine.admin.jobs.parking.held_queues.search(), None)
    assert set(waiting(jobs)) == ids


def test_held_jobs_are_released_though_the_search_is_refused(jobs, monkeypatch):
    def refuse(prefix, cursor):
        raise StackError("AWS answered AccessDeniedException.")

    monkeypatch.setattr(jobs.stack.store, "partitions", refuse)
    jobs.engine.admin.queues.down()
    job_id = hold_a_job(jobs)
    jobs.engine.admin.queues.up()
    jobs.advance(2 * MINUTE, ticks=True)
    assert jobs.job(job_id).state == "succeeded"
    assert "searching the index" in jobs.events(Trouble)[0].doing
