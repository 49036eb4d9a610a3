"""Making clients, without the work that botocore would repeat for nothing.

Importing this imports botocore. docs/performance.md gives what each step saves.
"""

import gzip
import os
from contextlib import suppress
from functools import cache, cached_property
from typing import Any
from urllib.parse import urlsplit

import msgspec
from botocore import UNSIGNED, handlers
from botocore.config import Config
from botocore.loaders import JSONFileLoader, Loader, create_loader
from botocore.session import Session


def new_session(variables: dict[str, Any]) -> Session:
    """A session for `Clients`, which adds botocore's handlers as they are needed."""
    return Session(variables, include_builtin_handlers=False)


class Clients:
    """Makes the clients of one botocore session."""

    def __init__(self, session: Session) -> None:
        paths = create_loader(session.get_config_variable("data_path")).search_paths
        models = _Models(paths, _ModelFiles(), include_default_search_paths=False)
        session.register_component("data_loader", models)
        self._session = session
        self._loaded: set[str] = set()
        _add_handlers(session, for_table=True)

    def has_credentials(self) -> bool:
        """Look for credentials, which can take a request."""
        return self._session.get_credentials() is not None

    def load(self, service: str, endpoint: str | None) -> None:
        """Read and cache a service's models, by making a client that needs no credentials."""
        if service not in self._loaded:
            self.make(service, endpoint, Config(signature_version=UNSIGNED))
            self._loaded.add(service)

    def make(self, service: str, endpoint: str | None, config: Config) -> Any:
        """Make a client for one service."""
        if service != "dynamodb":
            return self._boto3.client(service, endpoint_url=endpoint, config=config)
        # PynamoDB needs only botocore, so a job that succeeds never waits for boto3's import.
        config = config.merge(Config(user_agent="stoker"))  # botocore's is rebuilt on each call.
        client = self._session.create_client("dynamodb", endpoint_url=endpoint, config=config)
        events: Any = client.meta.events
        events.unregister("request-created", handlers.add_retry_headers)  # Only for statistics.
        # Lambda looks for loops only through SQS, SNS and S3.
        events.unregister("before-call", handlers.add_recursion_detection_header)
        events.register("provide-client-params.dynamodb.PutItem", _set_item_aside)
        events.register("before-call.dynamodb.PutItem", _encode_item)
        _resolve_endpoint_once(client)
        _find_pool_once(client)
        return client

    @cached_property
    def _boto3(self) -> Any:
        import boto3

        _add_handlers(self._session, for_table=False)
        return boto3.Session(botocore_session=self._session)


class _Models(Loader):
    def list_available_services(self, type_name: str) -> list[str]:
        """By their folders alone. botocore would look inside all 400, twice."""
        folders = filter(os.path.isdir, self.search_paths)
        return [name for folder in folders for name in os.listdir(folder)]  # noqa: PTH208


class _ModelFiles(JSONFileLoader):
    def load_file(self, file_path: str) -> Any:
        for suffix, opener in ((".json", open), (".json.gz", gzip.open)):
            with suppress(FileNotFoundError), opener(file_path + suffix, "rb") as file:
                return msgspec.json.decode(file.read())
        return None


def _add_handlers(session: Session, *, for_table: bool) -> None:
    """Register the built-in handlers that DynamoDB uses, or the hundred that it does not."""
    events = session.get_component("event_emitter")
    registers = {
        (): events.register,
        (handlers.REGISTER_FIRST,): events.register_first,
        (handlers.REGISTER_LAST,): events.register_last,
    }
    builtins: list[Any] = handlers.BUILTIN_HANDLERS
    for event, handler, *order in builtins:
        service = [*event.split("."), "*"][1]
        if (service in ("*", "dynamodb")) is for_table:
            registers[tuple(order)](event, handler)


def _set_item_aside(params: dict[str, Any], context: dict[str, Any], **_: Any) -> dict[str, Any]:
    """The request is in its wire format already, so botocore need not walk through it."""
    context["stoker_request"] = params
    return {"TableName": params["TableName"]}


def _encode_item(params: dict[str, Any], context: dict[str, Any], **_: Any) -> None:
    params["body"] = msgspec.json.encode(context["stoker_request"])
    params["headers"]["Host"] = urlsplit(params["url"]).netloc  # Or it is worked out three times.


def _find_pool_once(client: Any) -> None:
    """One endpoint has one pool. Should botocore rename its parts, calls are only slower."""
    with suppress(AttributeError):
        pools = client._endpoint.http_session._manager
        pools.connection_from_url = cache(pools.connection_from_url)


def _resolve_endpoint_once(client: Any) -> None:
    """One table has one endpoint. Should botocore rename its resolver, calls are only slower."""
    if resolver := getattr(client, "_ruleset_resolver", None):
        resolve = resolver.construct_endpoint

        def resolve_and_keep(*args: Any, **kwargs: Any) -> Any:
            endpoint = resolve(*args, **kwargs)
            resolver.construct_endpoint = lambda *args, **kwargs: endpoint
            return endpoint

        resolver.construct_endpoint = resolve_and_keep
