"""A resident worker on a back end that, like a database, does a whole exchange in one request."""

from collections import Counter
from math import inf
from types import SimpleNamespace

import pytest
from msgspec.structs import replace

from stoker import App, Retry, StackError, current_attempt
from stoker.backends.aws.consumer import SqsConsumer
from stoker.backends.base import FETCH_HIDE, Depth
from stoker.backends.memory import MemoryStack
from stoker.events import JobSucceeded, Looping
from stoker.execution.prefetch import OWN_FOR, fetch_size
from stoker.model.events import Trouble
from stoker.testing import harness
from stoker.testing.driver import HOSTED, START
from stoker.workers.replacement import Launch
from stoker.workers.settings import Settings
from stoker.workers.worker import ResidentWorker
from tests.support.meddling import Killed
from tests.support.operations import shared_state


class Counted:
    def __init__(self, part, requests):
        self._part, self._requests = part, requests

    def __getattr__(self, name):
        self._requests[name] += 1
        return getattr(self._part, name)


class Database(SqsConsumer):
    fetches_ahead = True

    def __init__(self, stack, requests, after_exchange):
        super().__init__(stack.backend, bool, False)
        self._requests, self._after_exchange = requests, after_exchange

    def exchange(self, finished, claim, queues, most=1):
        self._most = most
        result = super().exchange(finished, claim, queues)
        self._requests["exchange"] += 1
        self._requests["renew"] -= claim is not None
        self._after_exchange(finished)
        return result

    def renew(self, renewal):
        self._requests["renew"] += 1
        return super().renew(renewal)

    def _poll_each(self, queues):
        receive = self._backend.queues.receive
        polls = (receive(queue, most=self._most, wait=0, hide=FETCH_HIDE) for queue in queues)
        return next(filter(None, polls), [])


@pytest.fixture
def shop():
    app, stack = App(queues=["default", "low"]), MemoryStack(["default", "low"], START.timestamp())
    shop = SimpleNamespace(stack=stack, requests=Counter(), ran=[], during={}, hooks=[])

    def run(n: int) -> None:
        shop.ran.append((n, current_attempt().number))
        shop.during.pop(n, bool)()

    note = app.job(run, name="note", timeout=120, retry=Retry(tries=2, backoff=1))
    shop.state, shop.untracked = shared_state(), app.job(run, name="u", track=False)

    def work(queues=("default",), **settings):
        settings = Settings(queues=queues, stop_when_empty=True, **settings)
        ResidentWorker(shop.engine, settings, Launch().progress, supervision=shop.state).run()

    def after_exchange(finished):
        if finished and shop.hooks:
            shop.hooks.pop(0)()

    backend = replace(
        stack.backend,
        store=Counted(stack.store, shop.requests),
        queues=Counted(stack.queues, shop.requests),
        consumer=lambda *_: Database(stack, shop.requests, after_exchange),
    )
    with app._connection.connected(backend, HOSTED) as shop.engine:
        shop.app, shop.note, shop.work = app, note, work
        shop.send = lambda count: [note.dispatch(n) for n in range(count)]
        yield shop
    assert not [event for event in stack.telemetry.events if isinstance(event, Trouble)]


def raising(error):
    def fail():
        raise error

    return fail


def first_tries(*numbers):
    return [(n, 1) for n in numbers]


def test_each_job_costs_one_request(shop):
    shop.send(100)
    shop.requests.clear()
    shop.work()
    assert shop.ran == first_tries(*range(100))
    assert len([e for e in shop.stack.telemetry.events if isinstance(e, JobSucceeded)]) == 100
    assert not shop.stack.queues.queues["default"].messages
    # Besides: the controls, the first fetch, two jobs' claims, and the look that finds none.
    assert +shop.requests == {"exchange": 102, "get": 1, "put": 2}


def test_untracked_jobs_are_acknowledged_with_the_next_fetch(shop):
    for n in range(385):
        shop.untracked.dispatch(n)
    shop.requests.clear()
    shop.work()
    assert shop.ran == first_tries(*range(385))
    assert not shop.stack.queues.queues["default"].messages
    fetches = [1, 4, 16, 64, 100, 100, 100, 0, 0]
    assert +shop.requests == {"exchange": len(fetches), "get": 1}


@pytest.mark.parametrize(
    ("ran", "seconds", "size"),
    [(0, 0, 1), (1, 0, 4), (1, 0.011, 1), (1, 3_600, 1), (16, 0.016, 20), (100, 0.001, 100)],
)
def test_a_fetch_is_about_twenty_milliseconds_of_work(ran, seconds, size):
    assert fetch_size(ran, seconds) == size


def test_slow_jobs_are_not_fetched_ahead(shop):
    depths = []

    def be_slow():
        shop.stack.clock.sleep(0.1)
        depths.append(shop.stack.queues.depth("default").in_flight)

    shop.send(5)
    shop.during |= dict.fromkeys(range(5), be_slow)
    shop.work()
    assert depths == [1] * 5


def test_an_urgent_job_goes_ahead_of_a_backlog_of_quick_ones(shop):
    for n in range(20):
        shop.note.using(queue="low").dispatch(n)
    shop.during[10] = lambda: shop.note.dispatch(99)
    shop.work(("default", "low"))
    assert shop.ran == first_tries(*range(11), 99, *range(11, 20))


def test_a_looping_listener_holds_jobs_that_were_already_fetched(shop):
    shop.send(10)
    shop.app.on(Looping)(lambda _: len(shop.ran) < 3)
    shop.work(max_time=60)
    assert shop.ran == first_tries(0, 1, 2)
    assert shop.stack.queues.depth("default") == Depth(7, 0, 0)


def test_the_supervisor_can_see_what_is_finished_and_what_is_unstarted(shop):
    seen = []
    for n in range(5):
        shop.untracked.dispatch(n)
    shop.during[2] = lambda: seen.extend([shop.state.leftovers(inf), shop.state.activity.read()])
    shop.work()
    left, activity = seen
    assert (len(left.finished), activity.number, len(left.unstarted)) == (1, 3, 2)
    assert (shop.state.leftovers(inf), shop.state.activity.read()) == (None, None)


def test_a_death_spends_no_try_of_a_job_that_was_only_fetched(shop):
    ids = shop.send(4)
    shop.during[1] = raising(Killed)
    pipeline = shop.engine.executor.pipeline()
    with pytest.raises(Killed):  # noqa: PT012
        while pipeline.peek(["default"], 0):
            pipeline.run(pipeline.pop())
    assert [shop.engine.admin.jobs.get(job_id) for job_id in ids[2:]] == [None, None]
    shop.stack.clock.sleep(600)
    shop.work()
    assert sorted(shop.ran) == [(0, 1), (1, 1), (1, 2), (2, 1), (3, 1)]


def test_a_death_in_a_listener_spends_no_try_of_the_next_job(shop):
    shop.send(3)
    deaths = [raising(Killed), bool]
    shop.app.on(JobSucceeded)(lambda _: deaths and deaths.pop()())
    pipeline = shop.engine.executor.pipeline()
    with pytest.raises(Killed):  # noqa: PT012
        while pipeline.peek(["default"], 0):
            pipeline.run(pipeline.pop())
    shop.stack.clock.sleep(600)
    shop.work()
    assert shop.ran == first_tries(0, 1, 2)


def test_a_claim_whose_answer_never_arrived_is_undone_when_the_worker_stops(shop):
    shop.send(3)
    shop.hooks.extend([bool, *[raising(StackError("The connection was lost."))] * 1000])
    shop.work(max_jobs=2)
    shop.hooks.clear()
    assert any(isinstance(event, Trouble) for event in shop.stack.telemetry.events)
    shop.stack.telemetry.events.clear()
    shop.stack.clock.sleep(600)
    shop.work()
    assert shop.ran == first_tries(0, 1, 2)


def test_a_worker_that_stops_hands_back_what_it_claimed_and_fetched(shop):
    shop.send(5)
    shop.work(max_jobs=2)
    assert shop.stack.queues.depth("default").waiting == 3
    shop.work()
    assert sorted(shop.ran) == first_tries(*range(5))


def test_a_job_that_is_cancelled_after_it_was_claimed_ahead_is_finalized_by_the_next_worker(shop):
    *_, third = shop.send(3)
    shop.hooks.extend([bool, lambda: shop.engine.admin.jobs.cancel(third)])
    shop.work(max_jobs=2)
    shop.work()
    row = shop.engine.admin.jobs.require(third)
    assert (row.state, row.finalized, shop.ran) == ("cancelled", True, first_tries(0, 1))


def test_a_duplicate_behind_its_original_does_not_run(shop):
    for n in (0, 1, 1, 2):
        shop.note.using(id=f"job-{n}").dispatch(n)
    shop.work()
    assert shop.ran == first_tries(0, 1, 2)
    assert not shop.stack.queues.queues["default"].messages


def test_an_exchange_whose_answer_is_lost_is_repeated(shop):
    shop.send(3)
    shop.hooks.extend([bool, raising(StackError("The connection was lost."))])
    shop.work()
    assert shop.ran == first_tries(0, 1, 2)


def test_a_job_cancelled_while_it_runs_is_finalized_and_the_next_one_runs(shop):
    _, first, _ = shop.send(3)
    shop.during[1] = lambda: shop.engine.admin.jobs.cancel(first)
    shop.work()
    row = shop.engine.admin.jobs.require(first)
    assert (row.state, row.finalized, shop.ran) == ("cancelled", True, first_tries(0, 1, 2))


def test_a_claim_that_has_grown_old_is_given_back(shop):
    shop.send(3)
    shop.hooks.extend([bool, lambda: shop.stack.clock.sleep(600)])
    shop.work()
    assert shop.ran == first_tries(0, 1, 2)


def test_messages_fetched_before_a_slow_job_are_left_to_whoever_has_them_now(shop):
    def be_slow():
        shop.stack.clock.sleep(OWN_FOR)
        shop.engine.executor.leases.hand_back(shop.state.leftovers(inf).unstarted, [])
        assert len(shop.stack.queues.receive("default", most=10, wait=0, hide=600)) == 2

    shop.send(4)
    shop.during[1] = be_slow
    shop.work()
    assert shop.ran == first_tries(0, 1)


def test_a_look_that_a_pause_cut_short_does_not_count_as_finding_nothing():
    app, paused = App(queues=["high", "default"]), []

    @app.job
    def note() -> None: ...

    with harness(app) as jobs:
        pipeline = jobs.engine.executor.pipeline(lambda: paused, thorough=True)
        note.dispatch(), note.dispatch()
        assert pipeline.peek(["high", "default"], 60)
        pipeline.run(pipeline.pop())
        paused.append(True)
        assert not pipeline.peek(["high", "default"], 60)
        pipeline.release()
        paused.clear()
        assert pipeline.peek(["high", "default"], 60)
