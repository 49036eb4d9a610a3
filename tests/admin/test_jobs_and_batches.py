from datetime import timedelta

import pytest

from stoker import Retry
from stoker.model.errors import Refused
from stoker.model.times import DAY
from tests.support.engines import find_jobs
from tests.support.meddling import counting


def test_jobs_are_listed_with_their_state_attempts_and_error(stoker, app, jobs, note, flaky):
    @app.job(retry=Retry(backoff=600))
    def stumble() -> None:
        raise OSError("refused")

    note.dispatch("now"), note.using(delay=DAY).dispatch("later")
    flaky.dispatch("it"), stumble.dispatch()
    jobs.drain()
    rows = stoker.json("jobs", "list")
    assert {(r["job"], r["state"], r["attempts"], r["error"]) for r in rows} == {
        ("note", "succeeded", 1, None),
        ("note", "waiting", 0, None),
        ("flaky", "failed", 1, "No answer about it"),
        ("stumble", "waiting", 1, "OSError: refused"),
    }
    assert len(stoker.json("jobs", "list", "--state", "Waiting")) == 2


def test_a_running_job_is_listed_and_its_cancellation_explained(stoker, app, jobs):
    seen = []

    @app.job
    def watched() -> None:
        seen.extend(stoker.json("jobs", "list", "--state", "running"))
        seen.append(stoker("jobs", "cancel", seen[0]["id"], "--yes").stderr)

    job_id = watched.dispatch()
    jobs.drain()
    assert seen[0]["id"] == job_id
    assert "This attempt is its last" in seen[1]


def test_since_stops_reading_the_index(stoker, jobs, note):
    for n in range(1_200):
        note.dispatch(f"{n}")
    jobs.advance(timedelta(hours=2))
    with counting(jobs) as calls:
        assert stoker.json("jobs", "list", "--state", "running", "--since", "1h") == []
    assert calls["store.get_many"] == 5


def test_a_retry_whose_write_the_sdk_repeats_runs_the_job_once(jobs, flaky, monkeypatch):
    job_id, store = flaky.dispatch("it"), jobs.stack.store
    jobs.drain()

    def put_twice(record, replacing):
        monkeypatch.undo()
        store.put(record, replacing)
        jobs.advance(120)  # A tick sends the job, which fails again.
        return store.put(record, replacing)

    monkeypatch.setattr(store, "put", put_twice)
    with pytest.raises(Refused, match="has changed meanwhile: its state is failed"):
        jobs.retry(job_id)
    assert (jobs.job(job_id).state, jobs.job(job_id).generation) == ("failed", 1)


def test_a_parked_job_is_cancelled(stoker, jobs, note, ran):
    job_id = note.using(delay=DAY).dispatch("later")
    assert stoker("jobs", "cancel", job_id, "-y").output == "Cancelled 1 job.\n"
    jobs.finish()
    assert ran == []
    assert stoker.json("jobs", "show", job_id)["state"] == "cancelled"


def test_cancelling_a_job_that_is_on_its_way_records_the_id_and_says_so(stoker, jobs, note, ran):
    job_id = note.dispatch("queued")
    assert "recorded as cancelled" in stoker("jobs", "cancel", job_id, "-y").stderr
    jobs.drain()
    assert ran == []


def test_a_finished_job_cannot_be_cancelled(stoker, jobs, note):
    job_id = note.dispatch("done")
    jobs.drain()
    assert "already succeeded" in stoker("jobs", "cancel", job_id, "-y", status=1).stderr


def test_a_job_that_has_run_since_it_was_listed_is_not_cancelled(jobs, note):
    job_id = note.using(delay=DAY).dispatch("later")
    listed = find_jobs(jobs, state="waiting")
    jobs.finish()
    assert list(jobs.engine.admin.jobs.cancel_each(listed, "Too late.")) == []
    assert jobs.job(job_id).state == "succeeded"


def test_a_batch_shows_its_progress(stoker, app, jobs, note, flaky):
    members = [note.bind("a"), note.bind("b"), flaky.bind(), note.using(delay=DAY).bind("c")]
    batch = app.batch(members, allow_failures=True, name="import").dispatch()
    jobs.drain()
    shown = stoker.json("batches", "show", batch)
    expected = {"name": "import", "state": "running", "percent": 75, "failed": 1, "pending": 1}
    assert shown.items() >= expected.items()
    assert stoker.json("batches", "list") == [shown]
    assert len(stoker.json("jobs", "list", "--batch", batch)) == 4
    assert "no batch" in stoker("batches", "show", "nonesuch", status=1).stderr


def test_every_page_of_batches_is_listed(stoker, app, note):
    sent = {app.batch([note.bind("a")]).dispatch() for _ in range(230)}
    assert sorted(row["id"] for row in stoker.json("batches", "list")) == sorted(sent)


def test_a_cancelled_batch_does_not_wait_for_a_delayed_member(stoker, app, jobs, note, ran):
    members = [note.bind("queued"), note.using(delay=30 * DAY).bind("parked")]
    batch = app.batch(members, then=note.bind("then"), finally_=note.bind("finally")).dispatch()
    stoker("batches", "cancel", batch, "--yes")
    jobs.drain()
    assert ran == ["finally"]


def test_retrying_a_batch_leaves_other_failures(stoker, app, jobs, note, flaky, broken, ran):
    flaky.dispatch("outsider")
    batch = app.batch([flaky.bind("member")], then=note.bind("then")).dispatch()
    jobs.drain()
    broken.clear()
    stoker("batches", "retry", batch)
    jobs.drain()
    assert ran == ["member", "then"]


def test_retrying_a_cancelled_batch_would_drop_payloads_so_is_refused(stoker, app, jobs, flaky):
    members = [flaky.bind(), flaky.using(delay=DAY).bind()]
    batch = app.batch(members, allow_failures=True).dispatch()
    jobs.drain()
    stoker("batches", "cancel", batch, "--yes")
    assert "was cancelled" in stoker("batches", "retry", batch, status=1).stderr
    [member] = stoker.json("failed", "list")
    assert "was cancelled" in stoker("failed", "retry", member["id"], status=1).stderr
    jobs.finish()
    assert stoker.json("failed", "list") == [member]


def test_jobs_due_next_week_do_not_crowd_out_todays(stoker, jobs, note):
    parked = {note.using(delay=7 * 86_400).dispatch("later") for _ in range(3)}
    jobs.advance(600)
    fresh = note.dispatch("now")
    jobs.drain()
    first, *rest = [row["id"] for row in stoker.json("jobs", "list")]
    assert (first, set(rest)) == (fresh, parked)
    assert [row["id"] for row in stoker.json("jobs", "list", "--since", "5m")] == [fresh]


def test_cancelling_an_unseen_id_names_the_jobs_that_it_cannot_stop(stoker, app):
    app.job(lambda: None, name="count_view", track=False)
    result = stoker("jobs", "cancel", "abc", "--yes")
    assert "track=False may still run: count_view" in result.stderr


def test_a_chain_is_cancelled_at_the_link_that_it_has_reached(stoker, app, jobs, note):
    later = note.using(delay=60).bind("later")
    for kind, link in {"job": later, "batch": app.batch([later])}.items():
        chain_id = app.chain(note.bind("first"), link, note.bind("last")).dispatch()
        jobs.drain()
        assert f"had reached the {kind}" in stoker("jobs", "cancel", chain_id, "-y").stderr
        jobs.finish()
    jobs.assert_ran(note, times=2)
