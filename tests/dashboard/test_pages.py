from unittest.mock import patch

import pytest

from stoker import App
from stoker.dashboard import create
from stoker.testing import harness
from tests.dashboard.support import HOSTILE, ODD_IDS, TOKEN, Visitor, fail
from tests.support.meddling import intercepting, outage

PAGES = ["", "queues", "jobs", "failed", "batches", "schedules"]


@pytest.mark.parametrize(
    ("path", "hint"),
    [
        ("", "None in the last hour"),
        ("jobs", "A job is listed from its first delivery"),
        ("failed", "No failed jobs"),
        ("batches", "app.batch(calls).dispatch()"),
        ("schedules", "app.schedule("),
    ],
)
def test_an_empty_page_says_what_would_fill_it(cloudwatch, path, hint):
    with harness(App()) as jobs:
        assert hint in Visitor(create(jobs.engine, "shop", TOKEN)).open(path).text


def test_the_overview_is_calm_when_nothing_is_wrong(jobs, visitor):
    jobs.advance(120, ticks=True)
    assert "The failed store is empty and nothing is paused" in visitor.open().text


def test_the_overview_leads_with_all_that_is_wrong(shop, jobs, visitor):
    jobs.advance(60, ticks=True)
    jobs.advance(600)
    jobs.advance(60, ticks=True)
    fail(shop, jobs, 2)
    jobs.engine.admin.queues.pause("mail", 3_600)
    jobs.engine.admin.schedules.pause("often")
    jobs.engine.admin.queues.down()
    jobs.advance(300)
    text = visitor.open().text
    assert "The app is down for maintenance" in text
    assert "The scheduler last ticked 5 min ago" in text
    assert "2 failed jobs" in text
    assert "The queue mail is paused until 2030-01-01 01:12:02 UTC" in text
    assert "1 schedule paused: often" in text
    assert "1 schedule missed a slot in the last day: often" in text
    assert "nothing is paused" not in text


def test_a_job_is_only_counted_until_its_first_delivery(shop, jobs, visitor):
    job_id = shop.ping.dispatch()
    shop.ping.using(delay=60).dispatch()
    shop.ping.using(delay=86_400).dispatch()
    assert "default open 1 0 1 1" in visitor.open("queues").text
    assert job_id not in visitor.open("jobs").text
    jobs.drain()
    assert job_id in visitor.open("jobs").text


def test_each_tab_lists_the_jobs_in_its_state(shop, jobs, visitor):
    seen = {}

    @shop.app.job
    def look() -> None:
        seen.update({state: visitor.open("jobs", state=state).text for state in ids})

    ids = {
        "succeeded": shop.ping.dispatch(),
        "waiting": shop.flaky.dispatch(),
        "failed": shop.mail.dispatch(),
    }
    jobs.drain()
    ids["running"] = look.dispatch()
    jobs.drain()
    for state in ids:
        assert [name for name, job_id in ids.items() if job_id in seen[state]] == [state]


@pytest.mark.parametrize("query", [{"queue": "mail"}, {"job": "mail"}, {"job": " Mail "}])
def test_a_list_can_be_narrowed(shop, jobs, visitor, query):
    wanted, other = shop.mail.dispatch(), shop.ping.dispatch()
    jobs.drain()
    text = visitor.open("jobs", **query).text
    assert wanted in text
    assert other not in text


def test_jobs_that_are_due_next_week_do_not_crowd_out_recent_ones(shop, jobs, visitor):
    shop.app.dispatch_many(shop.ping.using(delay=7 * 86_400).bind() for _ in range(60))
    [job_id] = fail(shop, jobs)
    assert job_id in visitor.open("jobs").text
    assert "due in 7 d" in visitor.follow("Waiting").text


def test_failed_jobs_are_paged_newest_first(shop, jobs, visitor):
    ids = fail(shop, jobs, 120)
    listed = list(visitor.open("failed").ticks)
    while "Older" in visitor.screen.links:
        listed += visitor.follow("Older").ticks
    assert listed == ids[::-1]


def test_a_page_with_no_match_does_not_claim_that_there_is_none(shop, jobs, visitor):
    job_id = shop.mail.dispatch()
    jobs.advance(1)
    shop.app.dispatch_many(shop.ping.bind() for _ in range(250))
    jobs.drain()
    assert "Older ones may match" in visitor.open("jobs", job="mail").text
    assert job_id in visitor.follow("Older").text


def test_a_jobs_page_has_its_attempts_traceback_and_message(shop, jobs, visitor):
    job_id = shop.flaky.dispatch()
    jobs.finish()
    text = visitor.open("job", id=job_id).text
    assert "1 exception ValueError: out of paper" in text
    assert "2 exception ValueError: out of paper" in text
    assert 'in flaky raise ValueError("out of paper")' in text
    assert '"job": "flaky"' in text


@pytest.mark.parametrize("body", ["not json", "[" * 500 + "]" * 500, '\ufeff{"job":"x"}'])
def test_a_body_that_cannot_be_laid_out_is_shown_as_it_came(jobs, visitor, body):
    job_id = jobs.send(body)
    jobs.finish()
    assert body.replace('"', "&#34;") in visitor.open("job", id=job_id).html


def test_a_huge_body_is_neither_shown_nor_downloaded_whole(shop, jobs, visitor, monkeypatch):
    job_id = shop.mail.dispatch("é" * 2_000_000)
    jobs.drain()
    get, sizes = jobs.stack.blobs.get, []

    def measured(key, most):
        sizes.append(len(data := get(key, most=most)))
        return data

    monkeypatch.setattr(jobs.stack.blobs, "get", measured)
    screen = visitor.open("job", id=job_id)
    assert "The first 32 KB" in screen.text
    assert len(screen.html) < 50_000
    assert sizes == [32 * 1024 + 1]


@pytest.mark.parametrize("job_id", ODD_IDS, ids=range(len(ODD_IDS)))
def test_any_id_can_be_linked_to_and_found(shop, jobs, visitor, job_id):
    shop.mail.using(id=job_id).dispatch("this one")
    jobs.drain()
    visitor.open("jobs")
    assert "no route for this one" in visitor.follow("mail").text
    assert "Traceback" in visitor.open("find", id=job_id).text


@pytest.mark.parametrize("paste", [" {} \n".format, '"{}"'.format, str.upper])
def test_an_id_is_found_as_people_paste_it(shop, jobs, visitor, paste):
    [job_id] = fail(shop, jobs)
    assert "Traceback" in visitor.open("find", id=paste(job_id)).text


def test_a_quoted_id_keeps_its_capitals(shop, jobs, visitor):
    shop.mail.using(id="Order-7").dispatch()
    jobs.drain()
    assert "Traceback" in visitor.open("find", id='"Order-7"').text


def test_a_batch_shows_its_progress_and_failed_members(shop, jobs, visitor):
    members = [shop.ping.bind(), shop.mail.bind("x"), shop.ping.using(delay=60).bind()]
    batch_id = shop.app.batch(members, name="import", allow_failures=True).dispatch()
    jobs.drain()
    assert "running 2 of 3 1 1" in visitor.open("batches").text
    text = visitor.open("find", id=batch_id).text
    assert "Pending 1 Succeeded 1 Failed 1" in text
    assert "ConnectionError: no route for x" in text


def test_a_schedule_shows_its_last_next_and_missed_runs(jobs, visitor):
    assert "has never ticked" in visitor.open("schedules").text
    jobs.advance(60, ticks=True)
    jobs.advance(600)
    jobs.advance(70, ticks=True)
    text = visitor.open("schedules").text
    assert "every 60 s succeeded 10 s ago in 50 s 2030-01-01 00:13:00 UTC 8 last 3 min ago" in text
    assert "often@2030-01-01T00:12:00Z" in visitor.follow("succeeded").text


def test_hostile_text_is_only_ever_text(shop, jobs, visitor):
    batch_id = shop.app.batch([shop.mail.bind(HOSTILE)], name=HOSTILE).dispatch()
    jobs.send({"job": HOSTILE, "id": HOSTILE, "args": {HOSTILE: HOSTILE}})
    jobs.finish()
    screens = [visitor.open(path) for path in ("", "jobs", "failed", "batches")]
    screens += [
        visitor.open("batch", id=batch_id),
        visitor.open("find", id=HOSTILE + "?"),
        visitor.open("failed/forget/all", job=HOSTILE, queue=HOSTILE, batch=HOSTILE),
        visitor.open("job", id=HOSTILE),
        visitor.press("Forget"),
    ]
    for screen in screens:
        assert "<script>" in screen.text
        assert (screen.tags.count("script"), screen.tags.count("img")) == (1, 1)
        assert r"\u202e" in screen.text
        assert not {"\u202e", "\x1b"} & set(screen.html)


@pytest.mark.parametrize(
    ("path", "query", "status", "cause"),
    [
        ("job", {"id": "x"}, 404, "There is no job 'x'"),
        ("batch", {"id": "x"}, 404, "There is no batch 'x'"),
        ("find", {"id": ""}, 404, "There is no job or batch ''"),
        ("jobs", {"state": "lost"}, 400, "one of waiting, running"),
        ("jobs", {"before": "yesterday"}, 400, "not a valid position"),
        ("jobs", {"queue": "x" * 3_000}, 400, "at most 1,024 characters"),
        ("", {"last": "1y"}, 400, "one of 15m, 1h"),
        ("", {"queue": "mial"}, 404, "Did you mean 'mail'?"),
    ],
)
def test_a_bad_address_is_told_its_cause(visitor, path, query, status, cause):
    screen = visitor.open(path, **query)
    assert screen.status == status
    assert cause in screen.text


@pytest.mark.parametrize("path", PAGES)
def test_an_outage_is_one_sentence(jobs, visitor, path):
    with outage(jobs, "store"):
        screen = visitor.open(path)
    assert screen.status == 503
    assert screen.text.endswith("The stack did not answer The service is down.")


def test_a_page_makes_no_more_calls_however_full_the_table_is(shop, jobs, visitor):
    def fill(size):
        for delay in (0, 86_400):
            shop.app.dispatch_many(shop.ping.using(delay=delay).bind() for _ in range(size))
        [job_id, *_] = [shop.mail.dispatch() for _ in range(size // 4)]
        for _ in range(size // 20):
            shop.app.batch([shop.ping.bind()]).dispatch()
        jobs.drain()
        with patch.object(jobs.stack.queues, "send", return_value={}):  # So it never ends.
            giant = shop.app.batch([shop.ping.bind()] * 10 * size).dispatch()
        return [
            *((path, {}) for path in PAGES),
            *(("jobs", {"state": state}) for state in ("running", "waiting", "cancelled")),
            ("failed", {"job": "flaky"}),
            ("job", {"id": job_id}),
            ("batch", {"id": giant}),
        ]

    def calls(pages):
        counts = []
        for path, query in pages:
            made = []
            with intercepting(jobs, lambda name, *args, made=made: made.append(name)):
                assert visitor.open(path, **query).status == 200
            counts.append(len(made))
        return counts

    full = calls(fill(1_010))
    assert calls(fill(2_020)) == full
