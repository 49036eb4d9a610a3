"""The settings that a template asks for, or that a stack has. None means unknown."""

from msgspec import Struct


class Network(Struct, frozen=True, kw_only=True):
    """The subnets and the security groups of a function in a VPC."""

    vpc: str
    subnets: tuple[str, ...]
    groups: tuple[str, ...]


class Function(Struct, frozen=True, kw_only=True):
    """A Lambda function's settings."""

    name: str
    handler: str | None
    timeout: int | None
    recursion: str | None
    log_level: str | None
    secrets: str | None
    """Its `STOKER_SECRETS`."""
    network: Network | None = None


class EntryPoints(Struct, frozen=True):
    """The modules that a template names for a function to import as it starts."""

    handler: str | None
    django_settings: str | None = None


class Mapping(Struct, frozen=True, kw_only=True):
    """An event source mapping from a queue to a function."""

    function: Function
    enabled: bool
    batch_size: int | None
    reports_failures: bool | None
    concurrency: int | None


class Redrive(Struct, frozen=True, kw_only=True):
    """A redrive policy: the dead-letter queue, and `maxReceiveCount`."""

    target: str | None
    receives: int | None


class Queue(Struct, frozen=True, kw_only=True):
    """An SQS queue's settings, and the mappings that consume it."""

    name: str
    visibility: int | None
    retention: int | None
    redrive: Redrive | None
    mappings: tuple[Mapping, ...]
    left_out_of: tuple[str, ...] = ()
    """The policies that are known not to list it."""
    has_alarms: bool | None = None


class Deployment(Struct, frozen=True, kw_only=True):
    """All the settings from one source, which `where` names for the user."""

    where: str
    queues: dict[str, Queue]
    """By their names in the app."""
    scheduler: Function | None

    @property
    def functions(self) -> list[Function]:
        """The workers and the scheduler."""
        workers = (it.function for queue in self.queues.values() for it in queue.mappings)
        return list(dict.fromkeys(filter(None, (*workers, self.scheduler))))
