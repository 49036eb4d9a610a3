"""The real OpenTelemetry SDK, with its in-memory exporter."""

import asyncio
import json
import sqlite3
import threading
import time
from types import SimpleNamespace

import pytest
from opentelemetry import baggage, trace
from opentelemetry import context as contexts
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor, SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from opentelemetry.trace import SpanKind, StatusCode
from sqlalchemy import create_engine, text
from sqlalchemy.orm import sessionmaker

from stoker import App, DispatchError, Fail, Release, Retry, Skip, StackError, context, steps
from stoker.backends.base import Outgoing
from stoker.execution import tracing
from stoker.handlers import queue_handler, schedule_handler
from stoker.integrations.sqlalchemy import install
from stoker.model.quotas import CONTEXT_BYTES
from stoker.outbox import sweeps
from tests.support.dispatching import work

CARD = "4242-4242-4242"
TRACE_ID, SPAN_ID = 0x4BF92F3577B34DA6A3CE929D0E0E4736, 0x00F067AA0BA902B7
TRACEPARENT = f"00-{TRACE_ID:032x}-{SPAN_ID:016x}-01"
NEVER = 3_600_000


class Traces:
    def __init__(self, processor):
        self.exporter, self.provider = InMemorySpanExporter(), TracerProvider()
        self.provider.add_span_processor(processor(self.exporter))
        self.span = self.provider.get_tracer("test").start_as_current_span

    def named(self, prefix=""):
        return [span for span in self.exporter.get_finished_spans() if span.name.startswith(prefix)]

    def ancestry(self, span):
        by_id = {one.context.span_id: one for one in self.named()}
        above = span.parent and by_id[span.parent.span_id]
        return [*self.ancestry(above), span.name] if above else [span.name]


@pytest.fixture
def processor():
    return SimpleSpanProcessor


@pytest.fixture
def traces(monkeypatch, processor):
    traces = Traces(processor)
    monkeypatch.setattr(trace, "_TRACER_PROVIDER", traces.provider)  # The API sets it only once.
    yield traces
    traces.provider.shutdown()


batched = pytest.mark.parametrize(
    "processor", [lambda to: BatchSpanProcessor(to, schedule_delay_millis=NEVER)], ids=["batched"]
)
FROM_REQUEST = ["request", "send default", "process default"]


def links(span):
    return [link.context.span_id for link in span.links]


def invoke(app, seconds=120, **record):
    record = {"messageId": "m", "body": json.dumps({"job": "job"}), **record}
    lambda_context = SimpleNamespace(get_remaining_time_in_millis=lambda: seconds * 1000)
    return queue_handler(app)({"Records": [record]}, lambda_context)["batchItemFailures"]


@pytest.mark.parametrize("is_async", [False, True])
@pytest.mark.parametrize("track", [True, False])
def test_a_request_leads_to_its_job_and_to_the_jobs_own_spans(app, jobs, traces, track, is_async):
    def query():
        with traces.span("query"):
            pass

    async def query_async():
        await asyncio.to_thread(query)

    job = app.job(query_async if is_async else query, name="job", track=track)
    with traces.span("request"):
        job_id = asyncio.run(job.dispatch_async()) if is_async else job.dispatch()
    jobs.drain()

    send, _, inner, process = traces.named()
    assert traces.ancestry(inner) == [*FROM_REQUEST, "query"]
    assert (send.kind, process.kind) == (SpanKind.PRODUCER, SpanKind.CONSUMER)
    assert links(process) == [send.context.span_id]
    common = {
        "messaging.system": "stoker",
        "messaging.destination.name": "default",
        "messaging.message.id": job_id,
        "stoker.job": "job",
    }
    operation = ("messaging.operation.name", "messaging.operation.type")
    assert send.attributes == common | dict.fromkeys(operation, "send")
    result = {"stoker.attempt": 1, "stoker.outcome": "success"}
    assert process.attributes == common | dict.fromkeys(operation, "process") | result
    assert not trace.get_current_span().get_span_context().is_valid


@pytest.mark.parametrize("size", [1, 2_000_000], ids=["small", "large"])
def test_each_attempt_has_a_span_after_long_waits_and_a_retry_by_hand(app, jobs, traces, size):
    @app.job(retry=Retry(tries=2, backoff=86_400))
    def charge(card: str, padding: str) -> None:
        raise ValueError(f"bad card {card}")

    charge.on_failure(lambda failure, card, padding: None)
    with traces.span("request"):
        job_id = charge.using(delay=30 * 86_400).dispatch(CARD, "x" * size)
    jobs.finish()
    jobs.retry(job_id)
    jobs.drain()

    attempts, [hook] = traces.named("process"), traces.named("on_failure")
    assert [span.attributes["stoker.attempt"] for span in attempts] == [1, 2, 1]
    assert [traces.ancestry(span) for span in attempts] == [FROM_REQUEST] * 3
    assert traces.ancestry(hook) == ["request", "send default", "on_failure default"]
    assert {span.attributes["error.type"] for span in attempts} == {"ValueError"}
    exported = "".join(span.to_json() for span in traces.named())
    assert CARD not in exported
    assert "bad card" not in exported


@pytest.mark.parametrize(
    ("act", "outcome", "error"),
    [
        (Release(5), "release", None),
        (Skip(CARD), "skip", None),
        (Fail(CARD), "fail", "Fail"),
        (None, "timeout", "timeout"),
    ],
    ids=str,
)
def test_only_a_failure_is_an_error(run, traces, act, outcome, error):
    def job():
        if act:
            raise act
        time.sleep(60)

    run(job, timeout=60 if act else 0.1)
    [span] = traces.named("process")
    assert span.attributes["stoker.outcome"] == outcome
    assert span.attributes.get("error.type") == error
    assert span.status.status_code is (StatusCode.ERROR if error else StatusCode.UNSET)
    assert CARD not in span.to_json()


def test_each_run_of_a_resumable_job_has_a_span(app, jobs, traces):
    job = app.job(lambda: steps.sleep("rest", 86_400), name="job", resumable=True)
    with traces.span("request"):
        job.dispatch()
    jobs.finish()
    runs = traces.named("process")
    assert [span.attributes["stoker.outcome"] for span in runs] == ["suspended", "success"]
    assert [traces.ancestry(span) for span in runs] == [FROM_REQUEST] * 2


def test_a_job_that_a_job_dispatches_is_beneath_that_attempt(app, jobs, traces, note):
    with traces.span("request"):
        app.job(lambda: note.dispatch(1), name="parent").dispatch()
    jobs.drain()
    assert traces.ancestry(traces.named("process")[1]) == FROM_REQUEST + FROM_REQUEST[1:]


def test_every_part_of_a_workflow_is_in_the_trace(app, jobs, traces, note):
    members = [note.bind(2), app.chain(note.bind(3), note.bind(4).using(delay=86_400))]
    batch = app.batch(members, then=note.bind(5), finally_=note.bind(6))
    failing = app.job(lambda: 1 / 0, name="failing").bind()
    with traces.span("request"):
        chain_id = app.chain(note.bind(1), batch, failing, catch=note.bind(7)).dispatch()
    jobs.finish()
    assert sorted(note.seen) == [1, 2, 3, 4, 5, 6, 7]
    paths = [traces.ancestry(span) for span in traces.named("process")]
    assert paths == [["request", "send", "process default"]] * 8
    [send] = traces.named("send")
    assert send.attributes["stoker.workflow"] == "chain"
    assert send.attributes["messaging.message.id"] == chain_id


def test_a_bulk_dispatch_is_one_span(app, jobs, traces, note):
    with traces.span("request"):
        app.dispatch_many(note.bind(n) for n in range(12))
    jobs.drain()
    [send] = traces.named("send")
    assert send.attributes["messaging.batch.message_count"] == 12
    assert [links(span) for span in traces.named("process")] == [[send.context.span_id]] * 12


def test_a_transaction_item_and_a_held_dispatch_keep_their_own_traces(app, jobs, traces, note):
    with app.after_commit(), traces.span("request"):
        note.dispatch(1)
        item = note.bind(2).transaction_item()
    with traces.span("another request"):
        jobs.commit(item)
        jobs.tick()
    jobs.finish()
    assert [traces.ancestry(span) for span in traces.named("process")] == [FROM_REQUEST] * 2


@pytest.mark.parametrize("way", ["outbox", "same database", "dispatch_in"])
def test_a_dispatch_that_commits_with_the_data_keeps_its_trace(
    traces, sqlite_url, tmp_path, monkeypatch, way
):
    app = App(backend=sqlite_url)
    job, engine = app.job(lambda: None, name="job"), app._connection.engine
    url = f"sqlite:///{tmp_path}/shop.db" if way == "outbox" else sqlite_url
    Session = sessionmaker(create_engine(url))
    install(app, Session)

    def down(*_):
        raise StackError("The back end is down.")

    with monkeypatch.context() as outage, traces.span("request"):
        outage.setattr(type(engine._backend.queues), "send", down)
        if way == "dispatch_in":
            with sqlite3.connect(tmp_path / "jobs.db") as connection:
                job.bind().dispatch_in(connection)
            connection.close()
        else:
            with Session.begin() as session:
                session.execute(text("create table orders (id int)"))
                session.execute(text("insert into orders values (1)"))
                job.dispatch()
            sweeps.finish_sweeps()
    if way == "outbox":
        with Session.begin() as session:
            session.execute(text("update stoker_outbox set due = 0"))
        with traces.span("tick"):
            list(app._connection.outbox.sweep(engine))
    work(app)
    assert [traces.ancestry(span) for span in traces.named("process")] == [FROM_REQUEST]


def test_a_send_that_fails_is_an_error_and_sending_it_again_keeps_the_trace(
    jobs, traces, note, monkeypatch
):
    def down(*_):
        raise StackError(CARD)

    with monkeypatch.context() as outage, traces.span("request"):
        outage.setattr(jobs.stack.queues, "send", down)
        with pytest.raises(DispatchError) as caught:
            note.dispatch(1)
    [failed] = traces.named("send")
    assert failed.attributes["error.type"] == "DispatchError"
    assert CARD not in failed.to_json()
    caught.value.unsent[0].dispatch()
    jobs.drain()
    assert traces.ancestry(traces.named("process")[0]) == FROM_REQUEST


@pytest.mark.parametrize("carrier", ["attribute", "message", "context"])
def test_a_traceparent_from_elsewhere_is_the_parent(app, jobs, traces, carrier):
    job, given = app.job(lambda: None, name="job"), {"traceparent": TRACEPARENT}
    if carrier == "context":
        with traces.span("request"), context(**given):
            job.dispatch()
    else:
        body = {"job": "job", "at": "2030-02-01T00:00:00Z"}
        body |= {"context": given} if carrier == "message" else {}
        attributes = given if carrier == "attribute" else {}
        jobs.stack.queues.add("default", Outgoing(body=json.dumps(body), attributes=attributes))
    jobs.finish()
    [span] = traces.named("process")
    assert (span.context.trace_id, span.parent.span_id) == (TRACE_ID, SPAN_ID)


@pytest.mark.parametrize("value", ["", "00-nonsense", 7, None, ["a"], {"a": 1}])
def test_a_malformed_traceparent_starts_a_new_trace(jobs, traces, note, value):
    given = {"traceparent": value, "tracestate": value}
    jobs.send({"job": "note", "args": [1], "context": given})
    jobs.drain()
    assert note.seen == [1]
    assert [traces.ancestry(span) for span in traces.named()] == [["process default"]]


def test_the_sampling_decision_and_the_trace_state_travel_but_baggage_does_not(jobs, traces, note):
    state = trace.TraceState([("vendor", "x")])
    unsampled = trace.NonRecordingSpan(
        trace.SpanContext(TRACE_ID, SPAN_ID, True, trace.TraceFlags(0), state)
    )
    token = contexts.attach(baggage.set_baggage("card", CARD))
    with trace.use_span(unsampled):
        note.dispatch(1)
    contexts.detach(token)
    jobs.drain()
    [record] = jobs.ran()
    assert record.context.pop("traceparent").startswith(f"00-{TRACE_ID:032x}-")
    assert record.context == {"tracestate": "vendor=x"}
    assert traces.named() == []


def test_a_full_context_loses_its_trace_and_not_its_job(jobs, traces, note):
    with context(padding="x" * (CONTEXT_BYTES - 20)):
        note.dispatch(1)
    jobs.drain()
    assert note.seen == [1]
    assert traces.named("process")[0].parent is None


def test_each_slot_of_a_schedule_starts_a_trace(app, jobs, traces, note):
    with traces.span("import"):
        app.schedule("often", note.bind(1), every=60)
    jobs.advance(180, ticks=True)
    slots = traces.named("process")
    assert len({span.context.trace_id for span in slots}) == len(slots) > 1
    assert {span.attributes["stoker.schedule"] for span in slots} == {"often"}


def test_a_broken_sampler_costs_no_job(jobs, traces, note, caplog):
    def broken(*_, **__):
        raise ValueError(CARD)

    traces.provider.sampler = SimpleNamespace(should_sample=broken)
    note.dispatch(1)
    jobs.drain()
    jobs.assert_succeeded(note, times=1)
    assert "ValueError while" in caplog.text
    assert CARD not in caplog.text
    assert not trace.get_current_span().get_span_context().is_valid


def test_the_invocation_and_the_x_ray_header_are_linked(app, jobs, traces):
    app.job(lambda: None, name="job")
    header = "Root=1-5759e988-bd862e3fe1be46a994272793;Parent=53995c3f42cd8ad8;Sampled=0"
    given = {"traceparent": {"stringValue": TRACEPARENT}}
    with traces.span("invocation") as invocation:
        invoke(app, attributes={"AWSTraceHeader": header}, messageAttributes=given)
    [span] = traces.named("process")
    assert links(span) == [SPAN_ID, invocation.context.span_id, 0x53995C3F42CD8AD8]
    assert span.links[2].context.trace_id == 0x5759E988BD862E3FE1BE46A994272793


@batched
def test_spans_are_flushed_when_an_invocation_ends_and_not_after_each_job(app, jobs, traces):
    app.job(lambda: None, name="job").dispatch()
    jobs.drain()
    assert traces.named() == []
    invoke(app)
    assert len(traces.named("process")) == 2


@batched
def test_the_scheduler_flushes_the_span_of_an_inline_job(app, jobs, traces, note):
    app.schedule("often", note.bind(1), every=60, inline=True)
    schedule_handler(app)({}, None)
    assert len(traces.named("process")) == len(note.seen) > 0


@batched
def test_an_exporter_that_hangs_holds_up_no_invocation(app, jobs, traces, monkeypatch):
    released = threading.Event()
    monkeypatch.setattr(traces.exporter, "export", lambda spans: released.wait(30))
    monkeypatch.setattr(tracing, "FLUSHING", 0.05)
    app.job(lambda: None, name="job")
    assert [invoke(app, messageId=f"m{n}") for n in range(3)] == [[], [], []]
    [flusher] = [thread for thread in threading.enumerate() if thread.name == "stoker-flush"]
    released.set()
    flusher.join()
