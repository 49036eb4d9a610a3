"""Follow-up work that takes longer than one invocation, on a clock that each request moves."""

from collections import Counter

import pytest

from stoker import Retry, StackError, Unique, current_attempt
from stoker.backends.aws.limits import MAX_RECEIVES
from stoker.process.timeouts import Deadline
from tests.support.meddling import Killed, deliver, drain_through_deaths, intercepting, receive


class Function:
    """Delivers as Lambda does: an invocation that reaches its time limit is killed."""

    def __init__(self, jobs):
        self.jobs, self.clock = jobs, jobs.stack.clock
        self.kills = self.most_receives = self.longest = 0
        self.invocations = 0

    def run(self, *, timeout, request, only=("default", "high", "orders.fifo")):
        def take_time(name, *args):
            self.clock.sleep(request)
            if self.clock.now() > deadline:
                raise Killed

        while delivery := self._receive(only):
            began = self.clock.now()
            deadline = began + timeout
            self.invocations += 1
            self.most_receives = max(self.most_receives, delivery.receives)
            try:
                with intercepting(self.jobs, take_time):
                    deliver(self.jobs, delivery, deadline=Deadline(deadline))
            except Killed:
                self.kills += 1
            self.longest = max(self.longest, self.clock.now() - began)

    def _receive(self, queues):
        for queue in queues:
            for delivery in self.jobs.stack.queues.receive(queue, most=1, wait=0, hide=7200):
                return delivery
        return None


@pytest.fixture
def function(jobs):
    return Function(jobs)


@pytest.fixture
def ran():
    return []


@pytest.fixture
def work(app, ran):
    @app.job(queue="high")
    def work(n: int) -> None:
        ran.append(n)

    return work


@pytest.fixture
def adding(app):
    """A call that adds these members to its batch."""
    members = []

    @app.job(retry=Retry(tries=1), timeout=100)
    def load() -> None:
        current_attempt().batch.add(*members)

    return lambda added: members.extend(added) or load.bind()


def positions(jobs):
    return [key for key in jobs.stack.store.records if key.startswith("position:")]


def sends(jobs):
    return Counter(Counter(record.id for record in jobs.dispatched()).values())


@pytest.mark.parametrize("way", ["added", "next link", "link after a batch", "nested link"])
@pytest.mark.parametrize(
    ("kind", "count"), [("plain", 2_100), ("fifo", 300), ("keyed", 150), ("batches", 60)]
)
def test_members_are_sent_once_across_invocations(
    app, jobs, function, work, adding, ran, way, kind, count
):
    keyed = app.job(lambda n: ran.append(n), name="keyed", queue="high", unique=Unique("{n}"))
    make = {
        "plain": work.bind,
        "fifo": work.using(queue="orders.fifo", group="g").bind,
        "keyed": keyed.bind,
        "batches": lambda n: app.batch([work.bind(n)]),
    }[kind]
    members, first = [make(n) for n in range(count)], app.job(lambda: None, name="first").bind()
    then = work.bind(-1)
    {
        "added": lambda: app.batch([adding(members)], then=then),
        "next link": lambda: app.chain(first, app.batch(members), then),
        "link after a batch": lambda: app.chain(app.batch([first]), app.batch(members), then),
        "nested link": lambda: app.chain(first, app.batch([app.batch(members)]), then),
    }[way]().dispatch()

    function.run(timeout=20, request=0.05, only=["default"])
    assert (function.kills, positions(jobs)) == (0, [])
    assert function.invocations > 1
    jobs.finish()
    assert (ran[:-1] if kind == "fifo" else sorted(ran[:-1])) == list(range(count))
    assert ran[-1] == -1
    assert set(sends(jobs)) == {1}
    assert {run.attempt for run in jobs.ran()} == {1}


def test_creating_nodes_stops_and_resumes(app, jobs, function, work, adding, monkeypatch, ran):
    monkeypatch.setattr("stoker.features.workflows.batch_rows.FAN_OUT", 2)
    app.batch([adding(map(work.bind, range(600)))], then=work.bind(600)).dispatch()
    function.run(timeout=20, request=0.05, only=["default"])
    jobs.finish()
    assert (function.kills, sorted(ran), ran[-1]) == (0, list(range(601)), 600)


def test_it_stops_before_its_lease_ends(app, jobs, function, work):
    quick = app.job(lambda: None, name="quick", timeout=5)
    members = map(work.using(queue="orders.fifo").bind, range(100))
    app.chain(quick.bind(), app.batch(members)).dispatch()
    function.run(timeout=900, request=1, only=["default"])
    assert len(jobs.dispatched(work)) == 100
    assert function.longest < 5 + 30 + 5  # The last requests only hand the message on.


def test_requests_of_two_seconds_leave_time_to_stop(app, jobs, function, work, adding):
    app.batch([adding(map(work.using(queue="orders.fifo").bind, range(150)))]).dispatch()
    function.run(timeout=60, request=2, only=["default"])
    assert (function.kills, len(jobs.dispatched(work))) == (0, 150)


@pytest.mark.parametrize("queue", ["default", "orders.fifo"])
def test_resuming_many_times_wears_out_no_message(app, jobs, function, work, adding, queue):
    members = map(work.using(queue="orders.fifo", group="members").bind, range(120))
    batch_id = app.batch([adding(members).using(queue=queue)]).dispatch()
    function.run(timeout=5, request=0.01)
    assert function.invocations > 120 + MAX_RECEIVES
    assert (function.kills, function.most_receives) == (0, 1)
    assert app.progress(batch_id).succeeded == 121


def test_a_batch_that_is_slow_to_send_is_incomplete_only_once_it_stalls(app, jobs, work):
    first = app.job(lambda: None, name="first")
    members = map(work.using(queue="orders.fifo").bind, range(10))
    app.chain(first.bind(), app.batch(members)).dispatch()
    for _ in range(4):
        jobs.stack.clock.sleep(600)
        deliver(jobs, receive(jobs), deadline=Deadline(jobs.stack.clock.now() + 5))
    [batch] = jobs.engine.admin.batches.page().items
    jobs.stack.clock.sleep(1_000)
    assert (batch.state, app.progress(batch.id).state) == ("sending", "incomplete")


@pytest.mark.parametrize(("error", "repeated"), [(StackError("down"), 1), (Killed(), 51)])
def test_an_interruption_repeats_little(app, jobs, work, adding, ran, error, repeated):
    app.batch([adding(map(work.bind, range(2_000)))]).dispatch()
    requests = iter(range(10**6))

    def interrupt(name, *args):
        if name == "queues.send" and next(requests) == 150:
            raise error

    with intercepting(jobs, interrupt):
        drain_through_deaths(jobs)
    assert sorted(ran) == list(range(2_000))
    assert (next(requests), positions(jobs)) == (200 + repeated, [])


def test_a_long_run_of_empty_batches_is_spread_over_deliveries(app, jobs, function, work, ran):
    app.chain(*[app.batch([])] * 300, work.bind(1)).dispatch()
    function.run(timeout=20, request=0.05)
    assert (function.kills, ran) == (0, [1])


def test_stored_calls_follow_a_queue_that_a_deploy_has_removed(app, jobs, ran):
    note = app.job(lambda: ran.append("then"), name="note")
    first = app.job(lambda: None, name="first")
    app.batch([first.bind()], then=note.using(queue="high").bind()).dispatch()
    app._registry.queues = ("default",)
    del jobs.stack.queues.queues["high"]
    jobs.advance(60)
    assert ran == ["then"]


def test_a_report_that_climbs_slowly_is_handed_on(app, jobs, function, work, ran):
    @app.job
    def page(number: int) -> None:
        if number < 20:
            current_attempt().batch.add(page.bind(number + 1))

    app.batch([page.bind(0)], then=work.bind(1)).dispatch()
    function.run(timeout=20, request=0.5)
    assert (function.kills, ran) == (0, [1])
