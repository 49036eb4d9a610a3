"""Any body ends as a run, a recorded failure, a wait or a logged skip."""

import json
from dataclasses import dataclass
from datetime import date, datetime
from decimal import Decimal
from typing import Any

import pydantic
from hypothesis import HealthCheck, example, given, settings
from hypothesis import strategies as st

from stoker import App, Debounce, Retry, rate_limit
from stoker.model import events
from stoker.serialization import wire
from stoker.telemetry.log import line_for
from stoker.testing import harness

QUEUES = ["default", "orders.fifo", "uploads"]
app = App(queues=QUEUES, retry=Retry(tries=2))


class Model(pydantic.BaseModel):
    n: int = 0


@dataclass
class Part:
    n: float = 0
    x: "list[Part] | None" = None


def typed(n: int = 0, x: Decimal | None = None, part: Part | None = None, model: Model = None): ...
def dated(n: date | None = None, x: set[datetime] = frozenset(), part: bytes = b""): ...
def loose(n: Any = 0, x: Any = 0): ...
def consume(part: Part): ...


app.job(typed, middleware=[rate_limit("{n}", 1, per=60)])
app.job(dated, track=False)
app.job(loose, unique="{n}")
app.job(loose, name="debounced", debounce=Debounce("{n}", wait=5))
app.job(lambda: None, name="ping")
app.job(lambda: 1 / 0, name="raises")
app.job(consume, consumes="uploads")
app.schedule("nightly", app.call("ping"), cron="0 0 1 7 *", overlap=False)

names = st.sampled_from([*app._registry.jobs, "ping", "raises", "stoker.relay", "unknown"])
words = st.sampled_from([*QUEUES, "", "dead", "nightly", "0" * 32, "x" * 2000, "\uffff\0"])
texts = words | st.text(max_size=8)
whole = (
    st.integers(0, 3)
    | st.integers(-1, 10**6)
    | st.sampled_from([2**31, 2**63, 10**30, -(10**30), 10**400])
)
numbers = whole | st.floats(allow_nan=False, allow_infinity=False) | st.just(Decimal("1e999"))
times = st.datetimes().map(lambda at: f"{at.isoformat()}Z") | st.sampled_from(
    ["2030-01-01T00:05:00Z", "9999-12-31T23:59:59-23:59", "0002-01-01T00:00:00+23:59"]
)
keys = st.sampled_from(["n", "N", "x", "part", "model"])
values = st.recursive(
    st.none() | st.booleans() | numbers | texts | times | numbers.map(str),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(keys | texts, inner, max_size=3),
    max_leaves=6,
)
arguments = st.just({}) | st.dictionaries(keys, values, max_size=2)


def record(required=(), /, **optional):
    return st.fixed_dictionaries(dict(required), optional=optional)


calls = record(
    {"is": st.just("call"), "job": names | texts, "args": arguments, "queue": words},
    group=texts,
    delay=numbers,
    at=numbers,
)
plans = st.recursive(
    calls,
    lambda inner: (
        record({"is": st.just("chain"), "links": st.lists(inner, max_size=2)}, catch=calls)
        | record({"is": st.just("batch"), "members": st.lists(inner, max_size=2)}, then=calls)
    ),
    max_leaves=3,
)
flows = record(
    depth=whole,
    rest=st.lists(plans, max_size=2),
    catch=calls,
    membership=record({"batch": texts, "node": texts, "index": whole}, revision=whole),
    callback_of=texts,
    carried=st.lists(whole, min_size=4, max_size=4),
    slot=record({"schedule": words, "at": whole}),
)
messages = record(
    {"job": names}, args=arguments, id=texts, at=times, context=arguments, v=st.just(1)
)
forged = record({"job": st.sampled_from(["ping", "raises"]), "stoker": flows}) | record(
    {"job": names, "stoker": flows | record({"payload": texts})}, id=texts
)
fields = st.sampled_from(["job", "args", "id", "at", "context", "v", "stoker", "Job", "wakes"])
spoilt = st.builds(lambda message, key, value: message | {key: value}, messages, fields, values)
plain = (messages | spoilt | values).map(wire.dumps)
wrapped = record({"Type": st.just("Notification"), "Message": plain}, MessageId=values) | record(
    {"detail-type": values, "detail": messages | values}, id=values
)
cut = st.builds(lambda body, at, text: body[:at] + text + body[at + 1 :], plain, whole, texts)
bodies = plain | wrapped.map(wire.dumps) | plain.map(json.dumps) | cut | st.text(min_size=1)

LINK = {"is": "call", "job": "ping", "args": {}, "queue": "default"}
ENDS = (events.JobSucceeded, events.JobFailed, events.JobSkipped, events.MessageIgnored)


def check(body, queue):
    with harness(app) as jobs:
        jobs.max_deliveries = 200
        jobs.send(body, queue=queue)
        jobs.finish(within=3_600)
    assert [f"{t.doing}: {t.exception!r}" for t in jobs.events(events.Trouble)] == []
    rows = jobs.stack.store.records.values()
    assert jobs.events(ENDS) or any(
        row.listing and row.listing.partition == "parked" for row in rows
    )
    assert not any(queue.messages for queue in jobs.stack.queues.queues.values())
    for line in filter(None, map(line_for, jobs.events(events.Event))):
        assert len(json.dumps(line.fields, allow_nan=False)) < 100_000


thoroughly = settings(max_examples=300, suppress_health_check=list(HealthCheck))


@thoroughly
@given(bodies, st.sampled_from(QUEUES))
@example('{"job": "unknown", "args": [' + "[" * 400 + "]" * 400 + "]}", "default")
@example('{"job": "ping", "v": 1e399, "id": 1' + "0" * 5000 + "}", "default")
def test_any_body_comes_to_an_end(body, queue):
    check(body, queue)


@thoroughly
@given(forged, st.sampled_from(QUEUES[:2]))
@example({"job": "raises", "stoker": {"catch": LINK | {"queue": "gone"}}}, "default")
@example({"job": "ping", "stoker": {"rest": [LINK | {"delay": 1e300}]}}, "default")
def test_a_forged_workflow_comes_to_an_end(message, queue):
    check(wire.dumps(message), queue)
