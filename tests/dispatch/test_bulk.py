import json
import threading
import tracemalloc
from collections import Counter

import pytest

from stoker import DispatchError, InvalidCall, StackError, context
from tests.support.dispatching import requests_to, work
from tests.support.local import local_stack
from tests.support.meddling import outage


def value_of(entry):
    return json.loads(entry.body)["args"]["value"]


def test_ten_thousand_small_calls_take_a_thousand_requests(app, jobs, note):
    requests = requests_to(jobs)
    assert app.dispatch_many(note.bind(n) for n in range(10_000)) == 10_000
    assert len(requests) == 1_000
    assert sorted(value_of(entry) for batch in requests for entry in batch) == list(range(10_000))
    assert not jobs.stack.store.records


def test_memory_does_not_grow_with_the_number_of_calls(app, jobs, note):
    jobs.stack.queues.send = lambda queue, entries: {}
    jobs.stack.telemetry.record = lambda *forgotten: None

    def peak(calls):
        tracemalloc.start()
        try:
            app.dispatch_many(note.bind(f"{n:0500}") for n in range(calls))
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    few = peak(2_000)
    assert peak(5_000) < few * 1.2


def test_nothing_to_send_makes_no_request(app, jobs):
    requests = requests_to(jobs)
    assert (app.dispatch_many([]), requests) == (0, [])


def test_big_calls_all_arrive_though_an_entry_is_rejected_once(app, jobs, note):
    values, rejections = [f"{n:02}" * 100_000 for n in range(25)], iter([True])
    requests = requests_to(jobs, lambda e: value_of(e) == values[7] and next(rejections, False))
    app.dispatch_many(map(note.bind, values))
    jobs.drain()
    assert sorted(note.seen) == values
    assert Counter(map(len, requests)) == {5: 5, 1: 1}


def test_an_entry_that_keeps_failing_is_reported_by_call(app, jobs, note):
    broken = {3, 17}
    requests_to(jobs, lambda entry: value_of(entry) in broken)
    with pytest.raises(DispatchError, match=r"2 of 25 calls .*InternalError") as raised:
        app.dispatch_many(map(note.bind, range(25)))
    assert raised.value.unsent == [note.bind(3), note.bind(17)]
    broken.clear()
    app.dispatch_many(raised.value.unsent)
    jobs.drain()
    assert sorted(note.seen) == list(range(25))


def test_when_sqs_is_down_it_stops_asking_and_reports_every_call(app, jobs, note):
    asked = []

    def down(queue, entries):
        asked.append(entries)
        raise StackError("down")

    jobs.stack.queues.send = down
    with pytest.raises(DispatchError) as raised:
        app.dispatch_many(map(note.bind, range(2_500)))
    assert (len(raised.value.unsent), len(asked)) == (2_500, 100)


def test_fifo_groups_keep_their_order_when_an_entry_is_rejected(app, jobs, note):
    rejections = iter([True])
    requests_to(jobs, lambda entry: value_of(entry) == "a1" and next(rejections, False))
    values = [f"{group}{n}" for n in range(4) for group in "ab"]
    app.dispatch_many(note.using(queue="orders.fifo", group=v[0]).bind(v) for v in values)
    jobs.drain()
    assert sorted(note.seen, key=lambda value: value[0]) == sorted(values)


def test_a_fifo_call_that_is_not_sent_holds_back_only_its_group(app, jobs, note):
    requests_to(jobs, lambda entry: value_of(entry) == "a1")
    values = ["a0", "a1", "a2", "b0", "b1", "b2"]
    with pytest.raises(DispatchError) as raised:
        app.dispatch_many(note.using(queue="orders.fifo", group=v[0]).bind(v) for v in values)
    assert raised.value.unsent == [note.bind("a1"), note.bind("a2")]
    jobs.drain()
    assert sorted(note.seen) == ["a0", "b0", "b1", "b2"]


def test_a_source_that_raises_has_its_earlier_calls_sent(app, note, sent):
    with pytest.raises(InvalidCall, match="got int") as raised:
        app.dispatch_many([note.bind(1), note.bind(2), 3])
    assert sent() == [1, 2]
    assert "first 2 calls" in raised.value.__notes__[0]


def test_a_source_that_raises_does_not_hide_calls_that_were_not_sent(app, jobs, note):
    requests_to(jobs, lambda entry: value_of(entry) == 2)
    with pytest.raises(InvalidCall) as raised:
        app.dispatch_many([note.bind(1), note.bind(2), 3])
    assert raised.value.__context__.unsent == [note.bind(2)]


def test_an_unsent_call_keeps_its_context(app, jobs, note):
    with outage(jobs, "queues"), context(tenant="acme"), pytest.raises(DispatchError) as raised:
        note.dispatch(1)
    with context(tenant="other"):
        app.dispatch_many(raised.value.unsent)
    jobs.drain()
    assert [run.context for run in jobs.ran()] == [{"tenant": "acme"}]


def test_calls_from_a_source_that_rolls_back_its_own_transaction_are_dropped(app, jobs, note):
    def source():
        yield note.bind("before")
        with app.after_commit():
            yield note.bind("committed")
        with app.after_commit():
            yield note.bind("rolled back")
            raise KeyError

    with pytest.raises(KeyError):
        app.dispatch_many(source())
    jobs.drain()
    assert sorted(note.seen) == ["before", "committed"]


def test_calls_of_every_kind_go_in_one_stream(app, jobs, note):
    big = "x" * 2_000_000
    app.dispatch_many(
        [
            note.using(delay=86_400).bind("parked"),
            note.using(queue="high").bind("high"),
            note.using(queue="orders.fifo").bind("fifo"),
            note.bind(big),
        ]
    )
    jobs.finish()
    assert sorted(note.seen) == ["fifo", "high", "parked", big]


def test_through_the_sdk_requests_go_side_by_side(app, note):
    together, threads = threading.Barrier(3, timeout=30), set()

    def meet(**request):
        threads.add(threading.current_thread())
        together.wait()

    with local_stack(app) as services:
        services.stack.client("sqs").meta.events.register("before-send.sqs.SendMessageBatch", meet)
        app.dispatch_many(map(note.bind, range(30)))
        work(app)
    assert len(threads) == 3
    assert sorted(note.seen) == list(range(30))
