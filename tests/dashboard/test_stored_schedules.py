"""The schedules page, with schedules that were made at run time."""

from tests.dashboard.support import HOSTILE
from tests.support.meddling import counting

NAME = "".join(filter(str.isprintable, HOSTILE)) + " a%2Fb+c&d=e#f? 漢"


def rows(screen):
    return [label.removeprefix("Pause ") for label in screen.buttons if label.startswith("Pause ")]


def test_the_pages_show_each_schedule_once_and_read_only_their_own(shop, jobs, visitor):
    for number in range(120):
        shop.app.schedules.put(f"digest {number}", shop.ping.bind(), every=60 * (number % 7 + 1))
    with counting(jobs) as calls:
        shown = rows(visitor.open("schedules"))
    assert (shown[0], len(shown)) == ("often", 51)
    assert calls["store.get_many"] <= 3
    while "Later" in visitor.screen.links:
        shown += rows(visitor.follow("Later"))
    assert len(shown) == len(set(shown)) == 121
    assert visitor.open("schedules", after="nonsense").status == 400


def test_a_schedule_with_a_hostile_name_is_found_paused_and_resumed(shop, jobs, visitor):
    shop.app.schedules.put(NAME, shop.ping.bind(7), every=60)
    screen = visitor.open("schedules", name=NAME)
    assert rows(screen) == [NAME]
    assert "img" not in screen.tags[screen.tags.index("main") :]
    visitor.press(f"Pause {NAME}")
    jobs.advance(60, ticks=True)
    assert 7 not in shop.ran
    assert "1 stored schedule paused" in visitor.open().text

    assert rows(visitor.open("schedules", show="paused")) == []
    assert "No paused schedules" in visitor.press(f"Resume {NAME}").text
    jobs.advance(60, ticks=True)
    assert 7 in shop.ran
    assert "No schedule has this name" in visitor.open("schedules", name="nobody").text
