import subprocess
import sys
from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum, IntEnum
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple, NotRequired, TypedDict
from uuid import UUID
from zoneinfo import ZoneInfo

import msgspec
import pydantic
import pytest
from jsonschema import Draft202012Validator

from stoker import App, ConfigError, InvalidCall
from stoker.api.schema import arguments_schema
from stoker.testing import harness
from tests.support.dispatching import waiting


class Colour(Enum):
    RED = "red"


class Level(IntEnum):
    HIGH = 2


@dataclass
class Line:
    unit_price: Decimal
    tags: dict[str, int] = field(default_factory=dict)


@dataclass
class Tree:
    children: "list[Tree]"


class Card(msgspec.Struct, tag=True, rename="camel"):
    last_four: str


class Cash(msgspec.Struct, tag=True):
    amount: Decimal


class Address(TypedDict):
    city: str
    since: NotRequired[date]


class Point(NamedTuple):
    x: float
    y: float


class Phone(pydantic.BaseModel):
    number: str = pydantic.Field(min_length=3)


class Customer(pydantic.BaseModel):
    full_name: str = pydantic.Field(alias="fullName")
    credit: Decimal = Decimal(0)
    phones: list[Phone] = []
    seen: datetime | None = None


class Renamed(pydantic.BaseModel):
    code: int = pydantic.Field(serialization_alias="externalCode")
    parts: "dict[str, list[Renamed]]" = {}


class Login(pydantic.BaseModel):
    password: pydantic.SecretStr


@dataclass
class Sale:
    customer: Customer
    phone: Phone = field(default_factory=lambda: Phone(number="000"))


REPEATED_HOUR = datetime(2030, 10, 27, 2, 30, tzinfo=ZoneInfo("Europe/Madrid"))
TRAVELLERS = [
    (UUID, UUID(int=7)),
    (Decimal, Decimal("12345678901234567890.10")),
    (date, date(2030, 3, 4)),
    (datetime, datetime(2030, 3, 4, 5, 6, 7, 8, tzinfo=ZoneInfo("Asia/Kolkata"))),
    (time, time(5, 6)),
    (timedelta, timedelta(days=2, microseconds=1)),
    (Colour, Colour.RED),
    (Level, Level.HIGH),
    (bytes, bytes(range(256))),
    (str, "nul \0, \uffff, \ufffe, \x1b and 🦊"),
    (int, 2**70),
    (float, 0.1 + 0.2),
    (float, 1e300),
    (bool, False),
    (int | str, "7"),
    (int | None, None),
    (Literal["a", 1], 1),
    (Annotated[int, msgspec.Meta(ge=0)], 3),
    (tuple[int, date], (1, date(2030, 1, 1))),
    (frozenset[str], frozenset("abc")),
    (dict[int, list[Decimal]], {1: [Decimal("0.10")]}),
    (dict[UUID, Colour], {UUID(int=1): Colour.RED}),
    (Any, {"Mixed_Case": [1, 2.5, None, "x"]}),
    (object, [{}]),
    (Line, Line(Decimal("9.99"), {"a": 1})),
    (Tree, Tree([Tree([])])),
    (Card | Cash, Card("4242")),
    (Address, {"city": "Oslo", "since": date(2020, 1, 1)}),
    (Point, Point(1.5, 2)),
    (Customer, Customer(fullName="Z")),
    (list[Customer], [Customer(fullName="Z", credit="1.10", phones=[Phone(number="123")])]),
    (Customer | None, None),
    (Renamed, Renamed(code=1, parts={"a": [Renamed(code=2)]})),
    (Sale, Sale(Customer(fullName="Z"))),
]


def taking(app, hint):
    def take(value):
        job.seen.append(value)

    take.__annotations__["value"] = hint
    job = app.job(take)
    job.seen = []
    return job


@pytest.mark.parametrize(("hint", "value"), TRAVELLERS)
def test_a_value_arrives_equal_and_fits_its_schema(app, jobs, hint, value):
    take = taking(app, hint)
    take.dispatch(value)
    sent = msgspec.json.decode(waiting(jobs)[0].body)
    jobs.drain()
    assert take.seen == [value]
    assert type(take.seen[0]) is type(value)
    schema = arguments_schema(app._registry.require("take"))
    Draft202012Validator.check_schema(schema)
    Draft202012Validator(schema).validate(sent["args"])


@pytest.mark.parametrize("fold", [0, 1])
def test_a_time_in_the_hour_that_clocks_repeat_travels(app, jobs, fold):
    moment, take = REPEATED_HOUR.replace(fold=fold), taking(app, list[Customer])
    take.dispatch([Customer(fullName="Z", seen=moment)])
    jobs.drain()
    assert take.seen[0][0].seen.astimezone(UTC) == moment.astimezone(UTC)


def test_arguments_are_frozen_at_bind(app, jobs):
    take, values = taking(app, list[int]), [1]
    call = take.bind(values)
    values.append(2)
    call.dispatch()
    jobs.drain()
    assert take.seen == [[1]]


@pytest.mark.parametrize(
    ("hint", "value"),
    [
        (int, "7"),
        (int, True),
        (int, 7.5),
        (str, 7),
        (str, "\ud800"),
        (Decimal, 0.1),
        (Decimal, Decimal("NaN")),
        (float, float("inf")),
        (float | None, float("nan")),
        (Any, {"a": [float("nan")]}),
        (Any, date(2030, 1, 1)),
        (Any, {1: 2}),
        (Any, object()),
        (date, datetime(2030, 1, 1, tzinfo=UTC)),
        (Line, {"unit_price": "1"}),
        (Address, {"city": "Oslo", "zip": 1}),
        (Login, Login(password="would arrive as stars")),
    ],
)
def test_a_value_that_would_not_arrive_equal_is_refused_alike_everywhere(hint, value):
    take = taking(app := App(), hint)
    with pytest.raises(InvalidCall, match=r"take: .*value") as in_production:
        take.bind(value)
    with harness(app), pytest.raises(InvalidCall) as in_tests:
        take.bind(value)
    assert str(in_tests.value) == str(in_production.value)


@dataclass
class HoldsAPath:
    path: Path


@pytest.mark.parametrize(
    "hint", [Path, Callable[[], None], list[HoldsAPath], dict[Line, int], Line | Tree, type[int]]
)
def test_a_type_that_cannot_travel_is_refused_when_the_job_is_defined(app, hint):
    with pytest.raises(ConfigError, match="take: the type of 'value' cannot be serialized"):
        taking(app, hint)


@pytest.mark.parametrize(
    ("hint", "given", "expected"),
    [
        (Line, {"UnitPrice": 1.5, "tags": []}, Line(Decimal("1.5"))),
        (Line, {"unit_price": 1, "tags": {"A_b": "1", "ab": 2}}, Line(1, {"A_b": 1, "ab": 2})),
        (list[dict[str, int] | None], [[], None], [{}, None]),
        (Card | Cash, {"type": "Card", "last_four": 4242}, Card("4242")),
        (Customer, {"full_name": "Z", "Phones": [{"NUMBER": "123"}]}, None),
        (Colour, "RED", Colour.RED),
        (Level, "2", Level.HIGH),
        (Literal["A", "A-"], "a-", "A-"),
        (bool, "True", True),
        (str | None, "null", "null"),
    ],
)
def test_foreign_spellings_hold_at_every_depth(app, jobs, hint, given, expected):
    take = taking(app, hint)
    jobs.send({"job": "take", "args": {"value": given}})
    jobs.drain()
    assert take.seen == [expected or Customer(fullName="Z", phones=[Phone(number="123")])]


@pytest.mark.parametrize(
    ("hint", "given", "cause"),
    [
        (list[Line], '[{"unit_price": 1, "tag": {}}]', "'tags'"),
        (Customer, '{"fullName": "Z", "phones": [{"number": "123", "ext": 1}]}', "'ext'"),
        (Literal["A", "B"], '"A-"', "value"),
        (Literal["1", "2"], '"-1"', "value"),
        (float, "9007199254740993", "value"),
        (float, "1e999", "value"),
        (Any, "[1e999]", "too large"),
        (bool, '"yes"', "value"),
    ],
)
def test_nothing_is_guessed_or_dropped(app, jobs, hint, given, cause):
    take = taking(app, hint)
    jobs.send('{"job": "take", "args": {"value": ' + given + "}}")
    jobs.finish()
    jobs.assert_failed(take, error=cause)


def test_a_set_in_another_order_is_the_same_call(app, jobs):
    take = taking(app, set[str])
    for order in (["a", "b"], ["b", "a"]):
        jobs.send({"job": "take", "id": "once", "args": {"value": order}})
    jobs.drain()
    assert take.seen == [{"a", "b"}]
    jobs.assert_nothing_failed()


def test_libraries_that_a_user_may_not_have_are_never_imported():
    code = """
import sys, stoker, stoker.api.schema
app = stoker.App()
app.job(lambda n: None, name="n").bind(1)
print({"pydantic", "sqlalchemy", "django"} & set(sys.modules))
"""
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"
