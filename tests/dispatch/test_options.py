"""Delays, groups, routes, ids, context, and calls by name."""

import io
import json
from datetime import datetime, timedelta
from decimal import Decimal

import pytest
from aws_lambda_powertools import Logger

from stoker import App, ConfigError, InvalidCall, Retry, context, current_attempt
from stoker.backends.base import Outgoing
from stoker.events import JobSucceeded
from stoker.telemetry.log import line_for
from stoker.testing import harness
from stoker.testing.driver import HOSTED
from tests.support.dispatching import waiting

TEXTS = ["plain", "two words", "東京 🦊", "a\nb\0", "x" * 1024, "x" * 1023 + "y", "../#?", "~", " "]
TRACE = "00-4bf92f3577b34da6a3ce929d0e0e4736-00f067aa0ba902b7-01"


@pytest.mark.parametrize("delay", [900, 901, 30 * 86_400])
def test_a_delayed_job_runs_once_within_two_seconds_of_its_time(app, jobs, delay):
    times = []
    job = app.job(lambda: times.append(jobs.now), name="late")
    jobs.advance(17.3)
    due = jobs.now + timedelta(seconds=delay)
    job.using(delay=delay).dispatch()
    jobs.advance(max(delay - 3_600, 0))
    jobs.advance(7_200, ticks=True)
    [ran] = times
    assert due <= ran <= due + timedelta(seconds=2)


def test_links_of_a_workflow_keep_a_fractional_delay(app, jobs, note):
    app.chain(note.bind(0.5), note.using(delay=1.5).bind(2.5)).dispatch()
    jobs.advance(1)
    assert note.seen == [0.5]
    jobs.advance(2)
    assert note.seen == [0.5, 2.5]


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ({"at": datetime(2040, 1, 1)}, "no time zone"),  # noqa: DTZ001
        ({"delay": -1}, "0 or more"),
        ({"dely": 1}, "Did you mean 'delay'"),
        ({"queue": "hihg"}, "Did you mean 'high'"),
        ({"id": ""}, "1 to 1024"),
        ({"group": "x" * 1025}, "1 to 1024"),
        ({"queue": "orders.fifo", "delay": 5}, "FIFO queue takes no delay"),
        ({"queue": "orders.fifo", "at": datetime.fromisoformat("2040-01-01T00:00Z")}, "FIFO"),
    ],
)
def test_a_wrong_option_is_refused(jobs, note, options, complaint):
    with pytest.raises(InvalidCall, match=complaint):
        note.using(**options).dispatch(1)


def test_a_fifo_group_keeps_its_order_through_a_retry_and_holds_no_other(app, jobs):
    starts = []

    @app.job(queue="orders.fifo")
    def step(name: str):
        starts.append(name)
        assert starts != ["A1"]

    for name in ("A1", "A2", "B1"):
        step.using(group=name[0]).dispatch(name)
    jobs.drain()
    assert starts == ["A1", "B1"]
    jobs.finish()
    assert starts == ["A1", "B1", "A1", "A2"]


def test_a_fifo_group_goes_on_after_a_job_fails_for_good(app, jobs):
    job = app.job(lambda n: 1 / n, name="divide", queue="orders.fifo")
    app.dispatch_many(job.using(group="g").bind(n) for n in (0, 1, 1))
    jobs.finish()
    assert [record.args["n"] for record in jobs.ran()] == [0, 0, 0, 1, 1]


@pytest.mark.parametrize("queue", ["default", "orders.fifo"])
def test_any_text_is_a_group_and_an_id_of_its_own(jobs, note, queue):
    for text in TEXTS * 2:
        assert note.using(queue=queue, group=text, id=text).dispatch(text) == text
    assert len({entry.group for entry in waiting(jobs, queue)}) == len(TEXTS)
    jobs.drain()
    assert note.seen == TEXTS
    assert {jobs.job(text).state for text in TEXTS} == {"succeeded"}


def test_a_fair_group_survives_parking(jobs, note):
    note.using(group="tenant-7", delay=3_600).dispatch(1)
    jobs.advance(3_500)
    assert [entry.group for entry in waiting(jobs)] == ["tenant-7"]


def test_the_queue_comes_from_the_call_then_the_job_then_the_first_route():
    routes = {"mail_urgent": "high", "mail_*": "mail"}
    app = App(queues=["default", "high", "mail"], routes=routes)
    own = app.job(lambda: None, name="mail_own", queue="default")
    digest = app.job(lambda: None, name="mail_digest")
    calls = [digest.bind(), own.bind(), digest.using(queue="high").bind()]
    calls += [app.call(name) for name in ("mail_urgent", "mail_elsewhere", "other")]
    with harness(app) as jobs:
        app.dispatch_many(calls)
    queues = [record.queue for record in jobs.dispatched()]
    assert queues == ["mail", "default", "high", "high", "mail", "default"]


def test_a_route_to_no_queue_is_refused():
    with pytest.raises(ConfigError, match="no queue 'mail'"):
        App(routes={"*": "mail"})


@pytest.mark.parametrize(
    "options", [{}, {"delay": 60}, {"delay": 86_400}, {"queue": "orders.fifo"}], ids=str
)
def test_one_id_makes_one_job(jobs, note, options):
    once = note.using(id=7, **options)
    assert once.dispatch(1) == once.dispatch(1) == "7"
    jobs.finish()
    jobs.advance(timedelta(days=10))
    once.dispatch(1)
    jobs.finish()
    assert (note.seen, jobs.failed()) == ([1], [])


@pytest.mark.parametrize("options", [{}, {"delay": 86_400}], ids=str)
def test_an_id_used_for_another_call_is_recorded_as_failed(jobs, note, options):
    note.using(id="taken", **options).dispatch(1)
    note.using(id="taken", **options).dispatch(2)
    jobs.finish()
    assert note.seen == [1]
    jobs.assert_failed(note, error="belongs to another", times=1)
    jobs.retry(jobs.failed()[0].id)
    jobs.finish()
    assert note.seen == [1, 2]


def test_a_call_is_the_same_in_any_spelling(app, jobs):
    @app.job
    def bill(invoice_id: int, channel: str = "email"): ...

    bill.using(id="b").dispatch(7)
    jobs.send({"Job": "Bill", "ID": "b", "Args": {"InvoiceID": "7", "Channel": "email"}})
    jobs.drain()
    assert (len(jobs.ran()), jobs.failed()) == (1, [])


def test_a_job_that_dispatches_itself_is_stopped_at_max_depth():
    app = App(max_depth=5)
    again = app.job(lambda: again.dispatch(), name="again")
    with harness(app) as jobs:
        again.dispatch()
        jobs.finish()
    jobs.assert_succeeded(again, times=6)
    jobs.assert_failed(again, error="max_depth=5", times=1)


def test_links_retries_callbacks_and_long_delays_add_no_depth():
    app = App(max_depth=1, retry=Retry(tries=5))

    @app.job
    def poll(left: int):
        assert current_attempt().number == 4
        if left:
            poll.using(delay=60).dispatch(left - 1)

    with harness(app) as jobs:
        last = app.batch([poll.bind(0)], then=poll.bind(5))
        app.chain(*[poll.bind(0)] * 5, last).dispatch()
        jobs.finish()
    jobs.assert_succeeded(poll, times=12)


def test_context_reaches_the_job_its_log_lines_and_its_children(app, jobs, note):
    lines = io.StringIO()
    logger = Logger(service="test-context", stream=lines)

    @app.job
    def parent():
        logger.info("working")
        with context(step="child"):
            note.using(delay=86_400).dispatch(1)
        app.chain(note.bind(2), app.batch([note.bind(3)], then=note.bind(4))).dispatch()

    with context(request_id="r-1"), context(tenant=7):
        parent.dispatch()
    note.dispatch("unrelated")
    jobs.finish()
    given = {"request_id": "r-1", "tenant": 7}
    assert {record.args["value"]: record.context for record in jobs.ran(note)} == {
        "unrelated": {},
        1: given | {"step": "child"},
        **dict.fromkeys((2, 3, 4), given),
    }
    assert json.loads(lines.getvalue())["context"] == given
    assert line_for(jobs.events(JobSucceeded)[0]).fields["context"] == given


@pytest.mark.parametrize("carrier", ["context", "attribute"])
def test_a_traceparent_passes_through_a_long_wait_to_children(app, jobs, note, carrier):
    app.job(lambda: note.dispatch(1), name="parent")
    trace = {"traceparent": TRACE}
    message = {"job": "parent", "at": "2030-02-01T00:00:00Z"}
    body = json.dumps(message | {"context": trace} if carrier == "context" else message)
    attributes = trace if carrier == "attribute" else {}
    jobs.stack.queues.add("default", Outgoing(body=body, attributes=attributes))
    jobs.finish()
    assert [record.context for record in jobs.ran()] == [trace, trace]
    assert TRACE in repr(line_for(jobs.events(JobSucceeded)[1]))


def test_a_producer_dispatches_by_name_without_the_jobs_code(app, jobs):
    @app.job(unique="{customer}")
    def charge(customer: int, amount: Decimal, job: str = ""): ...

    producer = App()
    with producer._connection.connected(jobs.stack.backend, HOSTED):
        call = producer.call("charge", customer=1, amount=Decimal("0.10"), job="j")
        call.using(delay=86_400).dispatch()
        producer.call("charge", customer="x", amount=1).dispatch()
    jobs.finish()
    jobs.assert_succeeded(charge.bind(1, Decimal("0.10"), "j"), times=1)
    jobs.assert_failed(charge, error="'customer'", times=1)


def test_a_call_by_name_is_checked_as_far_as_it_can_be(app, note):
    with pytest.raises(InvalidCall, match="Did you mean 'value'"):
        app.call("note", valeu=1)
    with pytest.raises(InvalidCall, match="'ratio' contains NaN"):
        app.call("elsewhere", ratio=[float("nan")])
