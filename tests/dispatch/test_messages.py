"""Bodies as producers send them."""

import json
from datetime import date, timedelta
from decimal import Decimal
from pathlib import Path

import pytest

from stoker.events import JobRetrying, MessageIgnored
from stoker.model.events import Trouble

CASES = [
    json.loads(line)
    for line in (Path(__file__).parent / "fixtures/messages.jsonl").read_text().splitlines()
]
DEFAULTS = {"send_invoice": {"channel": "email", "amount": None, "due": None}, "ping": {}}


def cases(outcome):
    chosen = [pytest.param(case, id=case["kind"]) for case in CASES if outcome in case]
    return pytest.mark.parametrize("case", chosen)


@pytest.fixture(autouse=True)
def ran(app, jobs):
    calls = []

    @app.job
    def ping():
        calls.append(("ping", {}))

    @app.job
    def send_invoice(
        invoice_id: int,
        channel: str = "email",
        amount: Decimal | None = None,
        due: date | None = None,
    ):
        assert isinstance(amount, Decimal | None)
        as_text = {"amount": amount and str(amount), "due": due and due.isoformat()}
        calls.append(("send_invoice", {"invoice_id": invoice_id, "channel": channel, **as_text}))

    yield calls
    assert not jobs.events(Trouble)


@cases("runs")
def test_it_runs(jobs, ran, case):
    jobs.send(case["body"])
    jobs.drain()
    assert ran == [(case["runs"], DEFAULTS[case["runs"]] | case["with"])]


@cases("fails")
def test_it_fails_with_its_cause_and_its_body(jobs, ran, case):
    jobs.send(case["body"])
    jobs.finish()
    [failure] = jobs.failed()
    assert [word for word in case["naming"] if word not in failure.error] == []
    assert len(jobs.events(JobRetrying)) == (0 if case["fails"] == "at once" else 2)
    assert jobs.engine.admin.jobs.body(jobs.job(failure.id)) == case["body"]
    assert ran == []


@cases("ignored")
def test_it_is_acknowledged_and_logged(jobs, ran, case):
    jobs.send(case["body"])
    jobs.finish()
    assert len(jobs.events(MessageIgnored)) == 1
    assert (jobs.failed(), ran) == ([], [])


@pytest.mark.parametrize("kind", ["SNS", "EventBridge", "EventBridge through SNS"])
def test_a_wrapper_delivered_twice_makes_one_job_on_each_queue(jobs, kind):
    [body] = [case["body"] for case in CASES if case["kind"] == kind]
    for queue in ("default", "default", "high"):
        jobs.send(body, queue=queue)
    jobs.drain()
    assert [record.queue for record in jobs.ran()] == ["default", "high"]


@pytest.mark.parametrize("seconds", [1, 900, 901, 13 * 3600, 30 * 86400, 5 * 365 * 86400])
def test_at_works_from_plain_json_at_any_distance(jobs, ran, seconds):
    jobs.send({"job": "ping", "at": (jobs.now + timedelta(seconds=seconds)).isoformat()})
    jobs.advance(seconds - 0.5)
    assert ran == []
    jobs.advance(2.5)
    assert len(ran) == 1
    jobs.finish()
    assert len(ran) == 1


def test_at_on_a_fifo_queue_fails_with_the_reason(jobs):
    jobs.send({"job": "ping", "at": "2040-01-01T00:00:00Z"}, queue="orders.fifo")
    jobs.drain()
    jobs.assert_failed("ping", error="FIFO")


def test_a_job_that_a_deploy_brings_meanwhile_runs(app, jobs):
    jobs.send({"job": "newcomer"})
    jobs.drain()
    app.job(lambda: None, name="newcomer")
    jobs.finish()
    jobs.assert_succeeded("newcomer", times=1)
