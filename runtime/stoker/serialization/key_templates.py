"""Key templates such as "invoice:{invoice_id}", filled from a call's arguments."""

import re
from collections.abc import Collection, Mapping
from datetime import UTC, datetime
from decimal import Decimal
from enum import Enum
from string import Formatter
from typing import Any

import msgspec

from stoker.model.errors import ConfigError, InvalidMessage
from stoker.model.names import suggest
from stoker.model.row import digest
from stoker.serialization.encoding import simplify


def check(template: str, parameters: Collection[str]) -> None:
    """Raise `ConfigError` unless a template is valid and uses only these parameters."""
    if not isinstance(template, str):
        raise ConfigError(f"a key must be a template like '{{invoice_id}}', not {template!r}.")
    try:
        fields = [field for _, field, _, _ in Formatter().parse(template) if field is not None]
    except ValueError as error:
        raise ConfigError(f"the key {template!r} is not a valid template: {error}.") from None
    for field in fields:
        name = re.split(r"[.\[]", field)[0]
        if name not in parameters:
            raise ConfigError(
                f"the key {template!r} uses {name!r}, which is not a parameter of the job."
                + suggest(name, parameters)
            )


def fill(template: str, arguments: Mapping[str, Any]) -> str:
    """Fill in a template and return its digest, so that no argument shows in a key or an error."""
    try:
        return digest(_KeyFormatter().vformat(template, (), arguments))
    except (AttributeError, LookupError, TypeError, ValueError) as error:
        problem = type(error).__name__
        raise InvalidMessage(f"The key {template!r} cannot be filled in: {problem}.") from None


class _KeyFormatter(Formatter):
    """Formats equal values as the same text."""

    def format_field(self, value: Any, format_spec: str) -> str:
        match value:
            case _ if format_spec:
                return format(value, format_spec)
            case Enum():
                return str(value.value)
            case str():
                return value
            case Decimal():
                text = str(value)
                return text.rstrip("0").rstrip(".") if "." in text and "E" not in text else text
            case datetime() if value.tzinfo:
                return value.astimezone(UTC).isoformat()
        encoded = msgspec.json.encode(value, order="deterministic", enc_hook=simplify)
        return encoded.decode().strip('"')
