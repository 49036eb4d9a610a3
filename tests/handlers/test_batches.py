"""Several messages in one invocation, delivered and deleted as Lambda's mapping would."""

from contextlib import suppress
from types import SimpleNamespace

import pytest

from stoker import Retry
from stoker.backends.base import Depth
from stoker.backends.memory.queue_model import MemoryQueue
from stoker.events import WorkerStopping
from stoker.handlers import invocation, queue_handler

VISIBILITY = 720
MEMORY = 1000


class Died(KeyboardInterrupt):
    """The engine records nothing after a `KeyboardInterrupt`, as when its process dies."""


@pytest.fixture(params=["default", "orders.fifo"])
def queue(request):
    return request.param


@pytest.fixture
def invoke(jobs, queue, monkeypatch):
    def end(status):
        raise Died

    monkeypatch.setattr(invocation, "exit_at_once", end)
    monkeypatch.setattr(invocation, "megabytes_in_use", lambda: 1)
    monkeypatch.setattr(jobs.engine.executor, "owns_process", True)
    jobs.stack.queues.queues[queue] = MemoryQueue(queue, batches_groups=True)

    def invoke(handler):
        batch = jobs.stack.queues.receive(queue, most=10, wait=0, hide=VISIBILITY)
        records = [
            {
                "messageId": delivery.message_id,
                "receiptHandle": delivery.receipt,
                "body": delivery.body,
                "eventSourceARN": f"arn:aws:sqs:us-east-1:123456789012:{queue}",
                "attributes": {
                    "MessageGroupId": delivery.group,
                    "ApproximateReceiveCount": delivery.receives,
                },
            }
            for delivery in batch
        ]
        with suppress(Died):
            reply = handler({"Records": records}, SimpleNamespace(memory_limit_in_mb=MEMORY))
            for delivery in batch:
                if {"itemIdentifier": delivery.message_id} not in reply["batchItemFailures"]:
                    jobs.stack.queues.delete(delivery)

    return invoke


@pytest.fixture
def ran():
    return []


@pytest.fixture
def send(app, jobs, queue, ran):
    @app.job(queue=queue, retry=Retry(tries=1))
    def work(name: str) -> None:
        ran.append(name)
        if name == "!":
            raise Died

    return lambda names: [work.dispatch(name) for name in names]


def test_a_death_costs_a_try_only_to_the_job_that_was_running(app, jobs, queue, invoke, send, ran):
    ids = send("a!b")
    invoke(queue_handler(app))
    assert ran == ["a", "!"]
    jobs.stack.clock.sleep(VISIBILITY)
    invoke(queue_handler(app))
    assert ran == ["a", "!", "b"]
    rows = [jobs.job(job_id) for job_id in ids]
    assert [(row.state, row.tries) for row in rows] == [
        ("succeeded", 1),
        ("failed", 1),
        ("succeeded", 1),
    ]
    assert jobs.stack.queues.depth(queue) == Depth(0, 0, 0)


def test_max_jobs_ends_a_batch_and_the_rest_run_in_order(app, jobs, queue, invoke, send, ran):
    send("abcd")
    invoke(queue_handler(app, max_jobs=2))
    assert (ran, jobs.stack.queues.depth(queue)) == (["a", "b"], Depth(2, 0, 0))
    invoke(queue_handler(app))
    assert (ran, jobs.stack.queues.depth(queue)) == (list("abcd"), Depth(0, 0, 0))


def test_a_leak_ends_a_batch_before_memory_runs_out(
    app, jobs, queue, invoke, send, ran, monkeypatch
):
    for measure in ("megabytes_in_use", "peak_megabytes"):
        monkeypatch.setattr(invocation, measure, lambda: 300 * len(ran))
    heard = []
    app.on(WorkerStopping)(heard.append)
    send("abcde")
    invoke(queue_handler(app))
    assert (ran, jobs.stack.queues.depth(queue)) == (["a", "b", "c"], Depth(2, 0, 0))
    assert [event.reason for event in heard] == ["It holds 900 MB of its 1000 MB."]


def test_a_process_that_cannot_be_replaced_runs_its_whole_batch(
    app, jobs, invoke, send, ran, monkeypatch
):
    monkeypatch.setattr(jobs.engine.executor, "owns_process", False)
    send("abc")
    invoke(queue_handler(app, max_jobs=1))
    assert ran == ["a", "b", "c"]
