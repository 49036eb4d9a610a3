"""The project's Lambda functions, as its template describes them."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any, Self

import yaml
from msgspec import Struct

from stoker.api.loading import project
from stoker.backends.aws.stack import LOCAL, LOCAL_REGION
from stoker.model.errors import ConfigError

ACCOUNT = "123456789012"
SCHEDULER = "Scheduler"
DEFAULT_TIMEOUT = 3


class Function(Struct, frozen=True):
    """A Lambda function, with its time limit in seconds."""

    name: str
    timeout: int
    handler: str | None = None
    """As `module.attribute`. None for Stoker's own handler, with its defaults."""


class Functions(Struct, frozen=True):
    """The functions that run an app: one for each queue, and the scheduler."""

    app: str
    workers: dict[str, Function] = {}
    scheduler: Function = Function(SCHEDULER, 180)

    @classmethod
    def of(cls, app: str) -> Self:
        """Read the functions from the project's template.yaml, if it has one."""
        root, settings = project()
        template = _read(root / "template.yaml")
        # The template's handlers would run the project's app, whichever one was asked for.
        is_projects = app.removesuffix(":app") == str(settings.get("app")).removesuffix(":app")

        def function(name: str, properties: dict[str, Any]) -> Function:
            handler = str(properties.get("Handler"))
            is_here = (root / f"{handler.rpartition('.')[0].replace('.', '/')}.py").is_file()
            timeout = _timeout(template, name, properties.get("Timeout"))
            return Function(name, timeout, handler if is_projects and is_here else None)

        declared = dict(_functions(template))
        workers = {
            queue: function(name, properties)
            for name, properties in declared.items()
            for queue in _queues(template, properties)
        }
        if SCHEDULER in declared:
            return cls(app, workers, function(SCHEDULER, declared[SCHEDULER]))
        return cls(app, workers)

    def worker(self, queue: str) -> Function:
        """Return the function that consumes a queue."""
        return self.workers.get(queue, Function("Worker", 900))


def queue_arn(queue: str) -> str:
    """Return the ARN of one of the local stack's queues."""
    return f"arn:aws:sqs:{LOCAL_REGION}:{ACCOUNT}:{LOCAL}-{queue}"


def _read(path: Path) -> object:
    try:
        # This loader leaves every value as text and ignores tags, so `!Ref Name` is "Name".
        return yaml.load(path.read_bytes(), yaml.BaseLoader) if path.is_file() else None
    except yaml.YAMLError as error:
        raise ConfigError(f"{path} cannot be read: {error}") from None


def _at(value: Any, *path: str) -> dict[str, Any]:
    for key in path:
        value = value.get(key) if isinstance(value, dict) else None
    return value if isinstance(value, dict) else {}


def _text(value: Any) -> str:
    """The argument of an intrinsic function, in its long form or its short one."""
    while value and isinstance(value, dict | list):
        value = next(iter(value.values() if isinstance(value, dict) else value))
    return str(value)


def _functions(template: object) -> Iterator[tuple[str, dict[str, Any]]]:
    for name, resource in _at(template, "Resources").items():
        if _at(resource).get("Type") == "AWS::Serverless::Function":
            yield name, _at(template, "Globals", "Function") | _at(resource, "Properties")


def _queues(template: object, function: dict[str, Any]) -> Iterator[str]:
    for event in _at(function, "Events").values():
        resource = _text(_at(event, "Properties").get("Queue")).removesuffix(".Arn")
        name = _text(_at(template, "Resources", resource, "Properties").get("QueueName"))
        if queue := name.partition("${AWS::StackName}-")[2]:
            yield queue


def _timeout(template: object, function: str, given: object) -> int:
    text = _text(given or DEFAULT_TIMEOUT)
    text = _text(_at(template, "Parameters", text).get("Default", text))
    if not text.isdecimal():
        raise ConfigError(
            f"template.yaml: the Timeout of {function} must be a number, "
            "or a parameter with a default, for it to run here."
        )
    return int(text)
