"""Taking type hints apart, in the way that msgspec reads them."""

from dataclasses import is_dataclass
from types import UnionType
from typing import Annotated, Any, TypeVar, Union, get_args, get_origin

from msgspec import Struct

# msgspec's public inspection drops other libraries' metadata. This keeps it, and also fills in
# the type variables of generic base classes.
from msgspec._utils import get_class_annotations  # type: ignore[attr-defined]

_QUALIFIERS = ("Required", "NotRequired", "ReadOnly", "Final")


def unwrap(hint: Any) -> Any:
    """A hint without the aliases, `NewType`s and qualifiers that do not affect its values."""
    origin = get_origin(hint)
    if origin is Annotated:
        return hint
    if getattr(origin, "_name", None) in _QUALIFIERS:
        return unwrap(get_args(hint)[0])
    if type(origin or hint).__name__ == "TypeAliasType":
        return unwrap(origin.__value__[get_args(hint)] if origin else hint.__value__)
    if isinstance(hint, TypeVar):
        return unwrap(hint.__bound__ or Any)
    return unwrap(hint.__supertype__) if hasattr(hint, "__supertype__") else hint


def bare(hint: Any) -> Any:
    """`unwrap`, and without `Annotated` too."""
    hint = unwrap(hint)
    return bare(get_args(hint)[0]) if get_origin(hint) is Annotated else hint


def members(hint: Any) -> list[Any]:
    """The members of a union, or the hint alone."""
    hint = unwrap(hint)
    if get_origin(hint) in (Union, UnionType):
        return [member for argument in get_args(hint) for member in members(argument)]
    return [hint]


def class_of(hint: Any) -> type:
    """The class of a hint's decoded values, or `object` if there is no single one."""
    hint = bare(hint)
    cls = get_origin(hint) or hint
    if not isinstance(cls, type) or cls in (Any, Union, UnionType):
        return object
    return dict if issubclass(cls, dict) else cls  # A TypedDict refuses `isinstance`.


def fields(hint: Any) -> dict[str, Any] | None:
    """The hints of a record's fields, or None if the hint is not a record."""
    cls = get_origin(hint) or hint
    if not isinstance(cls, type):
        return None
    has_fields = any(hasattr(cls, name) for name in ("_fields", "__total__", "__attrs_attrs__"))
    if has_fields or is_dataclass(cls) or issubclass(cls, Struct):
        found: dict[str, Any] = get_class_annotations(hint)
        return found
    return None
