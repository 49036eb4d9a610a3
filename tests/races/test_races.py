"""Three real processes read the same row of each back end, and then all write it."""

import pytest

from stoker.execution.job import Reply
from tests.races import racing
from tests.races.processes import database_stack, deliver, finish, receive
from tests.races.racing import RACERS, app, ran
from tests.support.engines import admin_of, engine_of, queues_of
from tests.support.local import local_stack

NAMES = ["a", "b", "c"]


@pytest.fixture(scope="module")
def race():
    with racing.racers() as race:
        yield race


@pytest.fixture(params=["aws", "sqlite", "postgres", "redis"])
def services(request):
    ran.clear()
    url = request.param != "aws" and request.getfixturevalue(f"{request.param}_url")
    with database_stack(app, url) if url else local_stack(app) as services:
        yield services


def one_each():
    return [receive(engine_of(app)) for _ in range(RACERS)]


def test_one_of_several_deliveries_claims_a_job(race, services):
    job_id = racing.plain.dispatch("once")
    replies, bodies = race(services, "job", deliver, [receive(engine_of(app))] * RACERS)
    assert bodies == ["once"]
    assert replies.count(Reply.ACKNOWLEDGE) == 1
    assert admin_of(app).jobs.require(job_id).tries == 1


def test_one_of_several_producers_takes_a_unique_key(race, services):
    ids, _ = race(services, "unique", racing.dispatch, [("unique", name) for name in NAMES])
    finish(app, services)
    assert len(set(ids)) == len(ran) == 1
    assert admin_of(app).jobs.require(ids[0]).state == "succeeded"


def test_only_the_last_of_several_debounced_calls_runs(race, services):
    ids, _ = race(services, "debounce", racing.dispatch, [("debounced", name) for name in NAMES])
    finish(app, services)
    rows = {name: admin_of(app).jobs.require(id_) for name, id_ in zip(NAMES, ids, strict=True)}
    assert ran == [max(rows, key=lambda name: rows[name].created)]
    assert sorted(row.state for row in rows.values()) == ["skipped", "skipped", "succeeded"]


@pytest.mark.parametrize(("job", "places"), [("exclusive", 1), ("paired", 2), ("rated", 2)])
def test_a_limit_lets_in_its_number_and_the_rest_spend_no_try(race, services, job, places):
    ids = [app.call(job, name=name).dispatch() for name in NAMES]
    _, bodies = race(services, "limit", deliver, one_each())
    assert len(bodies) == places
    finish(app, services)
    assert sorted(bodies + ran) == NAMES
    assert [admin_of(app).jobs.require(job_id).tries for job_id in ids] == [1] * RACERS


def test_members_that_end_together_complete_their_batch_once(race, services):
    then, last = racing.plain.bind("then"), racing.plain.bind("finally")
    batch = app.batch(map(racing.plain.bind, NAMES), then=then, finally_=last).dispatch()
    _, bodies = race(services, "node", deliver, one_each())
    finish(app, services)
    progress = app.progress(batch)
    assert (progress.state, progress.succeeded) == ("succeeded", RACERS)
    assert (sorted(bodies), sorted(ran)) == (NAMES, ["finally", "then"])


def test_retries_by_hand_at_the_same_moment_run_a_job_once_more(race, services):
    job_id = racing.doomed.dispatch()
    finish(app, services)
    answers, _ = race(services, "job", racing.retry, [(job_id,)] * RACERS)
    finish(app, services)
    assert sorted(answers) == ["refused", "refused", "retried"]
    assert ran == ["doomed", "doomed"]


def test_ticks_at_the_same_moment_send_a_slot_once(race, services):
    services.clock.skip(60 - services.clock.now() % 60)
    minute = (services.clock.now() // 60 + 1) * 60
    race(services, "scheduler", racing.tick, [()] * RACERS)
    assert queues_of(app).depth("default").delayed == 1
    finish(app, services)
    assert [slot.timestamp() for slot in ran] == [minute]
