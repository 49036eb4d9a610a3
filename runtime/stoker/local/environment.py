"""The environment of a process that must reach the local stack, and never AWS."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

from stoker.backends.aws.stack import LOCAL, LOCAL_KEY, LOCAL_REGION


def settings(endpoint: str) -> dict[str, str]:
    """What points any AWS SDK at a local stack."""
    return {
        "STOKER_STACK": LOCAL,
        "AWS_ENDPOINT_URL": endpoint,
        "AWS_REGION": LOCAL_REGION,
        "AWS_ACCESS_KEY_ID": LOCAL_KEY,
        "AWS_SECRET_ACCESS_KEY": LOCAL_KEY,
    }


def sealed(endpoint: str) -> dict[str, str]:
    """This process's environment, with no way left to find real credentials or endpoints."""
    kept = {name: value for name, value in os.environ.items() if not _leads_to_aws(name)}
    return {
        **kept,
        **settings(endpoint),
        "AWS_DEFAULT_REGION": LOCAL_REGION,
        "AWS_CONFIG_FILE": os.devnull,
        "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
        "BOTO_CONFIG": os.devnull,
        "AWS_EC2_METADATA_DISABLED": "true",
        "no_proxy": "*",  # macOS keeps proxy settings outside the environment.
    }


@contextmanager
def sealing(endpoint: str) -> Iterator[None]:
    """Seal this very process, before it imports an app whose modules may call AWS."""
    before = dict(os.environ)
    _become(sealed(endpoint))
    try:
        yield
    finally:
        _become(before)


def _become(environment: dict[str, str]) -> None:
    os.environ.clear()
    os.environ.update(environment)


def _leads_to_aws(name: str) -> bool:
    name = name.upper()
    return name.startswith("AWS_") or name.endswith("_PROXY") or name == "STOKER_BUCKET"
