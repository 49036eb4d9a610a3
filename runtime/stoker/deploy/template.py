"""Reading a SAM template, as far as that can be done without deploying it."""

import re
from collections.abc import Iterator
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

import yaml

from stoker.deploy.deployment import Deployment, EntryPoints, Function, Mapping, Queue, Redrive
from stoker.model.errors import ConfigError
from stoker.model.times import DAY
from stoker.secrets import VARIABLE

STACK = "<stack>"
SCHEDULER = "Scheduler"

_FUNCTIONS = ("AWS::Serverless::Function", "AWS::Lambda::Function")
_POLICIES = ("ProducerPolicy", "WorkerPolicy", "SchedulerPolicy", "OperatorPolicy")
_EACH_MINUTE = ("rate(1 minute)", "cron(* * * * ? *)", "cron(0/1 * * * ? *)")
_UNKNOWN = object()

Properties = dict[str, Any]


class NotATemplate(ConfigError):
    """The file is valid YAML, but not a SAM template."""


class Template:
    """A SAM template, parsed. Raises `ConfigError` if the file is not one."""

    def __init__(self, path: Path) -> None:
        self.path = path
        try:
            self.document = yaml.load(path.read_bytes(), _Loader)
        except OSError as error:
            raise ConfigError(f"The template {path} cannot be read: {error.strerror}.") from None
        except (yaml.YAMLError, RecursionError) as error:
            raise ConfigError(f"The template {path} is not YAML: {error}") from None
        if not isinstance(_as_dict(self.document).get("Resources"), dict):
            raise NotATemplate(f"{path} is not a SAM template: it has no Resources.")
        self.unknown: list[str] = []
        """The settings that were read, but whose values are known only at deploy time."""

    def resources(self, *kinds: str) -> dict[str, Properties]:
        """Return the properties of each resource of these types, with `Globals` merged in."""
        shared = _as_dict(self.document, "Globals", "Function")
        return {
            name: _merge(shared if kind == _FUNCTIONS[0] else {}, _as_dict(resource, "Properties"))
            for name, resource in self.document["Resources"].items()
            if (kind := _as_dict(resource).get("Type")) in kinds
        }

    def value(self, node: Any) -> Any:
        """Resolve a node: a parameter becomes its default, and a resource its logical id."""
        match node:
            case {"Ref": "AWS::StackName"}:
                return STACK
            case {"Ref": str(name)} if name in self.document["Resources"]:
                return name
            case {"Ref": str(name)}:
                return _as_dict(self.document, "Parameters", name).get("Default", _UNKNOWN)
            case {"Fn::GetAtt": str(path) | [str(path), _]}:
                return path.partition(".")[0]
            case {"Fn::Sub": str(text) | [str(text), _]}:
                parts = re.split(r"\$\{(.*?)\}", text)
                return self._join("", [{"Ref": p} if n % 2 else p for n, p in enumerate(parts)])
            case {"Fn::Join": [str(separator), list(parts)]}:
                return self._join(separator, parts)
            case dict() if any(str(key).startswith("Fn::") for key in node):
                return _UNKNOWN
        return node

    def variables(self, function: str) -> Properties:
        """Return a function's environment variables."""
        return _as_dict(self.resources(*_FUNCTIONS)[function], "Environment", "Variables")

    def entry_points(self, function: str) -> EntryPoints:
        """Return a function's handler module and Django settings, where the template gives them."""
        handler = self.value(_with_handler(self.resources(*_FUNCTIONS)[function]).get("Handler"))
        settings = self.value(self.variables(function).get("DJANGO_SETTINGS_MODULE"))
        return EntryPoints(
            handler.replace("/", ".").rpartition(".")[0] if isinstance(handler, str) else None,
            settings if isinstance(settings, str) else None,
        )

    def queue_alarm_files(self) -> set[Path]:
        """Return the local copies of queue-alarms.yaml that the template nests."""
        paths = {self.path.parent / it["TemplateURL"] for it in self._alarm_stacks().values()}
        return {path for path in paths if path.is_file()}

    def actions(self, policy: str) -> list[str]:
        """Return the actions, or patterns of actions, that a managed policy names."""
        named = (name for it in self._statements(policy) for name in _as_list(it.get("Action")))
        return [action for action in named if isinstance(action, str)]

    def allows(self, function: str, action: str, arn: str | None = None) -> bool | None:
        """Whether a function's role allows an action, or None if the template cannot tell.

        `arn` is written as the text of a `!Sub`.
        """
        name = self.value(self.resources(*_FUNCTIONS)[function].get("Role"))
        if (role := self.resources("AWS::IAM::Role").get(str(name))) is None:
            return None
        policies = [self.value(_if_true(it)) for it in _as_list(role.get("ManagedPolicyArns", []))]
        statements = (it for policy in policies for it in self._statements(str(policy)))
        if any(_allows(it, action, arn) for it in statements):
            return True
        is_whole = all(str(it) in self.document["Resources"] for it in policies)
        return False if is_whole and "Policies" not in role else None

    def function(self, name: str) -> Function:
        """Return a function's settings."""
        properties = self.resources(*_FUNCTIONS)[name]
        logging = _as_dict(properties, "LoggingConfig")
        return Function(
            name=name,
            handler=self._setting(name, _with_handler(properties), "Handler", None),
            timeout=self._number(name, properties, "Timeout", 3),
            recursion=self._setting(name, properties, "RecursiveLoop", "Terminate"),
            log_level=self._setting(name, logging, "ApplicationLogLevel", None),
            secrets=self._setting(name, self.variables(name), VARIABLE, ""),
        )

    def queues_of(self, function: str) -> list[str]:
        """Return the queues in a function's SQS events, by their names in the app."""
        events = _events(self.resources(*_FUNCTIONS)[function], "SQS")
        sources = [self.value(event.get("Queue")) for event in events]
        return [name for resource, name in self.queue_names().items() if resource in sources]

    def events_of(self, queue: str) -> list[tuple[str, str]]:
        """Return the function and the name of each SQS event for a queue's logical id."""
        return [
            (function, name)
            for function, properties in self.resources(*_FUNCTIONS).items()
            for name, event in _as_dict(properties, "Events").items()
            if self.value(_as_dict(event, "Properties").get("Queue")) == queue
        ]

    def queue_alarms(self) -> dict[str, Any]:
        """Return the queue that each stack of alarms watches, both by their logical ids."""
        return {
            name: self.value(_as_dict(stack, "Parameters").get("Queue"))
            for name, stack in self._alarm_stacks().items()
        }

    def deployment(self) -> Deployment:
        """Return the settings of the template's queues and functions."""
        functions = self.resources(*_FUNCTIONS)
        queues, names = self.resources("AWS::SQS::Queue"), self.queue_names()
        mappings = list(self._mappings(functions))
        allowed, watched = dict(self._allowed()), self.queue_alarms().values()
        ticks = any(map(self._is_tick, _events(functions.get(SCHEDULER, {}), "Schedule")))
        return Deployment(
            where=self.path.name,
            queues={
                name: Queue(
                    name=name,
                    visibility=self._number(resource, properties, "VisibilityTimeout", 30),
                    retention=self._number(resource, properties, "MessageRetentionPeriod", 4 * DAY),
                    redrive=self._redrive(resource, properties, names),
                    mappings=tuple(mapping for source, mapping in mappings if source == resource),
                    left_out_of=tuple(it for it in allowed if resource not in allowed[it]),
                    has_alarms=resource in watched if watched else None,
                )
                for resource, properties in queues.items()
                if (name := names.get(resource))
            },
            scheduler=self.function(SCHEDULER) if ticks else None,
        )

    def queue_names(self) -> dict[str, str]:
        """Each queue that is named after the stack: its name in the app, by its logical id."""
        return {
            resource: name.removeprefix(f"{STACK}-")
            for resource, properties in self.resources("AWS::SQS::Queue").items()
            if (name := str(self.value(properties.get("QueueName")))).startswith(f"{STACK}-")
        }

    def _mappings(self, functions: dict[str, Properties]) -> Iterator[tuple[Any, Mapping]]:
        standalone = self.resources("AWS::Lambda::EventSourceMapping").values()
        for name, properties in functions.items():
            own = [event for event in standalone if self.value(event.get("FunctionName")) == name]
            for event in (*_events(properties, "SQS"), *own):
                responses = self._setting(name, event, "FunctionResponseTypes", [])
                mapping = Mapping(
                    function=self.function(name),
                    enabled=self._is_enabled(event),
                    batch_size=self._number(name, event, "BatchSize", 10),
                    concurrency=self._concurrency(event),
                    reports_failures=(
                        None if responses is None else "ReportBatchItemFailures" in str(responses)
                    ),
                )
                yield self.value(event.get("Queue") or event.get("EventSourceArn")), mapping

    def _concurrency(self, event: Properties) -> int | None:
        limit = str(self.value(_as_dict(event, "ScalingConfig").get("MaximumConcurrency")))
        return int(limit) if limit.isdecimal() else None

    def _statements(self, policy: str) -> list[Properties]:
        document = _as_dict(self.resources("AWS::IAM::ManagedPolicy"), policy, "PolicyDocument")
        return [_as_dict(statement) for statement in _as_list(document.get("Statement"))]

    def _allowed(self) -> Iterator[tuple[str, list[Any]]]:
        """Each of Stoker's policies that lists its queues one by one, with those queues."""
        for name in _POLICIES:
            queues = [
                self.value(resource)
                for statement in self._statements(name)
                if "sqs:SendMessage" in _as_list(statement.get("Action"))
                for resource in _as_list(statement.get("Resource"))
            ]
            is_explicit = all(str(queue) in self.document["Resources"] for queue in queues)
            if queues and is_explicit:
                yield name, queues

    def _alarm_stacks(self) -> dict[str, Properties]:
        return {
            name: stack
            for name, stack in self.resources("AWS::CloudFormation::Stack").items()
            if str(stack.get("TemplateURL")).endswith("queue-alarms.yaml")
        }

    def _redrive(self, owner: str, properties: Properties, names: dict[str, str]) -> Redrive | None:
        if (policy := self._setting(owner, properties, "RedrivePolicy", {})) == {}:
            return None
        if not isinstance(policy, dict):
            return Redrive(target=None, receives=None)
        target = self._setting(owner, policy, "deadLetterTargetArn", "")
        return Redrive(
            target=None if target is None else names.get(str(target), str(target)),
            receives=self._number(owner, policy, "maxReceiveCount", 10),
        )

    def _is_tick(self, event: Properties) -> bool:
        expression = self.value(event.get("ScheduleExpression") or event.get("Schedule"))
        return self._is_enabled(event) and expression in (*_EACH_MINUTE, _UNKNOWN)

    def _is_enabled(self, event: Properties) -> bool:
        switches = (str(self.value(event.get(key))).lower() for key in ("Enabled", "State"))
        return not {"false", "disabled"}.intersection(switches)

    def _setting(self, owner: str, properties: Properties, key: str, default: object) -> Any:
        found = self.value(properties[key]) if properties.get(key) is not None else default
        if found is not _UNKNOWN:
            return found
        if (setting := f"{owner}'s {key}") not in self.unknown:
            self.unknown.append(setting)
        return None

    def _number(self, owner: str, properties: Properties, key: str, default: int) -> int | None:
        if (found := self._setting(owner, properties, key, default)) is None:
            return None
        if not str(found).isdecimal():
            raise ConfigError(f"In {self.path}, {owner}'s {key} is {found!r}, not a whole number.")
        return int(found)

    def _join(self, separator: str, parts: list[Any]) -> Any:
        values = [self.value(part) for part in parts]
        return _UNKNOWN if _UNKNOWN in values else separator.join(map(str, values))


def _events(function: Properties, kind: str) -> Iterator[Properties]:
    for event in map(_as_dict, _as_dict(function, "Events").values()):
        if event.get("Type") in (kind, f"{kind}V2"):
            yield _as_dict(event, "Properties")


def _if_true(node: Any) -> Any:
    match node:
        case {"Fn::If": [_, value, _]}:
            return value
    return node


def _allows(statement: Properties, action: str, arn: str | None) -> bool:
    def covers(pattern: Any, text: str) -> bool:
        pattern = _as_dict(pattern).get("Fn::Sub", pattern)
        return isinstance(pattern, str) and fnmatchcase(text.lower(), pattern.lower())

    return (
        statement.get("Effect") == "Allow"
        and any(covers(it, action) for it in _as_list(statement.get("Action")))
        and (arn is None or any(covers(it, arn) for it in _as_list(statement.get("Resource"))))
    )


def _with_handler(function: Properties) -> Properties:
    """An image names its handler as its command."""
    command = _as_list(_as_dict(function, "ImageConfig").get("Command"))
    return {"Handler": next(iter(command), None)} | function


def _merge(shared: Properties, own: Properties) -> Properties:
    """As in SAM, maps are merged key by key, and any other value of the resource's own wins."""
    merged = shared | own
    for key in shared.keys() & own.keys():
        if is_plain_map(shared[key]) and is_plain_map(own[key]):
            merged[key] = _merge(shared[key], own[key])
    return merged


def is_plain_map(node: object) -> bool:
    """Whether a node can be merged key by key. A call of an intrinsic function is one value."""
    return isinstance(node, dict) and not any(re.match("Ref$|Fn::", str(key)) for key in node)


def _as_list(node: object) -> list[Any]:
    return node if isinstance(node, list) else [node]


def _as_dict(node: object, *path: str) -> Properties:
    """The map at this path of keys under a node, or an empty one if there is none."""
    for key in path:
        node = _as_dict(node).get(key)
    return node if isinstance(node, dict) else {}


class _Loader(yaml.SafeLoader):
    def intrinsic(self, name: str, node: Any) -> Properties:
        """`!Sub text` is short for `{"Fn::Sub": text}`."""
        value = getattr(self, f"construct_{node.id}")(node)
        return {name if name == "Ref" else f"Fn::{name}": value}


_Loader.add_multi_constructor("!", _Loader.intrinsic)
