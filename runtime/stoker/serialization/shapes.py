"""Normalizing JSON to fit a type, so that msgspec can then convert it strictly.

Names get their declared spelling, and values their canonical form, such as 7 for "7". A value that
does not fit is left for msgspec to refuse. None of the app's code runs here.
"""

import math
import re
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from datetime import date, datetime, time
from decimal import Decimal
from functools import cache
from typing import Any

from msgspec import inspect as shape

from stoker.model.errors import InvalidMessage, UnknownName
from stoker.model.names import match, quote, suggest
from stoker.model.quotas import NESTING
from stoker.serialization import pydantic_models
from stoker.serialization.wire import TOO_DEEP, canonical

_NUMBER = re.compile(r"\s*[+-]?(\d{1,400}(\.\d{0,400})?|\.\d{1,400})([eE][+-]?\d{1,3})?\s*", re.A)
_DATE_FORMATS = ("%Y %m %d", "%d %m %Y", "%m %d %Y", "%d %b %Y", "%d %B %Y", "%b %d %Y", "%B %d %Y")

ANY = shape.AnyType()
OPAQUE = shape.AnyType()
"""A part of a Pydantic model whose type only the model knows."""
Record = shape.DataclassType | shape.StructType | shape.TypedDictType | shape.NamedTupleType

# Within a union, a value goes to the first of these that is a member.
_NATIVE: dict[type, tuple[Any, ...]] = {
    bool: (shape.BoolType,),
    int: (shape.IntType, shape.FloatType, shape.DecimalType),
    Decimal: (shape.FloatType, shape.DecimalType),
    str: (shape.StrType, shape.DecimalType, shape.DateType, shape.DateTimeType, shape.UUIDType),
    list: (shape.CollectionType, shape.TupleType, shape.NamedTupleType, shape.DictType),
    dict: (shape.DictType, Record),
}


def rename(
    given: Mapping[str, Any], known: Collection[str], noun: str, of: str, *, strict: bool = True
) -> dict[str, Any]:
    """Give each key its known spelling. An unknown key raises, or is dropped unless `strict`."""
    if all(map(known.__contains__, given)):
        return dict(given)
    names = {name: name if name in known else match(name, known) for name in given}
    for name, spelling in names.items():
        if spelling is None and strict:
            raise UnknownName(f"{of} has no {noun} {quote(name)}.{suggest(name, known)}")
    renamed: dict[str, Any] = {}
    for name, spelling in names.items():
        if spelling in renamed:
            raise InvalidMessage(f"{of} got the {noun} {spelling!r} twice, spelled differently.")
        if spelling is not None:
            renamed[spelling] = given[name]
    return renamed


def normalize(
    value: Any, kind: shape.Type, path: str, *, strict: bool = True, depth: int = 0
) -> Any:
    """Return a JSON value in the canonical form for its type. `path` names it in errors."""
    if depth > NESTING:
        raise InvalidMessage(f"{path.partition('[')[0].partition('.')[0]} {TOO_DEEP}.")

    def inner(item: Any, kind: shape.Type, step: str = "[]") -> Any:
        return normalize(item, kind, path + step, strict=strict, depth=depth + 1)

    def record(given: dict[str, Any], fields: Mapping[str, shape.Type]) -> dict[str, Any]:
        named = rename(given, fields, "field", path, strict=strict)
        return {name: inner(item, fields[name], f".{name}") for name, item in named.items()}

    kind = _narrow(value, kind)
    if value == [] and _is_object(kind):
        value = {}  # PHP has one empty array for both.
    match kind, value:
        case _ if convert := _SCALARS.get(type(kind)):
            return convert(value)
        case shape.EnumType(cls=enum), _:
            return to_choice(value, [member.value for member in enum])
        case shape.LiteralType(values=choices), _:
            return to_choice(value, choices)
        case shape.DictType(value_type=items), dict():
            return {key: inner(item, items) for key, item in value.items()}
        case shape.SetType(item_type=items) | shape.FrozenSetType(item_type=items), list():
            # Each process lists a set in its own order, and it is the same call in all of them.
            return sorted((inner(item, items) for item in value), key=canonical)
        case shape.CollectionType(item_type=items), list():
            return [inner(item, items) for item in value]
        case _, dict() if (fields := _fields(kind)) is not None:
            return record(value, fields)
        case _, list() if (positions := _positions(kind)) is not None:
            if len(value) > len(positions):
                raise InvalidMessage(f"{path} takes at most {len(positions)} items.")
            return [inner(item, of) for item, of in zip(value, positions, strict=False)]
        case _, dict():
            return {key: inner(item, _unknown(kind)) for key, item in value.items()}
        case _, list():
            return [inner(item, _unknown(kind)) for item in value]
        case _, Decimal() if _unknown(kind) is OPAQUE and Decimal(repr(float(value))) != value:
            return str(value)  # Pydantic reads a float or a Decimal from text, and loses no digit.
        case _, Decimal() if isinstance(number := to_float(value), float):
            return number
        case _, Decimal():
            raise InvalidMessage(f"{path} contains a number that is too large.")
    return value


def _unknown(within: shape.Type) -> shape.Type:
    is_model = isinstance(within, shape.CustomType) and pydantic_models.is_model(within.cls)
    return OPAQUE if is_model or within is OPAQUE else ANY


def is_text(kind: shape.Type) -> bool:
    """Whether a type takes a string as it is."""
    return isinstance(_narrow("", kind), shape.StrType)


def _narrow(value: Any, kind: shape.Type) -> shape.Type:
    """The member of a union that a value is meant for."""
    if isinstance(kind, shape.Metadata):
        return _narrow(value, kind.type)
    if not isinstance(kind, shape.UnionType):
        return kind
    members = [_narrow(value, m) for m in kind.types if not isinstance(m, shape.NoneType)]
    if len(members) == 1:
        return members[0]
    if isinstance(value, dict) and any(_tag(member) for member in members):
        tagged = (m for m in members if _tag(m) and _tag(m).items() <= value.items())
        return next(tagged, ANY)
    natives = (
        m for native in _NATIVE.get(type(value), ()) for m in members if isinstance(m, native)
    )
    return next(natives, ANY)


def _tag(kind: shape.Type) -> dict[str, Any]:
    if isinstance(kind, shape.StructType) and kind.tag_field:
        return {kind.tag_field: kind.tag}
    return {}


def _is_object(kind: shape.Type) -> bool:
    return isinstance(kind, shape.DictType) or _fields(kind) is not None


def _positions(kind: shape.Type) -> list[shape.Type] | None:
    match kind:
        case shape.TupleType():
            return list(kind.item_types)
        case shape.NamedTupleType() | shape.StructType(array_like=True):
            return [ANY] * len(_tag(kind)) + [field.type for field in kind.fields]
    return None


def _fields(kind: shape.Type) -> Mapping[str, shape.Type] | None:
    if isinstance(kind, shape.CustomType) and pydantic_models.is_model(kind.cls):
        return _model_fields(kind.cls)
    if isinstance(kind, Record) and _positions(kind) is None:
        return dict.fromkeys(_tag(kind), ANY) | {f.encode_name: f.type for f in kind.fields}
    return None


@cache
def _model_fields(model: type) -> Mapping[str, shape.Type] | None:
    if pydantic_models.is_open(model):
        return None
    return {name: _shape_of_field(hint) for name, hint in pydantic_models.fields(model).items()}


def _shape_of_field(hint: Any) -> shape.Type:
    try:
        return shape.type_info(hint)
    except TypeError:  # Pydantic knows types that msgspec does not, and checks them itself.
        return OPAQUE


def _number(value: Any) -> Decimal | None:
    if type(value) in (int, Decimal) or (isinstance(value, str) and _NUMBER.fullmatch(value)):
        return Decimal(value)
    return None


def to_int(value: Any) -> Any:
    """Convert a whole number, in any notation, to an `int`."""
    if type(value) is int or (number := _number(value)) is None:
        return value
    whole = number.adjusted() < 400 and number == number.to_integral_value()
    return int(number) if whole else value


def to_float(value: Any) -> Any:
    """Convert a number to a `float`, or to text if it overflows or an integer would lose digits."""
    if (number := _number(value)) is None:
        return value
    result = float(number)
    is_whole = type(value) is not Decimal and number.as_tuple().exponent == 0
    if not math.isfinite(result) or (is_whole and result != number):
        return str(number)
    return result


def to_decimal(value: Any) -> Any:
    """Convert a number to the text from which msgspec builds a `Decimal`."""
    if (number := _number(value)) is not None:
        return str(number)
    # Decimal() itself would accept "NaN", "Infinity" and "1_000".
    return "not a number" if isinstance(value, str) else value


def to_bool(value: Any) -> Any:
    """Convert true, false, 1 or 0, written as text or as a number, to a `bool`."""
    if type(value) in (str, int):
        spelling = str(value).strip().lower()
        return {"true": True, "1": True, "false": False, "0": False}.get(spelling, value)
    return value


def to_text(value: Any) -> Any:
    """Convert a number that has no exponent to text."""
    plain = type(value) is int or (type(value) is Decimal and "E" not in str(value))
    return str(value) if plain else value


def to_choice(value: Any, choices: Collection[Any]) -> Any:
    """Convert a value to the choice that it stands for, in an enum or a `Literal`."""
    if isinstance(value, str) and value not in choices:
        # Case only, unlike a name: in a value such as "A-" or "-1", a hyphen has a meaning.
        alike = [c for c in choices if type(c) is str and c.casefold() == value.casefold()]
        value = alike[0] if len(alike) == 1 else value
    return next((v for v in (value, to_int(value), to_text(value)) if _among(v, choices)), value)


def _among(value: Any, choices: Collection[Any]) -> bool:
    return any(type(value) is type(choice) and value == choice for choice in choices)


def to_date(value: Any) -> Any:
    """Convert a date to YYYY-MM-DD, if it can be read in only one way."""
    if not isinstance(value, str) or len(value) > 40:
        return value
    with suppress(ValueError):
        stamp = datetime.fromisoformat(value.strip().upper())
        return stamp.date().isoformat() if stamp.time() == time() else value
    words = " ".join(re.split(r"[\s,./-]+", value.strip()))
    dates: set[date] = set()
    for pattern in _DATE_FORMATS:
        with suppress(ValueError):
            dates.add(datetime.strptime(words, pattern).date())  # noqa: DTZ007
    return dates.pop().isoformat() if len(dates) == 1 else value


def to_timestamp(value: Any) -> Any:
    """Convert a date and time to RFC 3339."""
    # For a bare date, with or without an offset, midnight would be a guess.
    if isinstance(value, str) and re.search(r"\d[Tt ]\d", value):
        with suppress(ValueError):
            spelling = re.sub(r" ?(UTC|GMT)$", "Z", value.strip().upper())
            return datetime.fromisoformat(spelling).isoformat()
    return value


_SCALARS: dict[type[shape.Type], Callable[[Any], Any]] = {
    shape.IntType: to_int,
    shape.FloatType: to_float,
    shape.DecimalType: to_decimal,
    shape.BoolType: to_bool,
    shape.StrType: to_text,
    shape.DateType: to_date,
    shape.DateTimeType: to_timestamp,
}
