import json
import tracemalloc
from datetime import timedelta

import pytest
from msgspec.structs import replace

from stoker import Fail, Retry, upkeep
from stoker.admin.jobs import Filter
from stoker.model.job import JobRow
from stoker.model.outcome import Fault
from stoker.model.row import StoredText
from tests.support.engines import find_jobs
from tests.support.meddling import counting, dying_at, intercepting, outage

ESCAPES = "\x1b]0;owned\x07\x1b[2J\x9b31m\u202e<script>[bold]"


def fail_now(jobs, job, *args):
    job_id = job.dispatch(*args)
    jobs.advance(1)
    return job_id


def stock(jobs, total):
    """Failed rows, written directly, since running ten thousand jobs takes seconds."""
    now = jobs.stack.clock.now()
    for n in range(total):
        body = json.dumps({"job": "flaky", "id": f"n{n}", "args": {"text": f"{n}"}})
        row = JobRow(f"n{n}", now - total, "flaky", "default", state="failed", finalized=True)
        row = replace(
            row, finished=now - total + n, body=StoredText(body), fault=Fault("fail", "No")
        )
        jobs.engine.admin.jobs.rows.create(row.id, row)


def ids(rows):
    return [row["id"] for row in rows]


def test_an_empty_store_says_so(stoker):
    assert stoker("failed", "list").stdout == "No failed jobs.\n"
    assert stoker.json("failed", "list") == []


def test_a_row_has_the_promised_fields(stoker, jobs, flaky):
    job_id = fail_now(jobs, flaky, "rent")
    [row] = stoker.json("failed", "list")
    promised = {"id": job_id, "job": "flaky", "queue": "default", "state": "failed", "attempts": 1}
    assert row.items() >= (promised | {"error": "No answer about rent"}).items()


def test_failed_jobs_are_filtered_by_queue_job_and_age(stoker, jobs, flaky):
    old = fail_now(jobs, flaky.using(queue="low"))
    jobs.advance(timedelta(hours=3))
    jobs.send({"job": "nonesuch", "id": "stray", "data": 1})
    jobs.advance(1)
    new = fail_now(jobs, flaky)
    assert ids(stoker.json("failed", "list")) == [new, "stray", old]
    assert ids(stoker.json("failed", "list", "--queue", "LOW")) == [old]
    assert ids(stoker.json("failed", "list", "--job", "Flaky")) == [new, old]
    assert ids(stoker.json("failed", "list", "--since", "2h")) == [new, "stray"]
    assert ids(stoker.json("failed", "list", "--older-than", "2 Hours")) == [old]


def test_a_misspelt_filter_is_not_taken_for_an_empty_store(stoker, flaky):
    assert "Did you mean 'high'?" in stoker("failed", "list", "--queue", "hihg", status=1).stderr
    assert "Did you mean 'flaky'?" in stoker("failed", "list", "--job", "flakey").stderr


def test_show_gives_the_payload_the_traceback_and_each_attempt(stoker, app, jobs):
    @app.job(retry=Retry(tries=2))
    def divide(by: int) -> float:
        return 1 / by

    job_id = divide.dispatch(0)
    jobs.finish()
    shown = stoker.json("failed", "show", job_id)
    assert json.loads(shown["payload"])["args"] == {"by": 0}
    assert [past["attempt"] for past in shown["history"]] == [1, 2]
    text = stoker("failed", "show", job_id).stdout
    assert '"by":0' in text
    assert "return 1 / by" in text
    assert text.count("ZeroDivisionError") == 4


def test_a_large_payload_is_cut_for_people_and_whole_in_json(stoker, jobs, flaky):
    job_id = fail_now(jobs, flaky, "x" * 2_000_000)
    assert len(stoker("failed", "show", job_id).stdout) < 40_000
    assert "x" * 2_000_000 in stoker.json("failed", "show", job_id)["payload"]


def test_terminal_escapes_are_shown_as_text(stoker, app, jobs, flaky):
    job_id = fail_now(jobs, flaky.using(id=f"id{ESCAPES}"), ESCAPES)
    jobs.send({"job": ESCAPES})
    batch = app.batch([flaky.bind()], name=ESCAPES).dispatch()
    jobs.finish()
    for words in (
        ("failed", "list"),
        ("failed", "list", "--json"),
        ("failed", "show", job_id),
        ("jobs", "list"),
        ("batches", "list"),
        ("batches", "show", batch),
    ):
        text = stoker(*words).output
        assert "<script>[bold]" in text
        assert text.replace("\n", "").isprintable()


def test_retry_takes_ids_a_queue_or_all(stoker, jobs, flaky, broken, ran):
    first = fail_now(jobs, flaky, "by id")
    fail_now(jobs, flaky.using(queue="low"), "by queue")
    fail_now(jobs, flaky.using(queue="orders.fifo"), "the rest")
    broken.clear()
    for words in ([first, first], ["--queue", "low"], ["ALL"]):
        assert stoker("failed", "retry", *words).stdout == "Retried 1 job.\n"
        jobs.drain()
    assert ran == ["by id", "by queue", "the rest"]


@pytest.mark.parametrize("words", [[], ["abc", "--queue", "low"]])
def test_retry_does_not_guess_what_is_meant(stoker, words):
    assert "Give ids" in stoker("failed", "retry", *words, status=2).stderr


def test_an_id_that_cannot_be_retried_fails_the_command_but_not_the_others(stoker, jobs, flaky):
    job_id = fail_now(jobs, flaky)
    result = stoker("failed", "retry", "nonesuch", job_id, status=1)
    assert "There is no job 'nonesuch'" in result.stderr
    assert jobs.job(job_id).state == "waiting"


def test_retry_all_fails_if_it_had_to_leave_a_job(stoker, jobs, flaky):
    stock(jobs, 3)
    jobs.engine.admin.jobs.rows.update(JobRow, "n1", lambda row: replace(row, finalized=False))
    result = stoker("failed", "retry", "all", status=1)
    assert result.stdout == "Retried 2 jobs.\n"
    assert "'n1' is yet to run" in result.stderr


def test_a_job_that_someone_else_has_retried_is_not_retried_again(jobs, flaky):
    job_id = fail_now(jobs, flaky)
    listed, refusals = find_jobs(jobs, state="failed"), []
    jobs.retry(job_id)
    jobs.drain()
    assert list(jobs.engine.admin.jobs.retry_each(listed, refusals.append)) == []
    assert len(refusals) == 1


def test_ten_thousand_are_listed_by_pages_newest_first(stoker, jobs):
    stock(jobs, 10_000)
    assert ids(stoker.json("failed", "list")) == [f"n{n}" for n in reversed(range(10_000))]
    assert ids(stoker.json("failed", "list", "--limit", "2")) == ["n9999", "n9998"]
    with counting(jobs) as calls:
        table = stoker("failed", "list")
    assert table.stdout.count("flaky") == 50
    assert "newest 50" in table.stderr
    assert calls == {"store.list": 1, "store.get_many": 5}


def test_an_interrupted_retry_of_ten_thousand_loses_none(stoker, jobs, flaky, broken, ran):
    stock(jobs, 10_000)
    broken.clear()
    for call in (150, 225, 3_000):  # Among the swaps, among the sends, and far in.
        with dying_at(jobs, call):
            assert "Run it again" in stoker("failed", "retry", "all", status=130).stderr
    with counting(jobs) as calls:
        stoker("failed", "retry", "all")
    assert calls["queues.send"] <= 1_000
    jobs.drain()
    assert sorted(map(int, ran)) == list(range(10_000))


def test_a_bulk_change_does_not_hold_the_rows_it_has_done(jobs):
    stock(jobs, 3_000)
    admin = jobs.engine.admin.jobs
    ours = [tracemalloc.Filter(True, file) for file in ("*/admin/jobs.py", "*/storage/index.py")]
    retried, held = admin.retry_each(admin.each(Filter(state="failed"))), []
    tracemalloc.start()
    try:
        for number, _ in enumerate(retried):
            if number in (600, 2_600):
                held.append(
                    sum(t.size for t in tracemalloc.take_snapshot().filter_traces(ours).traces)
                )
    finally:
        tracemalloc.stop()
    assert held[1] < 1.2 * held[0]


def test_an_outage_fails_the_command(stoker, jobs):
    stock(jobs, 3)
    with outage(jobs, "store.put"):
        assert "The service is down." in stoker("failed", "retry", "all", status=1).stderr
    assert len(stoker.json("failed", "list")) == 3


@pytest.mark.parametrize("typed", ["n\n", "\n", ""])
@pytest.mark.parametrize(
    "words",
    [
        ("failed", "forget", "n0"),
        ("failed", "flush"),
        ("failed", "prune", "--hours", "0"),
        ("jobs", "cancel", "later"),
        ("batches", "cancel"),
        ("queues", "clear", "default"),
    ],
)
def test_nothing_is_destroyed_without_a_yes(stoker, app, jobs, note, words, typed):
    stock(jobs, 1)
    batch = app.batch([note.bind("member")]).dispatch()
    before = dict(jobs.stack.store.records)
    result = stoker(*words, *[batch][: words[0] == "batches"], typed=typed, status=1)
    assert "Nothing was changed" in result.stderr
    assert jobs.stack.store.records == before


def test_a_forgotten_job_leaves_no_payload_and_cannot_run_again(stoker, jobs, flaky, broken, ran):
    job_id = fail_now(jobs, flaky, "x" * 50_000)
    assert jobs.stack.blobs.objects
    stoker("failed", "forget", job_id, typed="y\n")
    assert not jobs.stack.blobs.objects
    stoker("failed", "show", job_id, status=1)
    broken.clear()
    flaky.using(id=job_id).dispatch("x" * 50_000)
    jobs.drain()
    assert ran == []


def test_flush_deletes_only_what_it_asked_about(stoker, jobs, flaky, monkeypatch):
    stock(jobs, 3)
    questions, late = [], []

    def answer(question, err):
        questions.append(question)
        late.append(fail_now(jobs, flaky))
        return True

    monkeypatch.setattr("click.confirm", answer)
    assert stoker("failed", "flush").stdout == "Deleted 3 jobs.\n"
    assert "3 failed jobs" in questions[0]
    assert ids(stoker.json("failed", "list")) == late
    stoker("failed", "flush", "--yes")
    assert stoker.json("failed", "list") == []


def test_prune_deletes_old_failures_and_their_batches(stoker, app, jobs, flaky):
    app.batch([flaky.bind()]).dispatch()
    jobs.advance(timedelta(hours=49))
    recent = fail_now(jobs, flaky)
    result = stoker("failed", "prune", "--hours", "48", "--yes")
    assert result.stdout == "Deleted 1 batch.\nDeleted 1 job.\n"
    assert ids(stoker.json("failed", "list")) == [recent]
    assert stoker.json("batches", "list") == []


def test_pruning_can_be_scheduled(app, jobs):
    @app.job
    def doomed() -> None:
        raise Fail("No")

    upkeep.prune_failed(app, older_than=timedelta(hours=2), cron="@hourly")
    old = fail_now(jobs, doomed)
    jobs.advance(timedelta(hours=2), ticks=True)
    recent = fail_now(jobs, doomed)
    jobs.advance(timedelta(hours=1), ticks=True)
    assert jobs.job(old).forgotten
    assert jobs.job(recent).is_in_failed_store


def test_a_long_prune_goes_on_in_further_jobs(app, jobs):
    upkeep.prune_failed(app, older_than=1)
    stock(jobs, 350)
    app.call("stoker.prune").dispatch()
    with intercepting(jobs, lambda *call: jobs.stack.clock.sleep(0.1)):
        jobs.drain()
    assert len(jobs.succeeded("stoker.prune")) > 1
    assert find_jobs(jobs, state="failed") == []
