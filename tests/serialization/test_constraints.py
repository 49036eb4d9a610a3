"""Constraints in `Annotated` hold at dispatch, at the worker and in the JSON Schema."""

import sys
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from decimal import Decimal
from typing import Annotated, Generic, Literal, NamedTuple, NewType, NotRequired, TypedDict, TypeVar

import annotated_types as at
import jsonschema
import msgspec
import pydantic
import pytest
from pydantic import AfterValidator, Field, PositiveInt, StringConstraints

from stoker import ConfigError, InvalidCall
from stoker.api.schema import arguments_schema

T = TypeVar("T")
Code = Annotated[str, StringConstraints(pattern="^[A-Z]+$")]


@dataclass(frozen=True)
class Line:
    count: PositiveInt


@dataclass
class Box(Generic[T]):
    item: T


class Tree(msgspec.Struct, frozen=True, rename="camel"):
    leaf_count: PositiveInt
    children: list["Tree"] = []


class Row(TypedDict):
    count: NotRequired[PositiveInt]


class Pair(NamedTuple):
    name: str
    count: PositiveInt


@pydantic.dataclasses.dataclass
class Order:
    count: int = Field(gt=0)


def even(number):
    if number % 2:
        raise ValueError(f"{number} is odd")
    return number


def job_taking(app, hint):
    def take(value):
        take.seen.append(value)

    take.__annotations__["value"], take.seen = hint, []
    return app.job(take), take.seen


IN_SCHEMA = [
    (PositiveInt, 5, -777),
    (pydantic.conint(ge=1, le=9), 9, 777),
    (Annotated[int, Field(lt=10)], 9, 777),
    (Annotated[int, msgspec.Meta(ge=-5)], -5, -777),
    (Annotated[int, at.MultipleOf(5)], 10, 777),
    (Annotated[str, at.Len(1, 2)], "ab", "777"),
    (Annotated[list[Line], at.MinLen(2)], [Line(1), Line(2)], [Line(777)]),
    (Annotated[list[Row], Field(max_length=1)], [{}], [{}, {"count": 777}]),
    (Annotated[int | None, Field(gt=0)], None, -777),
    (Annotated[int | None, at.Gt(0)], None, -777),
    (Code, "AB", "777"),
    (list[PositiveInt], [1], [1, -777]),
    (Sequence[PositiveInt], [1], [-777]),
    (frozenset[PositiveInt], frozenset([1]), frozenset([-777])),
    (tuple[str, PositiveInt], ("a", 1), ("a", -777)),
    (tuple[PositiveInt, ...], (1, 2), (1, -777)),
    (dict[Code, PositiveInt], {"A": 1}, {"777": 1}),
    (dict[str, PositiveInt], {"A": 1}, {"777": -777}),
    (PositiveInt | None, None, -777),
    (PositiveInt | bool, False, -777),
    (PositiveInt | Literal["all"], "all", -777),
    (list[Line] | Code, "A", [Line(-777)]),
    (Line | None, Line(1), Line(-777)),
    (Box[PositiveInt], Box(1), Box(-777)),
    (Tree, Tree(1, [Tree(1)]), Tree(1, [Tree(1, [Tree(-777)])])),
    (Row, {}, {"count": -777}),
    (Pair, Pair("a", 1), Pair("a", -777)),
    (NewType("Cents", PositiveInt), 1, -777),
]
CODE_ONLY = [
    (Annotated[int, AfterValidator(even)], 2, 777),
    (Annotated[str, at.Predicate(str.isalpha)], "a", "777"),
    (Annotated[float, at.MultipleOf(0.1)], 0.3, 0.777),
    (pydantic.condecimal(decimal_places=2), Decimal("0.77"), Decimal("0.777")),
    (
        Annotated[datetime, at.Timezone(...)],
        datetime(2027, 1, 1, tzinfo=UTC),
        datetime.fromisoformat("2777-01-01T00:00"),
    ),
]


@pytest.mark.parametrize(("hint", "good", "bad"), IN_SCHEMA + CODE_ONLY)
def test_a_constraint_is_enforced_at_both_ends(app, jobs, hint, good, bad):
    job, seen = job_taking(app, hint)
    with pytest.raises(InvalidCall, match=r"'value.*is not valid") as raised:
        job.dispatch(bad)
    job.dispatch(good)
    jobs.send({"job": "take", "args": [msgspec.to_builtins(bad)]})
    jobs.finish()
    (failure,) = jobs.failed()
    assert seen == [good]
    assert "777" not in str(raised.value) + failure.error


@pytest.mark.parametrize(("hint", "good", "bad"), IN_SCHEMA)
def test_the_schema_agrees(app, hint, good, bad):
    job_taking(app, hint)
    validator = jsonschema.Draft202012Validator(arguments_schema(app._registry.jobs["take"]))
    as_json = [msgspec.json.decode(msgspec.json.encode({"value": v})) for v in (good, bad)]
    assert list(map(validator.is_valid, as_json)) == [True, False]


def test_the_schema_has_a_constraint_on_an_optional_list_of_models(app):
    class Item(pydantic.BaseModel): ...

    job_taking(app, Annotated[list[Item], at.MinLen(1)] | None)
    validator = jsonschema.Draft202012Validator(arguments_schema(app._registry.jobs["take"]))
    assert [validator.is_valid({"value": v}) for v in ([{}], None, [])] == [True, True, False]


def test_the_error_gives_the_place_and_the_bound(app):
    job, _ = job_taking(app, list[Line])
    with pytest.raises(InvalidCall, match=r"'value\[1\].count'.*must be greater than 0"):
        job.bind([Line(1), Line(0)])


def test_a_validator_changes_the_value_once(app, jobs):
    job, seen = job_taking(app, Box[Annotated[int, AfterValidator(lambda euros: euros * 100)]])
    job.dispatch(sent := Box(2))
    jobs.finish()
    assert (sent, seen) == (Box(2), [Box(200)])


def test_a_pydantic_dataclass_is_validated(app, jobs):
    job, seen = job_taking(app, Order)
    job.dispatch(Order(1))
    jobs.send({"job": "take", "args": [{"count": -1}]})
    jobs.send({"job": "take", "args": [{}]})
    jobs.finish()
    assert seen == [Order(1)]
    jobs.assert_failed(job, error="value.count", times=2)
    with pytest.raises(ConfigError, match="inside Annotated"):
        arguments_schema(app._registry.jobs["take"])


def test_a_pydantic_dataclass_has_its_constraints_in_the_schema(app):
    @pydantic.dataclasses.dataclass
    class Refund:
        cents: Annotated[int, Field(gt=0)]

    job_taking(app, Refund)
    refund = arguments_schema(app._registry.jobs["take"])["$defs"]["Refund"]
    assert refund["properties"]["cents"] == {"type": "integer", "exclusiveMinimum": 0}


def test_a_pydantic_dataclass_that_would_change_again_is_refused(app):
    @pydantic.dataclasses.dataclass
    class Price:
        cents: Annotated[int, AfterValidator(lambda euros: euros * 100)]

    job, _ = job_taking(app, Price)
    with pytest.raises(InvalidCall, match="would be changed by serialization"):
        job.bind(Price(2))


def test_what_cannot_be_enforced_is_refused_at_definition(app):
    class Prime(at.BaseMetadata): ...

    with pytest.raises(ConfigError, match=r"'value'.*cannot enforce the constraint Prime"):
        job_taking(app, Annotated[int, Prime()])
    with pytest.raises(ConfigError, match="Annotated"):

        @app.job
        def refund(cents: int = Field(gt=0)): ...


@pytest.mark.skipif(sys.version_info < (3, 12), reason="needs the `type` statement")
def test_an_alias_hides_no_constraint(app):
    names = {"PositiveInt": PositiveInt}
    exec("type Many[T] = list[T]\ntype Counts = Many[PositiveInt] | None", names)
    job, _ = job_taking(app, names["Counts"])
    job.bind([1])
    with pytest.raises(InvalidCall, match="greater than 0"):
        job.bind([0])


def test_other_metadata_is_ignored(app):
    job, _ = job_taking(app, Annotated[int, "cents", at.Unit("cent"), Field(description="Due")])
    assert job.bind(-1).args == {"value": -1}
