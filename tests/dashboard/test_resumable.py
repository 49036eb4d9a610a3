"""Progress, results and timelines on the dashboard."""

import pytest
from playwright.sync_api import expect

from tests.dashboard.support import HOSTILE
from tests.dashboard.test_browser import CONTRASTS, OVERFLOWING, browser, five_seconds_pass, page
from tests.support.resumable import add_resumable_jobs

__all__ = ["browser", "page"]

MARKUP = "<img src=x onerror=alert(1)>"


@pytest.fixture
def work(shop):
    return add_resumable_jobs(shop.app)


def test_a_page_follows_a_job_from_its_sleep_to_its_result(visitor, work, jobs):
    job_id = work.migrate.dispatch("Copying")
    jobs.drain()
    text = visitor.open("job", id=job_id).text
    assert "migrate sleeping" in text
    assert "250 of 1,000 (25%) Copying" in text
    assert "rows cursor moved 3 times" in text
    assert "cool-off sleep sleeping ends in 3 d" in text

    jobs.skip_sleeps()
    text = visitor.open("job", id=job_id).text
    assert "migrate waiting for a signal" in text
    assert "review wait waiting no timeout" in text
    assert "Due" not in text

    jobs.signal(job_id, "review", {"ok": True})
    text = visitor.open("job", id=job_id).text
    assert 'Result { "ok": true }' in text
    assert "review wait done signal read now" in text


def test_the_list_tells_a_sleep_from_a_wait(visitor, work, jobs):
    work.migrate.using(id="endless").dispatch()
    work.migrate.using(id="timed").dispatch(timeout=7 * 86_400)
    jobs.skip_sleeps()
    work.migrate.using(id="asleep").dispatch()
    jobs.drain()
    screen = visitor.open("jobs", state="waiting")
    assert "endless default waiting for a signal review 1 0 ms" in screen.text
    assert "timed default waiting for a signal review 1 0 ms due in 7 d" in screen.text
    assert "asleep default sleeping cool-off 1 0 ms due in 3 d" in screen.text
    assert screen.text.count("due in") == 2
    assert "9999-" not in screen.html


def test_more_than_a_page_of_endless_waits_can_be_paged_through(visitor, work, jobs):
    for _ in range(60):
        work.weigh.dispatch()
    jobs.drain()
    first = visitor.open("jobs", state="waiting").text.count("waiting for a signal")
    assert (first, visitor.follow("Older").text.count("waiting for a signal")) == (50, 10)


def test_a_large_result_is_cut(visitor, work, jobs):
    job_id = work.export.dispatch(300_000)
    jobs.drain()
    screen = visitor.open("job", id=job_id)
    assert "The first 32 KB. stoker jobs show --json" in screen.text
    assert len(screen.html) < 45_000
    assert "7 done" in screen.text
    assert "progressbar" not in screen.html


def test_in_a_browser_the_page_fits_updates_and_keeps_text_as_text(page, work, jobs):
    job_id = work.migrate.dispatch(HOSTILE + "W" * 200, MARKUP + "W" * 70)
    jobs.skip_sleeps()
    page.goto(f"{page.home}job?id={job_id}")
    bar = page.get_by_role("progressbar")
    share = bar.locator("rect").bounding_box()["width"] / bar.bounding_box()["width"]
    assert share == pytest.approx(0.25, abs=0.01)

    jobs.signal(job_id, "unwanted")
    jobs.signal(job_id, "review", HOSTILE + "W" * 300)
    five_seconds_pass(page)
    for part in ("result", "progress", "timeline"):
        expect(page.locator(f"[data-key={part}]")).to_contain_text(MARKUP)
    assert page.locator("main :is(script, img)").count() == 0
    for width, scheme in ((320, "light"), (1024, "dark"), (1280, "light")):
        page.set_viewport_size({"width": width, "height": 800})
        page.emulate_media(color_scheme=scheme)
        assert page.evaluate(OVERFLOWING) == page.evaluate(CONTRASTS)[1] == []
