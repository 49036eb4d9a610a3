"""Progress, results, timelines and signals in `stoker jobs`."""

import json
import re

import pytest

from tests.support.resumable import add_resumable_jobs


@pytest.fixture
def shop(app):
    return add_resumable_jobs(app)


@pytest.fixture
def waiting(shop, jobs):
    job_id = shop.migrate.using(id="m").dispatch("Copying")
    jobs.skip_sleeps()
    return job_id


def test_show_has_a_bar_and_a_timeline(stoker, waiting):
    shown = stoker("jobs", "show", waiting).stdout
    assert "[#####---------------] 250 of 1,000 (25%)  Copying" in shown
    assert re.search("suspended +waiting for a signal: review", shown)
    assert re.findall(r"^(\S+) +(step|cursor|sleep|wait) +(\w+)", shown, re.MULTILINE) == [
        ("count", "step", "done"),
        ("rows", "cursor", "moved"),
        ("cool-off", "sleep", "done"),
        ("review", "wait", "waiting"),
    ]


def test_json_has_the_same(stoker, waiting, jobs):
    shown = stoker.json("jobs", "show", waiting)
    assert (shown["state"], shown["attempts"], shown["not_before"]) == ("waiting", 1, None)
    assert shown["progress"] == {"done": 250, "total": 1_000, "note": "Copying", "fraction": 0.25}
    assert shown["result"] is None
    assert [entry["moves"] for entry in shown["timeline"]] == [None, 3, None, None]
    assert shown["timeline"][2]["seconds"] == pytest.approx(3 * 86_400, abs=60)

    jobs.signal(waiting, "review", {"ok": True})
    shown = stoker.json("jobs", "show", waiting)
    assert (shown["suspended"], json.loads(shown["result"])) == (None, {"ok": True})


def test_a_listing_tells_a_sleep_from_a_wait(stoker, shop, jobs):
    shop.migrate.using(id="endless").dispatch()
    shop.migrate.using(id="timed").dispatch(timeout=10**7)
    jobs.skip_sleeps()
    shop.migrate.using(id="asleep").dispatch()
    jobs.drain()
    table = stoker("jobs", "list", "--state", "waiting").stdout
    assert dict(re.findall(r"(\w+) +migrate +default +([a-z ]+?) +1", table)) == {
        "endless": "waiting for a signal",
        "timed": "waiting for a signal",
        "asleep": "sleeping",
    }
    due = {row["id"]: row["not_before"] for row in stoker.json("jobs", "list")}
    assert [job_id for job_id in due if not due[job_id]] == ["endless"]


def test_a_cancelled_job_no_longer_waits(stoker, waiting, jobs):
    stoker("jobs", "cancel", waiting, "--yes")
    jobs.drain()
    shown = stoker.json("jobs", "show", waiting)
    assert (shown["suspended"], shown["not_before"]) == (None, None)
    assert shown["timeline"][-1]["state"] == "stopped"


@pytest.mark.parametrize(
    ("done", "total", "text"),
    [
        (1_200, None, "1,200 done"),
        (9_999, 10_000, "[###################-] 9,999 of 10,000 (99%)"),
        (0.1 + 0.2, 1, "[######--------------] 0.3 of 1 (30%)"),
        (0, 0, "[####################] 0 of 0 (100%)"),
        (5, 4, "[####################] 5 of 4 (100%)"),
    ],
)
def test_any_report_reads_well(stoker, shop, jobs, done, total, text):
    job_id = shop.export.dispatch(done=done, total=total)
    jobs.drain()
    assert re.findall("progress +(.*)", stoker("jobs", "show", job_id).stdout) == [text]


def test_a_large_result_is_cut_except_in_json(stoker, shop, jobs):
    job_id = shop.export.dispatch(300_000)
    jobs.drain()
    shown = stoker("jobs", "show", job_id)
    assert len(shown.stdout) < 21_000
    assert "Truncated from 300,002 characters" in shown.stderr
    assert json.loads(stoker.json("jobs", "show", job_id)["result"]) == "x" * 300_000


def test_users_text_stays_text(stoker, shop, jobs):
    job_id = shop.migrate.dispatch("\x1b[2J\nstate  failed", "[red]x[/red]")
    jobs.skip_sleeps()
    jobs.signal(job_id, "review", "\u202e")
    shown = stoker("jobs", "show", job_id).stdout
    assert r"\x1b[2J\nstate  failed" in shown
    assert "[red]x[/red]" in shown
    assert "\u202e" not in shown


@pytest.mark.parametrize(
    ("words", "typed", "value"),
    [
        ([], None, True),
        (['{"ok": [1, null]}'], None, {"ok": [1, None]}),
        (["--", "-5"], None, -5),
        (["-"], '"né"\n', "né"),
    ],
)
def test_a_signal_resumes_its_job(stoker, shop, waiting, jobs, words, typed, value):
    sent = stoker("jobs", "signal", waiting, "review", *words, typed=typed)
    assert sent.output == "Sent 'review' to the job 'm'.\n"
    assert stoker.json("jobs", "show", waiting)["suspended"]["state"] == "ready to continue"
    jobs.drain()
    assert shop.migrate.result(waiting) == value


def test_a_fraction_arrives_as_a_number(stoker, shop, jobs):
    job_id = shop.weigh.dispatch()
    stoker("jobs", "signal", job_id, "kilos", "1.5")
    jobs.drain()
    assert shop.weigh.result(job_id) == 1.5


def test_a_mistyped_name_is_pointed_out(stoker, waiting):
    notes = stoker("jobs", "signal", waiting, "reveiw").stderr
    assert "has not reached a wait with that name" in notes
    assert "It is waiting for 'review'." in notes


@pytest.mark.parametrize("typed", ["secret", "True", "{'secret': 1}", "", "NaN", b"\xff"])
def test_a_value_that_is_not_json_is_refused_and_not_repeated(stoker, waiting, jobs, typed):
    error = stoker("jobs", "signal", waiting, "review", "-", typed=typed, status=2).stderr
    assert "Write a value such as" in error or "not UTF-8" in error
    assert "secret" not in error
    assert jobs.timeline(waiting)[-1].state == "waiting"


def test_a_signal_that_could_never_be_read_is_refused(stoker, shop, waiting, jobs):
    def refusal(*words):
        return stoker("jobs", "signal", *words, status=1).stderr

    assert "There is no job 'nobody'" in refusal("nobody", "review")
    assert "is not resumable" in refusal(shop.export.dispatch(), "review")
    assert "has a sleep named 'cool-off'" in refusal(waiting, "cool-off")
    assert "invalid name" in refusal(waiting, "")
    stoker("jobs", "signal", waiting, "review", "1")
    assert "with another value" in refusal(waiting, "review", "2")
    jobs.drain()
    assert "its state is succeeded" in refusal(waiting, "review")
