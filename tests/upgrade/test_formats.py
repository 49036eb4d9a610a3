"""What version 1 has stored must stay readable. Add samples here, and never change one."""

import pytest

from stoker import Debounce, current_attempt, rate_limit, without_overlapping
from stoker.backends.base import Outgoing
from tests.support.engines import find_jobs
from tests.support.table import from_item

TOKEN = "85ddb1fdd1030b696faa4af76dda2439"

MESSAGE = (
    '{"v":1,"id":"m","job":"note","args":{"n":1},"at":"2030-01-01T00:00:30Z",'
    '"context":{"request":"r1"},"stoker":{"depth":2,'
    '"rest":[{"is":"chain","links":[{"is":"call","job":"note","args":{"n":2},"queue":"high",'
    '"group":"g","delay":5}]},{"is":"batch","name":"inner","allow_failures":true,'
    '"members":[{"is":"call","job":"note","args":{"n":3},"queue":"default","at":1893456040}],'
    '"finally_":{"is":"call","job":"note","args":{"n":4},"queue":"default"}}],'
    '"catch":{"is":"call","job":"note","args":{"n":-1},"queue":"default"}}}'
)
MEMBER = (
    '{"v":1,"id":"member","job":"note","args":{"n":1},'
    '"stoker":{"ticket":{"batch":"b","node":"b","index":1,"revision":1}}}'
)
RELAY = (
    '{"v":1,"id":"relay","job":"stoker.relay","args":{},'
    '"stoker":{"ticket":{"batch":"b","node":"b","index":1,"revision":1},"carried":[1,0,0,0]}}'
)
CALLBACK = '{"v":1,"id":"c","job":"note","args":{"n":1},"stoker":{"callback_of":"b"}}'
SLOT = (
    '{"v":1,"id":"hourly@2030-01-01T00:01:00Z","job":"note","args":{"n":1},'
    '"at":"2030-01-01T00:01:00Z","stoker":{"slot":{"schedule":"hourly","at":1893456060}}}'
)
POINTER = '{"v":1,"id":"big","job":"note","args":{},"stoker":{"payload":"' + TOKEN + '"}}'
WAKE_UP = Outgoing(
    body='{"v":1,"wakes":"u"}', attributes={"stoker-wake": '{"v":1,"id":"u","generation":0}'}
)

WAITING_JOB = (
    '{"v":1,"id":"u","created":1893456000.0,"job":"once","queue":"default",'
    '"fingerprints":["8217565700f12d5a417f"],"first_due":1893456000.0,"keyed":true,'
    r'"body":{"text":"{\"v\":1,\"id\":\"u\",\"job\":\"once\",\"args\":{\"n\":1}}"}}'
)
PARKED_JOB = WAITING_JOB.replace('"keyed"', '"parked":1893456000.0,"keyed"')
RUNNING_JOB = WAITING_JOB.replace(
    '"keyed"',
    '"state":"running","tries":1,"started":1893456000.0,'
    '"lease":{"token":"6a5042412e86c103","until":1893456090.0},"keyed"',
)
FAILED_JOB = (
    '{"v":1,"id":"big","created":1893456000.0,"job":"note","queue":"default","state":"failed",'
    '"tries":1,"first_due":1893456000.0,"started":1893456000.0,"finished":1893456000.0,'
    '"fault":{"cause":"fail","message":"no","type":"Fail","traceback":"Traceback"},'
    '"history":[{"number":1,"started":1893456000.0,"ended":1893456000.0,"outcome":"fail",'
    '"error":"no"}],"settled":true,"body":{"blob":"' + TOKEN + '"}}'
)
BATCH = (
    '{"v":1,"id":"b","created":1893456000.0,"size":2,"name":"run","sent":true,"has_failed":true,'
    '"done":["catch","failed","finally"],"finished":1893456000.0,"counts":[1,1,0,0],'
    r'"sequel":{"text":"{\"plan\":{\"is\":\"batch\",\"members\":[],\"then\":{\"is\":\"call\",'
    r"\"job\":\"note\",\"args\":{\"n\":4},\"queue\":\"default\"}},\"flow\":{\"rest\":[{\"is\":"
    r"\"call\",\"job\":\"note\",\"args\":{\"n\":5},\"queue\":\"default\"}]},\"context\":{}}"
    '"}}'
)
NODE, MARKS = '{"v":1,"name":"b","batch":"b","size":2}', {"0:0:1:0:0:0", "1:0:0:1:0:0"}
UNIQUE = "unique:aff052401df6f62fa3f59c13dbde6240", '{"v":1,"holder":"u"}'
DEBOUNCE = (
    "debounce:6352dc585f12cfb1c9d9929bd6f45fe8",
    '{"v":1,"bursts":[{"winner":"d","sent":1893456001.0,"began":1893456001.0,'
    '"due":1893456031.0}],"last_due":1893456031.0}',
)
CONCURRENCY = (
    "limit:concurrency-b966f229732b3af0538a9887803a3410",
    '{"v":1,"holders":[["666886dcd3c7232f",1893456000.0,1893456090.0]],'
    '"matters_until":1893456090.0}',
)
RATE = (
    "limit:rate-d6812423cb4bc32c7181c51256138760-60",
    '{"v":1,"tallies":[[1893456000.0,1]],"last_entrant":"666886dcd3c7232f",'
    '"matters_until":1893456061.2}',
)
CONTROLS = '{"v":1,"paused":{"default":1893456600.0},"paused_schedules":["other"]}'
SCHEDULER = (
    '{"v":1,"locked_minute":1893456000,"watermark":1893456060,"last_tick":1893455990.0,'
    '"behind":{"hourly":1893455940},"past":{"hourly":[1893455880,0,0]}}'
)
SWEEP = '{"v":1,"after":"payloads/v1/job:c","not_before":1893457000.0}'


@pytest.fixture
def ran():
    return []


@pytest.fixture
def attempts():
    return []


@pytest.fixture
def define(app, ran, attempts):
    def note(n: int) -> None:
        ran.append(n)
        attempts.append(current_attempt())

    return lambda name="note", **options: app.job(note, name=name, **options)


@pytest.fixture
def store(jobs):
    def store(key, data, **fields):
        jobs.stack.store.put(from_item(key=key, version="old", data=data, **fields), None)

    return store


@pytest.fixture
def payload(jobs):
    body = b'{"v":1,"id":"big","job":"note","args":{"n":7}}'
    jobs.stack.blobs.put(f"payloads/v1/job:big/{TOKEN}", body)


def test_a_message_in_a_chain(jobs, define, ran, attempts, elapsed):
    define()
    jobs.send(MESSAGE)
    jobs.finish()
    assert (ran, elapsed()) == ([1, 2, 3, 4], 40)
    assert (attempts[1].queue, attempts[3].context) == ("high", {"request": "r1"})


@pytest.mark.parametrize(("message", "expected"), [(MEMBER, [1, 4, 5]), (RELAY, [4, 5])])
def test_a_batch_its_node_and_a_report(app, jobs, define, store, ran, message, expected):
    define()
    store("batch:b", BATCH)
    store("node:b", NODE, marks=frozenset(MARKS))
    assert app.progress("b").failed == 1
    jobs.send(message)
    jobs.drain()
    assert (ran, app.progress("b").succeeded) == (expected, 2)


def test_a_callback_and_a_slot(jobs, define, attempts):
    define()
    jobs.send(CALLBACK)
    jobs.send(SLOT)
    jobs.finish()
    callback, slot = attempts
    assert (callback.batch.id, slot.schedule, slot.slot) == ("b", "hourly", jobs.now)


def test_a_pointer(jobs, define, ran, payload):
    define()
    jobs.send(POINTER)
    jobs.drain()
    assert ran == [7]


@pytest.mark.parametrize(("row", "number"), [(WAITING_JOB, 1), (RUNNING_JOB, 2)])
def test_a_wake_up_and_its_row(jobs, define, store, attempts, row, number):
    define("once")
    store("job:u", row)
    jobs.stack.queues.add("default", WAKE_UP)
    jobs.finish()
    assert [attempt.number for attempt in attempts] == [number]


def test_a_parked_row_and_its_place_in_the_index(jobs, define, store, ran):
    define("once")
    store("job:u", PARKED_JOB, shelf="parked#0", place="001893456000.000000#job:u")
    jobs.drain()
    assert ran == [1]


def test_a_fingerprint(jobs, define, store, ran):
    store("job:u", WAITING_JOB)
    define("once").using(id="u").dispatch(1)
    jobs.drain()
    assert ran == [1]


def test_a_failed_row(jobs, define, store, ran, payload):
    define()
    store("job:big", FAILED_JOB, shelf="failed#9", place="001893456000.000000#job:big")
    [row] = find_jobs(jobs, state="failed")
    assert (str(row.fault), row.history[0].outcome) == ("no", "fail")
    jobs.retry("big")
    jobs.drain()
    assert ran == [7]


def test_a_unique_key(define, store):
    store("job:u", WAITING_JOB)
    store(*UNIQUE)
    assert define("once", unique="{n}").dispatch(1) == "u"


def test_a_debounce_key(jobs, define, store):
    define("last", debounce=Debounce("{n}", 30))
    store(*DEBOUNCE)
    older = jobs.send({"job": "last", "args": [1]})
    jobs.drain()
    assert jobs.job(older).state == "skipped"


@pytest.mark.parametrize(
    ("limit", "row", "free_at"),
    [(without_overlapping("lock"), CONCURRENCY, 90), (rate_limit("api", 1, per=60), RATE, 60)],
)
def test_a_limit(jobs, define, store, ran, elapsed, limit, row, free_at):
    store(*row)
    define(middleware=[limit]).dispatch(1)
    jobs.finish()
    assert ran == [1]
    assert elapsed() >= free_at


def test_the_controls(jobs, define, store, ran, elapsed):
    store("controls:stack", CONTROLS)
    define().dispatch(1)
    jobs.finish()
    assert (ran, elapsed()) == ([1], 600)


def test_the_schedulers_watermarks(app, jobs, define, store, attempts):
    app.schedule("hourly", define().bind(1), every=60)
    store("scheduler:stack", SCHEDULER)
    jobs.tick()
    jobs.drain()
    slots = [attempt.slot.timestamp() for attempt in attempts]
    assert slots == [1893455940, 1893456000, 1893456060]


def test_the_sweeps_place(jobs, store):
    store("sweep:payloads", SWEEP)
    before, after = (f"payloads/v1/job:{name}/{TOKEN}" for name in "ad")
    jobs.stack.blobs.objects |= {before: (b"", 0), after: (b"", 0)}
    jobs.drain()
    assert list(jobs.stack.blobs.objects) == [before, after]
    jobs.advance(1_000)
    jobs.drain()
    assert list(jobs.stack.blobs.objects) == [before]
