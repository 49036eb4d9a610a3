"""Pydantic models as arguments. They are recognized by their methods, without an import."""

from typing import Any

from stoker.model.errors import InvalidMessage


def is_model(cls: object) -> bool:
    """Whether a class is a Pydantic model."""
    return hasattr(cls, "model_validate_json") and hasattr(cls, "model_fields")


def is_field(value: object) -> bool:
    """Whether this is the result of Pydantic's `Field(...)`."""
    return any(cls.__module__ == "pydantic.fields" for cls in type(value).__mro__)


def fields(model: Any) -> dict[str, Any]:
    """The type hint of each field, by the name that the model reads."""
    return {read_name(name, field): field.annotation for name, field in model.model_fields.items()}


def is_open(model: Any) -> bool:
    """Whether the model decides for itself which names it takes."""
    aliases = (field.validation_alias for field in model.model_fields.values())
    return (
        model.model_config.get("extra") == "allow"
        or model.__pydantic_root_model__
        or any(alias is not None and not isinstance(alias, str) for alias in aliases)
    )


def dump(value: Any) -> Any:
    """A model as JSON values, under the names that it reads."""
    dumped = value.model_dump(mode="json", by_alias=True, round_trip=True, warnings=False)
    return _under_read_names(value, dumped)


def load(model: Any, text: str) -> Any:
    """Build a model from JSON text. The error names the invalid fields, but not their values."""
    try:
        return model.model_validate_json(text)
    except ValueError as error:
        # Pydantic's own text quotes the input, and a location can hold a dict's key.
        problems: list[Any] = getattr(error, "errors", list)()[:5]
        known = fields(model)
        found = ", ".join(
            f"{p['loc'][0]} {p['type']}" if p["loc"] and p["loc"][0] in known else p["type"]
            for p in problems
        )
        raise InvalidMessage(f"is not a valid {model.__name__} ({found})") from None


def _under_read_names(value: Any, dumped: Any) -> Any:
    """A model can write a field under one alias and read it under another."""
    if is_model(type(value)) and isinstance(dumped, dict) and not value.__pydantic_root_model__:
        for name, field in type(value).model_fields.items():
            if (written := field.serialization_alias or name) in dumped:
                item = _under_read_names(getattr(value, name), dumped.pop(written))
                has_choices = not isinstance(field.validation_alias, str | None)
                dumped[written if has_choices else read_name(name, field)] = item
    elif isinstance(value, list | tuple) and isinstance(dumped, list) and len(value) == len(dumped):
        return list(map(_under_read_names, value, dumped))
    elif isinstance(value, dict) and isinstance(dumped, dict) and len(value) == len(dumped):
        items = map(_under_read_names, value.values(), dumped.values())
        return dict(zip(dumped, items, strict=True))
    return dumped


def read_name(name: str, field: Any) -> str:
    """The name under which Pydantic reads a field."""
    return field.validation_alias if isinstance(field.validation_alias, str) else name
