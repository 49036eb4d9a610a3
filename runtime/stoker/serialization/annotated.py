"""The constraints that annotated-types and Pydantic put in one `Annotated` hint."""

import operator
from collections.abc import Callable, Iterator, Mapping, Sequence, Set
from decimal import Decimal
from functools import reduce
from typing import Annotated, Any, Literal, NamedTuple, get_origin

from stoker.model.errors import ConfigError, Violation
from stoker.serialization import hints

Schema = dict[str, Any]
_Test = Callable[[Any, Any], bool]

# By the attribute that holds the bound: the test, its wording, and its JSON Schema keyword.
_BOUNDS: dict[str, tuple[_Test, str, str]] = {
    "gt": (operator.gt, "be greater than", "exclusiveMinimum"),
    "ge": (operator.ge, "be at least", "minimum"),
    "lt": (operator.lt, "be less than", "exclusiveMaximum"),
    "le": (operator.le, "be at most", "maximum"),
    "multiple_of": (lambda v, n: not _exact(v) % _exact(n), "be a multiple of", "multipleOf"),
    "min_length": (lambda v, n: len(v) >= n, "have a length of at least", "min"),
    "max_length": (lambda v, n: len(v) <= n, "have a length of at most", "max"),
}
_LENGTHS = {str: "Length", Mapping: "Properties", Sequence: "Items", Set: "Items"}
# What Pydantic reports beside an error that comes from the hint, and never from the value.
_QUOTABLE = (*_BOUNDS, "pattern", "max_digits", "decimal_places", "whole_digits")
_KEYWORDS = {
    *("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf", "pattern"),
    *(end + what for end in ("min", "max") for what in _LENGTHS.values()),
}


class Constraint(NamedTuple):
    """One constraint: a function that returns the value or raises `Violation`, and its schema."""

    apply: Callable[[Any], Any]
    schema: Schema


def constraints_in(base: Any, metadata: Sequence[Any]) -> list[Constraint]:
    """The constraints in `Annotated[base, *metadata]`. Other tools' metadata is ignored."""
    metadata = list(_flatten(metadata))
    standard = [item for item in metadata if _comes_from(item, "annotated_types")]
    # Pydantic applies metadata in order, so it gets all of it, but it has no `Timezone`.
    if pydantic := [item for item in metadata if _is_pydantic(item)]:
        zones = [item for item in standard if type(item).__name__ == "Timezone"]
        shared = [item for item in metadata if item in pydantic + standard and item not in zones]
        return [_pydantic_constraint(base, shared), *(_timezone(zone.tz) for zone in zones)]
    return [found for item in standard if (found := _standard_constraint(base, item))]


def violation_of(error: Any) -> Violation:
    """Pydantic's `ValidationError`, without the parts that can quote the value."""
    first = error.errors()[0]
    bounds = [f"{name}={v}" for name, v in first.get("ctx", {}).items() if name in _QUOTABLE]
    return Violation(f"it fails Pydantic's check {' '.join([first['type'], *bounds])}")


def _flatten(metadata: Any) -> Iterator[Any]:
    for item in metadata:
        if hasattr(item, "__is_annotated_types_grouped_metadata__"):
            yield from _flatten(item)
        else:
            yield item


def _comes_from(item: object, package: str) -> bool:
    return any(cls.__module__.partition(".")[0] == package for cls in type(item).__mro__)


def _is_pydantic(item: object) -> bool:
    return _comes_from(item, "pydantic") or hasattr(item, "__get_pydantic_core_schema__")


def _standard_constraint(base: Any, item: Any) -> Constraint | None:
    """annotated-types only declares constraints, and leaves checking them to its users."""
    for name, (test, wording, keyword) in _BOUNDS.items():
        if (bound := getattr(item, name, None)) is not None:
            return _bound(test, bound, f"it must {wording} {bound}", _schema(base, keyword, bound))
    match type(item).__name__:
        case "Predicate":
            name = getattr(item.func, "__name__", "its predicate")
            return _bound(lambda value, check: check(value), item.func, f"it must pass {name}", {})
        case "Timezone":
            return _timezone(item.tz)
        case "Unit" | "DocInfo" | "Doc":
            return None
    raise ConfigError(f"Stoker cannot enforce the constraint {type(item).__name__}")


def _bound(test: _Test, bound: Any, problem: str, schema: Schema) -> Constraint:
    def apply(value: Any) -> Any:
        if value is not None and not test(value, bound):
            raise Violation(problem)
        return value

    return Constraint(apply, schema)


def _timezone(zone: object) -> Constraint:
    if zone not in (None, ...):
        raise ConfigError("a datetime keeps its offset but not its zone, so use Timezone(...)")
    problem = "it must have no time zone" if zone is None else "it must have a time zone"
    return _bound(lambda value, naive: (value.tzinfo is None) == naive, zone is None, problem, {})


def _exact(number: Any) -> Any:
    """As written in decimal, so that 0.3 is a multiple of 0.1."""
    return Decimal(repr(number)) if isinstance(number, float) else number


def _schema(base: Any, keyword: str, bound: object) -> Schema:
    if keyword not in ("min", "max"):
        return {keyword: bound} if isinstance(bound, int | float) else {}
    classes = [hints.class_of(member) for member in hints.members(hints.bare(base))]
    return {
        keyword + next(what for kind, what in _LENGTHS.items() if issubclass(cls, kind)): bound
        for cls in classes
        if issubclass(cls, tuple(_LENGTHS)) and cls not in (bytes, bytearray)  # Sent as base64.
    }


def _pydantic_constraint(base: Any, metadata: list[object]) -> Constraint:
    from pydantic import PydanticUserError, TypeAdapter, ValidationError

    outline = reduce(operator.or_, map(_outline, hints.members(hints.bare(base))))
    hint: Any = Annotated[outline, *metadata]
    try:
        adapter = TypeAdapter(hint)
    except Exception as error:
        raise ConfigError(f"Pydantic cannot apply its constraints: {error}") from None

    def apply(value: Any) -> Any:
        try:
            return adapter.validate_python(value)
        except ValidationError as error:
            raise violation_of(error) from None

    try:
        whole = adapter.json_schema()
    except PydanticUserError:  # A validator need not have a schema.
        whole = {}
    parts = [] if outline is bytes else [whole, *whole.get("anyOf", ())]
    return Constraint(apply, {k: v for part in parts for k, v in part.items() if k in _KEYWORDS})


def _outline(hint: Any) -> Any:
    """A type without its contents, which are already checked and may be unknown to Pydantic."""
    hint = hints.bare(hint)
    if get_origin(hint) is Literal:
        return hint
    if hints.fields(hint) is not None:
        return Any
    return Any if (cls := hints.class_of(hint)) is object else cls
