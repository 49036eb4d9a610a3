"""The dashboard in Chromium, whose clock the tests move."""

import os
import shutil
import threading
from contextlib import contextmanager

import pytest
from flask import Flask, request
from playwright.sync_api import expect, sync_playwright

from stoker.dashboard import listen
from tests.dashboard.support import HOSTILE, ODD_IDS, TOKEN, fail, failed_ids
from tests.dashboard.test_workers import supervise
from tests.support.meddling import outage

expect.set_options(timeout=30_000)


@pytest.fixture(scope="module")
def browser():
    if not (path := shutil.which("chromium")):
        give_up = pytest.fail if os.environ.get("STOKER_REQUIRE_TOOLS") == "1" else pytest.skip
        give_up("chromium is not installed")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path)


@contextmanager
def served(web):
    server = listen(web, 0)
    thread = threading.Thread(target=server.serve_forever, args=(0.01,))
    thread.start()
    try:
        yield f"http://127.0.0.1:{server.port}"
    finally:
        server.shutdown()
        thread.join()


@pytest.fixture
def page(browser, web):
    with served(web) as origin, browser.new_context() as context:
        page, errors = context.new_page(), []
        page.on("pageerror", lambda error: errors.append(error))
        page.on("console", lambda line: "Security Policy" in line.text and errors.append(line))
        page.clock.install(time=0)
        page.clock.pause_at(3_600)
        page.goto(f"{origin}/?token={TOKEN}")
        page.home = page.url
        yield page
        assert errors == []


def five_seconds_pass(page):
    page.clock.run_for(5_000)


def requests_in_a_minute(page):
    page.evaluate("() => { window.asked = 0; window.fetch = () => { asked++; throw 0 } }")
    page.clock.run_for(60_000)
    return page.evaluate("asked")


@pytest.fixture
def addresses(shop, jobs):
    """Every kind of page, on a stack full of long and hostile text."""
    jobs.advance(60, ticks=True)
    long = HOSTILE + "W" * 300
    batch_id = shop.app.batch([shop.mail.bind(long), shop.ping.bind()], name=long[:200]).dispatch()
    shop.mail.using(id="W" * 1_000).dispatch(long)
    jobs.send({"job": long[:200], "id": HOSTILE})
    jobs.finish()
    jobs.engine.admin.queues.pause("mail", 600)
    supervise(jobs, host=long[:253], job=long[:200])
    lists = ["?last=7d", "queues", "jobs", "failed", "batches", "schedules", "failed/forget/all"]
    lists.append("workers")
    return [*lists, f"batch?id={batch_id}", f"job?id={'W' * 1_000}", f"find?id={'W' * 999}"]


OVERFLOWING = """[...document.querySelectorAll("html, .card")]
  .filter((e) => e.scrollWidth > e.clientWidth).map((e) => e.outerHTML.slice(0, 80))"""


def test_no_page_scrolls_sideways_on_a_phone_a_tablet_or_a_laptop(page, addresses):
    for address in addresses:
        page.goto(page.home + address)
        for width in (320, 390, 768, 1024, 1280):
            page.set_viewport_size({"width": width, "height": 800})
            assert page.evaluate(OVERFLOWING) == [], (address[:20], width)


def test_hostile_text_adds_nothing_to_a_page_when_it_loads_or_refreshes(page, shop, jobs):
    page.goto(page.home + "failed")
    shop.mail.using(id=HOSTILE).dispatch(HOSTILE)
    jobs.drain()
    five_seconds_pass(page)
    for show in (lambda: None, page.get_by_role("link", name="mail").click):
        show()
        expect(page.locator("main")).to_contain_text(r"onerror=alert(1)>\u202e\x1b[2J")
        assert page.locator("main :is(script, img)").count() == 0
        assert "taken" not in page.title()


CONTRASTS = """() => {
  const paint = new OffscreenCanvas(1, 1).getContext("2d", { willReadFrequently: true });
  const light = (colours) => {
    for (paint.fillStyle of colours) paint.fillRect(0, 0, 1, 1);
    const [r, g, b] = [...paint.getImageData(0, 0, 1, 1).data]
      .map((v) => (v <= 10 ? v / 3294.6 : ((v / 255 + 0.055) / 1.055) ** 2.4));
    return 0.2126 * r + 0.7152 * g + 0.0722 * b + 0.05;
  };
  const behind = (e) => e ? [...behind(e.parentElement), getComputedStyle(e).backgroundColor] : [];
  const hasText = (e) => [...e.childNodes].some((n) => n.nodeType === 3 && n.data.trim());
  const ratios = [...document.body.querySelectorAll("*")]
    .filter((e) => hasText(e) && e.checkVisibility())
    .map((e) => [light([getComputedStyle(e).color]) / light(behind(e)), e.outerHTML.slice(0, 80)])
    .map(([ratio, html]) => [Math.max(ratio, 1 / ratio), html]);
  return [light(behind(document.body)), ratios.filter(([ratio]) => ratio < 4.5)];
}"""


def test_text_is_legible_in_light_and_in_dark_mode(page, addresses):
    for address in addresses:
        page.goto(page.home + address)
        for scheme in ("light", "dark"):
            page.emulate_media(color_scheme=scheme)
            background, faint = page.evaluate(CONTRASTS)
            assert (background < 0.1) == (scheme == "dark")
            assert faint == []


def tab_to(page, name):
    for _ in range(30):
        page.keyboard.press("Tab")
        focused = page.locator(":focus")
        if (focused.get_attribute("aria-label") or focused.text_content().strip()) == name:
            expect(focused).to_have_css("outline-style", "solid")
            return
    pytest.fail(f"Tab never reached {name}.")


def test_a_job_is_found_and_forgotten_by_keyboard_alone(page, shop, jobs):
    shop.mail.using(id="a/b").dispatch()
    jobs.drain()
    page.keyboard.type("/a/b")
    with page.expect_navigation():
        page.keyboard.press("Enter")
    for _ in ("ask", "confirm"):
        tab_to(page, "Skip to the content")
        page.keyboard.press("Enter")
        tab_to(page, "Forget")
        with page.expect_navigation():
            page.keyboard.press("Enter")
    expect(page.get_by_role("status")).to_have_text("Forgot 1 job.")
    assert failed_ids(jobs) == set()


def test_a_refresh_keeps_focus_typing_and_scroll(page, shop, jobs):
    ids = fail(shop, jobs, 40)
    page.goto(page.home + "failed")
    page.get_by_label("Job name").fill("half typ")
    button = page.get_by_role("button", name=f"Retry {ids[10]}")
    button.focus()
    place = button.bounding_box()["y"]
    assert page.evaluate("scrollY") > 500
    [new] = fail(shop, jobs)
    jobs.engine.admin.jobs.forget(ids[0])
    five_seconds_pass(page)
    expect(page.locator("tbody tr").first).to_contain_text(new)
    expect(page.locator("tbody")).not_to_contain_text(ids[0])
    expect(button).to_be_focused()
    expect(page.get_by_label("Job name")).to_have_value("half typ")
    assert button.bounding_box()["y"] == pytest.approx(place, abs=1)


def test_a_refresh_never_changes_what_the_focused_button_does(page, jobs):
    page.get_by_role("button", name="Pause mail").focus()
    jobs.engine.admin.queues.pause("mail")
    five_seconds_pass(page)
    expect(page.get_by_role("button", name="Resume mail")).not_to_be_focused()


HIDE = """Object.defineProperty(document, "hidden", { value: true });
document.dispatchEvent(new Event("visibilitychange"))"""

HOLDS = {
    "a row is selected": lambda page: page.get_by_label("Select every job").check(),
    "text is selected": lambda page: page.locator(".error").select_text(),
    "it is stopped": lambda page: page.get_by_role("button", name="Live").click(),
    "the tab is hidden": lambda page: page.evaluate(HIDE),
}


@pytest.mark.parametrize("reason", HOLDS)
def test_nothing_is_fetched_while(page, shop, jobs, reason):
    fail(shop, jobs)
    page.goto(page.home + "failed")
    assert requests_in_a_minute(page) == 12
    HOLDS[reason](page)
    assert requests_in_a_minute(page) == 0


def test_a_page_that_cannot_refresh_says_so_and_recovers(page, jobs):
    with outage(jobs, "store"):
        five_seconds_pass(page)
        expect(page.get_by_role("alert")).to_contain_text("out of date. The service is down.")
        expect(page.get_by_role("button", name="Pause mail")).to_be_visible()
    five_seconds_pass(page)
    expect(page.get_by_role("alert")).to_be_hidden()


def test_odd_ids_survive_a_real_form(page, shop, jobs):
    for job_id in ODD_IDS:
        shop.mail.using(id=job_id).dispatch()
    jobs.drain()
    page.goto(page.home + "failed")
    page.get_by_label("Select every job").check()
    page.get_by_role("button", name="Retry selected").click()
    expect(page.get_by_role("status")).to_have_text(f"Retried {len(ODD_IDS)} jobs.")


def test_retry_all_goes_through_its_steps_by_itself(page, shop, jobs):
    fail(shop, jobs, 250)
    page.goto(page.home + "failed/retry/all")
    page.get_by_role("button", name="Retry all").click()
    expect(page.get_by_role("status")).to_have_text("Retried 250 jobs.")


def test_a_server_on_another_port_gets_no_cookie_and_cannot_act(page, jobs):
    neighbour, cookies = Flask("neighbour"), []

    @neighbour.get("/")
    def form():
        cookies.append(dict(request.cookies))
        return f'<form method=post action="{page.home}down"><button>Go</button></form>'

    with served(neighbour) as origin:
        page.goto(origin)
        page.get_by_role("button").click()
        expect(page.locator("main")).to_contain_text("came from another site")
    assert cookies == [{}]
    assert not jobs.engine.admin.queues.status()[0].down
