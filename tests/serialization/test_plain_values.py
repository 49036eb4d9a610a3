"""Values that stand for plain ones, and errors that name what is wrong with the others."""

from datetime import UTC, date, datetime
from decimal import Decimal
from typing import Any

import numpy as np
import pytest
from django.utils.functional import SimpleLazyObject, lazystr
from django.utils.safestring import mark_safe

from stoker import InvalidCall, context


class Moment(datetime): ...


class Money(Decimal): ...


@pytest.mark.parametrize(
    ("hint", "sent", "plain"),
    [
        (str, mark_safe("<b>"), "<b>"),
        (str, lazystr("Hello"), "Hello"),
        (str, lazystr(mark_safe("<b>")), "<b>"),
        (str, SimpleLazyObject(lambda: "Hello"), "Hello"),
        (str, np.str_("a"), "a"),
        (int, np.int64(7), 7),
        (int, np.uint8(7), 7),
        (float, np.float64(1.5), 1.5),
        (float, np.float32(0.5), 0.5),
        (bool, np.True_, True),
        (Decimal, Money("1.10"), Decimal("1.10")),
        (datetime, Moment(2027, 1, 1, tzinfo=UTC), datetime(2027, 1, 1, tzinfo=UTC)),
        (dict[int, str], {np.int64(1): lazystr("a")}, {1: "a"}),
        (Any, {mark_safe("k"): [np.int32(1)]}, {"k": [1]}),
    ],
)
def test_it_arrives_as_the_plain_type(app, jobs, hint, sent, plain):
    seen = []

    @app.job
    def take(value: hint) -> None:
        seen.append(value)

    take.dispatch(sent)
    jobs.finish()
    assert repr(seen) == repr([plain])
    assert type(seen[0]) is type(plain)


def test_context_and_options_take_them_too(note, jobs):
    with context(title=lazystr("Hello"), rows=np.int64(2)):
        note.using(id=np.int64(7), group=mark_safe("a"), delay=np.int64(5)).dispatch(1)
    jobs.finish()
    assert jobs.succeeded()[0].context == {"title": "Hello", "rows": 2}


@pytest.mark.parametrize(
    ("value", "cause"),
    [
        (np.float32("nan"), "NaN"),
        (np.timedelta64(1, "ns"), "timedelta64"),
        ({"rows": np.array([1, 2])}, "ndarray"),
        ({777: 2}, r"int keys would become text.*dict\[int, \.\.\.\]"),
        ([{"counts": {777: 2}}], "int keys"),
        ({"due": [date(2777, 1, 1)]}, "date would become a different str"),
    ],
)
def test_a_refusal_names_the_part_at_fault(note, value, cause):
    with pytest.raises(InvalidCall, match=cause) as raised:
        note.bind(value)
    assert "777" not in str(raised.value)


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ('{"job":\u00a0"note"}', "U+00A0 (no-break space)"),
        ('{"job": "note"}\u200b', "U+200B (zero width space)"),
        ('{\u201cjob\u201d: "note"}', "U+201C (left double quotation mark)"),
    ],
)
def test_a_character_that_only_looks_like_json_is_named(jobs, body, cause):
    jobs.send(body)
    jobs.finish()
    jobs.assert_failed(None, error=cause)
