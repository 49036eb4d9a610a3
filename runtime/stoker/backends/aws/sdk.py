"""Making clients, without the work that botocore would repeat for nothing.

Importing this imports botocore. docs/performance.md gives what each step saves.
"""

import gzip
import os
from contextlib import suppress
from functools import cached_property
from typing import Any

import msgspec
from botocore.config import Config
from botocore.handlers import add_retry_headers
from botocore.loaders import JSONFileLoader, Loader, create_loader
from botocore.session import Session


class Clients:
    """Makes the clients of one botocore session."""

    def __init__(self, session: Session) -> None:
        paths = create_loader(session.get_config_variable("data_path")).search_paths
        models = _Models(paths, _ModelFiles(), include_default_search_paths=False)
        session.register_component("data_loader", models)
        self._session = session

    def make(self, service: str, endpoint: str | None, config: Config) -> Any:
        """Make a client for one service."""
        if service != "dynamodb":
            return self._boto3.client(service, endpoint_url=endpoint, config=config)
        # PynamoDB needs only botocore, so a job that succeeds never waits for boto3's import.
        config = config.merge(Config(user_agent="stoker"))  # botocore's is rebuilt on each call.
        client = self._session.create_client("dynamodb", endpoint_url=endpoint, config=config)
        client.meta.events.unregister("request-created", add_retry_headers)  # Only for statistics.
        _resolve_endpoint_once(client)
        return client

    @cached_property
    def _boto3(self) -> Any:
        import boto3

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


def _resolve_endpoint_once(client: Any) -> None:
    """One table has one endpoint. Should botocore rename its resolver, calls are only slower."""
    if resolver := getattr(client, "_ruleset_resolver", None):
        resolve = resolver.construct_endpoint

        def resolve_and_keep(*args: Any, **kwargs: Any) -> Any:
            endpoint = resolve(*args, **kwargs)
            resolver.construct_endpoint = lambda *args, **kwargs: endpoint
            return endpoint

        resolver.construct_endpoint = resolve_and_keep
