"""A Lambda container that ends itself."""

import json
import sys
from types import SimpleNamespace

import pytest

from stoker import ConfigError, StackError
from stoker.backends.base import Depth
from stoker.events import WorkerStopping
from stoker.handlers import invocation, queue_handler, schedule_handler
from tests.support import shop
from tests.support.engines import queues_of

CONTEXT = SimpleNamespace(memory_limit_in_mb="1000")

CONTAINER = """
import json, sys, types
from stoker.events import WorkerStopping
from stoker.handlers import queue_handler
from tests.support.shop import app

handler = queue_handler(app)
for event in json.loads(sys.argv[1]):
    handler(event, types.SimpleNamespace(memory_limit_in_mb="256"))
    print("returned", flush=True)
"""


class Ended(BaseException):
    pass


def next_event(queues, queue="default", most=1, prefix=""):
    return {
        "Records": [
            {
                "messageId": delivery.message_id,
                "receiptHandle": delivery.receipt,
                "body": delivery.body,
                "eventSourceARN": f"arn:aws:sqs:us-east-1:123456789012:{prefix}{queue}",
            }
            for delivery in queues.receive(queue, most=most, wait=0, hide=720)
        ]
    }


@pytest.fixture
def container(app, jobs, monkeypatch):
    """The app as on Lambda, except that the process raises `Ended` instead of ending."""

    def end(status):
        raise Ended

    monkeypatch.setattr(invocation, "exit_at_once", end)
    monkeypatch.setattr(jobs.engine.executor, "owns_process", True)


@pytest.mark.parametrize(
    "sizes",
    [
        pytest.param([200, 500, 849, 851], id="a leak"),
        pytest.param([900, 900, 901, 949, 951], id="large from the start"),
        pytest.param([990, 200, 851], id="large at first only"),
    ],
)
def test_it_recycles_only_once_it_has_grown_near_its_limit(app, container, monkeypatch, sizes):
    monkeypatch.setattr(invocation, "peak_megabytes", lambda: max(sizes))
    for handler in (queue_handler(app), schedule_handler(app)):
        monkeypatch.setattr(invocation, "megabytes_in_use", iter(sizes).__next__)
        for _ in sizes[:-1]:
            handler({"Records": []}, CONTEXT)
        with pytest.raises(Ended):
            handler({"Records": []}, CONTEXT)


def test_recycling_after_max_jobs_loses_and_repeats_nothing(app, jobs, container, note, ran):
    stumble = app.job(lambda: 1 / 0, name="stumble")
    handler, queues = queue_handler(app, max_jobs=3), jobs.stack.queues
    note.dispatch("a"), note.dispatch("b")
    job_id = stumble.dispatch()
    handler(next_event(queues), None)
    with pytest.raises(Ended):
        handler(next_event(queues, most=2), None)
    assert queues.depth("default").in_flight == 2  # Lambda would have deleted the first.
    jobs.finish()
    assert ran == ["a", "b"]
    assert jobs.job(job_id).tries == 3


def test_an_exit_is_reported_as_deliberate_and_dated_to_its_invocation(app, jobs, container):
    heard, began = [], jobs.now
    app.on(WorkerStopping)(heard.append)
    app.job(lambda: jobs.stack.clock.sleep(20), name="slow").dispatch()
    with pytest.raises(Ended):
        queue_handler(app, max_jobs=1)(next_event(jobs.stack.queues), None)
    assert [(event.replaced, event.invoked_at) for event in heard] == [(True, began)]


def test_a_tick_that_fails_after_a_timeout_still_ends_its_process(
    app, jobs, container, monkeypatch
):
    def fail(*arguments, **options):
        jobs.engine._timeouts.replacement = "A timeout."
        raise StackError("DynamoDB is down.")

    heard = []
    app.on(WorkerStopping)(heard.append)
    monkeypatch.setattr(jobs.engine.scheduler, "tick", fail)
    with pytest.raises(Ended):
        schedule_handler(app)({}, None)
    assert not heard  # This error is a real one, and must not be subtracted.


def test_it_does_not_recycle_while_it_cannot_delete(app, jobs, container, note, monkeypatch):
    def refuse(delivery):
        raise StackError("SQS is down.")

    monkeypatch.setattr(jobs.stack.queues, "delete", refuse)
    note.dispatch("a")
    answer = queue_handler(app, max_jobs=1)(next_event(jobs.stack.queues), None)
    assert answer == {"batchItemFailures": []}


def test_max_jobs_is_checked_at_import(app):
    with pytest.raises(ConfigError, match="max_jobs"):
        queue_handler(app, max_jobs=0)


def test_a_real_process_that_leaks_ends_with_its_job_recorded_and_deleted(site):
    queues = queues_of(shop.app)
    job_ids = [shop.leak.dispatch(1), shop.leak.dispatch(200)]
    events = [next_event(queues, "video", prefix="local-") for _ in job_ids]
    process = site.spawn(sys.executable, "-c", CONTAINER, json.dumps(events))
    assert process.wait(60) == 1
    assert process.output().count("returned") == 1
    assert "of its 256 MB" in process.output()
    assert [site.state(job_id) for job_id in job_ids] == ["succeeded"] * 2
    assert queues.depth("video") == Depth(0, 1, 0)  # The first is Lambda's to delete.
