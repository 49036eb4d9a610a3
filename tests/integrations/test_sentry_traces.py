"""Traces and cron check-ins, with the real Sentry SDK and a transport that keeps what it gets."""

import json
from types import SimpleNamespace

import pytest
import sentry_sdk
from sentry_sdk.transport import Transport

from stoker import ConfigError, Retry, Skip
from stoker.handlers import queue_handler
from stoker.integrations.sentry import monitor
from stoker.model.events import Trouble

CARD = "4242-4242-4242"
HAS_TRANSACTIONS = hasattr(sentry_sdk, "start_transaction")


class Capturing(Transport):
    def __init__(self):
        super().__init__()
        self.waiting, self.sent = [], []

    def capture_envelope(self, envelope):
        self.waiting += envelope.items

    def flush(self, timeout, callback=None):
        self.sent += self.waiting
        self.waiting = []

    def items(self, kind):
        sentry_sdk.flush()
        return [json.loads(item.get_bytes()) for item in self.sent if item.type == kind]

    def root_spans(self):
        """Each as its name, trace, parent and whether it failed, in either version of the SDK."""
        spans = [span for batch in self.items("span") for span in batch["items"]]
        spans += [
            event["contexts"]["trace"] | {"name": event["transaction"]}
            for event in self.items("transaction")
        ]
        return [
            (s["name"], s["trace_id"], s.get("parent_span_id"), "error" in s.get("status", ""))
            for s in spans
        ]


@pytest.fixture
def start():
    def start(dsn="http://key@127.0.0.1:9/1", **options):
        transport = Capturing() if dsn else None
        sentry_sdk.init(dsn, transport=transport, default_integrations=False, **options)
        return transport

    with sentry_sdk.isolation_scope():
        yield start
    sentry_sdk.get_client().close()
    sentry_sdk.get_global_scope().set_client(None)


@pytest.fixture
def sentry(start):
    return start()


def request(**options):
    if HAS_TRANSACTIONS:
        return sentry_sdk.start_transaction(name="request", **options)
    return sentry_sdk.start_span(name="request")


def test_an_error_is_in_its_requests_trace_even_with_tracing_off(app, jobs, sentry):
    failing = app.job(lambda: 1 / 0, name="failing", retry=Retry(tries=2))
    parent = app.job(lambda: failing.using(delay=86_400).dispatch(), name="parent")
    requests = [f"{n:032x}" for n in (1, 2)]
    for trace_id in requests:
        with sentry_sdk.isolation_scope():
            sentry_sdk.continue_trace({"sentry-trace": f"{trace_id}-{'a' * 16}"})
            app.chain(app.job(lambda: None, name=trace_id).bind(), parent.bind()).dispatch()
    jobs.finish()
    traces = [event["contexts"]["trace"]["trace_id"] for event in sentry.items("event")]
    assert sorted(traces) == sorted(requests * 2)
    assert sentry.root_spans() == []


def test_each_attempt_is_a_span_beneath_the_request(app, jobs, start):
    sentry = start(traces_sample_rate=1)

    @app.job(retry=Retry(tries=2))
    def charge(card: str) -> None:
        if len(jobs.ran()) == 1:
            raise KeyError

    with request() as span:
        charge.dispatch(CARD)
    jobs.finish()
    attempts = [("charge", span.trace_id, span.span_id, failed) for failed in (True, False)]
    assert sentry.root_spans()[1:] == attempts
    [error] = sentry.items("event")
    assert error["contexts"]["trace"]["trace_id"] == span.trace_id
    assert CARD.encode() not in b"".join(item.get_bytes() for item in sentry.sent)


def test_a_request_that_was_not_sampled_has_no_sampled_job(jobs, start, note):
    sentry = start(traces_sample_rate=1)
    continued = sentry_sdk.continue_trace({"sentry-trace": f"{'b' * 32}-{'a' * 16}-0"})
    with request(transaction=continued):
        note.dispatch(1)
    jobs.drain()
    assert (note.seen, sentry.root_spans()) == ([1], [])


@pytest.mark.parametrize("header", [None, "nonsense", 7, {"a": 1}])
def test_jobs_that_no_request_sent_do_not_share_a_trace(app, jobs, sentry, header):
    app.job(lambda: 1 / 0, name="failing")
    for _ in range(2):
        jobs.send({"job": "failing", "context": {"sentry-trace": header, "sentry-baggage": header}})
    jobs.drain()
    assert len({event["contexts"]["trace"]["trace_id"] for event in sentry.items("event")}) == 2


def test_without_a_dsn_a_job_carries_no_trace(jobs, start, note):
    start(dsn="")
    note.dispatch(1)
    jobs.drain()
    assert [record.context for record in jobs.succeeded()] == [{}]


def test_a_span_is_sent_when_the_invocation_ends_and_not_after_each_job(app, jobs, start, note):
    sentry = start(traces_sample_rate=1)
    note.dispatch(1)
    jobs.drain()
    assert sentry.sent == []
    record = {"messageId": "m", "body": json.dumps({"job": "note", "args": [2]})}
    queue_handler(app)({"Records": [record]}, SimpleNamespace())
    assert sentry.sent
    assert sentry.waiting == []


def check_ins(sentry):
    """The statuses of each check-in, in order."""
    by_id = {}
    for one in sentry.items("check_in"):
        by_id.setdefault(one["check_in_id"], []).append(one["status"])
    return list(by_id.values())


def test_each_slot_is_one_check_in_however_many_tries_it_takes(app, jobs, sentry, note):
    acts = iter([None, KeyError, None, KeyError, KeyError, Skip])

    @app.job(retry=Retry(tries=2))
    def report() -> None:
        if act := next(acts):
            raise act

    app.schedule("Hourly report", report.bind(), cron="30 * * * *", tz="Europe/Madrid")
    app.schedule("unwatched", note.bind(1), every=3600)
    monitor(app, "Hourly report", checkin_margin=5, max_runtime=20)
    jobs.advance(4 * 3600, ticks=True)
    going = "in_progress"
    expected = [[going, "ok"], [going, going, "ok"], [going, going, "error"], [going, "ok"]]
    assert check_ins(sentry) == expected
    for one in sentry.items("check_in"):
        assert one["monitor_slug"] == "hourly-report"
        assert one["monitor_config"] == {
            "schedule": {"type": "crontab", "value": "30 * * * *"},
            "timezone": "Europe/Madrid",
            "checkin_margin": 5,
            "max_runtime": 20,
        }


def test_a_slot_that_when_declines_is_not_missed(app, jobs, sentry, note):
    app.schedule("sync", note.bind(1), every=7200, when=lambda: False)
    monitor(app, "sync", slug="shop-sync")
    jobs.advance(7200, ticks=True)
    [one] = sentry.items("check_in")
    assert (one["monitor_slug"], one["status"], note.seen) == ("shop-sync", "ok", [])
    assert one["monitor_config"]["schedule"] == {"type": "interval", "value": 120, "unit": "minute"}


def test_a_monitored_schedule_runs_where_sentry_is_not_set_up(app, jobs, note):
    app.schedule("sync", note.bind(1), every=60)
    monitor(app, "sync")
    jobs.advance(60, ticks=True)
    assert note.seen
    assert jobs.events(Trouble) == []


@pytest.mark.parametrize(
    ("name", "options", "problem"),
    [
        ("snyc", {}, "no such schedule.*Did you mean 'sync'"),
        ("fast", {}, "whole minutes, and it runs every 90 s"),
        ("sync", {"slug": "Not a slug"}, "give it a slug"),
        ("sync", {"slug": "first"}, "another schedule has the slug 'first'"),
        ("first", {"slug": "again"}, "has a monitor already"),
        ("sync", {"max_run_time": 1}, "no option 'max_run_time'"),
        ("sync", {"max_runtime": 0}, "max_runtime must be"),
    ],
)
def test_a_monitor_that_could_not_work_is_refused(app, note, name, options, problem):
    for schedule, every in (("first", 60), ("sync", 60), ("fast", 90)):
        app.schedule(schedule, note.bind(1), every=every)
    monitor(app, "first")
    with pytest.raises(ConfigError, match=problem):
        monitor(app, name, **options)
