"""A payload that kills whoever opens it ends in the failed store, and harms nothing else."""

import pytest
from msgspec.structs import force_setattr, replace

from stoker import Fail, Retry, events
from tests.support.engines import find_jobs
from tests.support.meddling import Killed, drain_through_deaths, intercepting, outage

BIG = "x" * 1_100_000


@pytest.fixture
def ran():
    return []


@pytest.fixture
def convert(app, ran):
    @app.job(retry=Retry(tries=3))
    def convert(text: str) -> None:
        ran.append(len(text))

    return convert


@pytest.fixture
def note(app, ran):
    return app.job(lambda text: ran.append(text), name="note")


def deadly(jobs, deaths, most=1_000):
    def die(name, *args):
        if name == "blobs.get" and len(deaths) < most:
            deaths.append(jobs.now)
            raise Killed

    return intercepting(jobs, die)


def dead_letter_all(jobs):
    queues = jobs.stack.queues
    for message in list(queues.queues["default"].messages.values()):
        queues.dead_letter("default", message)


@pytest.mark.parametrize("delay", [None, 3_600], ids=["queued", "parked"])
def test_each_death_spends_a_try_and_the_payload_is_kept(jobs, convert, ran, delay):
    job_id, deaths = convert.using(delay=delay).dispatch(BIG), []
    with deadly(jobs, deaths):
        drain_through_deaths(jobs)
    row = jobs.job(job_id)
    assert (len(deaths), row.state, row.tries, row.fault.cause) == (3, "failed", 3, "crash")
    assert "memory" in row.fault.message
    jobs.advance(30 * 86_400)
    jobs.drain()
    jobs.retry(job_id)
    jobs.finish()
    assert ran == [len(BIG)]


def test_a_job_runs_once_a_worker_survives_its_payload(jobs, convert, ran):
    job_id = convert.dispatch(BIG)
    with deadly(jobs, [], most=2):
        drain_through_deaths(jobs)
    assert (ran, jobs.job(job_id).tries) == ([len(BIG)], 3)
    assert not [key for key in jobs.stack.store.records if key.startswith("load")]


def test_an_outage_of_the_bucket_spends_no_try(jobs, convert):
    job_id = convert.dispatch(BIG)
    with outage(jobs, "blobs.get"):
        jobs.advance(300)
    jobs.finish()
    assert (jobs.job(job_id).state, jobs.job(job_id).tries) == ("succeeded", 1)


@pytest.mark.parametrize("delay", [None, 3_600], ids=["queued", "parked"])
def test_its_chain_and_its_batch_hear_of_the_failure(app, jobs, convert, note, ran, delay):
    call, deaths = convert.using(delay=delay).bind(BIG), []
    chain = app.chain(call, note.bind("next"), catch=note.bind("catch"))
    batch_id = app.batch([chain], finally_=note.bind("finally")).dispatch()
    with deadly(jobs, deaths):
        drain_through_deaths(jobs)
    assert (sorted(ran), app.progress(batch_id).failed) == (["catch", "finally"], 1)
    assert len(deaths) <= 6


@pytest.mark.parametrize("row_bytes", [900, 32 * 1024])
def test_a_long_catch_outlasts_a_long_backoff_whatever_a_row_holds(app, jobs, note, ran, row_bytes):
    backend, catch = jobs.stack.backend, "c" * 8_000
    force_setattr(backend, "limits", replace(backend.limits, row_bytes=row_bytes))
    patient = app.job(lambda text: None, name="patient", retry=Retry(tries=2, backoff=3_600))
    app.chain(patient.bind(BIG), note.bind("next"), catch=note.bind(catch)).dispatch()
    with deadly(jobs, []):
        drain_through_deaths(jobs)
    assert ran == [catch]


def test_its_failure_hook_runs_if_a_later_worker_can_open_it(jobs, convert, ran):
    convert.on_failure(lambda failure, text: ran.append(failure.cause))
    convert.dispatch(BIG)
    with deadly(jobs, [], most=4):
        drain_through_deaths(jobs)
    assert ran == ["crash"]


def test_a_pointer_without_a_summary_fails_too(jobs, convert):
    token, deaths = "0" * 32, []
    jobs.stack.blobs.put(f"payloads/v1/job:big/{token}", b'{"job":"convert","args":["x"]}')
    jobs.send({"id": "big", "job": "convert", "args": {}, "stoker": {"payload": token}})
    with deadly(jobs, deaths):
        drain_through_deaths(jobs)
    assert (jobs.job("big").state, jobs.job("big").finalized, len(deaths)) == ("failed", True, 6)


def test_a_tick_stores_a_dead_letter_without_opening_it(jobs, convert, ran):
    job_id, deaths = convert.dispatch(BIG), []
    dead_letter_all(jobs)
    with deadly(jobs, deaths):
        jobs.tick()
    assert (deaths, jobs.job(job_id).fault.cause) == ([], "dead letter")
    jobs.retry(job_id)
    jobs.finish()
    assert ran == [len(BIG)]


@pytest.mark.parametrize("by", ["a tick", "workers"])
@pytest.mark.parametrize("text", [BIG, BIG + "y"], ids=["duplicate", "another call"])
def test_an_unopened_call_whose_id_is_taken_is_kept_unless_a_duplicate(
    jobs, convert, ran, text, by
):
    convert.using(id="report").dispatch(BIG)
    jobs.drain()
    convert.using(id="report").dispatch(text)
    with deadly(jobs, []):
        if by == "a tick":
            dead_letter_all(jobs)
        drain_through_deaths(jobs)
    jobs.finish()
    for row in find_jobs(jobs, state="failed"):
        jobs.retry(row.id)
    jobs.finish()
    assert ran == sorted({len(BIG), len(text)})


def test_a_failed_job_whose_body_went_to_the_bucket_can_fail_again_unopened(app, jobs):
    @app.job(retry=Retry(tries=1))
    def refuse(text: str) -> None:
        raise Fail

    job_id, deaths = refuse.dispatch("x" * 100_000), []
    jobs.drain()
    jobs.retry(job_id)
    with deadly(jobs, deaths):
        drain_through_deaths(jobs)
    causes = [event.fault.cause for event in jobs.events(events.JobFailed)]
    assert (causes, len(deaths)) == (["fail", "crash"], 1)


@pytest.mark.parametrize(("links", "state"), [(0, "skipped"), (1, "failed")])
def test_a_skipped_member_ends_its_batch_and_loses_no_later_link(app, jobs, note, links, state):
    once = app.job(lambda text: None, name="once", unique="report")
    once.using(delay=86_400).dispatch("first")
    batch_id = app.batch([app.chain(once.bind(BIG), *[note.bind("next")] * links)]).dispatch()
    with deadly(jobs, deaths := []):
        drain_through_deaths(jobs)
    assert (getattr(app.progress(batch_id), state), len(deaths)) == (1, 3)


@pytest.mark.parametrize("taken", ["before the death", "as the death is counted"])
def test_a_death_does_not_merge_a_call_with_a_delayed_one_of_its_id(jobs, convert, ran, taken):
    deaths, pending = [], [lambda: convert.using(id="report", delay=86_400).dispatch("other")]

    def meddle(name, subject=None, *rest):
        if name == "blobs.get" and not deaths:
            deaths.append(jobs.now)
            raise Killed
        if deaths and pending and name == "store.put" and subject.key.startswith("load:"):
            pending.pop()()

    convert.using(id="report").dispatch(BIG)
    has_row = bool(find_jobs(jobs))  # On a database, a large call takes its id at once.
    owner, other = (BIG, "other") if has_row else ("other", BIG)
    if taken == "before the death":
        pending.pop()()
    with intercepting(jobs, meddle):
        drain_through_deaths(jobs)
    assert (len(deaths), pending, ran) == (1, [], [len(owner)])
    (clash,) = find_jobs(jobs, state="failed")
    jobs.retry(clash.id)
    jobs.finish()
    assert ran == [len(owner), len(other)]


def redeliver_near_expiry(jobs):
    """Kill the worker that opens a payload, and deliver its message again with 5 s left."""
    with deadly(jobs, []), pytest.raises(Killed):
        jobs.drain()
    queue = jobs.stack.queues.queues["default"]
    (message,) = queue.messages.values()
    message.sent = jobs.now.timestamp() - jobs.stack.backend.limits.message_retention + 5
    queue.show_at(message, jobs.now.timestamp())
    jobs.drain()


def test_a_job_outlives_a_message_that_expires_while_its_payload_is_opened(jobs, convert, ran):
    convert.dispatch(BIG)
    redeliver_near_expiry(jobs)
    jobs.finish()
    assert ran == [len(BIG)]
