from datetime import timedelta

import pytest

from stoker import DispatchError, InvalidCall, Retry, context
from stoker.backends.aws.limits import MESSAGE_BYTES
from stoker.model.events import Trouble
from stoker.model.quotas import NESTING, PAYLOAD_BYTES
from tests.support.dispatching import requests_to, waiting, work
from tests.support.engines import engine_of
from tests.support.local import local_stack

BIG = "é" * 1_000_000


@pytest.fixture
def objects(jobs):
    return jobs.stack.blobs.objects


def nested(depth):
    value = 0
    for _ in range(depth):
        value = [value]
    return value


def test_sixty_megabytes_arrive_and_are_then_removed(jobs, note, objects):
    value = "x" * 60_000_000
    note.dispatch(value)
    assert len(objects) == 1
    jobs.drain()
    assert (note.seen == [value], objects) == (True, {})


@pytest.mark.parametrize("queue", ["default", "orders.fifo"])
def test_no_size_near_the_limit_of_sqs_falls_between_two_ways(jobs, note, queue):
    values = ["x" * (MESSAGE_BYTES - spare) for spare in range(70, 90)]
    for value in values:
        note.using(queue=queue).dispatch(value)
    assert 0 < len(jobs.stack.blobs.objects) < len(values)
    jobs.drain()
    assert note.seen == values


def test_a_payload_lasts_through_parking_failure_and_a_late_retry(app, jobs, objects):
    value, seen = "x" * 5_000_000, []

    @app.job(retry=Retry(tries=1))
    def heavy(text: str):
        seen.append(text == value)
        assert len(seen) > 1

    job_id = heavy.using(delay=timedelta(days=17)).dispatch(value)
    jobs.finish()
    for _ in range(20):
        jobs.advance(timedelta(days=1))
    assert jobs.job(job_id).state == "failed"
    jobs.retry(job_id)
    jobs.drain()
    assert (seen, objects) == ([True, True], {})


def test_a_body_too_big_for_a_row_is_kept_when_it_fails_until_it_is_forgotten(jobs, objects):
    body = "no JSON " * 100_000
    job_id = jobs.send(body)
    jobs.drain()
    assert jobs.engine.admin.jobs.body(jobs.job(job_id)) == body
    jobs.engine.admin.jobs.forget(job_id)
    assert objects == {}


def test_a_cancelled_or_duplicate_call_leaves_no_payload(app, jobs, note, objects):
    app.cancel(note.using(delay=86_400).dispatch(BIG))
    app.cancel(note.dispatch(BIG))
    for _ in range(2):
        note.using(id="once").dispatch(BIG)
    jobs.finish()
    assert (len(note.seen), objects) == (1, {})


def test_the_links_of_a_chain_can_be_large(app, jobs, note, objects):
    app.chain(note.bind(1), note.bind(BIG), app.batch([note.bind(BIG)])).dispatch()
    jobs.finish()
    assert (note.seen == [1, BIG, BIG], objects) == (True, {})


def test_an_orphan_is_swept_only_once_no_message_can_point_to_it(jobs, note, objects):
    jobs.stack.blobs.put("reports/not-ours", b"")
    requests_to(jobs, reject=lambda entry: True)
    with pytest.raises(DispatchError):
        note.dispatch(BIG)
    jobs.advance(timedelta(days=14))
    jobs.tick()
    assert len(objects) == 2
    jobs.advance(timedelta(days=2))
    jobs.tick()
    assert list(objects) == ["reports/not-ours"]


def test_a_pointer_reaches_only_the_payloads_of_its_own_id(jobs, note, objects):
    body = b'{"job": "note", "args": {"value": "read"}}'
    jobs.stack.blobs.put("private/message", body)
    note.using(id="other", delay=86_400).dispatch(BIG)
    [key] = objects.keys() - {"private/message"}
    token = key.rpartition("/")[2]
    pointers = [token, key, f"../job:other/{token}", "private/message", "../../../private/message"]
    for number, pointer in enumerate(pointers):
        jobs.send({"job": "note", "id": number, "stoker": {"payload": pointer}})
    jobs.send({"job": "note", "id": "x/../job:other", "stoker": {"payload": token}})
    jobs.drain()
    jobs.assert_failed(note, error="missing from storage", times=len(pointers) + 1)
    for failure in jobs.failed():
        jobs.engine.admin.jobs.forget(failure.id)
    assert (note.seen, len(objects), jobs.events(Trouble)) == ([], 2, [])


def test_the_producer_refuses_a_call_past_the_size_limit(app, jobs, objects):
    with pytest.raises(InvalidCall, match=f"'a' is .*{PAYLOAD_BYTES:,}"):
        app.call("elsewhere", a="x" * PAYLOAD_BYTES)
    half = "x" * (PAYLOAD_BYTES // 2)
    with pytest.raises(InvalidCall, match=f"{PAYLOAD_BYTES:,}"):
        app.call("elsewhere", a=half, b=half).dispatch()
    assert (objects, waiting(jobs)) == ({}, [])


def test_the_worker_refuses_an_object_past_the_size_limit(jobs, note, objects):
    note.dispatch(BIG)
    jobs.stack.blobs.put(next(iter(objects)), b" " * (PAYLOAD_BYTES + 1))
    jobs.drain()
    assert "larger than" in jobs.failed()[0].error


def test_nesting_up_to_the_limit_travels_also_in_a_workflow(app, jobs, note):
    step = note.bind(nested(NESTING))
    for _ in range(8):
        step = app.batch([app.chain(note.bind(0), step)])
    app.chain(note.bind(0), note.bind(nested(NESTING))).dispatch()
    step.dispatch()
    jobs.finish()
    assert note.seen.count(nested(NESTING)) == 2


@pytest.mark.parametrize("depth", [NESTING + 1, 900, 100_000])
def test_nesting_past_the_limit_is_refused_on_both_sides(app, jobs, note, depth):
    for name in ("note", "elsewhere"):
        with pytest.raises(InvalidCall, match=f"nested more than {NESTING}"):
            app.call(name, value=nested(depth))
    jobs.send('{"job": "note", "args": {"value": ' + "[" * depth + "0" + "]" * depth + "}}")
    jobs.drain()
    assert f"nested more than {NESTING}" in jobs.failed()[0].error


def test_a_value_that_holds_itself_is_refused(note):
    loop = []
    loop.append(loop)
    with pytest.raises(InvalidCall, match="nested"):
        note.bind(loop)


def test_a_large_context_is_refused_on_both_sides(jobs, note):
    with pytest.raises(InvalidCall, match="8,192 bytes"), context(trail="x" * 9_000):
        pass
    jobs.send({"job": "note", "args": [1], "context": {"trail": "x" * 9_000}})
    jobs.drain()
    jobs.assert_failed(note, error="8,192 bytes")


def test_through_the_sdk_a_payload_goes_by_the_bucket(app, note):
    with local_stack(app):
        note.using(id="any / text ✓").dispatch(BIG)
        blobs = engine_of(app)._backend.blobs
        assert len(blobs.listing(after="", most=10)) == 1
        work(app)
        assert (note.seen == [BIG], blobs.listing(after="", most=10)) == (True, [])
