"""JSON Schema for messages and arguments in their canonical form. A worker accepts more."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any
from urllib.parse import quote

import msgspec

from stoker.model import callables
from stoker.model.errors import ConfigError, InvalidCall
from stoker.model.quotas import CONTEXT_BYTES, ID_LENGTH
from stoker.registry import JobDefinition, Registry
from stoker.serialization import pydantic_models, wire
from stoker.serialization.encoding import to_json
from stoker.serialization.message import VERSION
from stoker.serialization.signature import REQUIRED, Parameter

Schema = dict[str, Any]

DIALECT = "https://json-schema.org/draft/2020-12/schema"

_FIELDS: Schema = {
    "args": {"type": "object", "description": "The job's arguments, by name."},
    "id": {
        "type": "string",
        "minLength": 1,
        "maxLength": ID_LENGTH,
        "description": "Messages with the same id are the same job.",
    },
    "at": {"type": "string", "format": "date-time", "description": "Do not run before this."},
    "context": {
        "type": "object",
        "description": f"Passed to the job and added to its logs. At most {CONTEXT_BYTES} bytes.",
    },
    "v": {"const": VERSION},
    "stoker": {"type": "object", "description": "Reserved for Stoker's own use."},
}
# A message that points to a stored payload carries no arguments itself.
_POINTER: Schema = {"required": ["stoker"], "properties": {"stoker": {"required": ["payload"]}}}


def message_schema(registry: Registry) -> Schema:
    """The schema of any message for this app, with each job's arguments in `$defs/NAME.args`."""
    jobs = list(registry.jobs.values())
    arguments, types = _describe(jobs)
    names = [name for job in jobs for name in (job.name, *job.aliases)]
    rules = [_rule(job, bool(arguments[job.name]["required"])) for job in jobs]
    return {
        "$schema": DIALECT,
        "title": "Stoker message",
        "type": "object",
        "properties": {"job": {"type": "string", **({"enum": names} if names else {})}, **_FIELDS},
        "required": ["job"],
        "additionalProperties": False,
        **({"allOf": rules} if rules else {}),
        "$defs": {f"{name}.args": schema for name, schema in arguments.items()} | types,
    }


def arguments_schema(job: JobDefinition) -> Schema:
    """The schema of the `args` in one job's messages."""
    arguments, types = _describe([job])
    return {"$schema": DIALECT, **arguments[job.name], **({"$defs": types} if types else {})}


def _rule(job: JobDefinition, needs_arguments: bool) -> Schema:
    named = {"job": {"enum": [job.name, *job.aliases]}}
    return {
        "if": {"properties": named, "required": ["job"], "not": _POINTER},
        "then": {
            "properties": {"args": {"$ref": _reference(f"{job.name}.args")}},
            "required": ["args"] if needs_arguments else [],
        },
    }


def _describe(jobs: Sequence[JobDefinition]) -> tuple[dict[str, Schema], dict[str, Schema]]:
    """Each job's arguments, and the types that they refer to."""
    found = _Models()
    every = [parameter for job in jobs for parameter in job.signature.parameters.values()]
    hints = [parameter.hint for parameter in every]
    try:
        described, types = msgspec.json.schema_components(hints, schema_hook=found.refer_to)
    except TypeError as error:
        raise ConfigError(
            f"A default in an argument's type has no JSON form: {error}. "
            "In a dataclass, write Pydantic's Field(...) inside Annotated, and not as the default."
        ) from None
    for parameter, schema in zip(every, described, strict=True):
        if parameter.constraints and parameter.constraints.check:
            parameter.constraints.check.describe(schema, types)
    schemas = iter(described)
    arguments: dict[str, Schema] = {}
    for job in jobs:
        parameters, doc = job.signature.parameters, callables.innermost(job.function).__doc__
        arguments[job.name] = {
            "title": job.name,
            **({"description": doc.strip()} if doc else {}),
            "type": "object",
            "properties": {name: _with_default(next(schemas), p) for name, p in parameters.items()},
            "required": [name for name, p in parameters.items() if p.default is REQUIRED],
            "additionalProperties": False,
        }
    return arguments, {name: _closed(schema) for name, schema in (types | found.types).items()}


def _with_default(schema: Schema, parameter: Parameter) -> Schema:
    if parameter.default is None and {"type": "null"} not in schema.get("anyOf", ()):
        schema = {"anyOf": [schema, {"type": "null"}]}
    if parameter.default is not REQUIRED:
        with suppress(InvalidCall):  # A sentinel has no JSON.
            default = wire.dumps(to_json(parameter.name, parameter.default))
            return schema | {"default": msgspec.json.decode(default)}
    return schema


def _closed(schema: Schema) -> Schema:
    """Forbid unknown fields, which a worker rejects even if the type's own library would not."""
    if "$defs" in schema:
        schema = schema | {"$defs": {name: _closed(part) for name, part in schema["$defs"].items()}}
    return {"additionalProperties": False} | schema if "properties" in schema else schema


def _reference(name: str) -> str:
    return "#/$defs/" + quote(name.replace("~", "~0").replace("/", "~1"))


class _Models:
    """Collects Pydantic's schemas. Each keeps its own `$defs`, so that names cannot clash."""

    def __init__(self) -> None:
        self.types: dict[str, Schema] = {}
        self._names: dict[type, str] = {}

    def refer_to(self, cls: Any) -> Schema:
        if not pydantic_models.is_model(cls):
            return {"description": "Any value."}
        if cls not in self._names:
            name = f"{cls.__name__}.model"
            name = self._names[cls] = f"{name}{len(self.types)}" if name in self.types else name
            self.types[name] = cls.model_json_schema(
                ref_template=_reference(name) + "/$defs/{model}"
            )
        return {"$ref": _reference(self._names[cls])}
