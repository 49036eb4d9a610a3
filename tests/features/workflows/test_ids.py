"""Dispatching a chain or a batch again: by a chosen id, or from `DispatchError.unsent`."""

from datetime import timedelta
from itertools import count
from uuid import UUID

import pytest

from stoker import DispatchError, InvalidCall, Retry, StackError, context, current_attempt
from tests.support.meddling import counting, dying_at, intercepting, outage


@pytest.fixture
def ran():
    return []


@pytest.fixture
def step(app, ran):
    @app.job(retry=Retry(tries=1))
    def step(name: int | str) -> None:
        ran.append(name)
        if name == "bad":
            raise ValueError

    return step.bind


@pytest.fixture(params=["batch", "chain", "chain from a batch"])
def make(request, app, step):
    """Makes a workflow that runs these steps and then "end"."""

    def make(*names, **options):
        members, end = list(map(step, names)), step("end")
        if request.param == "batch":
            return app.batch(members, then=end, **options)
        links = members if request.param == "chain" else [app.batch(members)]
        return app.chain(*links, end, **options)

    return make


def test_a_job_that_is_retried_sends_its_workflow_once(app, jobs, make, ran):
    @app.job(retry=Retry(tries=3, backoff=600))
    def begin() -> None:
        make("a", "b", id=current_attempt().job_id + ":steps").dispatch()
        if current_attempt().number < 3:
            raise ValueError

    begin.dispatch()
    jobs.finish()
    jobs.assert_ran(begin, times=3)
    assert (ran, len(jobs.dispatched("step"))) == (["a", "b", "end"], 3)


@pytest.mark.parametrize("name", [0, UUID(int=7), "é/ \n" * 256, "a.0"], ids=lambda n: ascii(n)[:9])
def test_any_id_that_a_job_can_have_will_do(app, jobs, step, ran, name):
    app.batch(map(step, range(101)), id="a").dispatch()
    assert app.batch(map(step, range(101)), then=step("end"), id=name).dispatch() == str(name)
    jobs.finish()
    assert (len(ran), ran[-1]) == (203, "end")
    assert app.progress(name).succeeded == app.progress("a").succeeded == 101


@pytest.mark.parametrize("name", ["", "x" * 1025, 1.5, "\ud800"], ids=lambda n: ascii(n)[:9])
def test_a_bad_id_is_refused(make, name):
    with pytest.raises(InvalidCall, match=r"^id "):
        make("a", id=name)


def test_a_workflow_within_another_takes_no_id(app, make):
    with pytest.raises(InvalidCall, match="takes no id"):
        app.batch([make("a", id="x")])


@pytest.mark.parametrize("has_run", [False, True])
def test_the_same_id_with_other_members_is_refused(jobs, make, ran, has_run):
    make("a", "b", id="x").dispatch()
    if has_run:
        jobs.finish()
    with pytest.raises(InvalidCall, match=r"'x' belongs to .* other members"):
        make("a", "c", id="x").dispatch()
    jobs.finish()
    assert ran == ["a", "b", "end"]


def test_a_chain_cannot_take_the_id_of_a_job(app, jobs, step):
    step("a").using(id="x").dispatch()
    jobs.finish()
    with pytest.raises(InvalidCall, match="belongs to another job"):
        app.chain(step("a"), step("b"), id="x").dispatch()


def test_the_order_of_members_matters_only_until_all_are_sent(app, jobs, step, ran):
    forwards, backwards = (app.batch(map(step, names), id="x") for names in ("ab", "ba"))
    with outage(jobs, "queues"), pytest.raises(DispatchError):
        forwards.dispatch()
    with pytest.raises(InvalidCall, match="another order"):
        backwards.dispatch()
    forwards.dispatch()
    backwards.dispatch()
    jobs.finish()
    assert ran == ["a", "b"]


def test_only_the_missing_members_are_sent_again(app, jobs, step, ran):
    requests = count()

    def fail_two(name, *args):
        if name == "queues.send" and next(requests) in (3, 7):
            raise StackError("down")

    with intercepting(jobs, fail_two), pytest.raises(DispatchError):
        app.batch(map(step, range(250)), then=step("end"), id="x").dispatch()
    jobs.finish()
    with counting(jobs) as calls:
        app.batch(map(step, range(250)), then=step("end"), id="x").dispatch()
    jobs.finish()
    assert (calls["queues.send"], sorted(ran[:-1]), ran[-1]) == (2, list(range(250)), "end")


def test_a_dispatch_that_dies_at_any_request_is_completed_by_the_next(jobs, make, ran):
    for request in count():
        ran.clear()
        with dying_at(jobs, request) as died:
            make("a", "b", id=request).dispatch()
        jobs.finish()
        make("a", "b", id=request).dispatch()
        jobs.finish()
        assert ran == ["a", "b", "end"]
        if not died:
            break


def test_an_id_is_free_again_once_the_retention_has_passed(jobs, make, ran):
    for share in (0.9, 0.2, 1.1, 15, 0):
        make("a", id="x").dispatch()
        jobs.advance(share * jobs.stack.backend.limits.retention)
    assert ran == ["a", "end"] * 4


def test_an_id_is_not_free_while_its_chain_goes_on(app, jobs, step, ran):
    for _ in range(2):
        app.chain(step("a"), step("b").using(delay=timedelta(days=200)), id="x").dispatch()
        jobs.advance(timedelta(days=150))
    assert ran == ["a", "b"]


def test_a_pruned_batch_leaves_nothing_in_the_way_of_its_id(app, jobs, step, ran):
    for _ in range(2):
        app.batch([step("bad")], finally_=step("bad"), id="x").dispatch()
        jobs.advance(timedelta(days=20))
        assert jobs.engine.admin.batches.prune(jobs.stack.clock.now()) == 1
    assert len({failure.id for failure in jobs.failed()}) == 4


@pytest.mark.parametrize("service", ["queues", ""], ids=["queues", "everything"])
def test_a_held_workflow_that_fails_to_send_is_unsent(app, jobs, make, step, ran, service):
    with (  # noqa: PT012
        outage(jobs, service),
        pytest.raises(DispatchError) as raised,
        context(tenant="acme"),
        app.after_commit(),
    ):
        name = make("a", "b").dispatch()
        step("lone").dispatch()
    assert app.dispatch_many(raised.value.unsent) == 2
    assert raised.value.unsent[0].dispatch() == name
    jobs.finish()
    assert sorted(ran) == ["a", "b", "end", "lone"]
    assert all(run.context == {"tenant": "acme"} for run in jobs.ran())


def test_a_workflow_that_fails_to_send_is_unsent(app, jobs, make, ran):
    with outage(jobs, "queues"), pytest.raises(DispatchError) as first:
        make("a").dispatch()
    with outage(jobs, "queues"), pytest.raises(DispatchError) as second:
        app.dispatch_many(first.value.unsent)
    app.dispatch_many([*first.value.unsent, *second.value.unsent])
    jobs.finish()
    assert ran == ["a", "end"]


def test_dispatch_many_keeps_a_fifo_group_in_order_around_a_workflow(app, jobs, step, ran):
    a, b, c = (step(name).using(queue="orders.fifo") for name in "abc")
    app.dispatch_many([a, app.chain(b), c])
    jobs.finish()
    assert ran == ["a", "b", "c"]


def test_dispatch_many_stops_asking_during_an_outage(app, jobs, step):
    asked = []

    def down(name, *args):
        asked.append(name)
        raise StackError("down")

    with intercepting(jobs, down), pytest.raises(DispatchError) as raised:
        app.dispatch_many(app.chain(step(n), step("end")) for n in range(50))
    assert (len(raised.value.unsent), len(asked)) == (50, 10)
