"""The counts in docs/cost.md are what the engine does."""

import re
from collections import Counter
from math import ceil

import pytest

from stoker import App, current_attempt
from stoker.execution.job import Reply
from stoker.model.times import DAY
from stoker.testing import harness
from tests.deploy.support import ROOT

OVERHEAD = 200
"""The bytes of an item's keys, version and attribute names, rounded up."""

app = App()


@app.job
def plain(order_id: int) -> None: ...


@app.job(track=False)
def untracked(order_id: int) -> None: ...


@app.job(unique="{order_id}")
def unique(order_id: int) -> None: ...


@app.job
def flaky(order_id: int) -> None:
    if current_attempt().number == 1:
        raise ConnectionError("The warehouse dropped the connection.")


JOBS = {
    "Succeeds at once": plain,
    "With `track=False`": untracked,
    "With `unique`": unique,
    "Fails once, then succeeds": flaky,
    "Delayed by a day": plain.using(delay=DAY),
}


@pytest.fixture
def meter(monkeypatch):
    """What one job's own rows and messages use. The switches and the tick's rows are left out."""
    used, places, sizes = Counter(), {}, {}

    def watch(port, name, count):
        call = getattr(port, name)

        def counted(*args, **kwargs):
            result = call(*args, **kwargs)
            count(result, *args)
            return result

        monkeypatch.setattr(port, name, counted)

    def is_its_own(key):
        return key.startswith(("job:", "unique:"))

    def put(landed, record, replacing=None):
        if is_its_own(record.key):
            size = len(record.data) + OVERHEAD  # The larger of the old item and the new is billed.
            used["writes"] += ceil(max(size, sizes.get(record.key, 0)) / 1024)
            sizes[record.key] = size
            before, after = places.get(record.key), record.listing
            if landed and before != after:
                used["writes"] += bool(before) + bool(after)
                places[record.key] = after

    with harness(app) as jobs:
        store, queues = (
            app._connection.engine._backend.store,
            app._connection.engine._backend.queues,
        )
        watch(store, "put", put)
        watch(store, "delete", lambda *_: used.update(["writes"]))
        watch(store, "get", lambda _, key: used.update(reads=is_its_own(key)))
        watch(store, "get_many", lambda _, keys: used.update(reads=sum(map(is_its_own, keys))))
        for name in ("send", "hide", "delete"):
            watch(queues, name, lambda *_: used.update(["sqs"]))
        watch(queues, "receive", lambda found, q: used.update(["sqs", "runs"] if found else []))
        yield jobs, used


@pytest.mark.parametrize("case", JOBS)
def test_a_job_uses_what_the_manual_says(meter, case):
    jobs, used = meter

    JOBS[case].dispatch(7)
    jobs.finish()

    assert_in_manual(case, used)


@pytest.mark.parametrize(("job", "also"), [(plain, ""), (untracked, " and `track=False`")])
def test_ten_jobs_in_one_invocation_use_what_the_manual_says(meter, job, also):
    jobs, used = meter
    for order_id in range(10):
        job.dispatch(order_id)

    batch = jobs.stack.queues.receive("default", most=10, wait=0, hide=720)
    assert [jobs.engine.executor.execute(one) for one in batch] == [Reply.ACKNOWLEDGE] * 10
    used["sqs"] += 1  # Lambda deletes the batch in one request.

    assert_in_manual(f"With `batch_size=10`{also}", used, jobs=10)


@pytest.mark.parametrize("is_bulk", [True, False])
def test_a_unique_job_that_waits_in_its_queue_takes_twelve_write_units(meter, is_bulk):
    jobs, used = meter
    if is_bulk:
        app.dispatch_many([unique.bind(7)])
    else:
        unique.dispatch(7)
        jobs.engine.scheduler.maintain()

    jobs.finish()

    assert used["writes"] == 12


def assert_in_manual(case, used, jobs=1):
    sqs, runs, writes, reads = (used[it] / jobs for it in ("sqs", "runs", "writes", "reads"))
    dollars = 0.40 * sqs + 0.20 * runs + 0.625 * writes + 0.125 * reads
    [row] = re.findall(rf"^\| {re.escape(case)} \|.*", (ROOT / "docs/cost.md").read_text(), re.M)
    assert (
        row == f"| {case} | {sqs:g} | {runs:g} | {writes:g} | {reads:g} | ${dollars + 1e-9:.2f} |"
    )
