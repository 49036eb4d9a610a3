"""Checking, when a job is defined, that the type of a parameter can be serialized as JSON."""

from collections.abc import Collection, Iterator
from typing import Any

import msgspec
from msgspec import inspect as shape

from stoker.model.errors import ConfigError
from stoker.serialization.pydantic_models import is_model
from stoker.serialization.shapes import Record

_Container = Record | shape.CollectionType | shape.TupleType | shape.DictType


def shape_of(name: str, hint: Any) -> shape.Type:
    """Return msgspec's description of a hint. Raises `ConfigError` if JSON cannot represent it."""
    problem = f"the type of {name!r} cannot be serialized as JSON"
    advice = "Pass an id, or describe the value with a dataclass."
    try:
        whole = shape.type_info(hint)
        msgspec.json.Decoder(hint)  # Refuses unions and keys that JSON cannot tell apart.
    except TypeError as error:
        raise ConfigError(f"{problem}: {error}") from None
    for kind in _walk(whole, set()):
        if isinstance(kind, shape.CustomType) and not (kind.cls is object or is_model(kind.cls)):
            culprit = getattr(kind.cls, "__name__", repr(kind.cls))
            raise ConfigError(f"{problem}, because of {culprit}. {advice}")
        if isinstance(kind, shape.DictType) and isinstance(kind.key_type, _Container):
            raise ConfigError(f"{problem}, because a dict's keys are written as text. {advice}")
    return whole


def has_untyped_part(whole: shape.Type) -> bool:
    """Whether a type has `Any` or `object` in it, where msgspec passes JSON on without copying."""
    return any(
        isinstance(kind, shape.AnyType) or getattr(kind, "cls", None) is object
        for kind in _walk(whole, set())
    )


def _walk(kind: shape.Type, seen: set[int]) -> Iterator[shape.Type]:
    if id(kind) not in seen:
        seen.add(id(kind))
        yield kind
        for part in _parts(kind):
            yield from _walk(part, seen)


def _parts(kind: shape.Type) -> Collection[shape.Type]:
    match kind:
        case shape.UnionType(types=parts) | shape.TupleType(item_types=parts):
            return parts
        case shape.CollectionType(item_type=part) | shape.Metadata(type=part):
            return [part]
        case shape.DictType():
            return [kind.key_type, kind.value_type]
    return [field.type for field in kind.fields] if isinstance(kind, Record) else []
