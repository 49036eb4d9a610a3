"""Enforcing other libraries' constraints, wherever they are nested in a type hint.

msgspec builds a value and checks its own `Meta`. A tree of checks, made once from the hint, then
visits the parts of the value that have constraints from annotated-types or Pydantic.
"""

from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from copy import deepcopy
from dataclasses import fields as dataclass_fields
from typing import Annotated, Any, Literal, Protocol, get_args, get_origin

import msgspec
from msgspec import Struct

from stoker.model.errors import Violation
from stoker.serialization import hints, pydantic_models
from stoker.serialization.annotated import Constraint, Schema, constraints_in, violation_of


class Check(Protocol):
    """The constraints in one part of a hint."""

    def apply(self, value: Any) -> Any:
        """Return the value, as any validators have changed it, or raise `Violation`."""

    def describe(self, schema: Schema, types: dict[str, Schema]) -> None:
        """Add the constraints to this part's JSON Schema, or to the `types` that it refers to."""


class Constraints:
    """All the constraints in one parameter's hint."""

    def __init__(self, hint: Any) -> None:
        self._seen: list[tuple[Any, _Reference]] = []
        self.repeats_validators = False
        """Whether the hint has a class whose validators also ran when the caller made it."""
        self._found_any = False
        check = self._compile(hint)
        self.check = check if self._found_any else None

    def _compile(self, hint: Any) -> Check | None:
        hint = hints.unwrap(hint)
        arguments, cls = get_args(hint), hints.class_of(hint)
        if get_origin(hint) is Annotated:
            inner, own = self._compile(arguments[0]), constraints_in(arguments[0], arguments[1:])
            self._found_any |= bool(own)
            return _Annotated(inner, own) if own else inner
        # An alias can refer to itself through a union or a container, and a record by a field.
        for known, check in self._seen:
            if known == hint:
                return check
        self._seen.append((hint, reference := _Reference()))
        reference.target = self._compile_parts(hint, cls, arguments)
        if reference.target is None:
            self._seen.remove((hint, reference))
        return reference.target and reference

    def _compile_parts(self, hint: Any, cls: type, arguments: tuple[Any, ...]) -> Check | None:
        if len(members := hints.members(hint)) > 1:
            options = [(member, self._compile(member)) for member in members]
            return _Union(options) if any(check for _, check in options) else None
        if hasattr(cls, "__pydantic_validator__") and not pydantic_models.is_model(cls):
            self._found_any = self.repeats_validators = True
            return _PydanticDataclass(cls)
        if (fields := hints.fields(hint)) is not None:
            checks = {name: self._compile(field) for name, field in fields.items()}
            return _Record(cls, {name: check for name, check in checks.items() if check})
        if issubclass(cls, Mapping) and len(arguments) == 2:
            key, item = map(self._compile, arguments)
            return _Mapping(key, item) if key or item else None
        if cls is tuple and arguments and arguments[-1] is not ...:
            return _Tuple([self._compile(argument) for argument in arguments])
        if issubclass(cls, Collection) and arguments and (item := self._compile(arguments[0])):
            return _Items(item)
        return None


class _Reference:
    """Stands for a check that is still being made."""

    target: Check | None = None
    _is_describing = False

    def apply(self, value: Any) -> Any:
        return _at("", self.target, value)

    def describe(self, schema: Schema, types: dict[str, Schema]) -> None:
        if self.target and not self._is_describing:
            self._is_describing = True
            self.target.describe(schema, types)
            self._is_describing = False


class _Annotated(Struct):
    inner: Check | None
    constraints: list[Constraint]

    def apply(self, value: Any) -> Any:
        value = _at("", self.inner, value)
        for constraint in self.constraints:
            value = constraint.apply(value)
        return value

    def describe(self, schema: Schema, types: dict[str, Schema]) -> None:
        _describe(self.inner, schema, types)
        for constraint in self.constraints:
            schema |= constraint.schema


class _Union(Struct):
    members: list[tuple[Any, Check | None]]

    def apply(self, value: Any) -> Any:
        """Accept a value that any member of its own type accepts."""
        exact = [check for hint, check in self.members if _is_exactly(value, hint)]
        fitting = exact or [check for hint, check in self.members if _may_be(value, hint)]
        *others, last = fitting or [None]
        for check in others:
            with suppress(Violation):
                return _at("", check, value)
        return _at("", last, value)

    def describe(self, schema: Schema, types: dict[str, Schema]) -> None:
        if "anyOf" not in schema:  # msgspec merged the members, as for two kinds of `int`.
            schema["anyOf"] = [dict(schema)]
        options, described = schema["anyOf"], []
        for hint, check in self.members:
            (own,), _ = msgspec.json.schema_components([hint], schema_hook=lambda _: {"not": {}})
            # A union has one array and one object at most, and their contents may be named apart.
            keys = ["type"] if own.get("type") in ("array", "object") else list(own)
            for option in options:
                if all(option.get(key) == own[key] for key in keys):
                    described.append((option, copy := deepcopy(option)))
                    _describe(check, copy, types)
                    break
        replaced = [option for option, _ in described]
        others = [option for option in options if option not in replaced]
        schema["anyOf"] = [copy for _, copy in described] + others


class _Items(Struct):
    item: Check

    def apply(self, value: Any) -> Any:
        return type(value)(_at(f"[{i}]", self.item, item) for i, item in enumerate(value))

    def describe(self, schema: Schema, types: dict[str, Schema]) -> None:
        self.item.describe(schema.setdefault("items", {}), types)


class _Tuple(Struct):
    items: list[Check | None]

    def apply(self, value: Any) -> Any:
        return tuple(_at(f"[{i}]", check, value[i]) for i, check in enumerate(self.items))

    def describe(self, schema: Schema, types: dict[str, Schema]) -> None:
        for check, item in zip(self.items, schema["prefixItems"], strict=True):
            _describe(check, item, types)


class _Mapping(Struct):
    key: Check | None
    item: Check | None

    def apply(self, value: Any) -> Any:
        checked = {_at("[key]", self.key, k): _at("[...]", self.item, v) for k, v in value.items()}
        if len(checked) < len(value):
            raise Violation("a validator makes two of its keys equal")
        return checked

    def describe(self, schema: Schema, types: dict[str, Schema]) -> None:
        if self.key:
            self.key.describe(schema.setdefault("propertyNames", {}), types)
        if self.item:
            self.item.describe(schema.setdefault("additionalProperties", {}), types)


class _Record(Struct):
    cls: Any
    fields: dict[str, Check]

    def apply(self, value: Any) -> Any:
        given = value if isinstance(value, dict) else _attributes(value, self.fields)
        changes = {
            name: checked
            for name, check in self.fields.items()
            if name in given and (checked := _at(f".{name}", check, given[name])) is not given[name]
        }
        if isinstance(value, dict):
            return value | changes
        if isinstance(value, tuple):
            return self.cls._make(changes.get(n, getattr(value, n)) for n in self.cls._fields)
        # Set in place, since the class may be frozen and its `__post_init__` has already run.
        assign: Callable[[Any, str, Any], None] = (
            msgspec.structs.force_setattr if isinstance(value, Struct) else object.__setattr__
        )
        for name, checked in changes.items():
            assign(value, name, checked)
        return value

    def describe(self, schema: Schema, types: dict[str, Schema]) -> None:
        record = _target(schema, types)
        names = getattr(self.cls, "__struct_fields__", None) or getattr(self.cls, "_fields", ())
        if positions := record.get("prefixItems"):
            parts = dict(zip(names, positions[-len(names) :], strict=True))  # After any tag.
        else:
            written = getattr(self.cls, "__struct_encode_fields__", ())
            renamed = dict(zip(written, names, strict=False))
            parts = {renamed.get(n, n): part for n, part in record.get("properties", {}).items()}
        for name in self.fields.keys() & parts.keys():
            self.fields[name].describe(parts[name], types)


class _PydanticDataclass(Struct):
    """msgspec fills one in without calling `__init__`, which is where Pydantic validates it."""

    cls: Any

    def apply(self, value: Any) -> Any:
        from pydantic import ValidationError

        declared = self.cls.__pydantic_fields__
        given = _attributes(value, [f.name for f in dataclass_fields(self.cls) if f.init])
        arguments = {
            pydantic_models.read_name(name, declared[name]): item
            for name, item in given.items()
            if not pydantic_models.is_field(item)  # What msgspec takes for the default.
        }
        try:
            return self.cls(**arguments)
        except ValidationError as error:
            violation, where = violation_of(error), error.errors()[0]["loc"][:1]
            violation.path = "".join(f".{name}" for name in where if name in declared)
            raise violation from None

    def describe(self, schema: Schema, types: dict[str, Schema]) -> None:
        for name, part in _target(schema, types).get("properties", {}).items():
            field = self.cls.__pydantic_fields__[name]
            hint = Annotated[field.annotation, None, *field.metadata]  # type: ignore[name-defined]
            _describe(Constraints(hint).check, part, types)


def _at(step: str, check: Check | None, value: Any) -> Any:
    """Apply a check to one part of a value, and note in any violation which part it was."""
    try:
        return check.apply(value) if check else value
    except Violation as violation:
        violation.path = step + violation.path
        raise


def _describe(check: Check | None, schema: Schema, types: dict[str, Schema]) -> None:
    if check:
        check.describe(schema, types)


def _target(schema: Schema, types: dict[str, Schema]) -> Schema:
    return types.get(schema.get("$ref", "").removeprefix("#/$defs/"), schema)


def _attributes(record: object, names: Collection[str]) -> dict[str, Any]:
    found = {name: getattr(record, name, msgspec.UNSET) for name in names}
    return {name: item for name, item in found.items() if item is not msgspec.UNSET}


def _is_exactly(value: object, hint: Any) -> bool:
    if get_origin(literal := hints.bare(hint)) is Literal:
        return any(type(value) is type(one) and value == one for one in get_args(literal))
    return type(value) is hints.class_of(hint)


def _may_be(value: object, hint: Any) -> bool:
    if len(members := hints.members(hints.bare(hint))) > 1:
        return any(_may_be(value, member) for member in members)
    is_literal = get_origin(hints.bare(hint)) is Literal
    return _is_exactly(value, hint) if is_literal else isinstance(value, hints.class_of(hint))
