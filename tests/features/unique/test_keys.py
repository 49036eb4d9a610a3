from datetime import timedelta
from itertools import pairwise

import pytest

from stoker import Debounce, Fail, Retry, StackError, Unique, current_attempt
from tests.support.meddling import doubling, dying_at, intercepting, outage


def keys_left(jobs):
    return [key for key in jobs.stack.store.records if key.startswith("unique:")]


@pytest.fixture
def sync(app):
    @app.job(unique="{account}")
    def sync(account: int = 1, note: str = "") -> None: ...

    return sync


@pytest.fixture
def runs():
    return []


@pytest.fixture
def debounced(app, elapsed, runs):
    def define(**options):
        @app.job(debounce=Debounce("{doc}", **options))
        def index(doc: int, version: int) -> None:
            runs.append((version, elapsed()))

        return index

    return define


def test_a_second_dispatch_returns_the_first_ones_id(jobs, sync):
    first = sync.dispatch(1)
    assert sync.dispatch(note="defaults apply") == first
    assert sync.dispatch(2) != first
    jobs.drain()
    assert [record.args["account"] for record in jobs.ran()] == [1, 2]
    assert not keys_left(jobs)
    assert sync.dispatch(1) != first


def test_a_key_belongs_to_its_job(app, jobs, sync):
    other = app.job(lambda account: None, name="other", unique="{account}")
    assert other.dispatch(1) != sync.dispatch(1)


def test_a_failed_send_still_runs_the_job(jobs, sync):
    with outage(jobs, "queues"):
        job_id = sync.dispatch()
    jobs.finish()
    assert jobs.job(job_id).state == "succeeded"


def test_with_the_table_down_dispatch_says_so(jobs, sync):
    with outage(jobs, "store"), pytest.raises(StackError):
        sync.dispatch()
    sync.dispatch()
    jobs.drain()
    jobs.assert_ran(sync, times=1)


@pytest.mark.parametrize("call", range(7))
def test_a_producers_death_never_strands_the_key(jobs, sync, call):
    with dying_at(jobs, call):
        sync.dispatch()
    job_id = sync.dispatch()
    jobs.finish()
    assert jobs.job(job_id).state == "succeeded"
    assert not keys_left(jobs)


@pytest.mark.parametrize("end", ["succeeds", "fails", "is cancelled"])
def test_the_key_is_held_through_retries_until_the_end(app, jobs, end):
    @app.job(unique="one", retry=Retry(tries=2, backoff=timedelta(days=30)))
    def shaky() -> None:
        if current_attempt().number == 1 or end == "fails":
            raise ValueError

    first = shaky.dispatch()
    jobs.advance(timedelta(days=29))
    assert shaky.dispatch() == first
    if end == "is cancelled":
        app.cancel(first)
    else:
        jobs.finish()
    assert shaky.dispatch() != first


def test_until_started_a_retry_neither_needs_nor_frees_the_key(app, jobs):
    @app.job(unique=Unique("one", until="started"))
    def shaky(name: str) -> None:
        if name == "a" and current_attempt().number == 1:
            raise ValueError

    shaky.dispatch("a")
    jobs.drain()
    b = shaky.using(delay=600).dispatch("b")
    jobs.advance(60)
    jobs.assert_succeeded(shaky.bind("a"))
    assert shaky.dispatch("c") == b


def test_a_key_with_a_lifetime_lapses_and_both_run(app, jobs):
    job = app.job(lambda: None, name="job", unique=Unique("one", for_=60)).using(delay=600)
    first = job.dispatch()
    jobs.advance(59)
    assert job.dispatch() == first
    jobs.advance(2)
    assert job.dispatch() != first
    jobs.finish()
    jobs.assert_ran(job, times=2)


@pytest.mark.parametrize("way", ["bulk", "chain", "batch", "schedule", "plain JSON", "transaction"])
def test_unique_holds_however_the_job_is_sent(app, jobs, sync, way):
    after = app.job(lambda: None, name="after")
    sync.using(delay=600).dispatch(note="first")
    call = sync.bind(note="second")
    match way:
        case "bulk":
            app.dispatch_many([call, call])
        case "chain":
            app.chain(call, after.bind()).dispatch()
        case "batch":
            app.batch([call], then=after.bind()).dispatch()
        case "schedule":
            app.schedule("sync", call, every=60)
            jobs.tick()
        case "plain JSON":
            jobs.send({"job": "sync", "args": {"account": "1"}})
        case "transaction":
            jobs.commit(call.transaction_item())
    jobs.finish()
    assert [record.args["note"] for record in jobs.ran(sync)] == ["first"]
    jobs.assert_ran(after, times=int(way in ("chain", "batch")))
    assert not keys_left(jobs)


def test_a_chain_can_run_one_unique_job_twice(app, jobs, sync):
    app.chain(sync.bind(), sync.bind()).dispatch()
    jobs.finish()
    jobs.assert_succeeded(sync, times=2)


def test_the_last_of_five_calls_runs_thirty_seconds_after_it(jobs, debounced, runs):
    index = debounced(wait=30)
    with doubling(jobs):
        for version in range(5):
            index.dispatch(1, version)
            jobs.advance(5)
    jobs.finish()
    assert runs == [(4, 50)]
    assert len(jobs.skipped()) == 4


def test_no_call_waits_longer_than_max_wait(jobs, debounced, runs):
    index = debounced(wait=30, max_wait=120)
    for version in range(100):
        index.dispatch(1, version)
        jobs.advance(10)
    jobs.finish()
    for version in range(100):
        assert any(v >= version and at <= version * 10 + 120 for v, at in runs)
    assert len(runs) == 9


def test_a_backlog_does_not_starve_a_stream_of_calls(jobs, debounced, runs):
    index = debounced(wait=30, max_wait=60)
    for version in range(30):
        index.dispatch(1, version)
        jobs.stack.clock.sleep(10)
    jobs.finish()
    versions = [version for version, _ in runs]
    assert versions[-1] == 29
    assert all(a < b for a, b in pairwise(versions))


@pytest.mark.parametrize("way", ["bulk", "batch", "plain JSON"])
def test_debounce_holds_however_the_job_is_sent(app, jobs, debounced, runs, way):
    index, after = debounced(wait=30), app.job(lambda: None, name="after")
    calls = [index.bind(1, version) for version in range(5)]
    match way:
        case "bulk":
            app.dispatch_many(calls)
        case "batch":
            app.batch(calls, then=after.bind()).dispatch()
        case "plain JSON":
            for version in range(5):
                jobs.send({"job": "index", "args": [1, version]})
    jobs.finish()
    assert runs == [(4, 30)]
    jobs.assert_ran(after, times=int(way == "batch"))


def test_plain_messages_out_of_order_go_by_when_they_were_sent(jobs, debounced, runs):
    debounced(wait=30)
    jobs.send({"job": "index", "args": [1, 0]})
    jobs.stack.queues.receive("default", most=1, wait=0, hide=100)
    jobs.advance(1)
    jobs.send({"job": "index", "args": [1, 1]})
    jobs.finish()
    assert runs == [(1, 31)]


@pytest.mark.parametrize("call", range(8))
def test_a_producers_death_never_loses_the_last_call(jobs, debounced, runs, call):
    index = debounced(wait=30)
    index.dispatch(1, 0)
    jobs.advance(5)
    with dying_at(jobs, call):
        index.dispatch(1, 1)
    jobs.finish()
    assert [version for version, _ in runs] == [1 if call > 1 else 0]  # Call 1 writes its row.


def failing_once(app, runs, **options):
    @app.job(**options)
    def sync(version: int) -> None:
        runs.append(version)
        if len(runs) == 1:
            raise ConnectionError

    return sync


def test_a_retry_by_hand_waits_for_its_unique_key(app, jobs, runs):
    sync = failing_once(app, runs, unique="key", retry=Retry(tries=1))
    first = sync.dispatch(1)
    jobs.drain()
    sync.using(delay=3_600).dispatch(2)
    jobs.retry(first)
    jobs.finish()
    assert runs == [1, 2, 1]
    assert (jobs.job(first).state, jobs.job(first).tries) == ("succeeded", 1)


def test_a_stalled_producer_leaves_the_key_that_its_job_took_when_retried_by_hand(app, jobs):
    @app.job(unique="key", retry=Retry(tries=2, backoff=3_600))
    def sync() -> None:
        raise failures.pop(0)

    failures, stalls = [Fail(), OSError()], [True]

    def stall(name, subject=None, *rest):
        if name == "store.put" and subject.key.startswith("unique:") and stalls and stalls.pop():
            jobs.advance(120)  # A tick sends the job, which fails.
            jobs.retry("first")
            jobs.drain()

    with intercepting(jobs, stall):
        sync.using(id="first").dispatch()
    assert (failures, sync.dispatch()) == ([], "first")


def test_a_fifo_retry_whose_key_is_held_behind_it_goes_back_to_the_failed_store(app, jobs, runs):
    sync = failing_once(app, runs, unique="key", retry=Retry(tries=1), queue="orders.fifo")
    first = sync.dispatch(1)
    jobs.drain()
    jobs.retry(first)
    second = sync.dispatch(2)
    jobs.drain()
    assert second in jobs.job(first).fault.message
    jobs.retry(first)
    jobs.drain()
    assert runs == [1, 2, 1]


def test_a_debounced_call_is_not_retried_after_a_later_one_has_run(app, jobs, runs):
    sync = failing_once(app, runs, debounce=Debounce("key", wait=5), retry=Retry(backoff=60))
    first = sync.dispatch(1)
    jobs.advance(10)
    sync.dispatch(2)
    jobs.finish()
    assert (runs, jobs.job(first).state) == ([1, 2], "skipped")


def test_a_debounced_call_is_retried_while_it_is_the_last(app, jobs, runs):
    failing_once(app, runs, debounce=Debounce("key", wait=5)).dispatch(1)
    jobs.finish()
    assert runs == [1, 1]
