"""Schedules as people bring them from cron, Quartz and EventBridge."""

import re
from datetime import UTC, datetime, timedelta, timezone
from itertools import islice
from zoneinfo import ZoneInfo

import pytest

from stoker import ConfigError
from stoker.scheduling.timetable import Cron

FRIDAY_THE_FIRST = datetime(2027, 1, 1, tzinfo=UTC)


def slots(expression, count, pattern):
    found = islice(Cron(expression, "UTC").slots(FRIDAY_THE_FIRST.timestamp()), count)
    return " ".join(datetime.fromtimestamp(slot, UTC).strftime(pattern) for slot in found)


def refusal(expression="0 9 * * *", tz="UTC"):
    with pytest.raises(ConfigError) as raised:
        Cron(expression, tz)
    return str(raised.value)


@pytest.mark.parametrize(
    ("expression", "days"),
    [
        ("0 9 * * SAT-SUN", "Sat02 Sun03 Sat09"),
        ("0 9 * * mon-sun", "Fri01 Sat02 Sun03 Mon04"),
        ("0 9 * * MON, WED", "Mon04 Wed06 Mon11"),
        ("0 9 * January Monday-Tuesday", "Mon04 Tue05 Mon11"),
        ("0 9 * * 6-0", "Sat02 Sun03 Sat09"),
        ("0 9 * * SAT-MON", "Sat02 Sun03 Mon04 Sat09"),
        ("0 9 * * 7-1", "Sun03 Mon04 Sun10"),
        ("0 9 * * MON-SUN/3", "Sun03 Mon04 Thu07"),
        ("0 9 * * MON\u2013WED", "Mon04 Tue05 Wed06 Mon11"),
        ("0 9 * * FRIL", "Fri29 Fri26"),
        ("0 9 5 * ?", "Tue05 Fri05"),
        ("0 9 ? * TUE#2", "Tue12 Tue09"),
        ("0 9 */1 * TUE", "Tue05 Tue12"),
        ("0 9 1-31/10 * TUE", "Fri01 Tue05 Mon11 Tue12"),
        ("cron(0 9 * * ? *)", "Fri01 Sat02"),
        ("cron(0 9 ? * 1 *)", "Sun03 Sun10"),
        ("0 9 ? * 2-6 *", "Fri01 Mon04 Tue05"),
        ("cron(0 9 ? * 7-1 *)", "Sat02 Sun03 Sat09"),
        ("cron(0 9 ? * 3#2 *)", "Tue12 Tue09"),
        ("cron(0 9 ? * 6L *)", "Fri29 Fri26"),
        ("cron(0 9 ? * L *)", "Sat02 Sat09"),
        ("cron(0 9 L * ? *)", "Sun31 Sun28"),
        ("cron(0 9 */10 * ? *)", "Fri01 Mon11 Thu21"),
    ],
)
def test_days_mean_what_they_mean_where_they_come_from(expression, days):
    assert slots(expression, len(days.split()), "%a%d") == days


def test_other_ranges_wrap_around_too():
    assert slots("0 23-1 * * *", 4, "%H") == "00 01 23 00"
    assert slots("0 0 1 DEC-FEB *", 4, "%b") == "Jan Feb Dec Jan"


def test_a_step_may_fill_its_field():
    assert slots("*/60 */24 * * *", 2, "%d,%H:%M") == "01,00:00 02,00:00"


@pytest.mark.parametrize(
    ("expression", "advice"),
    [
        ("*/120 * * * *", "step of 120 in its minute field.*every="),
        ("0 0/48 * * *", "hour field.*every="),
        ("0 0 */45 * *", "day field.*every="),
        ("0 0 1 */18 *", "month field"),
        ("0 0 * * */14", "weekday field"),
        ("cron(0/90 * * * ? *)", "minute field.*every="),
        ("0 22-4/2 * * *", "wraps around"),
        ("0 9 ? * 2-6", "as MON-FRI for their meaning, or as TUE-SAT for cron's"),
        ("rate(10 minutes)", "EventBridge.*every=600,"),
        ("rate(1 day)", "every=86400,"),
        ("at(2027-01-01T09:00:00)", r"using\(at="),
        ("cron(0 9 ? * 2 2027)", r"year.*cron='0 9 \* \* MON'"),
        ("cron(0 9 3W * ? *)", r"3W.*cron='0 9 \* \* \*'.*when="),
        ("cron(0 9 ? * 0 *)", "weekdays are 1 to 7"),
        ("cron(0 9 1 * 2 *)", "must be `.`"),
        ("cron(0 9 * * 1)", "takes six"),
        ("0 0 9 ? * MON", "five fields.*seconds"),
        ("@reboot", "@hourly"),
        ("0 25-2 * * *", "Bad hour"),
    ],
)
def test_a_refusal_says_what_to_write(expression, advice):
    assert re.search(advice, refusal(expression))


@pytest.mark.parametrize(
    ("expression", "either", "both"),
    [
        ("15 8 */10 * TUE", "15 8 1-31/10 * TUE", "15 8 */10 * *"),
        ("15 8 1 * */2", "15 8 1 * 0-6/2", "15 8 1 * *"),
    ],
)
def test_a_step_beside_the_other_day_field_is_ambiguous(expression, either, both):
    offered = re.findall("write cron='(.*?)'", refusal(expression))
    assert [Cron(cron, "UTC").expression for cron in offered] == [either, both]


@pytest.mark.parametrize(
    ("tz", "hours"),
    [("UTC+9", 9), ("GMT-5", -5), ("+09:00", 9), (timezone(timedelta(hours=2)), 2)],
)
def test_an_offset_is_pointed_to_the_zone_with_that_offset(tz, hours):
    (zone,) = re.findall("'(Etc/.*?)'", refusal(tz=tz))
    assert ZoneInfo(zone).utcoffset(FRIDAY_THE_FIRST) == timedelta(hours=hours)


@pytest.mark.parametrize(
    ("tz", "suggested"),
    [
        ("Z", ["UTC"]),
        ("Europe/Madird", ["Europe/Madrid"]),
        ("new york", ["America/New_York"]),
        *((tz, []) for tz in ("PST", "CEST", "IST", "UTC+5:30", "America/Portland", "Asia/Mumbai")),
    ],
)
def test_only_the_same_place_is_suggested(tz, suggested):
    assert re.findall("Did you mean '(.*?)'", refusal(tz=tz)) == suggested
